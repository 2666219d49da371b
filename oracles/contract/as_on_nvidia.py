from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 1024


def accepted(data: Data, call: str) -> Iterator[Expected]:
    yield Expected(call, "CUDA_SUCCESS")
    yield Expected("after", data.bits("x", N))


def copied(data: Data, call: str) -> Iterator[Expected]:
    yield Expected("copied", data.bits("x", N))


def stepped(data: Data, call: str = "") -> Iterator[Expected]:
    yield Expected("stepped", step(data.bits("x", N), 1))


def pageable_fill(data: Data) -> Iterator[Expected]:
    yield Expected("cuMemsetD8", "CUDA_ERROR_INVALID_VALUE")
    yield Expected("untouched", data.bits("x", N))
