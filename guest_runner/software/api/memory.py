"""Calls that allocate, free, copy and fill. When a copy or a fill returns follows CUDA's documented rules."""

from functools import partialmethod
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cuda

from ..memory import CAPACITY, ON_DEVICE, Array, Region, address_of, host_bytes, round_up
from ..status import Refused, lacks, require
from ..streams import READ, WRITE, Footprint, Touch
from .device import driver_calls
from .streams import StreamCalls

Shape = tuple[int, int, int]
BLOCKING = object()  # stands for the stream of a call that takes none
HOST, DEVICE, ARRAY, UNIFIED = 1, 2, 3, 4  # CUmemorytype


class Box(NamedTuple):
    """The slices, rows and bytes of one side of a copy or a fill."""

    bytes: Array
    region: Region | None = None  # None is pageable host memory
    offset: int = 0
    on_device: bool = False

    def mark(self, footprint: Footprint | None, kind: str) -> None:
        if footprint and self.region:
            (depth, height, width), (slice_pitch, pitch, _) = self.bytes.shape, self.bytes.strides
            starts = np.add.outer(np.arange(depth) * slice_pitch, np.arange(height) * pitch).ravel() + self.offset
            footprint.touches.append(Touch(self.region, kind, starts, starts + width))


@driver_calls
class MemoryCalls(StreamCalls):
    def _allocate(self, kind: str, size: int) -> int:
        if size > self._memory.free:
            self._queue.finish(self._queue.tails.values())  # a queued cuMemFreeAsync may make room
        return self._memory.add(kind, size, self._context()).base

    def _allocation(self, pointer: Any, kinds: tuple[str, ...]) -> Region:
        region = self._memory.regions.get(address_of(pointer))
        if not (region and region.kind in kinds and region.owner):
            raise Refused
        return region

    def _free(self, kinds: tuple[str, ...], pointer: Any) -> None:
        if address_of(pointer):
            region = self._allocation(pointer, kinds)
            self._queue.finish(self._queue.tails.values())
            self._memory.remove(region)

    cuMemFree = partialmethod(_free, ("device", "managed"))
    cuMemFreeHost = partialmethod(_free, ("pinned",))

    def cuMemGetInfo(self) -> tuple[int, int]:
        return self._memory.free, CAPACITY

    def cuMemAlloc(self, size: int) -> Any:
        require(size > 0)
        return cuda.CUdeviceptr(self._allocate("device", size))

    def cuMemAllocPitch(self, width: int, height: int, element: int) -> tuple[Any, int]:
        require(width > 0 and height > 0 and element in (4, 8, 16))
        pitch = round_up(width, 512)
        return cuda.CUdeviceptr(self._allocate("device", pitch * height)), pitch

    def cuMemAllocManaged(self, size: int, flags: Any) -> Any:
        require(size > 0 and int(flags) in (1, 2))
        return cuda.CUdeviceptr(self._allocate("managed", size))

    def cuMemAllocAsync(self, size: int, stream: Any) -> Any:
        self._stream(stream)
        return cuda.CUdeviceptr(self._allocate("device", size) if size else 0)

    def cuMemFreeAsync(self, pointer: Any, handle: Any) -> None:
        stream = self._stream(handle)
        if not address_of(pointer):
            return
        region = self._allocation(pointer, ("device",))
        region.owner = None  # it now belongs to the queued work, and cannot be freed again

        def action(footprint: Footprint | None) -> None:
            self._memory.remove(region)
            if footprint:  # so that it races with any use that it is not ordered after
                footprint.touches.append(Touch(region, WRITE, np.array([0]), np.array([region.size])))

        self._queue.submit(stream, "a free", action)

    def cuMemHostAlloc(self, size: int, flags: Any = 0) -> int:
        require(int(flags) < 8)
        return self._allocate("pinned", size) if size else 0

    cuMemAllocHost = cuMemHostAlloc

    def cuMemHostRegister(self, pointer: Any, size: int, flags: Any) -> None:
        address = address_of(pointer)
        require(address and size > 0 and int(flags) < 16)
        if int(flags) > 3:
            raise lacks("read-only and I/O host registration")
        neighbour = self._memory.below(address + size - 1)
        if neighbour and neighbour.end > address:
            raise Refused("HOST_MEMORY_ALREADY_REGISTERED" if neighbour.kind == "registered" else "INVALID_VALUE")
        self._memory.add("registered", size, self._context(), address)

    def cuMemHostUnregister(self, pointer: Any) -> None:
        require(self._memory.find(address_of(pointer)), "HOST_MEMORY_NOT_REGISTERED")
        self._free(("registered",), pointer)

    def cuMemHostGetDevicePointer(self, pointer: Any, flags: int) -> Any:
        region = self._memory.find(address_of(pointer))
        require(flags == 0 and region and region.kind not in ON_DEVICE)
        return cuda.CUdeviceptr(address_of(pointer))

    def _box(self, kind: int, address: int, shape: Shape, pitch: int = 0, slice_pitch: int = 0) -> Box:
        span = (shape[0] - 1) * slice_pitch + (shape[1] - 1) * pitch + shape[2]
        region, strides = self._memory.find(address), (slice_pitch, pitch, 1)
        partly_registered = region and region.kind == "registered" and address + span > region.end
        if not region or partly_registered:
            require(address and kind != DEVICE)
            return Box(np.ndarray(shape, np.uint8, host_bytes(address, span), 0, strides))
        require(address + span <= region.end)
        offset = address + int(region.shift[0])
        return Box(np.ndarray(shape, np.uint8, region.data, offset, strides), region, offset, region.kind in ON_DEVICE)

    def _described_box(self, copy: Any, side: str, shape: Shape) -> Box:
        try:
            kind = int(getattr(copy, side + "MemoryType"))
        except ValueError:  # the bindings found no such member of their enum
            raise Refused from None
        if kind == ARRAY:
            raise lacks("CUDA arrays")
        members = ("Host" if kind == HOST else "Device", "XInBytes", "Y", "Z", "Pitch", "Height")
        base, x, y, z, pitch, rows = (int(getattr(copy, side + name, 0)) for name in members)  # 2D has no Z or Height
        require(shape[1] == 1 or x + shape[2] <= pitch)
        require(shape[0] == 1 or y + shape[1] <= rows)
        return self._box(kind, base + (z * rows + y) * pitch + x, shape, pitch, pitch * rows)

    def _copy(self, target: Box, source: Box, handle: Any) -> None:
        blocking = handle is BLOCKING
        stream = self._stream(0 if blocking else handle)
        if staged := source.region is None and target.on_device:
            self._queue.finish(self._queue.ahead_of(stream) if blocking else [])
            source = Box(source.bytes.copy())

        def action(footprint: Footprint | None) -> None:
            target.bytes[...] = source.bytes
            source.mark(footprint, READ)
            target.mark(footprint, WRITE)

        work = self._queue.submit(stream, "a copy", action)
        pageable = source.region is None or target.region is None  # the caller may free it once this returns
        if not staged and (pageable or (blocking and not (source.on_device and target.on_device))):
            self._queue.finish([work])

    def _copy_1d(self, kinds: tuple[int, int], target: Any, source: Any, size: int, stream: Any = BLOCKING) -> None:
        if size:
            into = self._box(kinds[0], address_of(target), (1, 1, size))
            self._copy(into, self._box(kinds[1], address_of(source), (1, 1, size)), stream)

    def _copy_3d(self, copy: Any, stream: Any = BLOCKING) -> None:
        if all(shape := (getattr(copy, "Depth", 1), copy.Height, copy.WidthInBytes)):
            self._copy(self._described_box(copy, "dst", shape), self._described_box(copy, "src", shape), stream)

    def _fill_2d(
        self, width: int, pointer: Any, pitch: int, value: int, count: int, rows: int, handle: Any = BLOCKING
    ) -> None:
        stream = self._stream(0 if handle is BLOCKING else handle)
        if not count or not rows:
            return
        require(address_of(pointer) % width == 0)
        require(rows == 1 or (pitch % width == 0 and count * width <= pitch))
        target = self._box(DEVICE, address_of(pointer), (1, rows, count * width), pitch)

        def action(footprint: Footprint | None) -> None:
            target.bytes.view(f"u{width}")[...] = int(value) % (1 << 8 * width)
            target.mark(footprint, WRITE)

        work = self._queue.submit(stream, "a fill", action)
        if handle is BLOCKING and not target.on_device:
            self._queue.finish([work])

    def _fill_1d(self, width: int, pointer: Any, value: int, count: int, stream: Any = BLOCKING) -> None:
        self._fill_2d(width, pointer, 0, value, count, 1, stream)

    cuMemcpy = cuMemcpyAsync = partialmethod(_copy_1d, (UNIFIED, UNIFIED))
    cuMemcpyHtoD = cuMemcpyHtoDAsync = partialmethod(_copy_1d, (DEVICE, HOST))
    cuMemcpyDtoH = cuMemcpyDtoHAsync = partialmethod(_copy_1d, (HOST, DEVICE))
    cuMemcpyDtoD = cuMemcpyDtoDAsync = partialmethod(_copy_1d, (DEVICE, DEVICE))
    cuMemcpy2D = cuMemcpy2DAsync = cuMemcpy2DUnaligned = cuMemcpy3D = cuMemcpy3DAsync = _copy_3d
    cuMemsetD8 = cuMemsetD8Async = partialmethod(_fill_1d, 1)
    cuMemsetD16 = cuMemsetD16Async = partialmethod(_fill_1d, 2)
    cuMemsetD32 = cuMemsetD32Async = partialmethod(_fill_1d, 4)
    cuMemsetD2D8 = cuMemsetD2D8Async = partialmethod(_fill_2d, 1)
    cuMemsetD2D16 = cuMemsetD2D16Async = partialmethod(_fill_2d, 2)
    cuMemsetD2D32 = cuMemsetD2D32Async = partialmethod(_fill_2d, 4)
