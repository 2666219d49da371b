"""Every kind of stream, with the entry points that go with it, and work whose order shows."""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from gpuvet import Buffer, Gpu
from gpuvet.guest_runner.errors import CallFailed, Wrong
from gpuvet.oracles.data import Array
from gpuvet.programs.ordering.by_address import PER_THREAD, by_address, libc_function

BLOCKING, NON_BLOCKING = 0, 1
BLOCKING_SYNC, NO_TIMING = 1, 2
PINNED = ["mapped_host", "unified_addressing"]  # kernels here work on pinned memory, where the host sees it at once
BLOCK = 128
_PATIENCE = 25  # seconds of polling

_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


class Lane:
    """`stream` goes with `cu` and `code`; `handle` names the same stream to gpu.cu."""

    def __init__(self, gpu: Gpu, kind: str = "non_blocking") -> None:
        self.gpu = gpu
        self.handle = _open(gpu, kind)
        self.stream = 0 if kind == "ptsz" else self.handle
        self.cu, self.code = by_address(gpu, PER_THREAD) if kind == "ptsz" else (gpu.cu, gpu.code)

    def stepper(self, x: Buffer | Array, key: int, nanoseconds: int = 0) -> Callable[[], None]:
        """A function that launches slow_step on `x`."""
        kernel = self.gpu.kernels.slow_step
        arguments = kernel.arguments(x, key, x.size, nanoseconds)
        shape = (kernel.handle, -(-x.size // BLOCK), 1, 1, min(x.size, BLOCK), 1, 1, 0, self.stream)
        return lambda: self.cu.cuLaunchKernel(*shape, arguments.address, 0)

    def step(self, x: Buffer | Array, key: int) -> None:
        self.stepper(x, key)()

    def late_step(self, x: Buffer | Array, key: int, calls: int = 10) -> None:
        """A step that lands only after the next `calls` calls have returned."""
        self.stepper(x, key, delay(self.gpu, calls))()

    def host_step(self, words: Array) -> None:
        """A host function that steps the first 48 bits of `words`."""
        self.cu.cuLaunchHostFunc(self.stream, libc_function("nrand48"), words.ctypes.data)

    def record(self, event: Any) -> None:
        self.cu.cuEventRecord(event, self.stream)

    def follow(self, earlier: "Lane", event: Any) -> None:
        earlier.record(event)
        self.cu.cuStreamWaitEvent(self.stream, event, 0)

    def sync(self) -> None:
        self.cu.cuStreamSynchronize(self.stream)

    def caller(self, how: str, function: Callable[[int], object]) -> Callable[[int], None]:
        """A function that queues `function(number)` as a "host_function" or as a "callback"."""
        pointer: Any
        if how == "host_function":
            pointer = _HostFunction(lambda number: function(number or 0))
        else:
            # A callback that is told of an error where there is none counts as lost.
            pointer = _Callback(lambda _, status, number: status or function(number or 0))
        _kept.append(pointer)
        address = ctypes.cast(pointer, ctypes.c_void_p).value
        if how == "host_function":
            return lambda number: self.cu.cuLaunchHostFunc(self.stream, address, number)
        return lambda number: self.cu.cuStreamAddCallback(self.stream, address, number, 0)


_kept: list[Any] = []  # for the life of the process, since a faulty driver may call back at any time


def _open(gpu: Gpu, kind: str) -> Any:
    built_in = {"null": 0, "legacy": driver.CU_STREAM_LEGACY}
    built_in |= dict.fromkeys(("per_thread", "ptsz"), driver.CU_STREAM_PER_THREAD)
    if kind in built_in:
        return built_in[kind]
    flags = NON_BLOCKING if kind.endswith("non_blocking") else BLOCKING
    if not kind.startswith("urgent"):
        return gpu.stream(flags)
    stream = gpu.cu.cuStreamCreateWithPriority(flags, gpu.cu.cuCtxGetStreamPriorityRange()[1])
    gpu.defer(gpu.cu.cuStreamDestroy, stream)
    return stream


def delay(gpu: Gpu, calls: int) -> int:
    """Nanoseconds that outlast so many calls. A busy neighbour makes calls look slow, hence the cap."""
    return int(1e9 * calls * min(max(20e-6, 2 * gpu.call_seconds), 500e-6))


def poll(query: Callable[[Any], str], handle: Any, name: str) -> None:
    """Returns when the query says that the work is done."""
    deadline = time.monotonic() + _PATIENCE
    while (status := query(handle)) == "CUDA_ERROR_NOT_READY":
        if time.monotonic() > deadline:
            raise Wrong(f"{name} still returns CUDA_ERROR_NOT_READY after {_PATIENCE} s")
    if status != "CUDA_SUCCESS":
        raise CallFailed(f"{name} returned {status}")


def waiter(lane: Lane, wait: str) -> Callable[[], None]:
    """A function that returns, by one of the host's ways to wait, when the lane's work is done."""
    gpu = lane.gpu
    event = gpu.event({"blocking_event": BLOCKING_SYNC, "untimed_event": NO_TIMING}.get(wait, 0))

    def on_event() -> None:
        lane.record(event)
        if wait == "event_query":
            poll(gpu.code.cuEventQuery, event, "cuEventQuery")
        else:
            gpu.cu.cuEventSynchronize(event)

    def on_flagged_event() -> None:
        lane.cu.cuEventRecordWithFlags(event, lane.stream, 0)
        gpu.cu.cuEventSynchronize(event)

    def on_context_event() -> None:
        gpu.cu.cuCtxRecordEvent(gpu.context, event)
        gpu.cu.cuEventSynchronize(event)

    others: dict[str, Callable[[], None]] = {
        "context": gpu.sync,
        "named_context": lambda: gpu.cu.cuCtxSynchronize_v2(gpu.context),
        "context_event": on_context_event,
        "flagged_event": on_flagged_event,
        "stream": lane.sync,
        "stream_query": functools.partial(poll, lane.code.cuStreamQuery, lane.stream, "cuStreamQuery"),
    }
    return others.get(wait, on_event)


def pinned_copy(gpu: Gpu, values: Array) -> Array:
    words = gpu.pinned(values.shape, values.dtype)
    words[:] = values
    return words
