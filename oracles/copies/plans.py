"""Copies and fills as boxes in flat blocks of bytes: laying them out, their effect, and which one went wrong."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.oracles.results import Expected

MARGIN = 64  # untouched bytes on each side of a box, at least


class Box(NamedTuple):
    """Slices of rows of bytes, at (x, y, z) in a volume that begins at `start` and has `rows` rows a slice."""

    start: int
    width: int
    height: int = 1
    depth: int = 1
    pitch: int = 0
    rows: int = 0
    x: int = 0
    y: int = 0
    z: int = 0

    @property
    def first(self) -> int:
        return self.start + (self.z * self.rows + self.y) * self.pitch + self.x

    @property
    def end(self) -> int:
        return self.first + (max(0, self.depth - 1) * self.rows + max(0, self.height - 1)) * self.pitch + self.width

    def within(self, block: Array) -> Array:
        shape, strides = (self.depth, self.height, self.width), (self.rows * self.pitch, self.pitch, 1)
        return np.ndarray(shape, np.uint8, block, self.first, strides)

    def __str__(self) -> str:
        if not self.pitch:
            return f"{self.width} bytes at +{self.start}"
        where = f"({self.x}, {self.y}, {self.z}) from +{self.start}"
        return f"{self.width} bytes x {self.height} x {self.depth} at {where}, pitch {self.pitch}"


class Copy(NamedTuple):
    target: Box
    source: Box

    def __str__(self) -> str:
        return f"{self.source} to {self.target}"


class Fill(NamedTuple):
    target: Box
    value: int
    itemsize: int

    def bytes(self, count: int) -> Array:
        return np.full(count // self.itemsize, self.value, f"u{self.itemsize}").view(np.uint8)

    def __str__(self) -> str:
        return f"{self.value:#x} to {self.target}"


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def lay_out(boxes: Sequence[Box], align: int = 512) -> list[Box]:
    """Gives each box a place of its own. Its `start` counts from an aligned address."""
    placed: list[Box] = []
    end = 0
    for box in boxes:
        placed.append(box._replace(start=round_up(end + 2 * MARGIN, align) + box.start))
        end = placed[-1].end
    return placed


def room(boxes: Sequence[Box]) -> int:
    """The size of a block that holds them, with the whole of each one's last slice."""
    return round_up(max(box.end + (box.rows + 1) * box.pitch for box in boxes) + MARGIN, 16)


def noise(data: Data, nbytes: int, label: str = "source") -> Array:
    """Seeded bytes, none of them the poison, so that even one lost or stray byte shows."""
    values = data.bits(label, nbytes, np.uint8)
    values[values == DEVICE_POISON] = 0
    return values


def copied(source: Array, copies: Sequence[Copy], nbytes: int) -> Array:
    target = np.full(nbytes, DEVICE_POISON, np.uint8)
    for copy in copies:
        copy.target.within(target)[...] = copy.source.within(source)
    return target


def filled(fills: Sequence[Fill]) -> Array:
    target = np.full(room([fill.target for fill in fills]), DEVICE_POISON, np.uint8)
    for fill in fills:
        fill.target.within(target)[...] = fill.bytes(fill.target.width)
    return target


def fills_of(data: Data, boxes: Sequence[Box], itemsize: int) -> list[Fill]:
    """Mostly seeded values, among them those that invite a short cut: zero, all ones, one byte repeated, a low byte."""
    ones = (1 << 8 * itemsize) - 1
    special = {1: 0, 4: ones, 8: ones // 255 * 0xA5, 11: 0x80}
    values = noise(data, len(boxes) * itemsize, "values").view(f"u{itemsize}").tolist()
    return [Fill(box, special.get(index % 13, values[index]), itemsize) for index, box in enumerate(boxes)]


def difference(want: Array, got: Array) -> str:
    """Gives "none", or how two blocks of bytes differ."""
    if np.array_equal(want, got):
        return "none"
    wrong = np.flatnonzero(want != got)
    at = wrong[0]
    return f"{wrong.size} bytes wrong from +{at} to +{wrong[-1]}, the first {got[at]:#04x} and not {want[at]:#04x}"


def blame(call: str, steps: Sequence[Copy | Fill], want: Array, got: Array) -> str:
    """Gives "none", or names the step nearest to the first wrong byte."""
    if np.array_equal(want, got):
        return "none"
    at = int(np.flatnonzero(want != got)[0])
    distances = [max(step.target.first - at, at - step.target.end + 1) for step in steps]
    index = distances.index(min(distances))
    return f"{call} number {index + 1} ({steps[index]}): {difference(want, got)}"


def after_copies(data: Data, copies: Sequence[Copy]) -> Iterator[Expected]:
    source = noise(data, room([copy.source for copy in copies]))
    yield Expected("wrong_copy", "none", copies=len(copies))
    yield Expected("target", copied(source, copies, room([copy.target for copy in copies])))
    yield Expected("change_to_source", "none")


def after_fills(fills: Sequence[Fill]) -> Iterator[Expected]:
    yield Expected("wrong_fill", "none", fills=len(fills))
    yield Expected("target", filled(fills))
