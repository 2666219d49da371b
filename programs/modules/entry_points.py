"""Real work through functions found by dlsym and by cuGetProcAddress, for both kinds of default stream."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.data import Array
from gpuvet.oracles.modules import entry_points as oracle
from gpuvet.oracles.modules.entry_points import DEFAULTS, FILLED, FINDERS, N
from gpuvet.programs.support.boxes import Side, copy_2d
from gpuvet.programs.support.faulting import provoke
from gpuvet.programs.support.lanes import pinned_copy
from gpuvet.programs.support.layers import leaks
from gpuvet.programs.support.nodes import instantiate, owned
from gpuvet.programs.support.polling import poller

_ROUTES = {"by": [*FINDERS, "cuGetProcAddress"], "default": DEFAULTS}
_BYTES = 4 * N
_ODD = 1001  # bytes: where each copy is cut in two
_BLOCKS = -(-N // 256)
_LEGACY_FLAG = 1


def _route(gpu: Gpu, by: str, default: str) -> Any:
    return gpu.via(by, 12000, per_thread=default == "per_thread")


def _work(gpu: Gpu, cu: Any, result: Array, source: Array, memory: list[Any], queued: bool) -> None:
    """Every direction of copy, every width of fill and both launches, in one chain on stream 0."""

    def call(name: str, *args: Any) -> None:
        getattr(cu, f"{name}Async")(*args, 0) if queued else getattr(cu, name)(*args)

    def copy(name: str, to: int, start: int, nbytes: int = _BYTES) -> None:
        call(name, to + _ODD, start + _ODD, nbytes - _ODD)
        call(name, to, start, _ODD)

    a, b, c, d = memory
    step = gpu.kernels.step
    first, second = step.arguments(b, a, 1, N), step.arguments(b, d, 2, N)
    third = _BYTES // 3
    rows = copy_2d(Side("device", a + third, third), Side("host", source.ctypes.data + third, third), third, 2)
    copy("cuMemcpyHtoD", a, source.ctypes.data, third)
    call("cuMemcpy2D", rows)
    cu.cuLaunchKernel(step.handle, _BLOCKS, 1, 1, 256, 1, 1, 0, 0, first.address, 0)
    copy("cuMemcpyDtoD", c, b)
    call("cuMemsetD8", c, 0x11, 4 * FILLED)
    call("cuMemsetD16", c + 4 * FILLED, 0x2233, 2 * FILLED)
    call("cuMemsetD32", c + 8 * FILLED, 0x44556677, FILLED)
    copy("cuMemcpy", d, c)
    shape = driver.CUlaunchConfig()
    shape.gridDimX, shape.gridDimY, shape.gridDimZ = _BLOCKS, 1, 1
    shape.blockDimX, shape.blockDimY, shape.blockDimZ = 256, 1, 1
    cu.cuLaunchKernelEx(shape, step.handle, second.address, 0)
    copy("cuMemcpyDtoH", result.ctypes.data, b)


@program(oracle=oracle.blocking, cases=_ROUTES, needs=["libcuda", "unified_addressing"])
def blocking(gpu: Gpu, data: Data, by: str, default: str) -> Iterator[Any]:
    """Allocation, the blocking copies and fills, and launches work, and outputs have their 64 bits."""
    cu, result = _route(gpu, by, default).cu, poisoned(N, np.uint32)
    memory = [cu.cuMemAlloc(_BYTES) for _ in range(4)]
    for address in memory:
        gpu.defer(cu.cuMemFree, address)
    _work(gpu, cu, result, data.bits("x", N), memory, queued=False)
    yield result
    yield cu.cuMemGetAddressRange(memory[0] + 8) == gpu.cu.cuMemGetAddressRange(memory[0])
    yield cu.cuDeviceTotalMem(gpu.device) == gpu.cu.cuDeviceTotalMem(gpu.device)


@program(oracle=oracle.queued, cases=_ROUTES, needs=["libcuda", "unified_addressing"])
def queued(gpu: Gpu, data: Data, by: str, default: str) -> Iterator[Any]:
    """The Async variants keep their order on the default stream, and each way to wait for that stream holds."""
    route, producer, ready, done = _route(gpu, by, default), gpu.stream(), gpu.event(), gpu.event()
    x = gpu.upload(data.bits("x", N))
    for wait in ("cuStreamSynchronize", "cuStreamQuery", "cuEventRecord"):
        source, result, memory = gpu.pinned(N), gpu.pinned(N), [gpu.alloc(N).ptr for _ in range(4)]
        gpu.sync()
        gpu.stall(producer, calls=40)
        gpu.cu.cuMemcpyDtoHAsync(source, x, _BYTES, producer)
        gpu.cu.cuEventRecord(ready, producer)
        route.cu.cuStreamWaitEvent(0, ready, 0)
        _work(gpu, route.cu, result, source, memory, queued=True)
        if wait == "cuStreamSynchronize":
            route.cu.cuStreamSynchronize(0)
        elif wait == "cuStreamQuery":
            poller(route, "cuStreamQuery", 0)()
        else:
            route.cu.cuEventRecord(done, 0)
            gpu.cu.cuEventSynchronize(done)
        yield result.copy()


@program(oracle=oracle.captured, cases={"by": FINDERS}, needs=["libcuda", "unified_addressing", "graphs"])
def captured(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """To the per-thread variants stream 0 is this thread's stream: a capture of that stream takes all of their work."""
    route, source, result = _route(gpu, by, "per_thread"), pinned_copy(gpu, data.bits("x", N)), gpu.pinned(N)
    memory, stream = [gpu.alloc(N).ptr for _ in range(4)], driver.CUstream(driver.CU_STREAM_PER_THREAD)
    gpu.kernels.step.cover(1)(0, 0, 0, 0)  # loaded before the capture
    gpu.sync()
    gpu.cu.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    _work(gpu, route.cu, result, source, memory, queued=True)
    graph = owned(gpu, gpu.cu.cuStreamEndCapture(stream))
    gpu.sync()
    yield np.array_equal(result, poisoned(N, np.uint32))
    route.cu.cuGraphLaunch(instantiate(gpu, graph), 0)
    gpu.cu.cuStreamSynchronize(stream)
    yield result


@program(oracle=oracle.not_found, cases={"why": ["unknown", "too_new"]}, needs=["libcuda"])
def not_found(gpu: Gpu, data: Data, why: str) -> Iterator[Any]:
    """cuGetProcAddress gives no pointer for an unknown name or one newer than the version asked, and says which."""
    name = "cuNoSuchFunction" if why == "unknown" else "cuMemAllocAsync"  # which came with CUDA 11.2
    status, (pointer, search) = gpu.via("dlsym").attempt("cuGetProcAddress", name.encode(), 11000, _LEGACY_FLAG)
    yield status
    unwritten = pointer == int(poisoned(1, np.uint64)[0])
    yield 0 if unwritten and status != "CUDA_SUCCESS" else pointer  # a call that fails need not write it
    yield {0: "SUCCESS", 1: "SYMBOL_NOT_FOUND", 2: "VERSION_NOT_SUFFICIENT"}.get(int(search), int(search))


@program(oracle=oracle.served, needs=["libcuda"], after=["init"], context=False)
def served(gpu: Gpu, data: Data) -> Iterator[Any]:
    """No route hands out a function of another libcuda, past the layer under test."""
    _ = gpu.device  # a layer may load the driver only in cuInit
    yield leaks(gpu)


@program(
    oracle=oracle.fault, cases={"kind": ["trap"], "seen_by": ["cuEventSynchronize"]}, needs=["libcuda"], faults=True
)
def fault(gpu: Gpu, data: Data, kind: str, seen_by: str) -> Iterator[Any]:
    """A kernel's trap is reported, however the function that waits for it was found."""
    routes = [_route(gpu, by, default) for by in FINDERS for default in DEFAULTS]
    for route in routes:
        route.cu.cuStreamSynchronize(0)  # found now, since after the fault the search itself may fail
    yield from provoke(gpu, kind, seen_by)
    for route in routes:
        yield route.code.cuStreamSynchronize(0)
