"""A routine is a small program over the table's forms. This is its shape, and its model."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.compiler.form import Form
from gpuvet.oracles.data import Array

LETTERS = {1: "p", 16: "h", 32: "r", 64: "d"}  # a register's name begins with that of its width
WIDTHS = {letter: width for width, letter in LETTERS.items()}
ROUNDS = 4  # the second bound of every loop, which is no part of the routine


class Do(NamedTuple):
    form: Form
    outs: tuple[str, ...]
    ins: tuple[str | int, ...]  # registers, or the bits of constants
    guard: str = ""  # such as p1 or !p1


class Block(NamedTuple):
    """`body` if the guard holds, and else `other`. A loop runs `body`, and again for as long as the guard holds."""

    guard: str
    body: "Body"
    other: "Body" = ()
    loops: bool = False


Body = tuple[Do | Block, ...]


class Routine(NamedTuple):
    body: Body
    outputs: tuple[str, ...]
    values: Mapping[str, Array]  # of at least its inputs, in each thread

    def inputs(self) -> list[str]:
        """The registers that may be read before they are written. So any edit leaves a correct routine."""
        found: dict[str, None] = {}

        def read(names: tuple[str | int, ...], written: set[str]) -> None:
            found.update((name, None) for name in names if isinstance(name, str) and name and name not in written)

        def visit(body: Body, written: set[str]) -> set[str]:
            for step in body:
                guard = step.guard.lstrip("!")
                if isinstance(step, Do):
                    read((guard, *step.ins), written)
                    written.update(() if guard else step.outs)
                elif step.loops:
                    read((guard,), written := visit(step.body, written))
                else:
                    read((guard,), written)
                    written = visit(step.body, set(written)) & visit(step.other, set(written))
            return written

        read(self.outputs, visit(self.body, set()))
        return list(found)

    def in_thread(self, at: int) -> "Routine":
        return self._replace(values={name: bits[at : at + 1] for name, bits in self.values.items()})


def instructions(body: Body) -> Iterator[Do]:
    for step in body:
        yield from [step] if isinstance(step, Do) else instructions(step.body + step.other)


def mapped(body: Body, edit: Callable[[Do], Body]) -> Body:
    """With each instruction replaced, and without the blocks that are left empty."""
    made: list[Do | Block] = []
    for step in body:
        if isinstance(step, Do):
            made += edit(step)
        else:
            inner, other = mapped(step.body, edit), mapped(step.other, edit)
            made += [step._replace(body=inner, other=other)] if inner or other else []
    return tuple(made)


# For each result, its bits and where a float is NaN; then where the manual leaves them all open.
Computed = tuple[list[tuple[Array, Array | None]], Array | None]


def _computed(form: Form, operands: list[Array], threads: int) -> Computed:
    results, unsaid = form.evaluate(operands)
    return [
        (kind.encode(result), np.isnan(result).reshape(-1, threads).max(axis=0) if kind.is_float else None)
        for kind, result in zip(form.outs, results, strict=True)
    ], unsaid


class Model:
    """What each register holds at the end, and where that is open: a NaN's bits are, and all that comes of the open."""

    def __init__(self, routine: Routine, threads: int, memo: dict[object, Computed] | None = None) -> None:
        """Models of routines that differ little are quicker if they share a memo."""
        self._memo = memo
        self._none = self._astray = np.zeros(threads, bool)  # the threads whose very path is open
        self.bits = {name: routine.values[name] for name in routine.inputs()}
        self._open: dict[str, Array] = {}
        self._run(routine.body, None)

    def open(self, name: str) -> Array:
        return self._open.get(name, self._none) | self._astray

    def _run(self, body: Body, active: Array | None) -> None:
        for step in body:
            if isinstance(step, Do):
                self._do(step, self._where(step.guard, active) if step.guard else active)
            elif step.loops:
                looping = active
                for _ in range(ROUNDS):
                    self._run(step.body, looping)
                    if not (looping := self._where(step.guard, looping)).any():
                        break
            else:
                taken = self._where(step.guard, active)
                self._run(step.body, taken)
                self._run(step.other, ~taken if active is None else active & ~taken)

    def _where(self, guard: str, active: Array | None) -> Array:
        name, active = guard.lstrip("!"), ~self._none if active is None else active
        self._astray = self.open(name) & active | self._astray
        return active & (self.bits[name] == (name == guard))

    def _do(self, step: Do, active: Array | None) -> None:
        form, size = step.form, self._none.size
        operands = [self.bits[x] if isinstance(x, str) else np.full(size, x, np.uint64) for x in step.ins]
        if self._memo is None:
            results, unsaid = _computed(form, operands, size)
        else:
            if (key := (form, *(one.tobytes() for one in operands))) not in self._memo:
                self._memo[key] = _computed(form, operands, size)
            results, unsaid = self._memo[key]
        for name in step.ins:
            if name in self._open:
                unsaid = self._open[name] if unsaid is None else unsaid | self._open[name]
        if form.together:
            unsaid = self._none | (self._astray.any() or (unsaid is not None and unsaid.any()))
        for name, (bits, nan) in zip(step.outs, results, strict=True):
            where = self._none if unsaid is None else unsaid
            if nan is not None:
                where = where | nan
            if active is not None:
                bits = np.where(active, bits, self.bits.get(name, bits))
                where = np.where(active, where, self._open.get(name, self._none))
            self.bits[name] = bits
            if where is not self._none or name in self._open:
                self._open[name] = where
