"""Conversions, comparisons and selections: the forms that go from one type to another."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuvet.oracles.compiler.floats import ROUNDINGS, finished, flushed, rounding
from gpuvet.oracles.compiler.form import Form, names, rows
from gpuvet.oracles.compiler.integers import BINARY, BITS, INTS, SIGNED, UNSIGNED, low
from gpuvet.oracles.compiler.values import TO_WHOLE, typed
from gpuvet.oracles.data import Array

_EVERY_INT, _WHOLE, _FP8 = f"s8|u8|{INTS}", "rni|rzi|rmi|rpi", "e4m3x2|e5m2x2"
_ORDERED, _UNORDERED = "eq|ne|lt|le|gt|ge", "equ|neu|ltu|leu|gtu|geu|num|nan"
_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {name: getattr(operator, name) for name in _ORDERED.split("|")}
_RELATIONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
_RELATIONS |= {"num": lambda a, b: a == a, "nan": lambda a, b: a != a}


def _convert(form: Form, *operands: Array) -> Any:
    (target, source), given = form.types, flushed(form, *operands)
    value = np.stack(given[::-1]) if len(given) == 2 else given[0]  # the first operand goes in the upper half
    if not source.is_float:
        value = low(value, 8, source.signed) if source.bits == 8 else value
        if not target.is_float:
            return np.clip(value, *target.limits) if "sat" in form else low(value, target.bits, target.signed)
        nearest = value.astype(float)
        return finished(form, nearest, (value - _integers(nearest)).astype(float))
    if f"{rounding(form)}i" in form:
        value = TO_WHOLE[rounding(form)](value)
    if target.is_float:
        return finished(form, value)
    whole = np.clip(_integers(np.clip(np.nan_to_num(value), -(2.0**65), 2.0**65)), *target.limits)
    whole[np.isnan(value)] = low(1 << target.bits - 1, target.bits, target.signed) * (64 in (source.bits, target.bits))
    return whole


_integers = np.frompyfunc(int, 1, 1)


def _conversions(pattern: str, sm: int = 70) -> Iterator[Form]:
    """A byte lives in a register of 16 bits, which a conversion to it fills by extension."""
    for name in names(pattern):
        target, source = (kind.replace("8", "16") if kind[1:] == "8" else kind for kind in name.split(".")[-2:])
        yield from rows(name, f"{target} = {source}", _convert, sm)


def _saturating() -> str:
    """.sat is refused where the target holds every value of the source."""
    pairs = [(typed(target), typed(source)) for target in names(_EVERY_INT) for source in names(_EVERY_INT)]
    return " ".join(
        f"cvt.sat.{t.name}.{s.name}" for t, s in pairs if t.limits[0] > s.limits[0] or t.limits[1] < s.limits[1]
    )


def _pack(form: Form, a: Array, b: Array, c: Array | int = 0) -> Array:
    signed, bits = form.words[3][0] == "s", int(form.words[3][1:])
    least = -(1 << bits - 1) * signed
    a, b = (low(np.clip(value, least, least + (1 << bits) - 1), bits) for value in (a, b))
    return (c << bits | a) << bits | b


def _holds(form: Form, a: Array, b: Array) -> Array:
    a, b = flushed(form, a, b)
    relation = form.words[1]
    holds = _RELATIONS[relation.removesuffix("u")](a, b)
    if not form.ins[0].is_float:
        return holds
    return np.where(np.isnan(a) | np.isnan(b), relation.endswith("u") or relation == "nan", holds)


def _combined(form: Form, a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    holds, c = _holds(form, a, b), ~c if "not" in form else c
    return form.pick(BINARY)(holds, c), form.pick(BINARY)(~holds, c)


def _set(form: Form, a: Array, b: Array, *c: Array) -> Array:
    holds = _combined(form, a, b, *c)[0] if c else _holds(form, a, b)
    return holds * (1.0 if form.outs[0].is_float else -1)


def _classify(form: Form, a: Array) -> Array:
    subnormal = (a != 0) & (abs(a) < form.ins[0].tiny)
    classes = {"finite": np.isfinite(a), "infinite": np.isinf(a), "number": ~np.isnan(a), "notanumber": np.isnan(a)}
    return form.pick(classes | {"normal": np.isfinite(a) & ~subnormal, "subnormal": subnormal})


CONVERT = [
    *_conversions(f"cvt.{_EVERY_INT}.{_EVERY_INT} {_saturating()}"),
    *_conversions(f"cvt.{ROUNDINGS}.f16|f32|f64.s32|u32|s64|u64 cvt.rn|rz.f16|f32|f64.s8|u8|s16|u16"),
    *_conversions(f"cvt.{_WHOLE}.s32|u32|s64|u64.f16|f32|f64 cvt.rni|rzi.s8|u8|s16|u16.f16|f32|f64"),
    *_conversions("cvt.rmi|rpi.ftz.s32|u32|s64|u64.f32 cvt.rzi.sat.s32|u8.f32 cvt.rn.sat.f32.s32"),
    *_conversions(f"cvt.{_WHOLE}.f16.f16 cvt.{_WHOLE}.|ftz.f32.f32 cvt.{_WHOLE}.f64.f64"),
    *_conversions(f"cvt.{ROUNDINGS}.|ftz.|sat.f32.f64 cvt.{ROUNDINGS}.|ftz.|sat.f16.f32 cvt.{ROUNDINGS}.f16.f64"),
    *_conversions("cvt.|sat.f32|f64.f16 cvt.|ftz.|sat.f32|f64.f32 cvt.sat.f64.f64 cvt.sat.f16.f16"),
    *_conversions("cvt.rn|rz.relu.f16|bf16.f32 cvt.rn|rz.bf16.f32 cvt.f32.bf16", 80),
    *_conversions(f"cvt.{ROUNDINGS}.bf16.s32|u64|f64 cvt.rm|rp.bf16.f32 cvt.{_WHOLE}.s32|u64|bf16.bf16", 90),
    *_conversions("cvt.f64.bf16 cvt.ftz.f32.bf16 cvt.rn.bf16.f16 cvt.rn.f16.bf16", 90),
    *rows("cvt.rn|rz.|relu.f16x2|bf16x2.f32", "t = s s", _convert, 80),
    *rows("cvt.pack.sat.u16|s16.s32", "b32 = s32 s32", _pack, 75),
    *rows("cvt.pack.sat.u8|s8|u4|s4|u2|s2.s32.b32", "b32 = s32 s32 b32", _pack, 75),
]

NARROW = [
    *rows("cvt.rn|rz.|relu.satfinite.f16|bf16.f32", "t = s", _convert, 80, version="8.1"),
    *rows("cvt.rn|rz.|relu.satfinite.f16x2|bf16x2.f32", "t = s s", _convert, 80, version="8.1"),
    *rows(f"cvt.rn.satfinite.|relu.{_FP8}.f32", "t = s s", _convert, 89, version="8.1"),
    *rows(f"cvt.rn.satfinite.|relu.{_FP8}.f16x2 cvt.rn.|relu.f16x2.{_FP8}", "t = s", _convert, 89, version="8.1"),
]

_FLOAT_RELATIONS = f"{_ORDERED}|{_UNORDERED}"
COMPARE = [
    *rows(f"setp.{_ORDERED}.{SIGNED}|{UNSIGNED} setp.eq|ne.{BITS} setp.lo|ls|hi|hs.u32|u64", "pred = t t", _holds),
    *rows(f"setp.{_FLOAT_RELATIONS}.f16|f32|f64 setp.eq|lt|geu.ftz.f16|f32", "pred = t t", _holds),
    *rows("setp.eq|ne|lt|geu|nan.bf16", "pred = t t", _holds, 90),
    *rows("setp.eq|lt|gtu.f16x2", "pred pred = t t", _holds, code="$op $0|$1, $2, $3;"),
    *rows("setp.lt|eq.and|or|xor.s32|u64|f32", "pred pred = t t pred", _combined, code="$op $0|$1, $2, $3, $4;"),
    *rows("setp.ge.and|or|xor.u32+not", "pred pred = t t pred", _combined, code="$op $0|$1, $2, $3, !$4;"),
    *rows("set.eq|lt|ge.u32|f32.s16|s32|u32|s64|f32|f64 set.neu|gtu.|ftz.s32.f32", "t = s s", _set),
    *rows("set.lt|equ.f16|u16|u32.f16 set.le.f16.s32|f32 set.gt|neu.f16x2.f16x2", "t = s s", _set),
    *rows("set.lt.and|or|xor.u32|f32.s32", "t = s s pred", _set),
    *rows("set.le|neu.u32.f16x2", "u16x2 = s s", _set),
    *rows("set.gt|equ.bf16x2.bf16x2 set.lt.u32.bf16", "t = s s", _set, 90),
    *rows(f"selp.{BITS}|{INTS}|f32|f64", "t = t t pred", lambda form, a, b, c: np.where(c, a, b)),
    *rows(
        f"slct.{BITS}|f32.s32|f32 slct.ftz.b32|b64.f32",
        "t = t t s",
        lambda form, a, b, c: np.where(flushed(form, a, b, c)[2] >= 0, a, b),
    ),
    *rows("testp.finite|infinite|number|notanumber|normal|subnormal.f32|f64", "pred = t", _classify),
]
