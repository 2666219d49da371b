"""The programs to which `gpuvet fuzz` hands sequences."""

from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, program
from gpuvet.oracles.fuzz import sequences as oracle
from gpuvet.oracles.fuzz.model import expectations
from gpuvet.oracles.fuzz.steps import Step
from gpuvet.programs.fuzz.executor import Executor


def given(gpu: Gpu, data: Data, steps: list[list[Any]]) -> Iterator[Any]:
    return Executor(gpu).run([Step._make(row) for row in steps])


def trial(gpu: Gpu, data: Data, steps: list[list[Any]]) -> Iterator[Any]:
    """Tells of a wrong check by a metric, so that the process lives on: a new one costs a hundred trials."""
    for expected, value in zip(expectations(map(Step._make, steps)), given(gpu, data, steps), strict=True):
        if expected.observe(value)[1]:
            gpu.metric("wrong", 1, "checks")
    yield len(steps)


# Not as decorators, by which the suite would find them: they have no cases of their own.
program(oracle=oracle.given)(given)
program(oracle=oracle.trial)(trial)
