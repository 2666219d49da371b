"""The software device's arithmetic, against Python's unbounded integers and exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from test_software_kernels import output


def evaluate(expression, kind, result, *operands):
    names = {"i": "int{}", "u": "uint{}", "f": "float{}"}
    t, r = (names[each[0]].format(each[1]) + "_" for each in (kind, result))
    source = f"""
    using int1_ = signed char; using int2_ = short; using int4_ = int; using int8_ = long long;
    using uint1_ = unsigned char; using uint2_ = unsigned short; using uint4_ = unsigned;
    using uint8_ = unsigned long long; using float4_ = float; using float8_ = double;
    K k({r}* out, {t}* x, {t}* y, {t}* z) {{ {t} a = x[I], b = y[I], c = z[I]; out[I] = {expression}; }}"""
    count = len(operands[0])
    return output(source, count, 1, count, *[each.copy() for each in operands], dtype=result)


def integers(kind):
    limits, random = np.iinfo(kind), np.random.default_rng(2)
    edges = np.array([0, 1, 2, 7, 31, 32, 33, limits.max, limits.max - 1, limits.min, limits.min + 1], kind)
    edges = np.concatenate([edges, ~edges[:4]])
    noise = random.integers(limits.min, limits.max, (2, 200), kind) >> random.integers(0, limits.bits, (2, 200), kind)
    a, b = np.concatenate([np.array(list(itertools.product(edges, edges))).T, noise], axis=1)
    return a, b, random.permutation(b)


def quotient(a, b):
    return int(Fraction(a, b))


def pair(low, high):
    return high << 32 | low


EVERY_WIDTH = [
    ("a * b + c - (a ^ ~b)", lambda a, b, c: a * b + c - (a ^ ~b)),
    ("b > 0 ? a / b : 0", lambda a, b, c: quotient(a, b) if b > 0 else 0),
    ("b > 0 ? a % b : a / 7", lambda a, b, c: a - b * quotient(a, b) if b > 0 else quotient(a, 7)),
    ("(a >> (b & 7)) + (a << (c & 7))", lambda a, b, c: (a >> (b & 7)) + (a << (c & 7))),
    ("a < b ? (b > c ? b : c) : (a < c ? a : c)", lambda a, b, c: max(b, c) if a < b else min(a, c)),
]
INTEGER_CASES = [(kind, *case) for kind in ("i1", "u2", "i4", "u4", "i8", "u8") for case in EVERY_WIDTH] + [
    ("i4", "__mulhi(a, b)", lambda a, b, c: a * b >> 32),
    ("i4", "((long long)a * b + c) >> 20", lambda a, b, c: a * b + c >> 20),
    ("i8", "__mul64hi(a, b)", lambda a, b, c: a * b >> 64),
    ("u8", "__umul64hi(a, b)", lambda a, b, c: a * b >> 64),
    ("u8", "__popcll(a) + 100 * __clzll(b)", lambda a, b, c: a.bit_count() + 100 * (64 - b.bit_length())),
    *[
        (
            "u8",
            f'[&] {{ asm("{op}.cc.u64 %1, %1, %2; {op}c.u64 %0, %0, 0;" : "+l"(c), "+l"(a) : "l"(b)); return c; }}()',
            lambda a, b, c, sign=sign: c + (a + sign * b >> 64),
        )
        for op, sign in [("add", 1), ("sub", -1)]
    ],
    ("u4", "__ffs(a)", lambda a, b, c: (a & -a).bit_length()),
    ("u4", "__brev(a)", lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
    ("u8", "__brevll(a)", lambda a, b, c: int(f"{a:064b}"[::-1], 2)),
    ("u4", "__funnelshift_l(a, b, c)", lambda a, b, c: pair(a, b) << (c & 31) >> 32),
    ("u4", "__funnelshift_r(a, b, c)", lambda a, b, c: pair(a, b) >> (c & 31)),
    ("u8", "a << 13 | a >> 51", lambda a, b, c: a << 13 | a >> 51),
    (
        "u4",
        "__byte_perm(a, b, c)",
        lambda a, b, c: sum((pair(a, b) >> 8 * (c >> 4 * j & 7) & 255) << 8 * j for j in range(4)),
    ),
    (
        "i4",
        '[&] { asm("bfe.s32 %0, %0, 5, 9;" : "+r"(a)); return a; }()',
        lambda a, b, c: ((a >> 5 & 511) ^ 256) - 256,
    ),
    (
        "u8",
        '[&] { asm("bfi.b64 %0, %1, %0, 30, 8;" : "+l"(a) : "l"(b)); return a; }()',
        lambda a, b, c: a & ~(255 << 30) | (b & 255) << 30,
    ),
    ("u4", '[&] { asm("shl.b32 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }()', lambda a, b, c: a << min(b, 32)),
    (
        "i8",
        "(short)a + (long long)(signed char)b",
        lambda a, b, c: ((a + 32768) % 65536 - 32768) + (b + 128) % 256 - 128,
    ),
]


@pytest.mark.parametrize(("kind", "expression", "model"), INTEGER_CASES)
def test_integers(kind, expression, model):
    operands, size = integers(kind), int(kind[1])
    expected = [model(*row) % 256**size for row in zip(*(each.tolist() for each in operands), strict=True)]
    assert evaluate(expression, kind, kind, *operands).view(f"u{size}").tolist() == expected


def rounded(exact, kind, to_integer=round):
    """The float that a fraction rounds to, with subnormals."""
    info = np.finfo(kind)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    return float(to_integer(exact / unit) * unit)


def floats(kind):
    random = np.random.default_rng(3)
    a, b, c = (random.normal(size=(3, 600)) * 2.0 ** random.integers(-30, 30, (3, 600))).astype(kind)
    c[:200] = -a[:200] * b[:200]  # cancellation leaves only the product's low bits
    a[200:250] *= np.finfo(kind).tiny
    c[200:250] *= np.finfo(kind).tiny
    odd = 2 ** ((np.finfo(kind).nmant + 1) // 2) + 1
    a[-2:], b[-2:], c[-2:] = odd, odd if kind == "f4" else 2 * odd - 1, [2.0**-70, -(2.0**-70)]  # just off a tie
    return a, b, c


@pytest.mark.parametrize(
    ("kind", "expression", "model", "direction"),
    [
        ("f4", "fmaf(a, b, c)", lambda a, b, c: a * b + c, round),
        ("f8", "fma(a, b, c)", lambda a, b, c: a * b + c, round),
        ("f4", "a / b", lambda a, b, c: a / b, round),
        ("f8", "a / b", lambda a, b, c: a / b, round),
        ("f4", "__fmaf_rd(a, b, c)", lambda a, b, c: a * b + c, math.floor),
        ("f4", "__fmaf_rz(a, b, c)", lambda a, b, c: a * b + c, math.trunc),
        ("f4", "__fadd_rz(a, b)", lambda a, b, c: a + b, math.trunc),
        ("f8", "__dadd_rz(a, b)", lambda a, b, c: a + b, math.trunc),
        ("f8", "fmax(floor(a), fmin(-b, fabs(c)))", lambda a, b, c: Fraction(max(a // 1, min(-b, abs(c)))), round),
    ],
)
def test_floats_are_rounded_once(kind, expression, model, direction):
    operands = floats(kind)
    rows = zip(*(each.tolist() for each in operands), strict=True)
    expected = [rounded(model(*map(Fraction, row)), kind, direction) for row in rows]
    assert evaluate(expression, kind, kind, *operands).tolist() == expected


@pytest.mark.parametrize("kind", ["i8", "u8"])
def test_wide_integers_are_rounded_once(kind):
    a = np.append(integers(kind)[0], np.array([2**60 + 2**36 + 1], kind))
    assert evaluate("a", kind, "f4", a, a, a).tolist() == [rounded(Fraction(each), "f4") for each in a.tolist()]


def test_conversions_saturate_and_nan_is_unordered():
    a = np.array([1e20, -1e20, -2.5, 3.5, np.nan], "f4")
    assert evaluate("__float2int_rn(a)", "f4", "i4", a, a, a).tolist() == [2**31 - 1, -(2**31), -2, 4, 0]
    assert evaluate("__float2uint_rz(a)", "f4", "u4", a, a, a).tolist() == [2**32 - 1, 0, 0, 3, 0]
    assert evaluate("(a != b) + 2 * !(a < 0)", "f4", "i4", a, a, a).tolist() == [2, 0, 0, 2, 3]


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_rounding_and_remainders_are_exact(kind):
    a, b = np.array([[0.5, -2.5, 7.25, 1e9, np.nextafter(*np.array([0.5, 0], kind))], [3, 2, -1.5, 7, 1]], kind)
    assert evaluate("round(a)", kind, kind, a, b, b).tolist() == [1, -3, 7, 1e9, 0]
    assert evaluate("fmod(a, b)", kind, kind, a, b, b).tolist() == np.fmod(a, b).tolist()


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_the_maths_library_runs(kind):
    a = np.linspace(0.1, 9, 50).astype(kind)
    got = evaluate("exp(a) + log(a) + sqrt(a) + pow(a, b) + sin(a)", kind, kind, a, a / 4, a)
    np.testing.assert_allclose(
        got, np.exp(a) + np.log(a) + np.sqrt(a) + a ** (a / 4) + np.sin(a), 9 * np.finfo(kind).eps
    )
