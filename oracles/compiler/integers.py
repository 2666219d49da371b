"""Integer arithmetic, operations on bits, and carry chains."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuvet.oracles.compiler.form import Form, Open, lanewise, names, rows
from gpuvet.oracles.data import Array

SIGNED, UNSIGNED, BITS = "s16|s32|s64", "u16|u32|u64", "b16|b32|b64"
INTS = f"{SIGNED}|{UNSIGNED}"
BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "min": np.minimum,
    "max": np.maximum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
# For each value of the selector, the source of each byte of the result, the highest first.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def low(value: Any, bits: Any, signed: bool = False) -> Any:
    half = (1 << bits >> 1) * signed
    return (value + half) % (1 << bits) - half


def _limited(form: Form, value: Array) -> Array:
    if "sat" in form:
        return np.clip(value, *form.outs[0].limits)
    return np.maximum(value, 0) if "relu" in form else value


def _binary(form: Form, a: Array, b: Array) -> Array:
    return _limited(form, form.pick(BINARY)(a, b))


def _product(form: Form, a: Array, b: Array, c: Array | int = 0) -> Array:
    return _limited(form, (a * b >> form.types[0].bits if "hi" in form else a * b) + c)


def _product24(form: Form, a: Array, b: Array, c: Array | int = 0) -> Array:
    signed = form.types[0].signed
    return _limited(form, (low(a, 24, signed) * low(b, 24, signed) >> 16 * ("hi" in form)) + c)


def _quotient(form: Form, a: Array, b: Array) -> Open:
    quotient = abs(a) // np.maximum(abs(b), 1) * np.where((a < 0) == (b < 0), 1, -1)
    return Open(a if "rem" in form else quotient, (b == 0) | (quotient > form.types[0].limits[1]))


def _dot(form: Form, a: Array, b: Array, c: Array) -> Array:
    bits, first = (8, 0) if "dp4a" in form else (16, 2 * ("hi" in form))
    for at in range(32 // bits):
        c = c + low(a >> bits * at, bits, form.types[0].signed) * low(b >> 8 * (first + at), 8, form.types[1].signed)
    return c


def _funnel(form: Form, a: Array, b: Array, count: Array) -> Array:
    count = _width(form, count)
    return (b << 32 | a) >> (32 - count if "l" in form else count)


def _find(form: Form, a: int) -> int:
    place = max(a, ~a).bit_length() - 1
    return form.types[0].bits - 1 - place if "shiftamt" in form and place >= 0 else place


@lanewise
def _nth_set(form: Form, mask: int, base: int, offset: int) -> int:
    base, offset = base & 31, low(offset, 32, True)
    places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found, n = [place for place in places if mask >> place & 1], max(1, abs(offset))
    return found[n - 1] if n <= len(found) else -1


def _extract(form: Form, a: Array, start: Array, length: Array) -> Open:
    return Open(low(a >> (start & 255), length & 255, form.types[0].signed), (start | length) > 255)


def _insert(form: Form, field: Array, base: Array, start: Array, length: Array) -> Open:
    mask = (1 << (length & 255)) - 1 << (start & 255)
    return Open(base & ~mask | field << (start & 255) & mask, (start | length) > 255)


def _width(form: Form, count: Array) -> Array:
    return np.minimum(count, 32) if "clamp" in form else count & 31


def _permute(form: Form, a: int, b: int, c: int) -> int:
    selectors, result = form.pick(_PERMUTATIONS, (c,) * 4)[c & 3], 0
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (b << 32 | a) >> 8 * (selector & 7) & 255
        result |= (255 * (byte > 127) if selector & 8 else byte) << 8 * place
    return result


def _look_up(form: Form, a: Array, b: Array, c: Array) -> Array:
    table = int(form.words[-1], 16)
    return sum(
        ((a, ~a)[~n >> 2 & 1] & (b, ~b)[~n >> 1 & 1] & (c, ~c)[~n & 1] for n in range(8) if table >> n & 1), 0 * a
    )


def _chain(form: Form, a: Array, b: Array, c: Array, d: Array) -> tuple[Array, ...]:
    """The flag is the carry of a sum. A difference is the sum with the complement, so a borrow is the lack of one."""
    bits, results, flag = form.types[0].bits, list[Array](), None
    for step, (x, y, z) in zip(form.name.split("+"), [(a, b, c), (c, d, a)], strict=False):
        subtracts = step.startswith("sub")
        if step.startswith("mad"):
            x, y = x * y >> bits * (".hi" in step), z
        results.append(low(x, bits) + low(~y if subtracts else y, bits) + (subtracts if flag is None else flag))
        flag = results[-1] >> bits if ".cc" in step else flag
    assert flag is not None
    return *results, flag - form.code.rpartition("; ")[2].startswith("subc")


def _chains() -> Iterator[Form]:
    """One instruction sets the flag, another uses it, and a third shows what is left in it.

    By the manual, addc after sub.cc adds the borrow. NVIDIA adds its opposite, and applications rely on that.
    """
    for first in names("add|sub.cc.u32|s32|u64|s64 mad.lo|hi.cc.u32|s32|u64|s64"):
        for second in names("addc|subc.|cc madc.lo|hi.|cc"):
            last = "subc" if "sub" in (second if ".cc" in second else first) else "addc"
            code = f"$op $0, $3, $4{', $5' * ('mad' in first)}; "
            code += f"{second}.$t $1, $5, $6{', $3' * ('mad' in second)}; {last}.$t $2, 0, 0;"
            mixed = "+as_nvidia" * (("sub" in first) != ("sub" in second))
            yield from rows(f"{first}+{second}{mixed}", "t t t = t t t t", _chain, code=code)


INTEGER = [
    *rows(f"add|sub|min|max.{INTS} add|sub.sat.s32", "t = t t", _binary),
    *rows("add|min|max.u16x2|s16x2 min|max.relu.s16x2|s32", "t = t t", _binary, 90),
    *rows(f"neg.{SIGNED}", "t = t", lambda form, a: -a),
    *rows(f"abs.{SIGNED}", "t = t", lambda form, a: abs(a)),
    *rows(f"mul.lo|hi.{INTS}", "t = t t", _product),
    *rows(f"mad.lo|hi.{INTS} mad.hi.sat.s32", "t = t t t", _product),
    *rows("mul.wide.u16|u32|s16|s32", "w = t t", _product),
    *rows("mad.wide.u16|u32|s16|s32", "w = t t w", _product),
    *rows("mul24.lo|hi.u32|s32", "t = t t", _product24),
    *rows("mad24.lo|hi.u32|s32 mad24.hi.sat.s32", "t = t t t", _product24),
    *rows(f"sad.{INTS}", "t = t t t", lambda form, a, b, c: abs(a - b) + c),
    *rows(f"div.{INTS}", "t = t t", _quotient),
    *rows(f"rem.{INTS}", "t = t t", lambda form, a, b: Open(a % np.maximum(b, 1), (a < 0) | (b <= 0))),
    # The sign of a remainder is open, but it must fit the quotient's.
    *rows(
        f"rem.{SIGNED}+div",
        "t = t t",
        _quotient,
        code="{ .reg .$t q, r; rem.$t r, $1, $2; div.$t q, $1, $2; mad.lo.$t $0, q, $2, r; }",
    ),
    *rows("dp4a.u32|s32.u32|s32 dp2a.lo|hi.u32|s32.u32|s32", "b32 = t s b32", _dot),
]

BIT = [
    *rows(f"and|or|xor.pred|{BITS}", "t = t t", _binary),
    *rows(f"not.pred|{BITS}", "t = t", lambda form, a: ~a),
    *rows(f"cnot.{BITS}", "t = t", lambda form, a: a == 0),
    *rows(f"mov.pred|{BITS}", "t = t", lambda form, a: a),
    *rows("mov.b32+pack", "t = b16 b16", lambda form, a, b: b << 16 | a, code="$op $0, {$1, $2};"),
    *rows("mov.b64+pack", "t = b32 b32", lambda form, a, b: b << 32 | a, code="$op $0, {$1, $2};"),
    *rows("mov.b32+unpack", "b16 b16 = t", lambda form, a: (a, a >> 16), code="$op {$0, $1}, $2;"),
    *rows("mov.b64+unpack", "b32 b32 = t", lambda form, a: (a, a >> 32), code="$op {$0, $1}, $2;"),
    *rows(f"shl.{BITS}", "t = t count", lambda form, a, count: a << np.minimum(count, 64)),
    *rows(f"shr.{BITS}|{INTS}", "t = t count", lambda form, a, count: a >> np.minimum(count, 64)),
    *rows("shf.l|r.clamp|wrap.b32", "t = t t count", _funnel),
    *rows("popc.b32|b64", "u32 = t", lanewise(lambda form, a: a.bit_count())),
    *rows("clz.b32|b64", "u32 = t", lanewise(lambda form, a: form.types[0].bits - a.bit_length())),
    *rows("brev.b32|b64", "t = t", lanewise(lambda form, a: int(f"{a:0{form.types[0].bits}b}"[::-1], 2))),
    *rows("bfind.|shiftamt.u32|u64|s32|s64", "u32 = t", lanewise(_find)),
    *rows(
        "fns.b32",
        "t = t count count",
        lambda form, mask, base, offset: Open(_nth_set(form, mask, base, offset), offset == 1 << 31),  # no |offset|
        code="{ .reg .b32 n; and.b32 n, $2, 31; $op $0, $1, n, $3; }",  # a larger base is undefined behaviour
    ),
    *rows("bfe.u32|u64|s32|s64", "t = t count count", _extract),
    *rows("bfi.b32|b64", "t = t t count count", _insert),
    *rows("szext.clamp|wrap.u32|s32", "t = t count", lambda form, a, n: low(a, _width(form, n), form.types[0].signed)),
    *rows("bmsk.clamp|wrap.b32", "t = count count", lambda form, a, n: (1 << _width(form, n)) - 1 << _width(form, a)),
    *rows(f"prmt.b32.|{'|'.join(_PERMUTATIONS)}", "t = t t t", lanewise(_permute)),
    *rows("lop3.b32+0x96|0xe8|0xca|0x1e|0x80|0x01|0x5d|0xb4", "t = t t t", _look_up, code="$op $all, $last;"),
]

CARRY = list(_chains())
