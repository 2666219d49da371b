from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.lifecycle.contexts import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step


def copied(data: Data, by: str) -> Iterator[Expected]:
    yield Expected("there_and_back", step(data.bits("x", N), 1, 2))


def accessed(data: Data) -> Iterator[Expected]:
    yield Expected("enabled_twice", "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED")
    yield Expected("stepped_by_the_other_gpu", step(data.bits("x", N), 1))
    yield Expected("disabled_twice", "CUDA_ERROR_PEER_ACCESS_NOT_ENABLED")
