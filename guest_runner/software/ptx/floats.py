"""Floating-point arithmetic, correctly rounded wherever PTX says so."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ..memory import Array
from .instruction import TYPES, Action, Instruction, Type

ROUNDINGS = ("rn", "rz", "rm", "rp")
F32, F64 = TYPES["f32"], TYPES["f64"]
_libm_fma = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL("libm.so.6")))


def flush(value: Array) -> Array:
    if value.dtype != F32:
        return value
    return np.where(np.abs(value) < np.finfo(F32).tiny, np.copysign(np.float32(0), value), value)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Array, b: Array) -> Array:
    """A sum of doubles that is odd if it is inexact, so that rounding it again to fewer bits is rounding once."""
    total, error = _two_sum(a, b)
    if not error.any():
        return total
    inexact = np.abs(error) > 0  # not where an infinity made it NaN
    rounded_outwards = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(np.int64) - rounded_outwards) | inexact).view(F64)


def narrow(value: Array, kind: Type, rounding: str) -> Array:
    nearest = value.astype(kind)
    if rounding == "rn":
        return nearest
    if rounding == "rz":
        overshot, towards = np.abs(nearest) > np.abs(value), 0.0
    else:
        overshot, towards = (nearest > value, -np.inf) if rounding == "rm" else (nearest < value, np.inf)
    return np.where(overshot, np.nextafter(nearest, kind.type(towards)), nearest)


def _fma_narrow(a: Array, b: Array, c: Array, rounding: str) -> Array:
    product, addend = np.multiply(a, b, dtype=F64), c.astype(F64)
    # Negating twice gives an exact zero the minus sign that rounding down asks for.
    total = -odd_sum(-product, -addend) if rounding == "rm" else odd_sum(product, addend)
    return narrow(total, a.dtype, rounding)


def _split(value: Array) -> tuple[Array, Array]:
    scaled = value * float(2**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _fma_double(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation; libm takes the lanes that might overflow or underflow in it."""
    a, b, c = np.broadcast_arrays(a, b, c)
    (a_high, a_low), (b_high, b_low), product = _split(a), _split(b), a * b
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = _two_sum(c, product)
    zero = (a == 0) | (b == 0)
    result = np.where(zero, total, total + odd_sum(error, product_error))
    for lane in np.flatnonzero(~zero & ~(np.isfinite(result) & (np.abs(product) > 1e-250))):
        result[lane] = _libm_fma(a[lane], b[lane], c[lane])
    return result


def _extreme(pick: Any, zeros: Any) -> Callable[[Array, Array], Array]:
    def extreme(a: Array, b: Array) -> Array:  # -0 counts as less than +0
        bits = f"u{a.itemsize}"
        return np.where(a == b, zeros(a.view(bits), b.view(bits)).view(a.dtype), pick(a, b))

    return extreme


OPERATIONS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "abs": np.abs,
    "neg": np.negative,
    "min": _extreme(np.fmin, np.bitwise_or),
    "max": _extreme(np.fmax, np.bitwise_and),
    "copysign": lambda sign, size: np.copysign(size, sign),
    # The hardware only approximates these, so the last bits may differ from its own.
    "rsqrt": lambda value: 1 / np.sqrt(value),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}


def finishing(instruction: Instruction, function: Callable[..., Array]) -> Callable[..., Array]:
    """Adds .ftz and .sat, and the one NaN that single precision yields."""
    flushes, saturates = instruction.take("ftz"), instruction.take("sat")

    def finished(*values: Array) -> Array:
        result = flush(function(*map(flush, values))) if flushes else function(*values)
        if saturates and result.dtype.kind == "f":
            return np.where(result > 0, np.minimum(result, 1), 0).astype(result.dtype)
        if result.dtype == F32 and np.count_nonzero(invalid := np.isnan(result)):
            return np.where(invalid, np.uint32(0x7FFFFFFF), result.view(np.uint32)).view(F32)
        return result

    return finished


def _arithmetic(instruction: Instruction) -> Action:
    name, kind = instruction.name, instruction.types[0]
    rounding = instruction.take(*ROUNDINGS) or "rn"
    instruction.take("approx", "full")
    if name in ("fma", "mad") and kind != F64:
        function: Any = lambda a, b, c: _fma_narrow(a, b, c, rounding)  # noqa: E731
    elif rounding == "rn":
        function = OPERATIONS.get(name, _fma_double)
    else:
        one, zero = np.ones(1, kind), np.array([0.0 if rounding == "rm" else -0.0], kind)
        function = {
            "add": lambda a, b: _fma_narrow(a, one, b, rounding),
            "sub": lambda a, b: _fma_narrow(a, one, -b, rounding),
            "mul": lambda a, b: _fma_narrow(a, b, zero, rounding),
        }.get(name)
        instruction.support(function and kind != F64)
    return instruction.compute(finishing(instruction, function), kind, *[kind] * (len(instruction.operands) - 1))


BUILDERS: dict[str, Callable[[Instruction], Action]] = dict.fromkeys(("fma", "mad", *OPERATIONS), _arithmetic)
