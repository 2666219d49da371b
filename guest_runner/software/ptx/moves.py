"""Instructions for every type: moves, selections, comparisons and conversions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..memory import Array
from .floats import ROUNDINGS, finishing, flush, narrow, odd_sum
from .instruction import PRED, TYPES, Action, Instruction, Type
from .threads import Threads

COMPARISONS: dict[str, Any] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
}
COMPARISONS |= {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}
TO_INTEGRAL: dict[str, Any] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _move(instruction: Instruction) -> Action:
    instruction.support(instruction.types)
    kind, targets, sources = instruction.types[0], instruction.elements(0), instruction.elements(1)
    if len(targets) == len(sources):
        return instruction.compute(lambda value: value, kind, kind)
    source_kind, target_kind = (TYPES[f"u{8 * kind.itemsize // len(names)}"] for names in (sources, targets))
    readers = [instruction.reader(name, source_kind) for name in sources]
    writers = [instruction.writer(name, target_kind) for name in targets]

    def repack(threads: Threads) -> None:
        parts = np.stack(np.broadcast_arrays(*[read(threads) for read in readers]), axis=1).view(target_kind)
        for position, write in enumerate(writers):
            write(threads, parts[:, position].copy())

    return repack


def _select(instruction: Instruction) -> Action:
    def select(a: Array, b: Array, condition: Array) -> Array:
        return np.where(condition, a, b)

    kind = instruction.types[0]
    return instruction.compute(select, kind, kind, kind, PRED)


def _compare(instruction: Instruction) -> Action:
    name = instruction.take(*COMPARISONS)
    instruction.support(name and instruction.types)
    kind, compare = instruction.types[0], COMPARISONS[name]
    if name == "ne" and kind.kind == "f":  # false for NaN, unlike numpy's
        compare = lambda a, b: (a < b) | (a > b)  # noqa: E731
    if instruction.take("ftz"):
        return instruction.compute(lambda a, b: compare(flush(a), flush(b)), PRED, kind, kind)
    return instruction.compute(compare, PRED, kind, kind)


def _saturate(value: Array, target: Type) -> Array:
    """From an integral float."""
    limits, value = np.iinfo(target), value.astype(np.float64)
    result = np.maximum(value, float(limits.min)).astype(target)
    result[value >= float(limits.max)] = limits.max
    result[np.isnan(value)] = 0
    return result


def _integer_to_float(value: Array, target: Type, rounding: str) -> Array:
    if value.itemsize < 8 or target.itemsize == 8:
        return narrow(value.astype(np.float64), target, rounding)
    low = value & value.dtype.type(0xFFFFFFFF)  # halves, because going through one double would round twice
    return narrow(odd_sum((value - low).astype(np.float64), low.astype(np.float64)), target, rounding)


def _convert(instruction: Instruction) -> Action:
    instruction.support(len(instruction.types) == 2)
    target, source = instruction.types
    if source.kind != "f" and target.kind != "f":
        low, high = max(np.iinfo(source).min, np.iinfo(target).min), min(np.iinfo(source).max, np.iinfo(target).max)
        if instruction.take("sat"):
            return instruction.compute(lambda value: value.clip(low, high).astype(target), target, source)
        return instruction.compute(lambda value: value.astype(target), target, source)
    rounding = instruction.take(*ROUNDINGS) or "rn"
    if source.kind != "f":
        instruction.support(rounding == "rn" or source.itemsize < 8 or target.itemsize < 8)
        return instruction.compute(
            functools.partial(_integer_to_float, target=target, rounding=rounding), target, source
        )
    integral = TO_INTEGRAL.get(instruction.take(*TO_INTEGRAL), np.asarray)

    def convert(value: Array) -> Array:
        if target.kind == "f":
            return narrow(integral(value).astype(np.float64), target, rounding)
        return _saturate(integral(value), target)

    return instruction.compute(finishing(instruction, convert), target, source)


BUILDERS: dict[str, Callable[[Instruction], Action]] = {
    "mov": _move,
    "selp": _select,
    "setp": _compare,
    "cvt": _convert,
}
