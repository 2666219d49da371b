from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.lifecycle.contexts import NO_CONTEXT, N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

BLOCKING_SYNC = 4


def life(data: Data) -> Iterator[Expected]:
    yield Expected("before_cuInit", "CUDA_SUCCESS", call="cuDriverGetVersion")
    for call in ("cuDeviceGetCount", "cuDeviceGet", "cuMemAlloc"):
        yield Expected("before_cuInit", "CUDA_ERROR_NOT_INITIALIZED", call=call)
    yield Expected("active_at_first", 0)
    yield Expected("active_once_retained", 1)
    yield Expected("cuDevicePrimaryCtxGetState_flags", BLOCKING_SYNC)
    yield Expected("retained_but_not_current", NO_CONTEXT)
    yield Expected("cuCtxGetFlags", BLOCKING_SYNC)
    for limit in ("PRINTF_FIFO_SIZE", "MALLOC_HEAP_SIZE"):
        yield Expected("limit_raised", True, limit=limit)
    yield Expected("malloc_beyond_the_first_heap_size", 1)
    yield Expected("after_another_cuInit", step(data.bits("x", N), 1))
    yield Expected("active_after_the_reset", 0)
    yield Expected("memory_from_before_the_reset", "CUDA_ERROR_INVALID_VALUE")
    yield Expected("after_the_reset", step(data.bits("x", N), 2))
    yield Expected("active_after_the_last_release", 0)
    yield Expected("one_release_too_many", NO_CONTEXT)


def uninitialised(data: Data) -> Iterator[Expected]:
    yield Expected("not_refused", "none")


def reset(data: Data) -> Iterator[Expected]:
    yield Expected("heap_in_first_sizes", 2.0, when="set")
    yield Expected("cache_config", 2, when="set")
    yield Expected("current_after_the_last_release", True)
    yield Expected("heap_in_first_sizes", 1.0, when="reset")
    yield Expected("cache_config", 0, when="reset")
