"""What the program does to host memory between calls, and where the bytes that it yields came from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuvet.guest_runner.api.values import number
from gpuvet.guest_runner.buffers import host_array
from gpuvet.guest_runner.record.arguments import MOST_BYTES, Range, Variables
from gpuvet.guest_runner.record.moves import Move
from gpuvet.oracles.data import Array

_FREES = ("cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuMemHostUnregister", "cuMemAddressFree")
_END_CONTEXTS = ("cuCtxDestroy", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease")
_DOWNLOADS = 64  # that are remembered
_WATCHED = 16 << 20  # bytes of one allocation
_MOST_PIECES = 256
_GAP = 3  # unchanged bytes within one write. More could be a word that the GPU owns
_RUN = 64  # equal bytes that are worth a memset
_TELLING = 16  # bytes, below which equal contents may be chance, unless four of them differ

Write = Callable[..., object]  # takes the fields of a step


class Host:
    """While the GPU is idle, whatever changes between two calls is the program's doing."""

    def __init__(self, variables: Variables, write: Write) -> None:
        self._variables, self._write = variables, write
        self._watched: dict[str, tuple[Range, Array | None]] = {}  # with its bytes after the last call
        self._landed: list[tuple[Range, bytes]] = []  # downloads to pageable memory since the last check
        self.downloaded = False  # whether there were any

    def watch(self, known: Range) -> None:
        if known.end - known.start > _WATCHED:
            self.lose(known, f"it uses more than {_WATCHED >> 20} MiB of host memory")
        else:
            self._watched[known.name] = known, None

    def lose(self, known: Range, why: str) -> None:
        self._watched.pop(known.name, None)
        self._write(function="put", kind="work", args={"at": known.name}, writes=[known.name], flaw=why)

    def release(self, name: str, args: tuple[Any, ...]) -> None:
        """Before a call, which may take memory away."""
        known = self._variables.holder(number(args[0]), owner=True) if name in _FREES else None
        if known and known.start == number(args[0]):
            known.live = False
            self._watched.pop(known.name, None)
        elif name in _END_CONTEXTS:
            self._lose_all("a context ends while the host uses its memory")
            for known in self._variables.ranges:
                known.live = False

    def _lose_all(self, why: str) -> None:
        for known, _ in list(self._watched.values()):
            self.lose(known, why)

    def note_writes(self) -> None:
        for known, old in self._watched.values():
            now = _bytes(known)
            if old is None:
                self.put(known, 0, now)
            elif not np.array_equal(old, now):
                changed = np.flatnonzero(old != now)
                breaks = np.flatnonzero(np.diff(changed) > _GAP + 1)
                if breaks.size > _MOST_PIECES:
                    self._put_step(known, 0, flaw="the host writes it in many scattered places")
                    continue
                for first, last in zip(changed[np.r_[0, breaks + 1]], changed[np.r_[breaks, -1]], strict=True):
                    self.put(known, int(first), now[first : last + 1])

    def settle(self, idle: bool, landed: list[Range]) -> None:
        """After a call, which may have filled some pageable memory."""
        if not idle:
            self._lose_all("the host and the GPU use the same memory with no wait between them")
        self._watched = {name: (known, _bytes(known).copy()) for name, (known, _) in self._watched.items()}
        self._landed += [(known, _bytes(known).tobytes()) for known in landed if known.end - known.start <= _WATCHED]
        del self._landed[:-_DOWNLOADS]
        self.downloaded |= bool(landed)

    @contextmanager
    def pageable(self, move: Move | None, name: str, given: dict[str, Any], capturing: bool) -> Iterator[list[Range]]:
        """Each use of pageable memory gets pages of its own: the driver is done with them when the call returns."""
        boxes = [box for box in (move.target, move.source) if box] if move and not capturing else []
        spans = [(box.base, box.end) for box in boxes]
        if name == "cuMemHostRegister":
            spans = [(number(given["p"]), number(given["p"]) + given["bytesize"])]
        elif name.startswith("cuPointerGet") and not self._variables.holder(asked := number(given["ptr"])):
            spans = [(asked, asked + 1)]
        variables, pages = self._variables, []
        for start, end in spans:
            known = variables.holder(start, owner=True)
            if (known and known.live) or not variables.readable(start, size := max(1, end - start)):
                continue
            pages.append(known := Range(variables.new("pages"), start, start + size, on_host=True))
            args = {"size": size, "offset": start % 4096}
            self._write(function="pages", kind="query", args=args, made={"pages": known.name})
            if move:
                self._fill(known, source=bool(move.source and move.source.base == start))
        variables.ranges += pages
        try:
            yield pages
        finally:
            del variables.ranges[len(variables.ranges) - len(pages) :]

    def _fill(self, known: Range, source: bool) -> None:
        """Bytes that the driver gave are passed on, not frozen: they may be wrong."""
        now = _bytes(known)
        same = (
            block for block, data in self._landed if source and len(data) == now.size >= _TELLING and data == now.data
        )
        if block := next(same, None):
            args = {"at": known.name, "from": block.name, "size": now.size}
            self._write(function="put", kind="work", args=args, reads=[block.name], writes=[known.name])
        else:
            self.put(known, 0, now)

    def put(self, known: Range, offset: int, data: Array) -> None:
        if data.size > MOST_BYTES and (
            data.size > 2 * _WATCHED or np.count_nonzero(data[1:] != data[:-1]) > MOST_BYTES
        ):
            return self._put_step(known, offset, flaw=f"it needs more than {MOST_BYTES >> 10} KiB of data")
        for start, end, equal in _pieces(data):
            piece = data[start:end].tobytes() if not equal else b""
            if len(piece) > MOST_BYTES:
                self._put_step(known, offset, flaw=f"it needs more than {MOST_BYTES >> 10} KiB of data")
            elif self._variables.holds_addresses(piece):
                self._put_step(known, offset, flaw="its data holds addresses")
            else:
                content = {"byte": int(data[start])} if equal else {"data": {"hex": piece.hex()}}
                self._put_step(known, offset + start, size=end - start, **content)
        return None

    def _put_step(self, known: Range, offset: int, flaw: str = "", **args: Any) -> None:
        args = {"at": known.at(known.start + offset), **args}
        self._write(function="put", kind="work", args=args, writes=[known.name], flaw=flaw)

    def locate(self, value: Array, offset: int) -> tuple[Range, int, int] | None:
        """Where a byte of a yielded array lies: the range, the address, and how many of the array's bytes follow there.

        The array is that memory, or a copy of it, or joins several downloads. If two places would do, neither will.
        """
        data = np.ascontiguousarray(value).tobytes()
        places = [*self._landed, *((known, _bytes(known).tobytes()) for known, _ in self._watched.values())]
        address, found = value.ctypes.data if value.flags.c_contiguous else 0, []
        for known, held in reversed(places):
            if 0 <= (at := address - known.start) < len(held) and held[at : at + len(data)] == data:
                return known, address + offset, len(data) - offset
            if len(data) >= _TELLING or held == data or len(set(data)) >= _TELLING // 4:
                found += [(known, known.start + at + offset, len(data) - offset) for at in _within(held, data)]
            parts = _within(data, held) if _TELLING <= len(held) < len(data) and known.name.startswith("pages") else []
            found += [
                (known, known.start + offset - at, len(held) - offset + at)
                for at in parts
                if 0 <= offset - at < len(held)
            ]
        return found[0] if len(found) == 1 else None

    def checked(self) -> None:
        self._landed, self.downloaded = self._landed[-1:], False


def _bytes(known: Range) -> Array:
    return host_array(known.start, known.end - known.start)


def _within(whole: bytes, part: bytes) -> list[int]:
    """The first two places."""
    first = whole.find(part)
    return [at for at in (first, whole.find(part, first + 1)) if at >= 0]


def _pieces(data: Array) -> Iterator[tuple[int, int, bool]]:
    """Each one's start and end, and whether its bytes are all the same."""
    edges = np.r_[0, np.flatnonzero(data[1:] != data[:-1]) + 1, data.size]
    runs, at = np.flatnonzero(np.diff(edges) >= min(_RUN, data.size)), 0
    for run in runs if runs.size <= _MOST_PIECES else ():
        start, end = int(edges[run]), int(edges[run + 1])
        if at < start:
            yield at, start, False
        yield start, (at := end), True
    if at < data.size:
        yield at, data.size, False
