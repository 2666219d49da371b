from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 257
SPIN, YIELD, BLOCKING_SYNC, SYNC_MEMOPS = 1, 2, 4, 0x80
FLAGS = (SPIN, YIELD | SYNC_MEMOPS, BLOCKING_SYNC, 0)
CACHE_CONFIGS = (1, 2, 3, 0)
SYNCHRONOUS = ("cuMemsetD32", "cuMemcpyDtoD")
DEPTH = 11  # of the recursion that needs a larger stack


def flags(data: Data, setter: str, getter: str) -> Iterator[Expected]:
    for value in FLAGS:
        yield Expected(getter, value, set=value)
    yield Expected("two_ways_to_schedule", "CUDA_ERROR_INVALID_VALUE")
    yield Expected("after_the_refusal", FLAGS[-1])


def flags_used(data: Data) -> Iterator[Expected]:
    for count, value in enumerate(FLAGS, 1):
        yield Expected("after_the_wait", step(data.bits("x", N), *FLAGS[:count]), flags=value)


def sync_memops(data: Data) -> Iterator[Expected]:
    yield Expected(SYNCHRONOUS[0], np.full(N, data.bits("fill", 1)[0]))
    yield Expected(SYNCHRONOUS[1], data.bits("x", N))


def cache_config(data: Data) -> Iterator[Expected]:
    for config in CACHE_CONFIGS:
        yield Expected("cuCtxGetCacheConfig", config)
    yield Expected("launched_under_each", step(data.bits("x", N), *CACHE_CONFIGS))


def cache_hints(data: Data) -> Iterator[Expected]:
    yield Expected("launched_under_each", step(data.bits("x", N), 1, 1, 1, 1))


def stack(data: Data) -> Iterator[Expected]:
    x = data.bits("x", 1)
    yield Expected("large_frame", step(x, 1))
    yield Expected("recursion", step(x, 1, *range(1, DEPTH + 1)))


def apart(data: Data) -> Iterator[Expected]:
    yield Expected("flags_of_cuCtxCreate", YIELD | SYNC_MEMOPS)
    yield Expected("cache_config_at_first", 0)
    for call in ("cuEventRecord", "cuCtxRecordEvent"):
        yield Expected("another_contexts_event", "CUDA_ERROR_INVALID_HANDLE", call=call)


def device(data: Data, call: str) -> Iterator[Expected]:
    yield Expected("offset_from_our_device", 0, of="current")
    yield Expected("with_no_context", "CUDA_ERROR_INVALID_CONTEXT")
    if call != "cuCtxGetDevice":
        yield Expected("offset_from_our_device", 0, of="named")
