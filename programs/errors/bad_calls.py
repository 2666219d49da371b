"""A bad call gets its documented code, changes nothing, and leaves the context working."""

import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Data, Gpu, poisoned, program
from gpuvet.oracles.data import Array
from gpuvet.oracles.errors import bad_calls as oracle
from gpuvet.oracles.errors import faults
from gpuvet.oracles.errors.bad_calls import N
from gpuvet.programs.support.boxes import Side, copy_2d
from gpuvet.programs.support.faulting import provoke

_PAGE = 4096
_FAR = 1 << 26  # past the end of any block from which a driver may have cut a small allocation
_PTX = b".version %s\n.target sm_75\n.address_size 64\n%s\n\0"
_DYNAMIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def _pageable(nbytes: int = _PAGE) -> Array:
    """Whole pages of its own, which cost nothing until they are touched."""
    return np.frombuffer(mmap.mmap(-1, nbytes), np.uint8)


def _twice(gpu: Gpu, name: str, *args: Any) -> str:
    getattr(gpu.cu, name)(*args)
    return getattr(gpu.code, name)(*args)


def _register_twice(gpu: Gpu, x: Buffer) -> str:
    page = _pageable()
    gpu.defer(gpu.cu.cuMemHostUnregister, page)
    return _twice(gpu, "cuMemHostRegister", page, _PAGE, 0)


def _copy_2d_past_pitch(gpu: Gpu, x: Buffer) -> str:
    source = _pageable()
    return gpu.code.cuMemcpy2D(copy_2d(Side("device", x.ptr, 32), Side("host", source.ctypes.data, 64), 64, 4))


def _recorded(gpu: Gpu, flags: int = 0) -> Any:
    event = gpu.event(flags)
    gpu.cu.cuEventRecord(event, 0)
    gpu.cu.cuEventSynchronize(event)
    return event


def _past_end(x: Buffer) -> int:
    """A size that reaches from the buffer to one byte past its allocation."""
    return x.allocation.end - x.ptr + 1


# Each gets a buffer `x` that it must leave as it is.
_CALLS: dict[str, Callable[[Gpu, Buffer], str]] = {
    "init_flags": lambda g, x: g.code.cuInit(0x40000000),
    "device_past_last": lambda g, x: g.code.cuDeviceGet(g.cu.cuDeviceGetCount()),
    "negative_device": lambda g, x: g.code.cuDeviceGet(-1),
    "retain_past_last": lambda g, x: g.code.cuDevicePrimaryCtxRetain(99),
    "alloc_zero": lambda g, x: g.code.cuMemAlloc(0),
    "alloc_too_much": lambda g, x: g.code.cuMemAlloc((1 << 42) + _PAGE),  # one page, if cut to 32 bits
    "alloc_wraps": lambda g, x: g.code.cuMemAlloc(2**64 - 1),  # nothing, if rounded up
    "pitch_element": lambda g, x: g.code.cuMemAllocPitch(64, 4, 3),
    "host_alloc_flags": lambda g, x: g.code.cuMemHostAlloc(_PAGE, 0x80),
    "free_twice": lambda g, x: _twice(g, "cuMemFree", g.cu.cuMemAlloc(_PAGE)),
    "free_interior": lambda g, x: g.code.cuMemFree(x),  # a buffer lies behind its guard
    "free_pageable": lambda g, x: g.code.cuMemFree(_pageable()),
    "free_host_twice": lambda g, x: _twice(g, "cuMemFreeHost", g.cu.cuMemHostAlloc(_PAGE, 0)),
    "free_host_pageable": lambda g, x: g.code.cuMemFreeHost(_pageable()),
    "upload_to_null": lambda g, x: g.code.cuMemcpyHtoD(0, _pageable(), 4),
    "upload_past_end": lambda g, x: g.code.cuMemcpyHtoD(x, _pageable(2 * _PAGE), _past_end(x)),
    "upload_async_past_end": lambda g, x: g.code.cuMemcpyHtoDAsync(x, g.pinned(2 * N), _past_end(x), 0),
    "download_from_null": lambda g, x: g.code.cuMemcpyDtoH(poisoned(4), 0, 4),
    "download_past_end": lambda g, x: g.code.cuMemcpyDtoH(_pageable(2 * _PAGE), x, _past_end(x)),
    "device_copy_past_end": lambda g, x: g.code.cuMemcpyDtoD(x, g.alloc(2 * N), _past_end(x)),
    "copy_2d_past_pitch": _copy_2d_past_pitch,
    "fill_null": lambda g, x: g.code.cuMemsetD8(0, 1, 4),
    "fill_past_end": lambda g, x: g.code.cuMemsetD8(x, 1, _past_end(x)),
    "fill_16_misaligned": lambda g, x: g.code.cuMemsetD16(x.ptr + 1, 1, 4),
    "fill_32_misaligned": lambda g, x: g.code.cuMemsetD32(x.ptr + 2, 1, 4),
    "fill_2d_past_end": lambda g, x: g.code.cuMemsetD2D8(x, 64, 1, 16, _FAR // 64),
    "stream_flags": lambda g, x: g.code.cuStreamCreate(0x80),
    "event_flags": lambda g, x: g.code.cuEventCreate(0x80),
    "interprocess_event_with_timing": lambda g, x: g.code.cuEventCreate(4),
    "record_null_event": lambda g, x: g.code.cuEventRecord(0, 0),
    "time_unrecorded_event": lambda g, x: g.code.cuEventElapsedTime(_recorded(g), g.event()),
    "time_untimed_event": lambda g, x: g.code.cuEventElapsedTime(_recorded(g, 2), _recorded(g)),
    "load_text": lambda g, x: g.code.cuModuleLoadData(b"this is not a module\0"),
    "load_bad_ptx": lambda g, x: g.code.cuModuleLoadData(_PTX % (b"7.0", b"nonsense")),
    "load_future_ptx": lambda g, x: g.code.cuModuleLoadData(_PTX % (b"99.9", b"")),
    "load_missing_file": lambda g, x: g.code.cuModuleLoad(b"/nonexistent/gpuvet.cubin"),
    "unknown_function": lambda g, x: g.code.cuModuleGetFunction(g.kernels.handle, b"absent"),
    "function_by_prefix": lambda g, x: g.code.cuModuleGetFunction(g.kernels.handle, b"ste"),
    "unknown_global": lambda g, x: g.code.cuModuleGetGlobal(g.kernels.handle, b"absent"),
    "launch_null_function": lambda g, x: g.code.cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0),
    "launch_without_parameters": lambda g, x: g.code.cuLaunchKernel(g.kernels.step.handle, *[1] * 6, 0, 0, 0, 0),
    "launch_empty_block": lambda g, x: g.kernels.step.attempt(1, (1, 0, 1), x, x, 0, N),
    "launch_deep_block": lambda g, x: g.kernels.step.attempt(1, (1, 1, g.attribute("MAX_BLOCK_DIM_Z") + 1), x, x, 0, N),
    "launch_block_product": lambda g, x: g.kernels.step.attempt(1, (32, 32, 2), x, x, 0, N),
    "launch_past_bounds": lambda g, x: g.kernels.bounded.attempt(1, 65, x),
    "opt_in_past_limit": lambda g, x: g.code.cuFuncSetAttribute(
        g.kernels.bounded.handle, _DYNAMIC_SHARED, g.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") + 1
    ),
}
_MANAGED: dict[str, Callable[[Gpu, Buffer], str]] = {
    "managed_flags": lambda g, x: g.code.cuMemAllocManaged(_PAGE, 0),
}
_REGISTERED: dict[str, Callable[[Gpu, Buffer], str]] = {
    "register_zero": lambda g, x: g.code.cuMemHostRegister(_pageable(), 0, 0),
    "register_twice": _register_twice,
    "unregister_pageable": lambda g, x: g.code.cuMemHostUnregister(_pageable()),
}


@program(oracle=oracle.refused, cases={"call": _CALLS})
@program(oracle=oracle.refused, cases={"call": _MANAGED}, needs=["managed"])
@program(oracle=oracle.refused, cases={"call": _REGISTERED}, needs=["host_register"])
def refused(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """The call returns its code and no later call does; memory is untouched, and a kernel still runs."""
    x = gpu.upload(data.bits("x", N))
    yield (_CALLS | _MANAGED | _REGISTERED)[call](gpu, x)
    yield gpu.code.cuCtxSynchronize()
    gpu.kernels.step.cover(N)(x, x, 1, N)
    yield gpu.download(x)


@program(oracle=oracle.names)
def names(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each code has its own name and a description of its own."""
    codes = [driver.CUresult(code) for code in oracle.NAMED]
    for code in codes:
        name = gpu.cu.cuGetErrorName(code)
        yield "right" if name == code.name.encode() else f"{name!r} for {code.name}"
    yield len({gpu.cu.cuGetErrorString(code) for code in codes})


@program(oracle=faults.fault, cases={"kind": ["misaligned"], "seen_by": ["cuStreamSynchronize"]}, faults=True)
def fault(gpu: Gpu, data: Data, kind: str, seen_by: str) -> Iterator[Any]:
    """Unlike a refused call, a kernel's fault sticks, and with its own code, not that of an earlier refusal."""
    gpu.code.cuMemAlloc(0)
    yield from provoke(gpu, kind, seen_by)
