"""Turns a planned copy or fill into a driver call, in any of the four forms that each call has."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu
from gpuvet.guest_runner.door import error_name
from gpuvet.guest_runner.errors import CallFailed
from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.plans import Box, Copy, Fill
from gpuvet.programs.memory.kinds import Block

_PER_THREAD_STREAM = 2
_PER_THREAD_SYMBOL = int(driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
_DESCRIPTORS = {
    "cuMemcpy2D": driver.CUDA_MEMCPY2D,
    "cuMemcpy2DUnaligned": driver.CUDA_MEMCPY2D,
    "cuMemcpy3D": driver.CUDA_MEMCPY3D,
    "cuMemcpy3DPeer": driver.CUDA_MEMCPY3D_PEER,
}


class Issuer:
    """The form is "sync" or "async", or "ptds" or "ptsz": the same two as built for per-thread default streams."""

    def __init__(self, gpu: Gpu, form: str, unified: bool = False) -> None:
        self.gpu, self.form = gpu, form
        self._unified = unified
        self._per_thread = form in ("ptds", "ptsz")
        self._queued = form in ("async", "ptsz")
        self.stream = gpu.stream() if form == "async" else _PER_THREAD_STREAM if self._per_thread else 0

    def name(self, call: str) -> str:
        return call + "Async" * self._queued + f"_{self.form}" * self._per_thread

    def wait(self) -> None:
        self.gpu.cu.cuStreamSynchronize(self.stream)

    def call(self, call: str, *args: Any) -> None:
        if self._per_thread:
            self._call_per_thread(call, (*args, 0) if self._queued else args)
        elif self._queued:
            self.gpu.door.checked(call + "Async", (*args, self.stream))
        else:
            self.gpu.door.checked(call, args)

    def copy(self, call: str, target: Block, source: Block, copy: Copy) -> None:
        to, start, width = target.ptr + copy.target.start, source.ptr + copy.source.start, copy.target.width
        if call in _DESCRIPTORS:
            self.call(call, self.describe(call, target, source, copy))
        elif call == "cuMemcpyPeer":
            self.call(call, to, self.gpu.context, start, self.gpu.context, width)
        else:
            self.call(call, to, start, width)

    def fill(self, target: Block, fill: Fill) -> None:
        box, count = fill.target, fill.target.width // fill.itemsize
        args = (box.pitch, fill.value, count, box.height) if box.pitch else (fill.value, count)
        self.call(fill_call(fill), target.ptr + box.first, *args)

    def describe(self, call: str, target: Block, source: Block, copy: Copy) -> Any:
        descriptor = _DESCRIPTORS[call]()
        members = {"WidthInBytes": copy.target.width, "Height": copy.target.height, "Depth": copy.target.depth}
        for side, block, box in (("dst", target, copy.target), ("src", source, copy.source)):
            members |= {side + name: value for name, value in self._side(block, box).items()}
        for name, value in members.items():
            if hasattr(type(descriptor), name):  # the three descriptors have different subsets
                setattr(descriptor, name, value)
        return descriptor

    def _side(self, block: Block, box: Box) -> dict[str, Any]:
        members = {"XInBytes": box.x, "Y": box.y, "Z": box.z, "Context": self.gpu.context}
        types = driver.CUmemorytype
        if block.kind == "array":
            return members | {"MemoryType": types.CU_MEMORYTYPE_ARRAY, "Array": block.ptr}
        members |= {"Pitch": box.pitch, "Height": box.rows}
        if block.on_host and not self._unified:
            return members | {"MemoryType": types.CU_MEMORYTYPE_HOST, "Host": block.ptr + box.start}
        kind = types.CU_MEMORYTYPE_UNIFIED if self._unified else types.CU_MEMORYTYPE_DEVICE
        return members | {"MemoryType": kind, "Device": block.ptr + box.start}

    def _call_per_thread(self, call: str, args: Sequence[Any]) -> None:
        # The bindings choose between the two sets of symbols once for the process, so these go through ctypes.
        symbol = call + "Async" * self._queued
        address = int(self.gpu.cu.cuGetProcAddress(symbol.encode(), 12000, _PER_THREAD_SYMBOL)[0])
        if not address:
            raise CallFailed(f"cuGetProcAddress does not find {self.name(call)}")
        words = [int(arg) if hasattr(arg, "__int__") else arg.getPtr() for arg in args]
        function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(words))(address)
        text = f"{self.name(call)}({', '.join(map(hex, words))})"
        if status := self.gpu.door.recorded(text, lambda: function(*words)):
            raise CallFailed(f"{text} returned {error_name(status)} ({status})")


def fill_call(fill: Fill) -> str:
    return f"cuMemsetD{'2D' if fill.target.pitch else ''}{8 * fill.itemsize}"


def check_copies(
    issuer: Issuer, data: Data, call: str, target: str, source: str, copies: Sequence[Copy]
) -> Iterator[Any]:
    """What plans.after_copies() expects, between new blocks of these kinds."""
    origin = Block(issuer.gpu, source, plans.room([copy.source for copy in copies]))
    landing = Block(issuer.gpu, target, plans.room([copy.target for copy in copies]))
    origin.write(values := plans.noise(data, origin.nbytes))
    landing.poison()
    for copy in copies:
        issuer.copy(call, landing, origin, copy)
    issuer.wait()
    got = landing.read()
    yield plans.blame(issuer.name(call), copies, plans.copied(values, copies, landing.nbytes), got)
    yield got
    yield plans.difference(values, origin.read())


def check_fills(issuer: Issuer, target: str, fills: Sequence[Fill]) -> Iterator[Any]:
    """What plans.after_fills() expects, in a new block of this kind."""
    want = plans.filled(fills)
    landing = Block(issuer.gpu, target, want.size)
    landing.poison()
    for fill in fills:
        issuer.fill(landing, fill)
    issuer.wait()
    got = landing.read()
    yield plans.blame(issuer.name(fill_call(fills[0])), fills, want, got)
    yield got
