"""Integer, bit and predicate arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..memory import Array
from .instruction import S32, U32, U64, Action, Instruction, Type, unsigned
from .threads import Threads

_BYTE_COUNTS = np.array([byte.bit_count() for byte in range(256)], U32)
_BYTE_MIRRORS = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFFFFFF)


def _divide(a: Array, b: Array) -> Array:
    quotient = (a - np.fmod(a, b)) // b  # towards zero
    return np.where(b == 0, ~np.zeros_like(quotient), quotient)


def _shift_left(value: Array, count: Array) -> Array:
    """numpy, like PTX, shifts everything out when the count is the width or more."""
    return value << np.minimum(count, 64).astype(value.dtype)


def _shift_right(value: Array, count: Array) -> Array:
    return value >> np.minimum(count, 64).astype(value.dtype)


def _count_ones(value: Array) -> Array:
    return _BYTE_COUNTS[value.view(np.uint8)].reshape(value.size, -1).sum(axis=1, dtype=U32)


def _bit_length(value: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | value >> value.dtype.type(shift)
    return _count_ones(value)


def _low_bits(like: Array, count: Array) -> Array:
    return ~_shift_left(~np.zeros(1, like.dtype), count)


def _extract(value: Array, start: Array, length: Array) -> Array:
    start, length = start & 255, length & 255
    mask = _low_bits(value, length)
    field = _shift_right(value, start) & mask
    if value.dtype.kind == "u":
        return field
    negative = (_shift_right(value, start + length - 1) & 1).astype(bool) & (length > 0)
    return np.where(negative, field | ~mask, field)


def _insert(field: Array, value: Array, start: Array, length: Array) -> Array:
    mask = _shift_left(_low_bits(value, length & 255), start & 255)
    return (value & ~mask) | (_shift_left(field, start & 255) & mask)


def _pair(low: Array, high: Array) -> Array:
    return high.astype(U64) << _HALF | low


def _permute(a: Array, b: Array, selectors: Array) -> Array:
    pair, result = _pair(a, b), np.zeros(1, U32)
    for place in range(4):
        selector = selectors >> 4 * place
        byte = _shift_right(pair, (selector & 7) * 8).astype(U32) & 255
        result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * place
    return result


def _wide(kind: Type) -> Type:
    return np.dtype(f"{kind.kind}{2 * kind.itemsize}")


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (np.multiply(a, b, dtype=_wide(a.dtype)) >> 8 * a.itemsize).astype(a.dtype)
    x, y = a.view(U64), b.view(U64)
    x_high, x_low, y_high, y_low = x >> _HALF, x & _LOW_HALF, y >> _HALF, y & _LOW_HALF
    middle = x_high * y_low + (x_low * y_low >> _HALF)
    high = x_high * y_high + (middle >> _HALF) + ((x_low * y_high + (middle & _LOW_HALF)) >> _HALF)
    return high.view(a.dtype) - b * (a < 0) - a * (b < 0)


# Each with its result and operands: t is the instruction's type, u is 32 bits unsigned.
OPERATIONS: dict[str, tuple[Any, str]] = {
    "add": (np.add, "ttt"),
    "sub": (np.subtract, "ttt"),
    "div": (_divide, "ttt"),
    "rem": (np.fmod, "ttt"),
    "min": (np.minimum, "ttt"),
    "max": (np.maximum, "ttt"),
    "abs": (np.abs, "tt"),
    "neg": (np.negative, "tt"),
    "sad": (lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, "tttt"),
    "and": (np.bitwise_and, "ttt"),
    "or": (np.bitwise_or, "ttt"),
    "xor": (np.bitwise_xor, "ttt"),
    "not": (np.invert, "tt"),
    "shl": (_shift_left, "ttu"),
    "shr": (_shift_right, "ttu"),
    "popc": (_count_ones, "ut"),
    "clz": (lambda value: 8 * value.itemsize - _bit_length(value), "ut"),
    "brev": (lambda value: _BYTE_MIRRORS[value.view(np.uint8)].view(value.dtype).byteswap(), "tt"),
    "bfe": (_extract, "ttuu"),
    "bfi": (_insert, "tttuu"),
    "prmt": (_permute, "tttt"),
}


def _carrying(instruction: Instruction) -> Action:
    """add, sub and mad with the carry flag, of which sums wider than 64 bits are made."""
    name, kind = instruction.name, instruction.types[0]
    bits, sets_carry = unsigned(kind), instruction.take("cc")
    multiply = _high_product if instruction.take("lo", "hi") == "hi" else np.multiply
    write = instruction.writer(instruction.operands[0], bits)
    readers = [instruction.reader(operand, kind) for operand in instruction.operands[1:]]
    clear = np.zeros(1, bool)

    def carrying(threads: Threads) -> None:
        *first, last = (read(threads) for read in readers)
        a, b = (multiply(*first) if name.startswith("mad") else first[0]).view(bits), last.view(bits)
        carry = threads.pick(threads.registers.get("carry", clear)) if name.endswith("c") else clear
        result = a - b - carry if name.startswith("sub") else a + b + carry
        write(threads, result)
        if sets_carry:
            threads.set("carry", (result > a if name.startswith("sub") else result < a) | (carry & (result == a)))

    return carrying


def _simple(instruction: Instruction) -> Action:
    if "cc" in instruction.modifiers:
        return _carrying(instruction)
    function, shape = OPERATIONS[instruction.name]
    return instruction.compute(function, *[instruction.types[0] if letter == "t" else U32 for letter in shape])


def _multiply(instruction: Instruction) -> Action:
    if "cc" in instruction.modifiers:
        return _carrying(instruction)
    kind, part = instruction.types[0], instruction.take("lo", "hi", "wide")
    result = _wide(kind) if part == "wide" else kind

    def product(a: Array, b: Array) -> Array:
        if instruction.name.endswith("24"):
            a, b = a << 8 >> 8, b << 8 >> 8
        return _high_product(a, b) if part == "hi" else np.multiply(a, b, dtype=result)

    instruction.support(part == "lo" or not instruction.name.endswith("24"))
    if instruction.name.startswith("mul"):
        return instruction.compute(product, result, kind, kind)
    return instruction.compute(lambda a, b, c: product(a, b) + c, result, kind, kind, result)


def _funnel_shift(instruction: Instruction) -> Action:
    left, clamps = instruction.take("l", "r") == "l", instruction.take("clamp", "wrap") == "clamp"

    def shift(low: Array, high: Array, count: Array) -> Array:
        count = np.minimum(count, 32) if clamps else count & 31
        return _shift_right(_pair(low, high), 32 - count if left else count).astype(U32)

    return instruction.compute(shift, U32, U32, U32, U32)


def _find_bit(instruction: Instruction) -> Action:
    kind, as_shift = instruction.types[0], instruction.take("shiftamt")

    def find(value: Array) -> Array:
        length = _bit_length(np.where(value < 0, ~value, value).view(unsigned(kind))).view(S32)
        return np.where(length == 0, -1, 8 * kind.itemsize - length if as_shift else length - 1).astype(U32)

    return instruction.compute(find, U32, kind)


BUILDERS: dict[str, Callable[[Instruction], Action]] = {
    **dict.fromkeys(OPERATIONS, _simple),
    **dict.fromkeys(("mul", "mad", "mul24", "mad24"), _multiply),
    **dict.fromkeys(("addc", "subc", "madc"), _carrying),
    "shf": _funnel_shift,
    "bfind": _find_bit,
}
