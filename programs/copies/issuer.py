"""Turns a planned copy or fill into a driver call, in any of the four forms that each call has."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from cuda.bindings import driver

from gpuvet import Gpu
from gpuvet.guest_runner.api.door import error_name
from gpuvet.guest_runner.errors import CallFailed
from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.plans import Box, Copies, Copy, Fill, Fills
from gpuvet.programs.support.kinds import Block

_PER_THREAD_STREAM = 2
_PER_THREAD_SYMBOL = int(driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
_DESCRIPTORS = {
    "cuMemcpy2D": driver.CUDA_MEMCPY2D,
    "cuMemcpy2DUnaligned": driver.CUDA_MEMCPY2D,
    "cuMemcpy3D": driver.CUDA_MEMCPY3D,
    "cuMemcpy3DPeer": driver.CUDA_MEMCPY3D_PEER,
}
_MEMBERS = {call: set(dir(descriptor)) for call, descriptor in _DESCRIPTORS.items()}


class Issuer:
    """The form is "sync" or "async", or "ptds" or "ptsz": the same two as built for per-thread default streams."""

    def __init__(self, gpu: Gpu, form: str, unified: bool = False) -> None:
        self.gpu, self.form = gpu, form
        self._unified = unified
        self._addresses: dict[str, int] = {}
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
        for name in members.keys() & _MEMBERS[call]:
            setattr(descriptor, name, members[name])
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
        if symbol not in self._addresses:
            self._addresses[symbol] = int(self.gpu.cu.cuGetProcAddress(symbol.encode(), 12000, _PER_THREAD_SYMBOL)[0])
        if not (address := self._addresses[symbol]):
            raise CallFailed(f"cuGetProcAddress does not find {self.name(call)}")
        words = [int(arg) if hasattr(arg, "__int__") else arg.getPtr() for arg in args]
        function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(words))(address)
        text = f"{self.name(call)}({', '.join(map(hex, words))})"
        if status := self.gpu.door.recorded(text, lambda: function(*words)):
            raise CallFailed(f"{text} returned {error_name(status)} ({status})")


def fill_call(fill: Fill) -> str:
    return f"cuMemsetD{'2D' if fill.target.pitch else ''}{8 * fill.itemsize}"


def issuers(gpu: Gpu, forms: str, unified: bool = False) -> Iterator[Issuer]:
    return (Issuer(gpu, form, unified) for form in plans.FORMS[forms])


def check_copies(
    gpu: Gpu, plan: Copies, call: str, source: str, target: str, forms: str, unified: bool = False
) -> Iterator[Any]:
    """What plans.outcome() expects, between new blocks of these kinds."""
    origin, landing = Block(gpu, source, plan.source.size), Block(gpu, target, plan.target.size)
    origin.write(plan.source)
    for issuer in issuers(gpu, forms, unified):
        landing.poison()
        for copy in plan.steps:
            issuer.copy(call, landing, origin, copy)
        issuer.wait()
        yield plans.blame(issuer.name(call), plan.steps, plan.target, got := landing.read())
    yield got
    yield plans.difference(plan.source, origin.read())


def check_fills(gpu: Gpu, plan: Fills, target: str, forms: str) -> Iterator[Any]:
    """What plans.outcome() expects, in a new block of this kind."""
    landing = Block(gpu, target, plan.target.size)
    for issuer in issuers(gpu, forms):
        landing.poison()
        for fill in plan.steps:
            issuer.fill(landing, fill)
        issuer.wait()
        yield plans.blame(issuer.name(fill_call(plan.steps[0])), plan.steps, plan.target, got := landing.read())
    yield got
