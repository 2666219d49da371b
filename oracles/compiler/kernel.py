"""Routines as the PTX of one kernel, with what to give it and what it must give back."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.compiler.form import OLDEST
from gpuvet.oracles.compiler.routine import ROUNDS, WIDTHS, Body, Do, Model, Routine, instructions
from gpuvet.oracles.compiler.threads import SUPPORT
from gpuvet.oracles.compiler.values import Type
from gpuvet.oracles.data import Array

ENTRY = "gpuvet_routines"
_BEGINNING = """\
.reg .b32 %thread, %word<2>; .reg .b64 %slots;
mov.u32 %thread, %tid.x; mov.u32 %word0, %ctaid.x; mov.u32 %word1, %ntid.x; mad.lo.u32 %thread, %word0, %word1, %thread;
ld.param.u64 %slots, [slots]; cvta.to.global.u64 %slots, %slots; mad.wide.u32 %slots, %thread, 8, %slots;"""


class Register(NamedTuple):
    name: str
    bits: Array  # in each thread
    open: Array  # the threads in which an output may hold anything


class Kernel(NamedTuple):
    """Its one parameter points to 8 bytes for each thread and each input, and then likewise for the outputs."""

    ptx: str
    inputs: list[Register]
    outputs: list[Register]
    linked: bool = False  # it goes through the driver's linker, which compiles it as relocatable code

    @property
    def threads(self) -> int:
        return self.outputs[0].bits.size

    @property
    def sm(self) -> int:
        return int(found[1]) if (found := re.search(r"^\s*\.target sm_(\d{1,4})", self.ptx, re.MULTILINE)) else OLDEST

    def settled(self, slots: Array) -> Array:
        """The outputs' slots with 0 in whatever may hold anything."""
        masks = np.array([[mask(output.name)] for output in self.outputs], np.uint64)
        return np.where([output.open for output in self.outputs], np.uint64(0), slots & masks)

    def expected(self) -> Array:
        return self.settled(np.array([output.bits for output in self.outputs]))


def mask(name: str) -> int:
    """Of the bits of its slot that a register takes. A predicate is stored as a word."""
    return (1 << (32 if name[0] == "p" else WIDTHS[name[0]])) - 1


def build(routines: Sequence[Routine], threads: int, linked: bool = False) -> Kernel:
    never = np.zeros(threads, bool)
    inputs = [Register(name, routine.values[name], never) for routine in routines for name in routine.inputs()]
    models = [(routine, Model(routine, threads)) for routine in routines]
    outputs = [Register(name, model.bits[name], model.open(name)) for one, model in models for name in one.outputs]
    return Kernel(source(routines, threads), inputs, outputs, linked)


def source(routines: Sequence[Routine], threads: int) -> str:
    """Loads and stores are volatile, so that each routine is compiled much as it would be alone."""
    inputs, lines, labels = [routine.inputs() for routine in routines], list[str](), itertools.count(1)
    loads, stores = itertools.count(0, 8 * threads), itertools.count(8 * threads * sum(map(len, inputs)), 8 * threads)
    for routine, names in zip(routines, inputs, strict=True):
        used = dict.fromkeys([*names, *(name for step in instructions(routine.body) for name in step.outs)])
        lines.append("{")
        for letter, width in WIDTHS.items():
            if own := [name for name in used if name[0] == letter]:
                lines.append(f".reg .{'pred' if width == 1 else f'b{width}'} {', '.join(own)};")
        lines += [_load(name, f"[%slots+{next(loads)}]") for name in names]
        lines += [f"    {line}" for line in listing(routine.body, labels)]
        lines += [_store(name, f"[%slots+{next(stores)}]") for name in routine.outputs]
        lines.append("}")
    code, forms = "\n".join(lines), {step.form for routine in routines for step in instructions(routine.body)}
    support = [parts for name, parts in SUPPORT.items() if name in code]
    version, sm = max((form.version for form in forms), default="8.0"), max((form.sm for form in forms), default=OLDEST)
    header = [f".version {version}", f".target sm_{sm}", ".address_size 64", *(outside for outside, _ in support)]
    entry = [f".visible .entry {ENTRY}(.param .u64 slots) {{", _BEGINNING, *(inside for _, inside in support)]
    return "\n".join(filter(None, [*header, *entry, code, "ret;", "}\n"]))


def _load(name: str, slot: str) -> str:
    if name[0] == "p":
        return f"ld.volatile.global.b32 %word0, {slot}; setp.ne.b32 {name}, %word0, 0;"
    return f"ld.volatile.global.b{WIDTHS[name[0]]} {name}, {slot};"


def _store(name: str, slot: str) -> str:
    if name[0] == "p":
        return f"selp.b32 %word0, 1, 0, {name}; st.volatile.global.b32 {slot}, %word0;"
    return f"st.volatile.global.b{WIDTHS[name[0]]} {slot}, {name};"


def listing(body: Body, labels: Iterator[int]) -> Iterator[str]:
    for step in body:
        if isinstance(step, Do):
            code = step.form.template.format(*step.outs, *map(_operand, step.ins, step.form.ins))
            yield f"@{step.guard} {code}" if step.guard else code
            continue
        n = next(labels)
        if step.loops:  # %ctaid.y is 0, which the compiler cannot know
            yield f"{{ .reg .u32 %fuel; .reg .pred %spent; mov.u32 %fuel, %ctaid.y; AGAIN{n}:"
            yield from (f"    {line}" for line in listing(step.body, labels))
            yield f"add.u32 %fuel, %fuel, 1; setp.ge.u32 %spent, %fuel, {ROUNDS}; @%spent bra END{n};"
            yield f"@{step.guard} bra AGAIN{n}; END{n}: }}"
            continue
        yield f"@!{step.guard} bra ELSE{n};".replace("!!", "")
        yield from (f"    {line}" for line in listing(step.body, labels))
        yield f"bra END{n}; ELSE{n}:" if step.other else f"ELSE{n}:"
        yield from (f"    {line}" for line in listing(step.other, labels))
        yield from [f"END{n}:"] if step.other else []


def _operand(operand: str | int, kind: Type) -> str:
    if isinstance(operand, str):
        return operand
    if kind.is_float:
        return f"0f{operand:08X}" if kind.bits == 32 else f"0d{operand:016X}"
    value = operand - (1 << kind.bits) * (kind.signed and operand > kind.limits[1])
    return str(value) if abs(value) < 1000 else hex(value)
