"""Integer, bit and predicate arithmetic, and the moves that treat every type as bits."""

from typing import Any

import numpy as np

from ..memory import Array
from .instruction import TYPES, U32, U64, Action, Instruction, Symbol, unsigned
from .threads import Threads

_BYTE_COUNTS = np.array([byte.bit_count() for byte in range(256)], U32)
_BYTE_MIRRORS = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
_CARRY = Symbol("reg", 1)


def _divide(a: Array, b: Array) -> Array:
    quotient = (a - np.fmod(a, b)) // b  # towards zero
    return np.where(b == 0, ~np.zeros_like(quotient), quotient)


def _left(value: Array, count: Array) -> Array:
    """numpy, like PTX, shifts everything out when the count is the width or more."""
    return value << np.minimum(count, 64).astype(value.dtype)


def _right(value: Array, count: Array) -> Array:
    return value >> np.minimum(count, 64).astype(value.dtype)


def _count_ones(value: Array) -> Array:
    return _BYTE_COUNTS[value.view(np.uint8)].reshape(value.size, -1).sum(axis=1, dtype=U32)


def _bit_length(value: Array) -> Array:
    value = np.where(value < 0, ~value, value)
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | value >> value.dtype.type(shift)
    return _count_ones(value)


def _leading_zeros(value: Array) -> Array:
    return 8 * value.itemsize - _bit_length(value)


def _extract(value: Array, start: Array, length: Array) -> Array:
    start, length = start & 255, length & 255
    mask = ~_left(~np.zeros(1, value.dtype), length)
    negative = (_right(value, start + length - 1) & 1).astype(bool) & (length > 0) & (value.dtype.kind == "i")
    return np.where(negative, _right(value, start) | ~mask, _right(value, start) & mask)


def _insert(field: Array, value: Array, start: Array, length: Array) -> Array:
    mask = _left(~_left(~np.zeros(1, value.dtype), length & 255), start & 255)
    return (value & ~mask) | (_left(field, start & 255) & mask)


def _funnel(low: Array, high: Array, count: Array) -> Array:
    return _right(high.astype(U64) << np.uint64(32) | low, count).astype(U32)


def _permute(a: Array, b: Array, selectors: Array) -> Array:
    result = np.zeros(1, U32)
    for place in range(4):
        selector = selectors >> 4 * place
        byte = _funnel(a, b, (selector & 7) * 8) & 255
        result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * place
    return result


def _wide_product(a: Array, b: Array) -> Array:
    return np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.itemsize}")


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    x, y, half, low = a.view(U64), b.view(U64), np.uint64(32), np.uint64(0xFFFFFFFF)
    x_high, x_low, y_high, y_low = x >> half, x & low, y >> half, y & low
    middle = x_high * y_low + (x_low * y_low >> half)
    high = x_high * y_high + (middle >> half) + ((x_low * y_high + (middle & low)) >> half)
    return high.view(a.dtype) - b * (a < 0) - a * (b < 0)


OPERATIONS: dict[str, tuple[Any, str]] = {
    "mov": (lambda value: value, "t=t"),
    "selp": (lambda a, b, condition: np.where(condition, a, b), "t=ttp"),
    "add": (np.add, "t=tt"),
    "sub": (np.subtract, "t=tt"),
    "mul.lo": (np.multiply, "t=tt"),
    "mul.hi": (_high_product, "t=tt"),
    "mul.wide": (_wide_product, "w=tt"),
    "mad.lo": (lambda a, b, c: a * b + c, "t=ttt"),
    "mad.hi": (lambda a, b, c: _high_product(a, b) + c, "t=ttt"),
    "mad.wide": (lambda a, b, c: _wide_product(a, b) + c, "w=ttw"),
    "div": (_divide, "t=tt"),
    "rem": (np.fmod, "t=tt"),
    "min": (np.minimum, "t=tt"),
    "max": (np.maximum, "t=tt"),
    "abs": (np.abs, "t=t"),
    "neg": (np.negative, "t=t"),
    "and": (np.bitwise_and, "t=tt"),
    "or": (np.bitwise_or, "t=tt"),
    "xor": (np.bitwise_xor, "t=tt"),
    "not": (np.invert, "t=t"),
    "shl": (_left, "t=tu"),
    "shr": (_right, "t=tu"),
    "shf.l.wrap": (lambda low, high, count: _funnel(low, high, 32 - (count & 31)), "u=uuu"),
    "shf.r.wrap": (lambda low, high, count: _funnel(low, high, count & 31), "u=uuu"),
    "popc": (_count_ones, "u=t"),
    "clz": (_leading_zeros, "u=t"),
    "bfind": (lambda value: _bit_length(value) - 1, "u=t"),
    "bfind.shiftamt": (lambda value: np.where(_bit_length(value), _leading_zeros(value), ~np.uint32(0)), "u=t"),
    "brev": (lambda value: _BYTE_MIRRORS[value.view(np.uint8)].view(value.dtype).byteswap(), "t=t"),
    "bfe": (_extract, "t=tuu"),
    "bfi": (_insert, "t=ttuu"),
    "prmt": (_permute, "u=uuu"),
    "setp.eq": (np.equal, "p=tt"),
    "setp.ne": (np.not_equal, "p=tt"),
    "setp.lt": (np.less, "p=tt"),
    "setp.le": (np.less_equal, "p=tt"),
    "setp.gt": (np.greater, "p=tt"),
    "setp.ge": (np.greater_equal, "p=tt"),
}


def _carrying(instruction: Instruction) -> Action:
    """add, sub and mad with the carry flag, of which sums wider than 64 bits are made."""
    name, bits, sets_carry = instruction.name, unsigned(instruction.types[0]), instruction.take("cc")
    multiply = _high_product if instruction.take("lo", "hi") == "hi" else np.multiply
    subtracts = name.startswith("sub")  # as on a GPU, the flag then holds the opposite of the borrow

    def carrying(threads: Threads, *values: Array) -> Array:
        a, b = (multiply(*values[:2]) if name.startswith("mad") else values[0]).view(bits), values[-1].view(bits)
        carry = (threads.get(_CARRY).view(bool) ^ subtracts) & name.endswith("c")
        result = a - b - carry if subtracts else a + b + carry
        if sets_carry:
            threads.set(_CARRY, ((result > a if subtracts else result < a) | (carry & (result == a))) ^ subtracts)
        return result

    return instruction.compute(carrying, "t=ttt" if name.startswith("mad") else "t=tt")


def _repack(instruction: Instruction) -> Action:
    """A move between one register and its parts, which stand in braces."""
    split = -1 if instruction.operand_text.startswith("{") else 1
    targets, sources = instruction.operands[:split], instruction.operands[split:]
    target, source = (TYPES[f"u{8 * instruction.types[0].itemsize // len(names)}"] for names in (targets, sources))
    readers = [instruction.reader(name, source) for name in sources]
    writers = [instruction.writer(name, target) for name in targets]

    def repack(threads: Threads) -> None:
        parts = np.stack(np.broadcast_arrays(*[read(threads) for read in readers]), axis=1).view(target)
        for position, write in enumerate(writers):
            write(threads, parts[:, position].copy())

    return repack


def build(instruction: Instruction) -> Action:
    if instruction.name == "mov" and len(instruction.operands) > 2:
        return _repack(instruction)
    if instruction.name in ("addc", "subc", "madc") or "cc" in instruction.modifiers:
        return _carrying(instruction)
    function, signature = instruction.look_up(OPERATIONS)
    return instruction.compute(lambda threads, *values: function(*values), signature)
