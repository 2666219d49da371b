"""The driver's state, the wrapper around every call, and the calls on devices and contexts."""

import ctypes
import itertools
import re
import threading
from collections.abc import Callable
from typing import Any, get_args

from cuda.bindings import driver as cuda

from ..memory import CAPACITY, Memory
from ..status import Fault, Refused, require
from ..streams import Queue, Stream

MAX_GRID, MAX_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
ATTRIBUTES = {  # all others are 0
    "COMPUTE_CAPABILITY_MAJOR": 7,
    "COMPUTE_CAPABILITY_MINOR": 5,
    **{f"MAX_GRID_DIM_{axis}": limit for axis, limit in zip("XYZ", MAX_GRID, strict=True)},
    **{f"MAX_BLOCK_DIM_{axis}": limit for axis, limit in zip("XYZ", MAX_BLOCK, strict=True)},
    **dict.fromkeys(["MAX_THREADS_PER_BLOCK", "MAX_THREADS_PER_MULTIPROCESSOR"], 1024),
    **dict.fromkeys(["MAX_REGISTERS_PER_BLOCK", "MAX_REGISTERS_PER_MULTIPROCESSOR"], 65536),
    **dict.fromkeys(["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"], 64 << 10),
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 16,
    "MULTIPROCESSOR_COUNT": 2,
    "TOTAL_CONSTANT_MEMORY": 64 << 10,
    "WARP_SIZE": 32,
    "MAX_PITCH": 2**31 - 1,
    "CLOCK_RATE": 1_000_000,  # kHz: %clock64 counts nanoseconds
    **dict.fromkeys(["CAN_MAP_HOST_MEMORY", "HOST_REGISTER_SUPPORTED", "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM"], 1),
    **dict.fromkeys(["UNIFIED_ADDRESSING", "MANAGED_MEMORY", "CONCURRENT_MANAGED_ACCESS"], 1),
    "MEMORY_POOLS_SUPPORTED": 1,  # the attribute that promises cuMemAllocAsync
}
WORKS_BEFORE_INIT = re.compile("cuInit|cuDriverGetVersion")
WORKS_WITHOUT_CONTEXT = re.compile("cuInit|cuDriver|cuDevice|cuCtx(Create|Destroy|[GS]etCurrent)")
MAKES_CONTEXT = re.compile("cuCtxCreate|cuDevicePrimaryCtxRetain")


def _as_driver_call(name: str, method: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """Turns a method that returns its outputs, or raises, into one that returns (CUresult, *outputs)."""
    returns = method.__annotations__.get("return")
    outputs = 0 if returns is None else len(get_args(returns)) or 1
    needs_init, needs_context = not WORKS_BEFORE_INIT.match(name), not WORKS_WITHOUT_CONTEXT.match(name)
    sees_faults = needs_context or MAKES_CONTEXT.match(name)

    def call(self: "DeviceCalls", *arguments: Any) -> tuple[Any, ...]:
        with self._lock:
            try:
                require(self._initialised or not needs_init, "NOT_INITIALIZED")
                if needs_context:
                    self._context()
                require(not (self._sticky and sees_faults), self._sticky)
                result = method(self, *arguments)
            except (Refused, Fault) as error:
                if isinstance(error, Fault):
                    self._sticky, self.explanation, self._queue = error.code, str(error), Queue()
                return (getattr(cuda.CUresult, f"CUDA_ERROR_{error.code}"), *[None] * outputs)
        values = (result,) if outputs == 1 else result or ()
        return (cuda.CUresult.CUDA_SUCCESS, *values)

    return call


def driver_calls(cls: type) -> Any:
    """Wraps each method whose name starts with `cu`. Its return annotation says how many outputs it has."""
    for name in [name for name in vars(cls) if name.startswith("cu")]:
        setattr(cls, name, _as_driver_call(name, getattr(cls, name)))
    return cls


class Context:
    def __init__(self, alive: bool) -> None:
        self.legacy, self.alive = Stream(self, 0), alive


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.contexts: list[int] = []


@driver_calls
class DeviceCalls:
    def __init__(self) -> None:
        self.explanation = self._sticky = ""
        self._initialised, self._retained = False, 0
        self._lock, self._thread = threading.RLock(), _ThreadState()
        self._memory, self._queue = Memory(), Queue()
        self._objects: dict[int, Any] = {}
        self._numbers = itertools.count(16)  # lower handles name the default streams
        self._primary = self._keep(Context(alive=False))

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

    def cuInit(self, flags: int) -> None:
        require(flags == 0)
        self._initialised = True

    def cuDriverGetVersion(self) -> int:
        return cuda.CUDA_VERSION

    def cuDeviceGetCount(self) -> int:
        return 1

    def cuDeviceGet(self, ordinal: int) -> Any:
        require(int(ordinal) == 0, "INVALID_DEVICE")
        return cuda.CUdevice(0)

    def cuDeviceGetName(self, length: int, device: Any) -> bytes:
        require(int(device) == 0, "INVALID_DEVICE")
        return b"gpuvet software device (no GPU)"[: length - 1].ljust(length, b"\0")

    def cuDeviceGetUuid(self, device: Any) -> Any:
        require(int(device) == 0, "INVALID_DEVICE")
        uuid = cuda.CUuuid()
        ctypes.memmove(uuid.getPtr(), b"gpuvet-software!", 16)
        return uuid

    def cuDeviceTotalMem(self, device: Any) -> int:
        require(int(device) == 0, "INVALID_DEVICE")
        return CAPACITY

    def cuDeviceGetAttribute(self, attribute: Any, device: Any) -> int:
        require(int(device) == 0, "INVALID_DEVICE")
        return ATTRIBUTES.get(cuda.CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 0)

    def cuDevicePrimaryCtxRetain(self, device: Any) -> Any:
        require(int(device) == 0, "INVALID_DEVICE")
        self._retained += 1
        self._objects[self._primary].alive = True
        return cuda.CUcontext(self._primary)

    def cuDevicePrimaryCtxRelease(self, device: Any) -> None:
        require(int(device) == 0, "INVALID_DEVICE")
        require(self._retained, "INVALID_CONTEXT")
        self._retained -= 1
        if not self._retained:
            self._tear_down(self._objects[self._primary])

    def cuCtxCreate(self, *arguments: Any) -> Any:
        *_, flags, device = arguments  # CUDA 13 has one more argument before these than CUDA 12
        require(int(device) == 0, "INVALID_DEVICE")
        require(int(flags) <= 0xFF)
        self._thread.contexts.append(self._keep(Context(alive=True)))
        return cuda.CUcontext(self._thread.contexts[-1])

    def cuCtxDestroy(self, handle: Any) -> None:
        context = self._get(handle, Context, "INVALID_VALUE")
        require(context.alive and int(handle) != self._primary, "INVALID_CONTEXT")
        self._tear_down(context)
        if self._thread.contexts[-1:] == [int(handle)]:
            self._thread.contexts.pop()

    def cuCtxSetCurrent(self, handle: Any) -> None:
        if number := int(handle or 0):
            self._get(number, Context, "INVALID_CONTEXT")
        self._thread.contexts[-1:] = [number] if number else []

    def cuCtxGetCurrent(self) -> Any:
        return cuda.CUcontext(self._thread.contexts[-1] if self._thread.contexts else 0)

    def cuCtxGetDevice(self) -> Any:
        return cuda.CUdevice(0)

    def cuCtxSynchronize(self) -> None:
        self._finish(self._context())
