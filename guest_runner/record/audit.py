"""Whether one copy or fill did what it should. Memory is read before and after, so no earlier call matters."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuvet.guest_runner.buffers import host_array
from gpuvet.guest_runner.record.arguments import Range, Variables
from gpuvet.guest_runner.record.moves import Box, Move
from gpuvet.oracles.data import Array

_MARGIN = 64  # bytes on each side that must stay as they were
_WINDOW = 4 << 20  # of a much larger move, only the two ends are looked at
_MOST_ROWS = 1 << 20


class Audit:
    def __init__(self, move: Move, variables: Variables, download: Callable[[int, int], Array | None]) -> None:
        """Made before the call. A move that leaves its allocation, or overlaps itself, is not judged."""
        self._move, self._download = move, download
        self._windows: list[tuple[int, Array, Array]] = []  # each one's address, its bytes now, and those to come
        box, origin = move.target, move.source
        self._target, self._source = _holder(variables, box), _holder(variables, origin)
        if not (box and self._target and (self._source or move.value)) or box.height * box.depth > _MOST_ROWS:
            return
        if origin and origin.start < box.end and box.start < origin.end:
            return
        low, high = max(self._target.start, box.start - _MARGIN), min(self._target.end, box.end + _MARGIN)
        spans = [(low, high)] if high - low <= 4 * _WINDOW else [(low, low + _WINDOW), (high - _WINDOW, high)]
        self._windows = [window for span in spans if (window := self._predict(*span))]

    def miss(self) -> dict[str, Any] | None:
        """The first wrong byte: why it is, its value, and the bytes that it depends on as they were before."""
        for low, before, wanted in self._windows:
            found = self._read(self._target, low, wanted.size)
            if found is None or np.array_equal(found, wanted):
                continue
            assert self._target
            at = int(np.argmax(found != wanted))
            place, row = self._target.at(low + at), next(self._rows(low + at, low + at + 1), None)
            why = (
                f"{place} holds {found[at]:#04x}, not {wanted[at]:#04x}{'' if row else ', and lies outside its target'}"
            )
            given = [(place, self._target.on_host, int(before[at]))]
            if row and self._source:
                given.append((self._source.at(row[2]), self._source.on_host, int(wanted[at])))
            return {"why": why, "wanted": int(wanted[at]), "bytes": given}
        return None

    def _read(self, known: Range | None, address: int, size: int) -> Array | None:
        return host_array(address, size).copy() if known and known.on_host else self._download(address, size)

    def _rows(self, low: int, high: int) -> Iterator[tuple[int, int, int]]:
        """The parts of rows in a window: each one's address, size, and source or offset in its row."""
        assert self._move.target
        starts, width = self._move.target.starts(), self._move.target.width
        origins = self._move.source.starts() if self._move.source else np.zeros_like(starts)
        within = (starts < high) & (starts + width > low)
        for start, origin in zip(starts[within].tolist(), origins[within].tolist(), strict=True):
            first = max(start, low)
            yield first, min(start + width, high) - first, origin + first - start

    def _predict(self, low: int, high: int) -> tuple[int, Array, Array] | None:
        rows, value = list(self._rows(low, high)), self._move.value
        first, end = min((row[2] for row in rows), default=0), max((row[2] + row[1] for row in rows), default=0)
        if not rows or end - first > 16 * _WINDOW:
            return None
        if value:
            turned = np.roll(np.frombuffer(value, np.uint8), -first % len(value))
            source: Array | None = np.tile(turned, (end - first) // len(value) + 1)
        else:
            source = self._read(self._source, first, end - first)
        if source is None or (before := self._read(self._target, low, high - low)) is None:
            return None
        wanted = before.copy()
        for start, size, origin in rows:
            wanted[start - low : start - low + size] = source[origin - first : origin - first + size]
        return low, before, wanted


def _holder(variables: Variables, box: Box | None) -> Range | None:
    if not (box and box.width and box.height and box.depth):
        return None
    known = variables.holder(box.start, owner=True)
    return known if known and known.live and box.end <= known.end else None
