"""Copies and fills as boxes in flat blocks of bytes: laying them out, their effect, and which one went wrong."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.oracles.results import Expected

MARGIN = 64  # untouched bytes on each side of a box, at least
# Each call comes in four forms: it has an Async twin, and both are built again for per-thread default streams.
FORMS = {"sync": ("sync",), "async": ("async",), "both": ("sync", "async"), "per_thread": ("ptds", "ptsz")}
# For what a program and its oracle both ask for, in one process and with the same Data.
once = lru_cache(maxsize=1)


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
        if not self.pitch:
            return self.start + self.width
        return self.first + (max(0, self.depth - 1) * self.rows + max(0, self.height - 1)) * self.pitch + self.width

    def within(self, block: Array) -> Array:
        if not self.pitch:
            return block[self.start : self.start + self.width]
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
        return np.frombuffer(self.value.to_bytes(self.itemsize, "little") * (count // self.itemsize), np.uint8)

    def __str__(self) -> str:
        return f"{self.value:#x} to {self.target}"


class Copies(NamedTuple):
    """Steps, the block that they read, and what they make of a poisoned one."""

    steps: Sequence[Copy]
    source: Array
    target: Array


class Fills(NamedTuple):
    steps: Sequence[Fill]
    target: Array


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def lay_out(boxes: Sequence[Box]) -> list[Box]:
    """Gives each box a place of its own. Its `start` counts from an aligned address."""
    placed: list[Box] = []
    end = 0
    for box in boxes:
        placed.append(box._replace(start=round_up(end + 2 * MARGIN, 512) + box.start))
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


def plan_copies(data: Data, steps: Sequence[Copy]) -> Copies:
    """The steps' targets must be in rising order."""
    source = noise(data, room([copy.source for copy in steps]))
    return Copies(steps, source, copied(source, steps, room([steps[-1].target])))


def plan_fills(data: Data, boxes: Sequence[Box], itemsize: int) -> Fills:
    """Mostly seeded values, among them those that invite a short cut: zero, all ones, one byte repeated, a low byte."""
    ones = (1 << 8 * itemsize) - 1
    special = {2: 0, 4: ones, 8: ones // 255 * 0xA5, 11: 0x80}
    values = noise(data, len(boxes) * itemsize, "values").view(f"u{itemsize}").tolist()
    steps = [Fill(box, special.get(index % 13, values[index]), itemsize) for index, box in enumerate(boxes)]
    target = np.full(room(boxes[-1:]), DEVICE_POISON, np.uint8)
    for fill in steps:
        fill.target.within(target)[...] = fill.bytes(fill.target.width)
    return Fills(steps, target)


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
    index = nearest(steps, want, got)
    return f"{call} number {index + 1} ({steps[index]}): {difference(want, got)}"


def nearest(steps: Sequence[Copy | Fill], want: Array, got: Array) -> int:
    at = int(np.flatnonzero(want != got)[0])
    distances = [max(step.target.first - at, at - step.target.end + 1) for step in steps]
    return distances.index(min(distances))


def outcome(plan: Copies | Fills, forms: str) -> Iterator[Expected]:
    for form in FORMS[forms]:
        yield Expected("wrong_call", "none", form=form, calls=len(plan.steps))
    yield Expected("target", plan.target)
    if isinstance(plan, Copies):
        yield Expected("change_to_source", "none")
