from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.ordering.models import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

ORDERS = ("cuGreenCtxRecordEvent", "cuGreenCtxWaitEvent", "cuCtxRecordEvent", "cuCtxWaitEvent", "cuCtxSynchronize")


def refused(data: Data, split: str) -> Iterator[Expected]:
    yield Expected("refused", "CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION")


def streams(data: Data) -> Iterator[Expected]:
    for stream in ("made_for_it", "null_while_current", "made_while_current"):
        yield Expected(
            "cuStreamGetCtx+cuStreamGetGreenCtx+cuStreamGetCtx_v2", "converted+green+primary+green", stream=stream
        )
    yield Expected("cuStreamGetCtx+cuStreamGetGreenCtx+cuStreamGetCtx_v2", "primary+none+primary+none", stream="other")
    yield Expected("per_thread_stream_while_current", "CUDA_ERROR_INVALID_HANDLE")
    yield Expected("priority_beyond_the_greatest", 0)
    yield Expected("blocking_stream", "CUDA_ERROR_INVALID_VALUE")
    yield Expected("stream_that_outlived_it", "CUDA_ERROR_CONTEXT_IS_DESTROYED")


def order(data: Data) -> Iterator[Expected]:
    for count, call in enumerate(ORDERS, 1):
        yield Expected(call, step(data.bits("x", N), *[1, 2] * count))


def identities(data: Data) -> Iterator[Expected]:
    yield Expected("different_ids", 2)
