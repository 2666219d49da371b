"""Reading a target's free memory between the rounds of a soak."""

import gc
import time
from functools import cache
from pathlib import Path

from gpuvet.guest_runner.program import load, specs
from gpuvet.result import Key, Result
from gpuvet.run.runner import Runner
from gpuvet.soak import FREE_MEMORY
from gpuvet.suite.cases import Program, PythonCase

_MODULE = "gpuvet.guest_runner.free_memory"
_FIRST = 8  # readings come with no rest, so that a short soak has enough
_REST = 9  # times as long as a reading took, so that readings take a tenth of a long soak at most
_LONGEST_REST = 30  # seconds. A reading that met a hang or a recovery says nothing of the next


class Gauge:
    def __init__(self) -> None:
        self._round = self._readings = 0
        self._due = 0.0

    def read(self, runner: Runner, key: Key, seed: int) -> Result | None:
        """Only before a round's first case, when no process is left of the last. It is judged as any case is."""
        same_round, self._round = key.round == self._round, key.round
        if same_round or time.monotonic() < self._due:
            return None
        gc.collect()  # main.py makes that rare, and the cycles that rounds leave would pile up for hours
        result = runner.run(_case(), seed, None, key.round)
        self._readings += 1
        if self._readings >= _FIRST or result.outcome != "pass":
            self._due = time.monotonic() + min(_REST * result.seconds, _LONGEST_REST)
        if result.failed:
            result.reproduce = f"{runner.settings.reproduce(key.target, seed, None)} --duration=1s"
        return result


@cache
def _case() -> PythonCase:
    module = load(_MODULE)[0]
    [(name, index, spec)] = specs(module)
    program = Program(FREE_MEMORY, Path(str(module.__file__)), module=_MODULE)
    return PythonCase(FREE_MEMORY, program, (name, index), spec, {})
