from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet.oracles.contract.arrays import Shape
from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.mismatch import Mismatch
from gpuvet.oracles.pattern import WINDOW, pattern
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

WORDS = 1 << 14  # in each kind of memory
FEW = 256  # words in the other buffers
IMAGE = Shape(128, 64)
LINEAR = (
    *("device", "pitched", "pool", "own_pool", "virtual", "graph_memory", "managed"),
    *("pinned", "combined", "registered", "global"),
)
BEFORE, AFTER, IN_GRAPH, QUEUED = 1, 2, (3, 4), (5, 6, 7)  # keys of steps
LACKING = "lacking"
MULTIPLIER = 0x2C1B3C6F  # 3 modulo 4, so that two rounds change places unseen only if they are 2^31 apart


class Rounds:
    """The model of the kernel `churn`. However many rounds there were, they make one map x * scale + shift."""

    def __init__(self) -> None:
        self.count, self._scale, self._shift = 0, 1, 0

    def add(self) -> int:
        """Gives the new round's key."""
        self.count += 1
        self._scale = self._scale * MULTIPLIER % 2**32
        self._shift = (self._shift * MULTIPLIER + self.count) % 2**32
        return self.count

    def undone(self, words: Array) -> Array:
        """What the words were at first, if and only if each round ran once, in order."""
        return (words - np.uint32(self._shift)) * np.uint32(pow(self._scale, -1, 2**32))


class _UnlessLacking(Expected):
    """A value of something that a device may lack. The host says what it lacks, and notes that in the result."""

    def observe(self, actual: Any) -> tuple[str, Mismatch | None]:
        return (self.line(), None) if actual is LACKING else super().observe(actual)

    def _line(self, value: Any, bad: int) -> str:
        return super()._line(value, bad) + ("" if bad else f"|{LACKING}")


def survival(data: Data, by: str, load: str) -> Iterator[Expected]:
    yield Expected("surplus_kernels", 0)
    for kind in LINEAR:
        expected = Expected if kind in ("device", "pitched", "global") else _UnlessLacking
        kept = step(data.bits(kind, WORDS), BEFORE)
        yield expected(f"kept_{kind}", kept)
        yield expected(f"used_{kind}", step(data.bits(f"new {kind}", WORDS), AFTER))
    yield Expected("bulk", "intact")
    yield Expected("bulk_start", pattern(data.key("bulk"), 0, WINDOW))
    yield Expected("constants", data.bits("constants", FEW))
    for name in ("array", "mipmap"):
        yield _UnlessLacking(name, IMAGE.texels(data, name))
    yield _UnlessLacking("texture", data.bits("texture", FEW))
    yield _UnlessLacking("graph", step(data.bits("graph", FEW), *IN_GRAPH * 3))
    yield Expected("event_status", "CUDA_SUCCESS")
    yield Expected("event_time_change", 0.0)
    yield Expected("queued", step(data.bits("queued", FEW), *QUEUED))
    yield Expected("new_work", step(data.bits("new", FEW), AFTER))
