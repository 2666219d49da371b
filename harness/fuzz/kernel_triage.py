"""From kernels that failed to the few instructions, and the one thread, that show why."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuvet.fuzz.routines import Routines, pruned, shrink
from gpuvet.oracles.compiler.kernel import Kernel, build, listing
from gpuvet.oracles.compiler.misreadings import Place, places, struck
from gpuvet.oracles.compiler.routine import Computed, Do, Model, Routine, instructions
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.results import digest
from gpuvet.result import Result
from gpuvet.run.runner import Runner
from gpuvet.suite import kernels

_PLACES = 5  # of a routine at most, among which several defects are looked for at once


def known(routine: Routine, found: str) -> set[str]:
    """The known defects that account for the very outputs which have that digest."""
    if not (possible := list(places(routine))):
        return set()
    kernel, telling, memo = build([routine], BLOCK), list[Place](), dict[object, Computed]()

    def outputs(where: Sequence[Place]) -> str:
        bits = Model(struck(routine, where), BLOCK, memo).bits
        return digest(kernel.settled(np.array([bits[name] for name in routine.outputs])))

    for place in possible:
        if (alone := outputs([place])) != digest(kernel.expected()):
            if alone == found:
                return {place.defect}
            telling.append(place)
    several = (chosen for count in range(2, 5) for chosen in itertools.combinations(telling[:_PLACES], count))
    return next(({place.defect for place in chosen} for chosen in several if outputs(chosen) == found), set())


@dataclass
class Finding:
    routines: Routines
    kernel: Kernel
    result: Result
    known: set[str]

    @property
    def steps(self) -> list[Do]:
        return [step for routine in self.routines for step in instructions(routine.body)]

    @property
    def listing(self) -> list[str]:
        return [line for routine in self.routines for line in listing(routine.body, itertools.count(1))]

    @property
    def title(self) -> str:
        """Failures with one title are alike: they have the same outcome, and the same opcodes once shrunk."""
        opcodes = sorted({step.form.words[0] for step in self.steps})
        return f"{self.result.outcome} with {', '.join(opcodes) if 0 < len(opcodes) <= 8 else 'many opcodes, or none'}"

    @property
    def alone(self) -> set[str]:
        """The form, if it fails with nothing around it."""
        bare = len(self.listing) == 1 and not self.steps[0].guard and int not in map(type, self.steps[0].ins)
        return {self.steps[0].form.name} if bare else set()


class Triage:
    """Its trials share a process for as long as they are only wrong."""

    def __init__(self, runner: Runner, first: Result, seconds: float) -> None:
        self._runner, self._deadline = runner, time.monotonic() + seconds
        self._last = first  # that failed
        self._linked = False

    def shrunk(self, suspects: list[Routines]) -> Finding | None:
        """From the first of the suspects that fails again when loaded, or else when linked."""
        if not (routines := next(filter(self._fails, suspects), None)):
            self._linked = True
            if not (routines := next(filter(self._fails, suspects), None)):
                return None
        if len(routines) == 1 and (damage := self._last.damage):
            output = routines[0].outputs[damage.first // BLOCK]
            routines = next(filter(self._fails, [(pruned(routines[0]._replace(outputs=(output,))),)]), routines)
        routines, threads = shrink(routines, self._fails, self._deadline), BLOCK
        found = self._last.lines[0].rpartition("=")[2] if self._last.lines and len(routines) == 1 else ""
        defects = known(routines[0], found)
        if not any(step.form.together for routine in routines for step in instructions(routine.body)):
            at = self._last.damage.first % BLOCK if self._last.damage else 0
            one = tuple(routine.in_thread(at) for routine in routines)
            routines, threads = (one, 1) if self._fails(one, 1) else (routines, threads)
        return Finding(routines, build(routines, threads, self._linked), self._last, defects)

    def _fails(self, routines: Routines, threads: int = BLOCK) -> bool:
        kernel = build(routines, threads, self._linked)
        if np.all([output.open for output in kernel.outputs]):
            return False
        case = kernels.case("fuzz/trial", kernel, "trial")
        result = self._runner.run(case, self._last.seed, case)
        if failed := (result.outcome, result.failed_status) == (self._last.outcome, self._last.failed_status):
            self._last = result
        return failed
