"""The contents of every buffer. A race-free sequence gives the same bytes as its steps done one by one."""

import functools
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from gpuvet.oracles.data import Array
from gpuvet.oracles.fuzz.order import Invalid
from gpuvet.oracles.fuzz.rules import Rules
from gpuvet.oracles.fuzz.steps import CALLS, TABLE, WORK, Step
from gpuvet.oracles.results import Expected

_FIVE = np.array(5, np.uint8)  # twice as quick as a plain number


@functools.cache
def _table(bits: int) -> Array:
    table = np.empty(1 << bits, np.uint8)
    for at in range(0, len(table), 1 << 16):  # in parts, which stay in the cache
        x = np.arange(at, at + (1 << 16), dtype=np.uint32) * np.uint32(2654435761)
        table[at : at + len(x)] = (x ^ x >> 15) * np.uint32(2654435761) >> 24
    return table


def pattern(key: int, size: int) -> Array:
    """As pattern() in programs/fuzz/sequences.cu."""
    return _table(max(16, (key + size).bit_length()))[key : key + size]


class Model:
    def __init__(self) -> None:
        self.buffers: dict[int, Array] = {}
        self._capture: list[Step] | None = None
        self._graphs: dict[int, list[Step]] = {}
        self._executables: dict[int, list[Step]] = {}

    def apply(self, step: Step) -> None:
        kind = CALLS[step.call].kind
        if kind in WORK and self._capture is not None:
            self._capture.append(step)
        elif kind == "copy":
            self.dst(step)[...] = self.src(step)
        elif kind in WORK or kind == "write":
            self._compute(step)
        elif kind == "allocate":
            self.buffers[step.dst] = np.ones(step.size * step.rows, np.uint8)
        elif kind == "free":
            del self.buffers[step.dst]
        elif kind == "begin":
            self._capture = []
        elif kind == "end":
            self._graphs[step.graph], self._capture = self._capture or [], None
        elif kind == "instantiate":
            self._executables[step.graph] = self._graphs[step.graph]
        elif kind == "replay":
            for captured in self._executables[step.graph]:
                self.apply(captured)

    def dst(self, step: Step) -> Array:
        return _box(self.buffers[step.dst], step, step.dst_at, step.dst_pitch)

    def src(self, step: Step) -> Array:
        return _box(self.buffers[step.src], step, step.src_at, step.src_pitch)

    def _compute(self, step: Step) -> None:
        dst = self.dst(step)
        if step.call in ("write", "paint", "stage"):
            dst[:] = pattern(step.value, step.size)
        elif step.call == "spell":
            dst[:] = np.resize(pattern(step.value, TABLE)[::-1], step.size)
        elif step.call in ("stir", "mix"):
            dst *= _FIVE
            dst += pattern(step.value, step.size)
            if step.call == "mix":
                dst += self.src(step)
        else:
            dst.view(f"u{CALLS[step.call].unit}")[...] = step.value


def _box(buffer: Array, step: Step, at: int, pitch: int) -> Array:
    if not pitch:
        return buffer[at : at + step.size]
    strides = (pitch * (step.rows + step.gap), pitch, 1)
    return np.ndarray((step.depth, step.rows, step.size), np.uint8, buffer, at, strides)


class Unwritten(Model):
    """Holds 1 for each byte that depends on fresh memory, of which CUDA promises nothing, and 0 for the others."""

    def _compute(self, step: Step) -> None:
        dst = self.dst(step)
        if step.call == "mix":
            dst |= self.src(step)
        elif step.call != "stir":
            dst[...] = 0


def validate(steps: Iterable[Step]) -> Rules:
    """Raises Invalid, with the step's index as its second argument, unless a sound driver must pass the sequence."""
    rules, unwritten, index = Rules(), Unwritten(), 0
    for index, step in enumerate(steps):
        try:
            rules.apply(step)
        except Invalid as error:
            raise Invalid(str(error), index) from None
        unwritten.apply(step)
        if step.call == "check" and unwritten.src(step).any():
            raise Invalid("it checks bytes that nothing has written", index)
    if rules.capture:
        raise Invalid("a capture is left open", index)
    return rules


def checksums(steps: Iterable[Step]) -> list[int]:
    """Of the bytes that each check must see."""
    model, sums = Model(), []
    for step in steps:
        if step.call == "check":
            sums.append(zlib.crc32(model.src(step).data))
        else:
            model.apply(step)
    return sums


def expectations(steps: Iterable[Step]) -> Iterator[Expected]:
    """The bytes that each check must see, and then that the end was reached."""
    model, number = Model(), 0
    for number, step in enumerate(steps, 1):
        if step.call == "check":
            yield Expected(f"step{number}", model.src(step).copy())
        else:
            model.apply(step)
    yield Expected("steps", number)
