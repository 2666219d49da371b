"""The driver's state, the wrapper around every call, and the calls on devices and contexts."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cuda

from ..memory import CAPACITY, Memory
from ..status import Fault, Refused, require
from ..streams import Queue, Stream

Call = Callable[..., tuple[Any, ...]]

NAME = b"gpuvet software device (no GPU)"
ATTRIBUTES = {  # all others are 0
    "COMPUTE_CAPABILITY_MAJOR": 7,
    "COMPUTE_CAPABILITY_MINOR": 5,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_BLOCK_DIM_X": 1024,
    "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 64 << 10,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 64 << 10,
    "MAX_REGISTERS_PER_BLOCK": 65536,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
    "MAX_THREADS_PER_MULTIPROCESSOR": 1024,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 16,
    "MULTIPROCESSOR_COUNT": 2,
    "TOTAL_CONSTANT_MEMORY": 64 << 10,
    "WARP_SIZE": 32,
    "MAX_PITCH": 2**31 - 1,
    "CLOCK_RATE": 1_000_000,  # kHz: %clock64 counts nanoseconds
    "UNIFIED_ADDRESSING": 1,
    "CAN_MAP_HOST_MEMORY": 1,
    "HOST_REGISTER_SUPPORTED": 1,
    "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM": 1,
    "MANAGED_MEMORY": 1,
    "CONCURRENT_MANAGED_ACCESS": 1,
    "MEMORY_POOLS_SUPPORTED": 1,  # the attribute that promises cuMemAllocAsync
}


def call(outputs: int = 0, needs: str = "context") -> Callable[[Callable[..., Any]], Call]:
    """Turns a method that returns its outputs, or raises, into one that returns (CUresult, *outputs)."""

    def wrap(method: Callable[..., Any]) -> Call:
        @functools.wraps(method)
        def wrapped(self: "DeviceCalls", *arguments: Any) -> tuple[Any, ...]:
            with self._lock:
                try:
                    require(self._initialised or needs == "nothing", "NOT_INITIALIZED")
                    if needs == "context":
                        self._context()
                    if needs in ("context", "health"):
                        require(not self._sticky, self._sticky)
                    result = method(self, *arguments)
                except (Refused, Fault) as error:
                    if isinstance(error, Fault):
                        self._sticky, self.explanation = error.code, str(error)
                        self._queue = Queue()
                    return (getattr(cuda.CUresult, f"CUDA_ERROR_{error.code}"), *[None] * outputs)
            values = (result,) if outputs == 1 else result or ()
            return (cuda.CUresult.CUDA_SUCCESS, *values)

        return wrapped

    return wrap


class Context:
    def __init__(self) -> None:
        self.legacy = Stream(self, 0)
        self.alive = True


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.contexts: list[int] = []


class DeviceCalls:
    def __init__(self) -> None:
        self.explanation = ""
        self._sticky = ""
        self._initialised = False
        self._lock = threading.RLock()
        self._thread = _ThreadState()
        self._memory = Memory()
        self._queue = Queue()
        self._objects: dict[int, Any] = {}
        self._numbers = itertools.count(16)  # lower handles name the default streams
        self._primary = self._keep(Context())
        self._objects[self._primary].alive = False
        self._retained = 0

    def _keep(self, thing: object) -> int:
        handle = next(self._numbers)
        self._objects[handle] = thing
        return handle

    def _get(self, handle: Any, kind: type, code: str = "INVALID_HANDLE") -> Any:
        thing = self._objects.get(int(handle or 0))
        require(isinstance(thing, kind), code)
        return thing

    def _context(self) -> Context:
        require(self._thread.contexts, "INVALID_CONTEXT")
        context = self._objects[self._thread.contexts[-1]]
        require(context.alive, "CONTEXT_IS_DESTROYED")
        return context

    def _device(self, device: Any) -> None:
        require(int(device) == 0, "INVALID_DEVICE")

    def _finish(self, context: Context) -> None:
        self._queue.finish(work for stream, work in self._queue.tails.items() if stream.owner is context)

    def _tear_down(self, context: Context) -> None:
        self._finish(context)
        self._memory.remove_all(context)
        for handle, thing in list(self._objects.items()):
            if getattr(thing, "owner", None) is context:
                self._memory.remove_all(thing)
                del self._objects[handle]
        context.alive = False

    @call(needs="nothing")
    def cuInit(self, flags: int) -> None:
        require(flags == 0)
        self._initialised = True

    @call(1, needs="nothing")
    def cuDriverGetVersion(self) -> int:
        return cuda.CUDA_VERSION

    @call(1, needs="init")
    def cuDeviceGetCount(self) -> int:
        return 1

    @call(1, needs="init")
    def cuDeviceGet(self, ordinal: int) -> Any:
        self._device(ordinal)
        return cuda.CUdevice(0)

    @call(1, needs="init")
    def cuDeviceGetName(self, length: int, device: Any) -> bytes:
        self._device(device)
        return NAME[: length - 1].ljust(length, b"\0")

    @call(1, needs="init")
    def cuDeviceGetUuid(self, device: Any) -> Any:
        self._device(device)
        uuid = cuda.CUuuid()
        ctypes.memmove(uuid.getPtr(), b"gpuvet-software!", 16)
        return uuid

    @call(1, needs="init")
    def cuDeviceTotalMem(self, device: Any) -> int:
        self._device(device)
        return CAPACITY

    @call(1, needs="init")
    def cuDeviceGetAttribute(self, attribute: Any, device: Any) -> int:
        self._device(device)
        return ATTRIBUTES.get(cuda.CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 0)

    @call(1, needs="health")
    def cuDevicePrimaryCtxRetain(self, device: Any) -> Any:
        self._device(device)
        self._retained += 1
        self._objects[self._primary].alive = True
        return cuda.CUcontext(self._primary)

    @call(needs="init")
    def cuDevicePrimaryCtxRelease(self, device: Any) -> None:
        self._device(device)
        require(self._retained, "INVALID_CONTEXT")
        self._retained -= 1
        if not self._retained:
            self._tear_down(self._objects[self._primary])

    @call(1, needs="health")
    def cuCtxCreate(self, *arguments: Any) -> Any:
        self._device(arguments[-1])  # CUDA 13 has one more argument before the flags than CUDA 12
        require(int(arguments[-2]) <= 0xFF)
        self._thread.contexts.append(self._keep(Context()))
        return cuda.CUcontext(self._thread.contexts[-1])

    @call(needs="init")
    def cuCtxDestroy(self, handle: Any) -> None:
        context = self._get(handle, Context, "INVALID_VALUE")
        require(context.alive and int(handle) != self._primary, "INVALID_CONTEXT")
        self._tear_down(context)
        if self._thread.contexts[-1:] == [int(handle)]:
            self._thread.contexts.pop()

    @call(needs="init")
    def cuCtxSetCurrent(self, handle: Any) -> None:
        if int(handle or 0):
            self._get(handle, Context, "INVALID_CONTEXT")
            self._thread.contexts[-1:] = [int(handle)]
        else:
            del self._thread.contexts[-1:]

    @call(1, needs="init")
    def cuCtxGetCurrent(self) -> Any:
        return cuda.CUcontext(self._thread.contexts[-1] if self._thread.contexts else 0)

    @call(1)
    def cuCtxGetDevice(self) -> Any:
        return cuda.CUdevice(0)

    @call()
    def cuCtxSynchronize(self) -> None:
        self._finish(self._context())
