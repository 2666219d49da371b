"""Copies and fills. Each is a box of slices, rows and bytes; when it returns follows CUDA's documented rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from ..memory import ON_DEVICE, Array, Region, host_bytes
from ..status import lacks, require
from ..stream_races import READ, WRITE, Footprint
from .device import Call, call
from .streams import StreamUser

Shape = tuple[int, int, int]
BLOCKING = object()  # stands for the stream of a call that takes none


@dataclass
class Box:
    region: Region | None  # None is pageable host memory
    offset: int
    bytes: Array

    @property
    def on_device(self) -> bool:
        return self.region is not None and self.region.kind in ON_DEVICE

    def mark(self, footprint: Footprint | None, kind: str) -> None:
        if footprint and self.region:
            (depth, height, width), (slice_pitch, pitch, _) = self.bytes.shape, self.bytes.strides
            starts = np.add.outer(np.arange(depth) * slice_pitch, np.arange(height) * pitch).ravel() + self.offset
            footprint.runs.append((self.region, kind, starts, starts + width))


def _linear(device_target: bool, device_source: bool) -> Call:
    @call()
    def method(self: "CopyCalls", target: Any, source: Any, size: int, stream: Any = BLOCKING) -> None:
        if size:
            shape = (1, 1, size)
            self._copy(self._box(target, device_target, shape), self._box(source, device_source, shape), stream)

    return method


def _fill(width: int) -> Call:
    @call()
    def method(self: "CopyCalls", target: Any, value: int, count: int, stream: Any = BLOCKING) -> None:
        self._fill(target, 0, value, width, count, 1, stream)

    return method


def _fill_2d(width: int) -> Call:
    @call()
    def method(
        self: "CopyCalls", target: Any, pitch: int, value: int, count: int, rows: int, stream: Any = BLOCKING
    ) -> None:
        self._fill(target, pitch, value, width, count, rows, stream)

    return method


class CopyCalls(StreamUser):
    cuMemcpy = cuMemcpyAsync = _linear(False, False)
    cuMemcpyHtoD = cuMemcpyHtoDAsync = _linear(True, False)
    cuMemcpyDtoH = cuMemcpyDtoHAsync = _linear(False, True)
    cuMemcpyDtoD = cuMemcpyDtoDAsync = _linear(True, True)
    cuMemsetD8 = cuMemsetD8Async = _fill(1)
    cuMemsetD16 = cuMemsetD16Async = _fill(2)
    cuMemsetD32 = cuMemsetD32Async = _fill(4)
    cuMemsetD2D8 = cuMemsetD2D8Async = _fill_2d(1)
    cuMemsetD2D16 = cuMemsetD2D16Async = _fill_2d(2)
    cuMemsetD2D32 = cuMemsetD2D32Async = _fill_2d(4)

    @call()
    def cuMemcpy2D(self, copy: Any, stream: Any = BLOCKING) -> None:
        self._copy_described(copy, (1, copy.Height, copy.WidthInBytes), stream)

    @call()
    def cuMemcpy3D(self, copy: Any, stream: Any = BLOCKING) -> None:
        self._copy_described(copy, (copy.Depth, copy.Height, copy.WidthInBytes), stream)

    cuMemcpy2DAsync = cuMemcpy2DUnaligned = cuMemcpy2D
    cuMemcpy3DAsync = cuMemcpy3D

    def _box(self, pointer: Any, device: bool, shape: Shape, pitch: int = 0, slice_pitch: int = 0) -> Box:
        address = int(pointer)
        span = (shape[0] - 1) * slice_pitch + (shape[1] - 1) * pitch + shape[2]
        region = self._memory.find(address)
        if region and region.kind == "registered" and not device and address + span > region.end:
            region = None  # only partly registered
        if region:
            require(address + span <= region.end)
            data, offset = region.data, address - region.origin
        else:
            require(address and not device)
            data, offset = host_bytes(address, span), 0
        return Box(region, offset, np.ndarray(shape, np.uint8, data, offset, (slice_pitch, pitch, 1)))

    def _described_box(self, copy: Any, side: str, shape: Shape) -> Box:
        def member(name: str) -> int:
            return int(getattr(copy, side + name, 0))  # a 2D copy has no Z or Height

        try:
            kind = cuda.CUmemorytype(member("MemoryType")).name.removeprefix("CU_MEMORYTYPE_")
        except ValueError:
            kind = ""
        require(kind)
        if kind == "ARRAY":
            raise lacks("CUDA arrays")
        pitch, rows = member("Pitch"), member("Height")
        require(shape[1] == 1 or member("XInBytes") + shape[2] <= pitch)
        require(shape[0] == 1 or member("Y") + shape[1] <= rows)
        start = member("Host" if kind == "HOST" else "Device")
        start += (member("Z") * rows + member("Y")) * pitch + member("XInBytes")
        return self._box(start, kind == "DEVICE", shape, pitch, pitch * rows)

    def _copy_described(self, copy: Any, shape: Shape, stream: Any) -> None:
        if all(shape):
            self._copy(self._described_box(copy, "dst", shape), self._described_box(copy, "src", shape), stream)

    def _copy(self, target: Box, source: Box, handle: Any) -> None:
        blocking = handle is BLOCKING
        stream = self._stream(0 if blocking else handle)
        staged = source.region is None and target.on_device
        if staged:
            if blocking:
                self._queue.finish(self._queue.ahead_of(stream))
            source = Box(None, 0, source.bytes.copy())

        def action(footprint: Footprint | None) -> None:
            target.bytes[...] = source.bytes
            source.mark(footprint, READ)
            target.mark(footprint, WRITE)

        work = self._queue.submit(stream, "a copy", action)
        pageable = source.region is None or target.region is None  # the caller may free it once this returns
        involves_host = not (source.on_device and target.on_device)
        if not staged and (pageable or (blocking and involves_host)):
            self._queue.finish([work])

    def _fill(self, pointer: Any, pitch: int, value: int, width: int, count: int, rows: int, handle: Any) -> None:
        stream = self._stream(0 if handle is BLOCKING else handle)
        if not count or not rows:
            return
        require(int(pointer) % width == 0)
        require(rows == 1 or (pitch % width == 0 and count * width <= pitch))
        target = self._box(pointer, True, (1, rows, count * width), pitch)

        def action(footprint: Footprint | None) -> None:
            target.bytes.view(f"u{width}")[...] = int(value) % (1 << 8 * width)
            target.mark(footprint, WRITE)

        work = self._queue.submit(stream, "a fill", action)
        if handle is BLOCKING and not target.on_device:
            self._queue.finish([work])
