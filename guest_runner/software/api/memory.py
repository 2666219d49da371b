"""Calls that allocate and free."""

from typing import Any

from cuda.bindings import driver as cuda

from ..memory import CAPACITY, ON_DEVICE, Region, round_up
from ..status import lacks, require
from .device import call
from .streams import StreamUser


class MemoryCalls(StreamUser):
    def _allocate(self, kind: str, size: int) -> int:
        if size > self._memory.free:
            self._queue.drain()  # a queued cuMemFreeAsync may make room
        return self._memory.add(kind, size, self._context()).base

    def _allocation(self, pointer: Any, kinds: tuple[str, ...], code: str = "INVALID_VALUE") -> Region:
        region = self._memory.regions.get(int(pointer))
        require(region and region.kind in kinds and region.owner, code)
        return self._memory.regions[int(pointer)]

    def _free(self, region: Region) -> None:
        self._queue.drain()
        self._memory.remove(region)

    @call(2)
    def cuMemGetInfo(self) -> tuple[int, int]:
        return self._memory.free, CAPACITY

    @call(1)
    def cuMemAlloc(self, size: int) -> Any:
        require(size > 0)
        return cuda.CUdeviceptr(self._allocate("device", size))

    @call(2)
    def cuMemAllocPitch(self, width: int, height: int, element: int) -> tuple[Any, int]:
        require(width > 0 and height > 0 and element in (4, 8, 16))
        pitch = round_up(width, 512)
        return cuda.CUdeviceptr(self._allocate("device", pitch * height)), pitch

    @call(1)
    def cuMemAllocManaged(self, size: int, flags: Any) -> Any:
        require(size > 0 and int(flags) in (1, 2))
        return cuda.CUdeviceptr(self._allocate("managed", size))

    @call()
    def cuMemFree(self, pointer: Any) -> None:
        if int(pointer):
            self._free(self._allocation(pointer, ("device", "managed")))

    @call(1)
    def cuMemAllocAsync(self, size: int, stream: Any) -> Any:
        self._stream(stream)
        return cuda.CUdeviceptr(self._allocate("device", size) if size else 0)

    @call()
    def cuMemFreeAsync(self, pointer: Any, handle: Any) -> None:
        stream = self._stream(handle)
        if int(pointer):
            region = self._allocation(pointer, ("device",))
            region.owner = None  # it now belongs to the queued work, and cannot be freed again
            self._queue.submit(stream, "a free", lambda _: self._memory.remove(region))

    @call(1)
    def cuMemHostAlloc(self, size: int, flags: Any) -> int:
        require(int(flags) < 8)
        return self._allocate("pinned", size) if size else 0

    def cuMemAllocHost(self, size: int) -> tuple[Any, ...]:
        return self.cuMemHostAlloc(size, 0)

    @call()
    def cuMemFreeHost(self, pointer: Any) -> None:
        if int(pointer):
            self._free(self._allocation(pointer, ("pinned",)))

    @call()
    def cuMemHostRegister(self, pointer: Any, size: int, flags: Any) -> None:
        require(int(pointer) and size > 0 and int(flags) < 16)
        if int(flags) > 3:
            raise lacks("read-only and I/O host registration")
        neighbour = self._memory.below(int(pointer) + size - 1)
        if neighbour and neighbour.end > int(pointer):
            require(neighbour.kind == "registered")
            require(False, "HOST_MEMORY_ALREADY_REGISTERED")
        self._memory.add("registered", size, self._context(), int(pointer))

    @call()
    def cuMemHostUnregister(self, pointer: Any) -> None:
        require(self._memory.find(int(pointer)), "HOST_MEMORY_NOT_REGISTERED")
        self._free(self._allocation(pointer, ("registered",)))

    @call(1)
    def cuMemHostGetDevicePointer(self, pointer: Any, flags: int) -> Any:
        region = self._memory.find(int(pointer))
        require(flags == 0 and region and region.kind not in ON_DEVICE)
        return cuda.CUdeviceptr(int(pointer))
