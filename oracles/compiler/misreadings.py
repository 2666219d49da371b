"""For each known defect of NVIDIA's compiler, the routine that it runs in place of the one that it was given.

A failure counts as the defect only if every output, in every thread, is what that routine gives.
"""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.compiler.form import Form
from gpuvet.oracles.compiler.routine import Body, Do, Routine, instructions, mapped
from gpuvet.oracles.compiler.table import FORMS
from gpuvet.oracles.compiler.values import typed
from gpuvet.oracles.data import Array

Writers = Mapping[str | int, Do]  # the instruction that last wrote each register, in the order of the text
Misread = Callable[[Do, Writers], Iterator[Body]]


class Place(NamedTuple):
    """Where a defect may strike."""

    defect: str
    step: Do
    taken_for: Body


def _changed(step: Do, operands: Collection[int], change: Callable[[Array], Array]) -> Body:
    """The instruction, with those operands changed on their way in."""

    def model(form: Form, *values: Array) -> object:
        return step.form.model(form, *(change(value) if at in operands else value for at, value in enumerate(values)))

    return (step._replace(form=replace(step.form, model=model)),)


def _after(pattern: str, change: Callable[[Array], Array], step: Do, writers: Writers) -> Iterator[Body]:
    """Each choice of the integer operands that such a form wrote is changed."""
    found = [
        at for at, kind in enumerate(step.form.ins) if not kind.is_float and _wrote(pattern, step.ins[at], writers)
    ]
    for count in range(len(found), 0, -1):
        yield from (_changed(step, chosen, change) for chosen in itertools.combinations(found, count))


def _wrote(pattern: str, operand: str | int, writers: Writers) -> bool:
    return operand in writers and bool(re.fullmatch(pattern, writers[operand].form.name))


def _positive(least: int, value: Array) -> Array:
    return np.where(value == least, -value, value)


def _unwrapped(step: Do, writers: Writers, pattern: str) -> Iterator[Body]:
    """The negation of the least integer is read as a positive number."""
    for bits in {kind.bits for kind in step.form.ins if kind.signed}:
        yield from _after(rf"({pattern})\.s{bits}", partial(_positive, -(1 << bits - 1)), step, writers)


def _constant(at: int, least: int, change: Callable[[Do], Body], step: Do, writers: Writers) -> Iterator[Body]:
    """For an operand that is a large constant, or that the compiler may have worked out."""
    if (operand := step.ins[at]) in writers or (isinstance(operand, int) and operand >= least):
        yield change(step)


def _past_the_end(step: Do) -> Body:
    def model(form: Form, a: Array, start: Array, length: Array) -> object:
        return step.form.model(form, np.where(start > 31, -1, a), start, length)

    return (step._replace(form=replace(step.form, model=model)),)


def _guarded_set(step: Do, writers: Writers) -> Iterator[Body]:
    """What turns a mask into the result runs on the old value too."""
    (out,), otherwise, kind = step.outs, f"!{step.guard}".replace("!!", ""), step.form.outs[0]
    last = []
    if kind.name in ("f32", "u32") and step.form.ins[0].width == 16:
        last.append(Do(FORMS["bfe.s32"], (out,), (out, 0, 16), otherwise))
    if kind.name in ("f32", "f16"):
        names = f"abs.s{kind.bits}", f"cvt.rn.{kind.name}.s{kind.bits}"
        last += [Do(FORMS[name], (out,), (out,), otherwise) for name in names]
    if step.guard and last:
        yield step, *last
    if step.guard and kind.name == "f16":  # the old value may have been widened with zeros
        yield step, Do(FORMS["cvt.rn.f16.u16"], (out,), (out,), otherwise)


def _converted(step: Do, writers: Writers) -> Iterator[Body]:
    """A shift's count, or what a narrow store stores, is converted to the instruction's type if it held a float."""
    source, target = typed("f64" if "st" in step.form else "f32"), step.form.types[0]
    if step.ins[1] in writers and source in writers[step.ins[1]].form.outs:
        convert = FORMS[f"cvt.rzi.{target.name.replace('b', 'u')}.{source.name}"]
        yield _changed(step, [1], lambda bits: convert.evaluate([bits.astype(np.uint64)])[0][0] & 0xFFFFFFFF)


def _skipped(step: Do, writers: Writers) -> Iterator[Body]:
    if _wrote(r"cvt\.rn\.(f16\.bf16|bf16\.f16)", step.ins[0], writers):
        nearest = FORMS.get(re.sub(r"\.r.i\.", ".rni.", step.form.name), step.form)  # it takes the first's rounding
        yield from ((step._replace(form=form, ins=writers[step.ins[0]].ins),) for form in {step.form, nearest})


def _repeated(step: Do, writers: Writers) -> Iterator[Body]:
    yield from (_changed(step, [at], lambda x: 0 * x) for at, name in enumerate(step.ins) if step.ins.count(name) > 1)


def _unshifted(step: Do, writers: Writers) -> Iterator[Body]:
    if _wrote(r"m(ul|ad)\.(wide\..32|lo\..64)", step.ins[0], writers):
        yield from _constant(1, 64, lambda do: _changed(do, [1], lambda n: n * (n < 64)), step, writers)


def _unsaturated(step: Do, writers: Writers) -> Iterator[Body]:
    if _wrote(r".*\.sat\.[su].*", step.ins[0], writers):
        yield (step._replace(form=FORMS[f"mov.b{step.form.outs[0].bits}"]),)


def _unflushed(step: Do, writers: Writers) -> Iterator[Body]:
    yield (step._replace(form=FORMS[step.form.name.replace(".ftz", "")]),)


# By the defect's row in oracles/defects/compiler.py: the forms that it strikes, and how.
MISREADINGS: dict[str, tuple[str, Misread]] = {
    "neg_max": (r"(min|max)\.s32", partial(_after, r"(neg|sub|mul\.lo|mad\.lo)\.[su]32", np.negative)),
    "short_neg": (r".*\.s16\b.*", partial(_unwrapped, pattern="abs|neg|sub")),
    "abs_sign": (r".*\.s(32|64)\b.*", partial(_unwrapped, pattern="abs")),
    "saturated_neg": (r".*\.sat\..*", partial(_unwrapped, pattern="neg")),
    "second_sat": (r"cvt\.sat\.(f\d+)\.\1", _unsaturated),
    "repeated_lop3": (r"lop3.*", _repeated),
    "wide_shift": (r"shl\.b64", _unshifted),
    "short_count": (r"sh[lr]\..16", partial(_constant, 1, 1 << 16, lambda do: _changed(do, [1], lambda n: n & 0xFFFF))),
    "long_insert": (r"bfi\.b32", partial(_constant, 3, 32, lambda do: _changed(do, [3], lambda n: n & ~0xE0))),
    "far_extract": (r"bfe\.s32", partial(_constant, 1, 32, _past_the_end)),
    "guarded_testp": (r"testp.*", lambda step, writers: iter([(step._replace(guard=""),)] if step.guard else [])),
    "guarded_set": (r"set\..*", _guarded_set),
    "float_bits": (r"sh[lr]\..64|st\.(?!v4).*b(8|16|32)\b.*", _converted),
    "skipped_cvt": (r"cvt\.r.i\.\w+\.b?f16", _skipped),
    "half_ftz": (r"cvt\.r[mp]\.ftz(\.sat)?\.f16\.f32", _unflushed),
}
_striking = functools.cache(
    lambda name: [(key, row[1]) for key, row in MISREADINGS.items() if re.fullmatch(row[0], name)]
)


def places(routine: Routine) -> Iterator[Place]:
    writers: dict[str | int, Do] = {}
    for step in instructions(routine.body):
        for defect, misread in _striking(step.form.name):
            yield from (Place(defect, step, body) for body in misread(step, writers))
        writers.update(dict.fromkeys(step.outs, step))


def struck(routine: Routine, where: Sequence[Place]) -> Routine:
    edits = {id(place.step): place.taken_for for place in where}
    return routine._replace(body=mapped(routine.body, lambda step: edits.get(id(step), (step,))))


def avoiding(routine: Routine, defects: Collection[str]) -> Routine:
    """Without the instructions at which those may strike."""
    while found := [place._replace(taken_for=()) for place in places(routine) if place.defect in defects]:
        routine = struck(routine, found)
    return routine
