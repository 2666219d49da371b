"""The programs to which `gpuvet fuzz` hands sequences."""

import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.fuzz import sequences as oracle
from gpuvet.oracles.fuzz.model import expectations
from gpuvet.oracles.fuzz.steps import Step, unpack
from gpuvet.programs.fuzz.executor import Executor


def given(gpu: Gpu, data: Data, steps: list[list[Any]]) -> Iterator[Any]:
    return Executor(gpu).run([Step._make(row) for row in steps])


def summed(gpu: Gpu, data: Data, packed: list[str], sums: list[int]) -> Iterator[Any]:
    """For speed: the host has run the model, and it runs here only to explain a checksum that differs."""
    steps, found = unpack(packed), list[int]()
    for seen in Executor(gpu, describe=False).run(steps):
        if isinstance(seen, bytes):
            found.append(zlib.crc32(seen))
            if found[-1] != sums[len(found) - 1]:
                expected = next(itertools.islice(expectations(steps), len(found) - 1, None))
                if mismatch := expected.observe(seen)[1]:
                    raise Wrong("; ".join([mismatch.summary, *mismatch.details[:1]]))
    yield np.array(found, np.uint32)


def trial(gpu: Gpu, data: Data, steps: list[list[Any]]) -> Iterator[Any]:
    """Runs on past a wrong check and tidies up, so that the process can live on: a new one costs a hundred trials."""
    sequence = [Step._make(row) for row in steps]
    seen = zip(expectations(sequence), Executor(gpu, describe=False).run(sequence), strict=True)
    yield sum(expected.observe(value)[1] is not None for expected, value in seen)


for function, model in ((given, oracle.given), (summed, oracle.summed), (trial, oracle.trial)):
    program(oracle=model)(function)
    vars(function)["gpuvet_specs"][0].cases.clear()  # the fuzzer makes their cases; the suite has none of them
