"""Every kind of stream, with the entry points that go with it, and work whose order shows."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from gpuvet import Buffer, Gpu
from gpuvet.guest_runner.api.door import Door
from gpuvet.oracles.data import Array
from gpuvet.programs.support.polling import poller

BLOCKING, NON_BLOCKING = 0, 1
BLOCKING_SYNC, NO_TIMING = 1, 2
PINNED = ["mapped_host", "unified_addressing"]  # kernels here work on pinned memory, where the host sees it at once
BLOCK = 128
HARDWARE = [*PINNED, "libcuda"]
SPECIAL_STREAMS = [*HARDWARE, "stream_priorities"]

_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


class Lane:
    """`stream` goes with `cu` and `code`; `handle` names the same stream to gpu.cu."""

    def __init__(self, gpu: Gpu, kind: str = "non_blocking") -> None:
        self.gpu = gpu
        self.handle = _open(gpu, kind)
        self.stream = 0 if kind == "ptsz" else self.handle
        self.door = by_pointer(gpu, per_thread=True) if kind == "ptsz" else gpu.door
        self.cu, self.code, self.prepare = self.door.cu, self.door.code, self.door.prepare

    def stepper(self, x: Buffer | Array, key: int, nanoseconds: int = 0) -> Callable[[], int]:
        """A function that launches slow_step on `x`."""
        kernel = self.gpu.kernels.slow_step
        arguments = kernel.arguments(x, key, x.size, nanoseconds)
        shape = (kernel.handle, -(-x.size // BLOCK), 1, 1, min(x.size, BLOCK), 1, 1, 0, self.stream)
        self.gpu.defer(id, arguments)  # keeps them alive
        return self.prepare("cuLaunchKernel", *shape, arguments.address, 0)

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


def by_pointer(gpu: Gpu, per_thread: bool = False) -> Door:
    """As the runtime of CUDA 12.0 finds functions. The bindings choose their default stream once, for the process."""
    return gpu.via("cuGetProcAddress_v2", 12000, per_thread, or_else=True)


@functools.cache
def libc_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value or 0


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


def short_delay(gpu: Gpu) -> int:
    """Nanoseconds that outlast two prepared calls, for loops of thousands of rounds."""
    return int(1e9 * min(max(10e-6, gpu.call_seconds / 2), 100e-6))


def waiter(lane: Lane, wait: str) -> Callable[[], object]:
    """A function that returns, by one of the host's ways to wait, when the lane's work is done."""
    gpu = lane.gpu
    if wait == "context":
        return gpu.door.prepare("cuCtxSynchronize")
    if wait == "named_context":
        return gpu.door.prepare("cuCtxSynchronize_v2", gpu.context)
    if wait == "stream":
        return lane.prepare("cuStreamSynchronize", lane.stream)
    if wait == "stream_query":
        return poller(lane.door, "cuStreamQuery", lane.stream)

    event = gpu.event({"blocking_event": BLOCKING_SYNC, "untimed_event": NO_TIMING}.get(wait, 0))
    if wait == "context_event":
        record = gpu.door.prepare("cuCtxRecordEvent", gpu.context, event)
    elif wait == "flagged_event":
        record = lane.prepare("cuEventRecordWithFlags", event, lane.stream, 0)
    else:
        record = lane.prepare("cuEventRecord", event, lane.stream)
    finish: Callable[[], object] = gpu.door.prepare("cuEventSynchronize", event)
    if wait == "event_query":
        finish = poller(gpu.door, "cuEventQuery", event)
    return lambda: (record(), finish())


def pinned_copy(gpu: Gpu, values: Array) -> Array:
    words = gpu.pinned(values.shape, values.dtype)
    words[:] = values
    return words
