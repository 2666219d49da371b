"""A short run of the fuzzer: random, race-free sequences of calls, against a model of every buffer."""

from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, program
from gpuvet.oracles.fuzz import sequences as oracle
from gpuvet.programs.fuzz.executor import Executor


@program(oracle=oracle.seeded, cases={"uses": ["plain"]}, needs=oracle.USES["plain"])
@program(oracle=oracle.seeded, cases={"uses": ["memory"]}, needs=oracle.USES["memory"])
@program(oracle=oracle.seeded, cases={"uses": ["graphs"]}, needs=oracle.USES["graphs"])
def run(gpu: Gpu, data: Data, uses: str) -> Iterator[Any]:
    """Some 700 copies, fills, kernels and waits on several streams leave the bytes that the model gives."""
    return Executor(gpu).run(oracle.fixed(data, uses))
