"""The programs to which `gpuvet fuzz` hands sequences."""

import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.guest_runner.errors import Wrong
from gpuvet.oracles.fuzz import sequences as oracle
from gpuvet.oracles.fuzz.model import expectations
from gpuvet.oracles.fuzz.steps import Step
from gpuvet.programs.fuzz.executor import Executor


def given(gpu: Gpu, data: Data, steps: list[list[Any]]) -> Iterator[Any]:
    return Executor(gpu).run([Step._make(row) for row in steps])


def summed(gpu: Gpu, data: Data, steps: list[list[Any]], sums: list[int]) -> Iterator[Any]:
    """For speed: the host has run the model, and it runs here only to explain a checksum that differs."""
    found: list[int] = []
    for seen in given(gpu, data, steps):
        if isinstance(seen, bytes):
            found.append(zlib.crc32(seen))
            if found[-1] != sums[len(found) - 1]:
                expected = next(itertools.islice(expectations(map(Step._make, steps)), len(found) - 1, None))
                if mismatch := expected.observe(seen)[1]:
                    raise Wrong("; ".join([mismatch.summary, *mismatch.details[:1]]))
    yield np.array(found, np.uint32)


def trial(gpu: Gpu, data: Data, steps: list[list[Any]]) -> Iterator[Any]:
    """Tells of a wrong check by a metric, so that the process lives on: a new one costs a hundred trials."""
    for expected, value in zip(expectations(map(Step._make, steps)), given(gpu, data, steps), strict=True):
        if expected.observe(value)[1]:
            gpu.metric("wrong", 1, "checks")
    yield len(steps)


for function, model in ((given, oracle.given), (summed, oracle.summed), (trial, oracle.trial)):
    program(oracle=model)(function)
    vars(function)["gpuvet_specs"][0].cases.clear()  # the fuzzer makes their cases; the suite has none of them
