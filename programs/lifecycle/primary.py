"""A process's first calls, and the life of its primary context."""

from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.lifecycle import primary as oracle
from gpuvet.oracles.lifecycle.contexts import N
from gpuvet.programs.support.work import enter_primary, get, stepped

_SCHEDULING = int(driver.CUctx_flags.CU_CTX_SCHED_MASK)
_COVERED = [f"cuDevicePrimaryCtx{verb}" for verb in ("GetState", "Reset", "Release")]


# Each call's arguments.
_EARLY: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxPopCurrent", "cuCtxSynchronize", "cuMemGetInfo"], ()),
    **dict.fromkeys(["cuCtxSetCurrent", "cuStreamCreate", "cuStreamQuery", "cuEventCreate", "cuGraphCreate"], (0,)),
    **dict.fromkeys(["cuDeviceTotalMem", "cuDeviceGetUuid", "cuDevicePrimaryCtxGetState"], (0,)),
    "cuDeviceGetAttribute": (driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0),
    "cuDeviceGetName": (64, 0),
    "cuMemAllocHost": (64,),
}


def _active(gpu: Gpu) -> int:
    return gpu.cu.cuDevicePrimaryCtxGetState(gpu.device)[1]


def _limits(gpu: Gpu) -> Iterator[Any]:
    """These two can be set only before a context's first printf or malloc."""
    heap = gpu.cu.cuCtxGetLimit(driver.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE)
    for limit in (driver.CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE, driver.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE):
        wanted = min(3 * gpu.cu.cuCtxGetLimit(limit), 1 << 40)
        gpu.cu.cuCtxSetLimit(limit, wanted)
        yield gpu.cu.cuCtxGetLimit(limit) >= wanted > 0
    granted = gpu.alloc(1)
    gpu.load().take_from_heap.grid(1, 1)(granted, heap + heap // 4)
    yield gpu.download(granted)[0]
    gpu.free(granted)


@program(oracle=oracle.life, fresh=True, context=False, needs=["libcuda"], covers=_COVERED)
def run(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Calls are refused before cuInit; the primary context takes flags and limits, is reset, works again, and ends."""
    cu, code = gpu.cu, gpu.code
    yield from (code.cuDriverGetVersion(), code.cuDeviceGetCount(), code.cuDeviceGet(0), code.cuMemAlloc(4096))
    yield _active(gpu)
    cu.cuDevicePrimaryCtxSetFlags(gpu.device, oracle.BLOCKING_SYNC)
    context = cu.cuDevicePrimaryCtxRetain(gpu.device)
    yield _active(gpu)
    yield cu.cuDevicePrimaryCtxGetState(gpu.device)[0] & _SCHEDULING
    yield code.cuMemAlloc(4096)
    cu.cuCtxSetCurrent(context)
    yield cu.cuCtxGetFlags() & _SCHEDULING
    yield from _limits(gpu)
    address = stepped(gpu, data.bits("x", N), 1)
    cu.cuInit(0)
    yield get(gpu, address)

    cu.cuDevicePrimaryCtxReset(gpu.device)
    yield _active(gpu)
    cu.cuDevicePrimaryCtxRelease(gpu.device)
    enter_primary(gpu)
    yield code.cuMemFree(address)
    yield get(gpu, stepped(gpu, data.bits("x", N), 2))
    cu.cuDevicePrimaryCtxRelease(gpu.device)
    yield _active(gpu)
    yield code.cuDevicePrimaryCtxRelease(gpu.device)


@program(oracle=oracle.uninitialised, fresh=True, context=False, needs=["libcuda"])
def uninitialised(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Before cuInit even a call that needs no device is refused, which tells a library that CUDA is not in use."""
    answers = {call: getattr(gpu.code, call)(*arguments) for call, arguments in _EARLY.items()}
    yield "+".join(f"{call}:{code}" for call, code in answers.items() if code != "CUDA_ERROR_NOT_INITIALIZED") or "none"


@program(oracle=oracle.reset, fresh=True, context=False, needs=["libcuda"], level="full")
def reset(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A reset brings back the first limits and preferences, and the last release leaves the context current."""
    cu, limit = gpu.cu, driver.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE
    enter_primary(gpu)
    context, first = int(cu.cuCtxGetCurrent()), cu.cuCtxGetLimit(limit)
    cu.cuCtxSetLimit(limit, 2 * first)
    cu.cuCtxSetCacheConfig(driver.CUfunc_cache.CU_FUNC_CACHE_PREFER_L1)
    yield from (cu.cuCtxGetLimit(limit) / max(1, first), int(cu.cuCtxGetCacheConfig()))
    cu.cuDevicePrimaryCtxReset(gpu.device)
    cu.cuDevicePrimaryCtxRelease(gpu.device)
    yield int(cu.cuCtxGetCurrent()) == context
    enter_primary(gpu)
    yield from (cu.cuCtxGetLimit(limit) / max(1, first), int(cu.cuCtxGetCacheConfig()))
    cu.cuDevicePrimaryCtxRelease(gpu.device)
