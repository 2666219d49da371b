"""Floating-point arithmetic: correctly rounded, and approximate."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from gpuvet.oracles.compiler.form import Form, Open, rows
from gpuvet.oracles.compiler.values import FORMATS, TO_WHOLE
from gpuvet.oracles.data import Array

ROUNDINGS, HALVES, BRAINS = "rn|rz|rm|rp", "f16|f16x2", "bf16|bf16x2"
Exact = tuple[Array, Any]  # the nearest double, and something with the sign of what that lacks


def flushed(form: Form, *operands: Array) -> list[Array]:
    """Where a form has single precision among its types, .ftz applies to that alone."""
    if "ftz" not in form:
        return list(operands)
    pairs = zip(form.ins, operands, strict=False)
    return [kind.flushed(x) if kind.is_float and (kind.bits == 32 or "f32" not in form) else x for kind, x in pairs]


def rounding(form: Form) -> str:
    return next((word[:2] for word in form.words if word.removesuffix("i") in TO_WHOLE), "rn")


def finished(form: Form, nearest: Array, rest: Any = 0) -> Open:
    """Rounds an exact result, and applies the form's modifiers."""
    kind = form.outs[0]
    value, unsaid = kind.rounded(nearest, rest, rounding(form)), np.zeros(nearest.shape, bool)
    if "ftz" in form and (kind.bits == 32 or "f32" not in form):
        # The manual does not say whether a result is flushed before it is rounded, or after.
        below = (abs(nearest) < kind.tiny) | ((abs(nearest) == kind.tiny) & (rest * np.sign(nearest) < 0))
        value, unsaid = kind.flushed(value), below & (abs(value) == kind.tiny)
    if "satfinite" in form:
        value = np.clip(value, -FORMATS[kind.element][2], FORMATS[kind.element][2])
    if "sat" in form or "relu" in form:
        unsaid |= (value == 0) & np.signbit(value)  # nor whether -0 is below 0
        value = np.where(value > 0, np.minimum(value, 1), 0.0) if "sat" in form else np.where(value < 0, 0.0, value)
    return Open(value, unsaid)


def _sum(a: Array, b: Array, mode: str) -> Exact:
    nearest = -(-a - b) if mode == "rm" else a + b  # rounding down makes x - x into -0
    larger, smaller = np.where(abs(a) > abs(b), a, b), np.where(abs(a) > abs(b), b, a)
    return nearest, smaller - (nearest - larger)


@functools.lru_cache(4096)  # the four roundings of a form have the same operands
def _by_fractions(divides: bool, a: float, b: float, c: float) -> tuple[float, int]:
    exact = Fraction(a) / Fraction(b) if divides else Fraction(a) * Fraction(b) + Fraction(c)
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    return nearest, (exact > nearest) - (exact < nearest)


def _rounded(form: Form, *operands: Array) -> Open:
    """a * b + c, or a / b. Doubles hold enough of a narrower type's result; their own need fractions."""
    a, *others = flushed(form, *operands)
    one, divides = np.ones_like(a), "div" in form or "rcp" in form
    if "add" in form or "sub" in form:
        b, c = one, others[0] if "add" in form else -others[0]
    else:
        a, b, c = (one, a, one) if "rcp" in form else (a, *others, one)[:3]
    if divides or "mul" in form:
        nearest, rest, c = a / b if divides else a * b, 0 * one, 0 * one
    else:
        nearest, rest = _sum(a * b, c, rounding(form))
    if form.outs[0].bits == 64:
        finite = np.isfinite(a) & np.isfinite(b)
        nearest, rest = np.where(finite & np.isinf(c), c, nearest), np.zeros_like(a)
        for lane in np.flatnonzero(finite & np.isfinite(c) & (a != 0) & (b != 0)):
            if any(exact := _by_fractions(divides, a.item(lane), b.item(lane), c.item(lane))):
                nearest[lane], rest[lane] = exact
    return finished(form, nearest, rest)


def _root(form: Form, a: Array) -> Open:
    (a,) = flushed(form, a)
    root, rest = np.sqrt(a), np.zeros_like(a)
    for lane in np.flatnonzero(np.isfinite(root) & (form.outs[0].bits == 64)):
        excess, below = _by_fractions(False, root.item(lane), root.item(lane), -a.item(lane))
        rest[lane] = -(excess or below)
    return finished(form, root, rest)


def _extreme(form: Form, a: Array, b: Array) -> Open:
    a, b = flushed(form, a, b)
    unsigned = (np.isnan(a) | np.isnan(b)) & ("xorsign" in form and "NaN" not in form)  # a NaN's sign is not modelled
    sign = np.where(np.signbit(a) != np.signbit(b), -1.0, 1.0)
    a, b = (abs(a), abs(b)) if "abs" in form else (a, b)
    less = (a < b) | ((a == b) & np.signbit(a))
    result = np.select([np.isnan(a), np.isnan(b), less == ("min" in form)], [b, a, a], b)
    result = np.where(np.isnan(a) | np.isnan(b), np.nan, result) if "NaN" in form else result
    return Open(np.copysign(result, sign) if "xorsign" in form else result, unsigned)


def _sign(form: Form, a: Array) -> Array:
    return (abs if "abs" in form else np.negative)(flushed(form, a)[0])


def _approximate(
    pattern: str, function: Any, promised: Any = lambda *_: True, sm: int = 70, **error: float
) -> list[Form]:
    """The manual's bounds cannot hold where a result may leave the normal range, so those are open."""

    def model(form: Form, *operands: Array) -> Open:
        kind, operands = form.outs[0], tuple(flushed(form, *operands))
        exact, largest = function(*operands), FORMATS[kind.element][2]
        small = (exact != 0) & (abs(exact) < 1.01 * kind.tiny) & ("ftz" in form or "ulps" not in error)
        gone = small & (abs(exact) < kind.tiny / 2) & ("ftz" in form)
        large = (abs(exact) > 0.99 * largest) & (abs(exact) < 2 * largest)
        exact = np.where(gone, 0.0, np.where(abs(exact) > largest, exact * np.inf, exact))
        return Open(exact, small & ~gone | large | ~np.asarray(promised(*operands)))

    # The manual rounds the exponents of its bounds: an H100's cos.approx is out by 2^-20.46, and not 2^-20.5.
    error = {name: bound if name == "ulps" else bound * 2**0.1 for name, bound in error.items()}
    return rows(pattern, "t = t t" if "div" in pattern else "t = t", model, sm, error=error)


def _near(most: float) -> Callable[[Array], Array]:
    return lambda a: (abs(a) <= most) | ~np.isfinite(a)


FLOAT = [
    *rows(f"add|sub|mul.{ROUNDINGS}.|ftz.|sat.f32 div.{ROUNDINGS}.|ftz.f32", "t = t t", _rounded),
    *rows(f"add|sub|mul|div.{ROUNDINGS}.f64", "t = t t", _rounded),
    *rows(f"fma.{ROUNDINGS}.|ftz.|sat.f32 fma.{ROUNDINGS}.f64 mad.rn|rz.f32|f64", "t = t t t", _rounded),
    *rows(f"rcp.{ROUNDINGS}.|ftz.f32 rcp.{ROUNDINGS}.f64", "t = t", _rounded),
    *rows(f"sqrt.{ROUNDINGS}.|ftz.f32 sqrt.{ROUNDINGS}.f64", "t = t", _root),
    *rows("abs|neg.|ftz.f32 abs|neg.f64", "t = t", _sign),
    *rows("copysign.f32|f64", "t = t t", lambda form, a, b: Open(np.copysign(b, a), np.isnan(a))),
    *rows("min|max.|ftz.f32 min|max.f64", "t = t t", _extreme),
    *rows("min|max.|ftz.NaN.f32", "t = t t", _extreme, 80),
    *rows("min|max.|NaN.xorsign.abs.f32", "t = t t", _extreme, 86),
]

HALF = [
    *rows(f"add|sub|mul.rn.|ftz.|sat.{HALVES}", "t = t t", _rounded),
    *rows(f"add|sub|mul.rn.{BRAINS}", "t = t t", _rounded, 90),
    *rows(f"fma.rn.|ftz.|sat.{HALVES}", "t = t t t", _rounded),
    *rows(f"fma.rn.|ftz.relu.{HALVES} fma.rn.|relu.{BRAINS}", "t = t t t", _rounded, 80),
    *rows(f"abs|neg.|ftz.{HALVES}", "t = t", _sign),
    *rows(f"abs|neg.{BRAINS}", "t = t", _sign, 80),
    *rows(f"min|max.|ftz.|NaN.{HALVES} min|max.|NaN.{BRAINS}", "t = t t", _extreme, 80),
    *rows(f"min|max.xorsign.abs.{HALVES}|{BRAINS}", "t = t t", _extreme, 86),
]

APPROXIMATE = [
    *_approximate("rcp.approx.|ftz.f32", lambda a: 1 / a, ulps=1),
    *_approximate("div.full.|ftz.f32", np.divide, ulps=2),
    *_approximate("div.approx.|ftz.f32", np.divide, lambda a, b: (abs(b) >= 2.0**-126) & (abs(b) <= 2.0**126), ulps=2),
    *_approximate("sqrt.approx.|ftz.f32", np.sqrt, rtol=2**-23),
    *_approximate("rsqrt.approx.|ftz.f32", lambda a: 1 / np.sqrt(a), rtol=2**-22.9),
    *_approximate("ex2.approx.|ftz.f32", np.exp2, ulps=2),
    *_approximate("lg2.approx.|ftz.f32", np.log2, lambda a: ~((a > 0.5) & (a < 2)), rtol=2**-22),
    *_approximate("lg2.approx.|ftz.f32+near1", np.log2, lambda a: (a > 0.5) & (a < 2), atol=2**-22),
    *_approximate("sin.approx.|ftz.f32", np.sin, _near(2 * np.pi), atol=2**-20.5),
    *_approximate("cos.approx.|ftz.f32", np.cos, _near(2 * np.pi), atol=2**-20.5),
    *_approximate("sin.approx.|ftz.f32+far", np.sin, _near(100 * np.pi), atol=2**-14.7),
    *_approximate("cos.approx.|ftz.f32+far", np.cos, _near(100 * np.pi), atol=2**-14.7),
    *_approximate("tanh.approx.f32", np.tanh, sm=75, rtol=2**-11),
    *_approximate(f"tanh.approx.{HALVES}", np.tanh, sm=75, atol=2**-10.987),
    *_approximate(f"tanh.approx.{BRAINS}", np.tanh, sm=90, atol=2**-8),
    *_approximate(f"ex2.approx.{HALVES}", np.exp2, sm=75, rtol=2**-9.9),
    *_approximate(f"ex2.approx.ftz.{BRAINS}", np.exp2, sm=90, rtol=2**-7),
]
