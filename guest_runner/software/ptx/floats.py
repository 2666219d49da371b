"""Floating-point arithmetic and conversions, correctly rounded wherever PTX says so."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from ..memory import Array
from .instruction import TYPES, Action, Instruction, Type

F32, F64 = TYPES["f32"], TYPES["f64"]
TO_INTEGRAL: dict[str, Any] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_libm_fma = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL("libm.so.6")))


def flush(value: Array, kind: Type = F32) -> Array:
    if value.dtype != kind:
        return value
    return np.where(np.abs(value) < np.finfo(kind).tiny, np.copysign(kind.type(0), value), value)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _odd_sum(a: Array, b: Array) -> Array:
    """A sum of doubles that is odd if it is inexact, so that rounding it again to fewer bits is rounding once."""
    total, error = _two_sum(a, b)
    if not error.any():
        return total
    inexact = np.abs(error) > 0  # not where an infinity made it NaN
    rounded_outwards = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(np.int64) - rounded_outwards) | inexact).view(F64)


def _split(value: Array) -> tuple[Array, Array]:
    scaled = value * float(2**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype != F64:
        return _odd_sum(np.multiply(a, b, dtype=F64), c.astype(F64)).astype(a.dtype)
    # Boldo and Melquiond's emulation; libm takes the lanes that might overflow or underflow in it.
    a, b, c = np.broadcast_arrays(a, b, c)
    (a_high, a_low), (b_high, b_low), product = _split(a), _split(b), a * b
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = _two_sum(c, product)
    zero = (a == 0) | (b == 0)
    result = np.where(zero, total, total + _odd_sum(error, product_error))
    for lane in np.flatnonzero(~zero & ~(np.isfinite(result) & (np.abs(product) > 1e-250))):
        result[lane] = _libm_fma(a[lane], b[lane], c[lane])
    return result


def _fma_directed(towards: float, a: Array, b: Array, c: Array) -> Array:
    product, addend = np.multiply(a, b, dtype=F64), c.astype(F64)
    # Negating twice gives an exact zero the minus sign that rounding down asks for.
    total = -_odd_sum(-product, -addend) if towards else _odd_sum(product, addend)
    nearest = total.astype(F32)
    overshot = nearest > total if towards else np.abs(nearest) > np.abs(total)
    return np.where(overshot, np.nextafter(nearest, np.float32(towards)), nearest)


def _add_towards_zero(a: Array, b: Array) -> Array:
    total, error = _two_sum(a, b)
    overshot = (np.sign(error) * total < 0) | (np.isinf(total) & np.isfinite(a) & np.isfinite(b))
    return np.where(overshot, np.nextafter(total, np.zeros_like(total)), total)


def _extreme(pick: Any, zeros: Any, a: Array, b: Array) -> Array:
    bits = f"u{a.itemsize}"
    return np.where(a == b, zeros(a.view(bits), b.view(bits)).view(a.dtype), pick(a, b))  # -0 is less than +0


def _convert(target: Type, integral: Any, value: Array) -> Array:
    if value.dtype.kind != "f" or target.kind == "f":
        return integral(value).astype(target)
    wide = 8 in (value.itemsize, target.itemsize)
    limits, value = np.iinfo(target), integral(value).astype(F64)
    result = np.maximum(value, float(limits.min)).astype(target)
    result[value >= float(limits.max)] = limits.max
    result[np.isnan(value)] = (limits.min or limits.max // 2 + 1) if wide else 0
    return result


OPERATIONS: dict[str, tuple[Any, str]] = {
    "add": (np.add, "t=tt"),
    "sub": (np.subtract, "t=tt"),
    "mul": (np.multiply, "t=tt"),
    "div": (np.divide, "t=tt"),
    "fma": (_fma, "t=ttt"),
    "sqrt": (np.sqrt, "t=t"),
    "rcp": (np.reciprocal, "t=t"),
    "abs": (np.abs, "t=t"),
    "neg": (np.negative, "t=t"),
    "min": (partial(_extreme, np.fmin, np.bitwise_or), "t=tt"),
    "max": (partial(_extreme, np.fmax, np.bitwise_and), "t=tt"),
    "copysign": (lambda sign, size: np.copysign(size, sign), "t=tt"),
    # The directed roundings that expf(), fmodf() and round() are made of.
    "fma.rm": (partial(_fma_directed, -np.inf), "t=ttt"),
    "fma.rz": (partial(_fma_directed, 0), "t=ttt"),
    "add.rz": (_add_towards_zero, "t=tt"),
    # The hardware only approximates these, so the last bits may differ from its own.
    "rsqrt": (lambda value: 1 / np.sqrt(value), "t=t"),
    "ex2": (np.exp2, "t=t"),
    "lg2": (np.log2, "t=t"),
    "sin": (np.sin, "t=t"),
    "cos": (np.cos, "t=t"),
    # A comparison with a NaN is false, unless its name ends in u.
    "setp.eq": (np.equal, "p=tt"),
    "setp.ne": (lambda a, b: (a < b) | (a > b), "p=tt"),
    "setp.lt": (np.less, "p=tt"),
    "setp.le": (np.less_equal, "p=tt"),
    "setp.gt": (np.greater, "p=tt"),
    "setp.ge": (np.greater_equal, "p=tt"),
    "setp.equ": (lambda a, b: ~((a < b) | (a > b)), "p=tt"),
    "setp.neu": (np.not_equal, "p=tt"),
    "setp.ltu": (lambda a, b: ~(a >= b), "p=tt"),
    "setp.leu": (lambda a, b: ~(a > b), "p=tt"),
    "setp.gtu": (lambda a, b: ~(a <= b), "p=tt"),
    "setp.geu": (lambda a, b: ~(a < b), "p=tt"),
    "setp.num": (lambda a, b: (a == a) & (b == b), "p=tt"),
    "setp.nan": (lambda a, b: (a != a) | (b != b), "p=tt"),
}


def build(instruction: Instruction) -> Action:
    kind, flushes = instruction.types[0], instruction.take("ftz")
    flushed = partial(flush, kind=F32 if F32 in instruction.types else kind)
    saturates = kind.kind == "f" and instruction.take("sat")
    if instruction.name == "cvt":
        function, signature = (
            partial(_convert, kind, TO_INTEGRAL.get(instruction.take(*TO_INTEGRAL), np.asarray)),
            "t=s",
        )
    else:
        function, signature = instruction.look_up(OPERATIONS)
        instruction.support(kind == F32 or not instruction.opcode.startswith(("fma.rm", "fma.rz")))

    def finished(threads: object, *values: Array) -> Array:
        result = flushed(function(*map(flushed, values))) if flushes else function(*values)
        if saturates:
            return np.where(result > 0, np.minimum(result, 1), 0).astype(kind)
        if result.dtype == F32 and np.count_nonzero(invalid := np.isnan(result)):  # single precision has one NaN
            return np.where(invalid, np.uint32(0x7FFFFFFF), result.view(np.uint32)).view(F32)
        return result

    return instruction.compute(finished, signature)
