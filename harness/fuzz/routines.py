"""Shrinking routines. Any edit leaves a correct one, since a register that is no longer written becomes an input."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from gpuvet.oracles.compiler.routine import LETTERS, Block, Body, Do, Model, Routine, instructions, mapped
from gpuvet.oracles.compiler.table import FORMS
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.data import Array

Routines = tuple[Routine, ...]
T = TypeVar("T")
_COPIES = {letter: FORMS["mov.pred" if width == 1 else f"mov.b{width}"] for width, letter in LETTERS.items()}


def shrink(routines: Routines, fails: Callable[[Routines], bool], deadline: float) -> Routines:
    tried, smaller = set[object](), True

    def new(edited: Routines) -> bool:
        known = len(tried)
        tried.add(tuple((routine.body, routine.outputs) for routine in edited))
        return len(tried) > known and _cost(edited) < _cost(routines)

    while smaller:
        smaller = False
        for edited in filter(new, _edits(routines)):
            if time.monotonic() > deadline:
                break
            if smaller := fails(edited):
                routines = edited
                break
    return routines


def _cost(routines: Routines) -> tuple[int, ...]:
    steps = [step for routine in routines for step in _walk(routine.body)]
    constants = sum(isinstance(operand, int) for step in steps if isinstance(step, Do) for operand in step.ins)
    outputs = sum(len(routine.outputs) for routine in routines)
    opcodes = sum(isinstance(step, Do) and step.form not in _COPIES.values() for step in steps)
    return len(steps), outputs, sum(bool(step.guard) for step in steps), opcodes, constants


def _edits(routines: Routines) -> Iterator[Routines]:
    yield from filter(None, _without_some(routines))
    for at, routine in enumerate(routines):
        # An input that an edit makes gets the value that the register had.
        inputs = {name: routine.values[name] for name in routine.inputs()}
        values = {**routine.values, **Model(routine, BLOCK).bits, **inputs}
        for edited in _simpler(routine._replace(values=values)):
            yield *routines[:at], pruned(edited), *routines[at + 1 :]


def _simpler(routine: Routine) -> Iterator[Routine]:
    steps = list(instructions(routine.body))
    yield from (routine._replace(outputs=fewer) for fewer in _without_some(routine.outputs) if fewer)
    yield from (routine._replace(body=body) for body in _shorter(routine.body))
    yield from (routine._replace(outputs=(name,)) for step in steps for name in step.outs)
    for step in steps:
        for out in step.outs:
            alike = [name for name in step.ins if isinstance(name, str) and name[0] == out[0]]
            yield from (routine._replace(body=mapped(routine.body, _reading(out, name))) for name in alike)
            # An opcode stays only if it matters, so that failures of one kind end alike.
            copy, (wider, other) = _COPIES[out[0]], _with_input(routine, out[0], routine.values[out] ^ np.uint64(1))
            yield from (_replaced(wider, step, Do(copy, (out,), (name,), step.guard)) for name in [*alike, other])
        for at, (operand, kind) in enumerate(zip(step.ins, step.form.ins, strict=True)):
            if isinstance(operand, int):  # and so does a constant
                wider, name = _with_input(routine, LETTERS[kind.width], np.full(BLOCK, operand, np.uint64))
                yield _replaced(wider, step, step._replace(ins=(*step.ins[:at], name, *step.ins[at + 1 :])))


def _with_input(routine: Routine, letter: str, bits: Array) -> tuple[Routine, str]:
    name = f"{letter}{len(routine.values)}"
    return routine._replace(values={**routine.values, name: bits}), name


def _without_some(things: Sequence[T]) -> Iterator[tuple[T, ...]]:
    """Without each half, then each quarter, down to each one."""
    length = len(things)
    while length:
        length = (length + 1) // 2
        yield from ((*things[:start], *things[start + length :]) for start in range(0, len(things), length))
        length -= length == 1


def _shorter(body: Body) -> Iterator[Body]:
    yield from _without_some(body)
    for at, step in enumerate(body):
        parts: list[Body] = [(step._replace(guard=""),)] if isinstance(step, Do) else [step.body, step.other]
        if isinstance(step, Block):
            parts += [(step._replace(body=inner),) for inner in _shorter(step.body)]
            parts += [(step._replace(other=inner),) for inner in _shorter(step.other)]
        yield from ((*body[:at], *part, *body[at + 1 :]) for part in parts)


def _replaced(routine: Routine, old: Do, new: Do) -> Routine:
    return routine._replace(body=mapped(routine.body, lambda step: (new if step is old else step,)))


def _reading(old: str, new: str) -> Callable[[Do], Body]:
    """Whatever read the old register reads the new one."""

    def edit(step: Do) -> Body:
        if new in step.outs and not step.form.single:  # it may write that before it has read it
            return (step,)
        return (step._replace(ins=tuple(new if operand == old else operand for operand in step.ins)),)

    return edit


def pruned(routine: Routine) -> Routine:
    """Without what no output depends on."""
    needed, before = set(routine.outputs), -1
    while len(needed) > before:
        before = len(needed)
        body = mapped(routine.body, lambda step: () if needed.isdisjoint(step.outs) else (step,))
        for step in _walk(body):
            needed.update([step.guard.lstrip("!"), *map(str, step.ins if isinstance(step, Do) else ())])
    return routine._replace(body=body)


def _walk(body: Body) -> Iterator[Do | Block]:
    for step in body:
        yield step
        yield from _walk(step.body + step.other) if isinstance(step, Block) else ()
