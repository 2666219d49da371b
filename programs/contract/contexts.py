"""A context's flags, limits and preferences: each reads back, takes effect, and is that context's alone."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.contract import contexts as oracle
from gpuvet.oracles.contract.contexts import N
from gpuvet.oracles.lifecycle.queries import consistent
from gpuvet.programs.support.lanes import BLOCKING_SYNC, PINNED, pinned_copy
from gpuvet.programs.support.relations import ascending, same
from gpuvet.programs.support.work import create_context

_KEPT = int(driver.CUctx_flags.CU_CTX_SCHED_MASK) | oracle.SYNC_MEMOPS  # the other flags are always in force
_OWN_LIMITS = ("PRINTF_FIFO_SIZE", "MALLOC_HEAP_SIZE", "DEV_RUNTIME_PENDING_LAUNCH_COUNT")
_STACK = 4096


def _limit(name: str) -> Any:
    return getattr(driver.CUlimit, f"CU_LIMIT_{name}")


def _restore_flags(gpu: Gpu) -> None:
    gpu.defer(gpu.cu.cuDevicePrimaryCtxSetFlags, gpu.device, gpu.cu.cuDevicePrimaryCtxGetState(gpu.device)[0])


def _restore_limit(gpu: Gpu, name: str) -> None:
    gpu.defer(gpu.cu.cuCtxSetLimit, _limit(name), gpu.cu.cuCtxGetLimit(_limit(name)))


@program(
    oracle=oracle.flags,
    cases={
        "setter": ["cuCtxSetFlags", "cuDevicePrimaryCtxSetFlags"],
        "getter": ["cuCtxGetFlags", "cuDevicePrimaryCtxGetState"],
    },
    needs=["context_flags"],
    covers=lambda case: [case["setter"], case["getter"]] if case["getter"] == "cuCtxGetFlags" else [],
)
def flags(gpu: Gpu, data: Data, setter: str, getter: str) -> Iterator[Any]:
    """Either call that sets the primary context's flags replaces them, as either call that gives them shows."""
    device = [gpu.device] if "Primary" in setter else []

    def read() -> int:
        return _KEPT & (getattr(gpu.cu, getter)(gpu.device)[0] if "Primary" in getter else gpu.cu.cuCtxGetFlags())

    _restore_flags(gpu)
    read()  # for a driver that would remember the answer
    for value in oracle.FLAGS:
        getattr(gpu.cu, setter)(*device, value)
        yield read()
    yield getattr(gpu.code, setter)(*device, oracle.SPIN | oracle.YIELD)
    yield read()


@program(oracle=oracle.flags_used, needs=["context_flags", *PINNED])
def flags_used(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Whether the host spins, yields or blocks, its wait outlasts the work."""
    x, stream = pinned_copy(gpu, data.bits("x", N)), gpu.stream()
    _restore_flags(gpu)
    for value in oracle.FLAGS:
        gpu.cu.cuCtxSetFlags(value)
        gpu.stall(stream)
        gpu.kernels.step.cover(N, stream=stream)(x, x, value, N)
        gpu.cu.cuStreamSynchronize(stream)
        yield x.copy()


@program(oracle=consistent, cases={"by": ["context", "event"]}, needs=["context_flags"], level="full")
def blocking(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """A thread that was asked to block uses little of its processor while it waits."""
    event = gpu.event(BLOCKING_SYNC)
    _restore_flags(gpu)
    gpu.cu.cuCtxSetFlags(oracle.BLOCKING_SYNC if by == "context" else oracle.SPIN)
    gpu.kernels.gpuvet_stall.grid(1, 1)(400_000_000)
    gpu.cu.cuEventRecord(event, 0)
    before = time.thread_time()
    gpu.sync() if by == "context" else gpu.cu.cuEventSynchronize(event)
    ascending(("the processor's milliseconds in a wait of 400", int(1000 * (time.thread_time() - before))), 200)
    yield "hold"


@program(oracle=oracle.sync_memops, needs=["context_flags"])
def sync_memops(gpu: Gpu, data: Data) -> Iterator[Any]:
    """With CU_CTX_SYNC_MEMOPS, a fill or a device copy has finished when its call returns."""
    source, target, landing, stream = gpu.upload(data.bits("x", N)), gpu.alloc(N), gpu.pinned(N), gpu.stream()
    _restore_flags(gpu)
    gpu.cu.cuCtxSetFlags(oracle.SYNC_MEMOPS)
    for call, args in zip(oracle.SYNCHRONOUS, [(int(data.bits("fill", 1)[0]), N), (source, 4 * N)], strict=True):
        gpu.stall()
        getattr(gpu.cu, call)(target, *args)
        gpu.cu.cuMemcpyDtoHAsync(landing, target, 4 * N, stream)
        gpu.cu.cuStreamSynchronize(stream)
        yield landing.copy()


@program(oracle=oracle.cache_config, covers=["cuCtxSetCacheConfig", "cuCtxGetCacheConfig"])
def cache_config(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each preference between L1 and shared memory reads back, and kernels run under it."""
    x = gpu.upload(data.bits("x", N))
    gpu.defer(gpu.cu.cuCtxSetCacheConfig, gpu.cu.cuCtxGetCacheConfig())
    for config in oracle.CACHE_CONFIGS:
        gpu.cu.cuCtxSetCacheConfig(driver.CUfunc_cache(config))
        yield int(gpu.cu.cuCtxGetCacheConfig())
        gpu.kernels.step.cover(N)(x, x, config, N)
    yield gpu.download(x)


@program(oracle=oracle.cache_hints, needs=["persisting_l2"], covers=["cuCtxResetPersistingL2Cache"])
def cache_hints(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The limits on L2 are accepted and stay in range, and neither they nor a reset of L2 change a result."""
    x, most = gpu.upload(data.bits("x", N)), gpu.attribute("MAX_PERSISTING_L2_CACHE_SIZE")
    for name, values in {"MAX_L2_FETCH_GRANULARITY": (32, 128), "PERSISTING_L2_CACHE_SIZE": (0, most)}.items():
        _restore_limit(gpu, name)
        for value in values:
            gpu.cu.cuCtxSetLimit(_limit(name), value)
            ascending((name, gpu.cu.cuCtxGetLimit(_limit(name))), values[-1])
            gpu.kernels.step.cover(N)(x, x, 1, N)
            gpu.cu.cuCtxResetPersistingL2Cache()
    yield gpu.download(x)


@program(oracle=oracle.stack, needs=["libcuda"], level="full")
def stack(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A launch raises the stack limit to what its kernel needs, and a limit that is set makes room for recursion."""
    x, limit = gpu.upload(data.bits("x", 1)), _limit("STACK_SIZE")
    gpu.require_memory(_STACK * gpu.attribute("MULTIPROCESSOR_COUNT") * gpu.attribute("MAX_THREADS_PER_MULTIPROCESSOR"))
    _restore_limit(gpu, "STACK_SIZE")
    gpu.cu.cuCtxSetLimit(limit, 1024)
    gpu.kernels.large_frame.grid(1, 1)(x)
    yield gpu.download(x)
    ascending(("the kernel's frame", 2048), ("the stack limit after its launch", gpu.cu.cuCtxGetLimit(limit)))
    gpu.cu.cuCtxSetLimit(limit, _STACK)
    ascending(_STACK, ("the stack limit that was set", gpu.cu.cuCtxGetLimit(limit)))
    gpu.kernels.recurse.grid(1, 1)(x, oracle.DEPTH)
    yield gpu.download(x)


@program(oracle=oracle.apart, needs=["context_flags", "second_context"])
def apart(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A new context has settings of its own, which leave the primary one's alone, and takes no event of another."""
    cu, event = gpu.cu, gpu.event()

    def settings() -> list[Any]:
        limits = [cu.cuCtxGetLimit(_limit(name)) for name in _OWN_LIMITS]
        return [cu.cuCtxGetFlags(), cu.cuDevicePrimaryCtxGetState(gpu.device), int(cu.cuCtxGetCacheConfig()), *limits]

    gpu.defer(cu.cuCtxSetCacheConfig, cu.cuCtxGetCacheConfig())
    cu.cuCtxSetCacheConfig(driver.CUfunc_cache.CU_FUNC_CACHE_PREFER_L1)
    before, second = settings(), create_context(gpu, oracle.YIELD | oracle.SYNC_MEMOPS)
    gpu.defer(cu.cuCtxDestroy, second)
    try:
        yield cu.cuCtxGetFlags() & _KEPT
        yield int(cu.cuCtxGetCacheConfig())
        cu.cuCtxSetFlags(oracle.BLOCKING_SYNC)
        cu.cuCtxSetCacheConfig(driver.CUfunc_cache.CU_FUNC_CACHE_PREFER_SHARED)
        for name in _OWN_LIMITS:
            first = cu.cuCtxGetLimit(_limit(name))
            for times in (4, 2):
                cu.cuCtxSetLimit(_limit(name), times * first)
                ascending(
                    1, ("what was set", times * first), (name, cu.cuCtxGetLimit(_limit(name))), (times + 1) * first
                )
        if gpu.attribute("COMPUTE_CAPABILITY_MAJOR") >= 9:
            status = gpu.code.cuCtxSetLimit(_limit("DEV_RUNTIME_SYNC_DEPTH"), 2)
            same("the status of setting a sync depth", status, "from sm_90 on it", "CUDA_ERROR_UNSUPPORTED_LIMIT")
        yield gpu.code.cuEventRecord(event, 0)
        yield gpu.code.cuCtxRecordEvent(second, event)
    finally:
        cu.cuCtxPopCurrent()
    same("the list of the primary context's settings", settings(), "its earlier one", before)


@program(
    oracle=oracle.device,
    cases={"call": ["cuCtxGetDevice", "cuCtxGetDevice_v2", "cuStreamGetDevice"]},
    covers=lambda case: [case["call"]],
)
def device(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """The current context knows its device. A thread with none can ask only of a context or stream that it names."""
    named = {"cuCtxGetDevice_v2": [gpu.context], "cuStreamGetDevice": [gpu.stream()]}.get(call, [])
    current = [0] * len(named)
    yield int(getattr(gpu.cu, call)(*current)) - int(gpu.device)
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(getattr(gpu.code, call), *current).result()
        if named:
            yield int(thread.submit(getattr(gpu.cu, call), *named).result()) - int(gpu.device)


@program(oracle=consistent, needs=["libcuda"], covers=["cuCtxGetApiVersion", "cuDriverGetVersion"])
def versions(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Versions count in tens, and a context's lies between the one that made it and the driver's."""
    ours, newest = gpu.cu.cuCtxGetApiVersion(gpu.context), gpu.cu.cuDriverGetVersion()
    ascending(3020, ("cuCtxGetApiVersion", ours), ("cuDriverGetVersion", newest))
    ascending(("the last digit of cuCtxGetApiVersion", ours % 10), 0)
    ascending(("the last digit of cuDriverGetVersion", newest % 10), 0)
    same("the current context's version", gpu.cu.cuCtxGetApiVersion(0), "by its handle it", ours)
    yield "hold"


@program(oracle=consistent, needs=["libcuda"], covers=["cuDeviceGetExecAffinitySupport", "cuCtxGetExecAffinity"])
def affinity(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A context can be held to some multiprocessors just where the device says so, and tells how many it has."""
    kind, count = driver.CUexecAffinityType.CU_EXEC_AFFINITY_TYPE_SM_COUNT, gpu.attribute("MULTIPROCESSOR_COUNT")

    def own_count() -> int:
        held = gpu.cu.cuCtxGetExecAffinity(kind)  # the bindings' members do not keep their struct alive
        return held.param.smCount.val

    same("the context's SM count", own_count(), "the device's", count)
    supported = gpu.cu.cuDeviceGetExecAffinitySupport(kind, gpu.device)
    status = gpu.code.cuDeviceGetExecAffinitySupport(kind, gpu.cu.cuDeviceGetCount())
    same("the status for no device", status, "the documented one", "CUDA_ERROR_INVALID_DEVICE")
    half = driver.CUexecAffinityParam()
    half.type, half.param.smCount.val = kind, count // 2
    status, (context,) = gpu.via("dlsym").attempt("cuCtxCreate_v3", [half], 1, 0, gpu.device)
    if status == "CUDA_SUCCESS":
        granted = own_count()
        gpu.cu.cuCtxDestroy(context)
        ascending(("the SM count asked for", count // 2), ("that granted", granted), count - 1)
    same(
        "cuDeviceGetExecAffinitySupport", supported, f"as cuCtxCreate gave {status}, it", int(status == "CUDA_SUCCESS")
    )
    yield "hold"
