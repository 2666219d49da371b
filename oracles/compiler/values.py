"""PTX's types. A register is its bits, in a uint64. A model sees unbounded integers, or doubles."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from gpuvet.oracles.data import Array

# Bits of fraction, the least normal exponent, and the largest finite value.
FORMATS = {
    "f64": (52, -1022, float(np.finfo("f8").max)),
    "f32": (23, -126, (2 - 2.0**-23) * 2.0**127),
    "bf16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "f16": (10, -14, 65504.0),
    "e5m2": (2, -14, 57344.0),
    "e4m3": (3, -6, 448.0),
}
TO_WHOLE = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}
NAME = re.compile(r"pred|[bus](8|16|32|64)(x2)?|(b?f16|e4m3|e5m2)(x2)?|f32|f64")
_E4M3 = np.array([(n % 8 + 8 * (n > 7)) * 2.0 ** (max(n // 8, 1) - 10) for n in range(127)] + [np.nan])
_UPPER_PART_OF = {"f64": 8, "f32": 4, "bf16": 4, "f16": 2, "e5m2": 2}  # numpy's float of so many bytes


class Type(NamedTuple):
    """`count` is a u32 that is usually small, such as a shift's."""

    name: str
    element: str
    bits: int  # of an element
    elements: int
    is_float: bool
    signed: bool

    @property
    def width(self) -> int:
        return self.bits * self.elements

    @property
    def limits(self) -> tuple[int, int]:
        return (-(1 << self.bits - 1), (1 << self.bits - 1) - 1) if self.signed else (0, (1 << self.bits) - 1)

    @property
    def tiny(self) -> float:
        """The least normal value."""
        return 2.0 ** FORMATS[self.element][1]

    def decode(self, raw: Array) -> Array:
        """A packed type gives two rows, the low half first."""
        if self.elements == 2:
            raw = np.stack([raw & np.uint64((1 << self.bits) - 1), raw >> np.uint64(self.bits)])
        if self.bits == 1:
            return raw != 0
        if not self.is_float:
            return (raw.astype(f"i{self.bits // 8}") if self.signed else raw).astype(object)
        if self.element == "e4m3":
            return _E4M3[raw.astype(int) & 127] * np.where(raw > 127, -1, 1)
        size = _UPPER_PART_OF[self.element]
        with np.errstate(invalid="ignore"):
            # Multiplying makes a signalling NaN quiet. numpy's functions treat those differently on each CPU.
            return (raw << np.uint64(8 * size - self.bits)).astype(f"u{size}").view(f"f{size}").astype(float) * 1.0

    def encode(self, values: Array) -> Array:
        """Integers wrap. A float must be one that the type has. PTX promises no NaN's bits, so all become the same."""
        mask = (1 << self.bits) - 1
        if not self.is_float:
            raw = values if values.dtype == bool else values.astype(object, copy=False) & mask
        elif self.element == "e4m3":
            raw = np.searchsorted(_E4M3, abs(values)) + 128 * np.signbit(values)
        else:
            size = _UPPER_PART_OF[self.element]
            raw = values.astype(f"f{size}").view(f"u{size}").astype(np.uint64) >> np.uint64(8 * size - self.bits)
        raw = raw.astype(np.uint64)
        if self.is_float:
            raw[np.isnan(values)] = mask >> 1
        return raw[0] | raw[1] << np.uint64(self.bits) if self.elements == 2 else raw

    def flushed(self, values: Array) -> Array:
        return np.where(abs(values) < self.tiny, np.copysign(0.0, values), values)

    def rounded(self, nearest: Array, rest: Any, mode: str) -> Array:
        """An exact result is given as the nearest double, and something with the sign of what that lacks."""
        fraction, least, largest = FORMATS[self.element]
        inexact = abs(rest) > 0
        beyond = np.nextafter(nearest, np.copysign(np.inf, rest))
        if self.bits == 64:
            inwards = np.signbit(rest) != np.signbit(nearest)
            moves = {"rn": False, "rz": inwards, "rm": rest < 0, "rp": rest > 0}[mode]
            return np.where(inexact & moves, beyond, nearest)
        # Of the two doubles around it, the odd one lies on no boundary of a shorter format.
        value = np.where(inexact & (nearest.view(np.int64) & 1 == 0), beyond, nearest)
        step = np.ldexp(1.0, np.maximum(np.frexp(value)[1] - 1, least) - fraction)
        result = TO_WHOLE[mode](value / step) * step
        outwards: dict[str, Any] = {"rn": True, "rz": False, "rm": value < 0, "rp": value > 0}
        overflows = outwards[mode] | np.isinf(value)
        return np.where(abs(result) > largest, np.copysign(np.where(overflows, np.inf, largest), value), result)


@functools.cache
def typed(name: str) -> Type:
    element = "u32" if name == "count" else name.removesuffix("x2")
    bits = 1 if name == "pred" else 8 if element[0] == "e" else int(element.lstrip("busf"))
    return Type(name, element, bits, 1 + name.endswith("x2"), element in FORMATS, element[0] == "s")
