"""The `Gpu` that a program gets. It removes boilerplate; it adds no synchronisation and caches no allocation."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.routes import FINDERS, Route
from gpuvet.guest_runner.buffers import GUARD, Allocation, Buffer, dimensions, host_array, poisoned
from gpuvet.guest_runner.canary import Canary
from gpuvet.guest_runner.device import Device
from gpuvet.guest_runner.errors import Skip, Wrong
from gpuvet.guest_runner.kernels import Image, Module
from gpuvet.oracles.data import Array, Shape
from gpuvet.oracles.mismatch import DEVICE_POISON, HOST_POISON

_LARGE = 64 << 20  # below this, free memory is not asked for
_POLITE = 12 << 30  # the most that a run takes unless it is told to, or is at the full level


class Gpu:
    """Lives for one case. What it made is checked and released when the case ends."""

    def __init__(
        self,
        device: Device,
        image: Image,
        say: Callable[[str], None],
        ask: Callable[..., Any],
        memory: int | None,
        greedy: bool,
    ) -> None:
        self.door = device.door
        self.cu, self.code = self.door.cu, self.door.code
        self.image = image
        self._device = device
        self._say = say
        self._ask = ask  # ask(topic, **details) gives the host's answer
        self._memory = memory
        self._greedy = greedy
        self._cleanup = ExitStack()
        self._live: dict[Allocation, Callable[[int], None]] = {}
        self._made = 0
        self._doors = {self.door.route: self.door}
        self._canary: Canary | None = None
        self._longest_gap = 0.0

    @property
    def device(self) -> Any:
        return self._device.handle

    @property
    def context(self) -> Any:
        return self._device.context

    @property
    def software(self) -> bool:
        return self._device.which == "software"

    @property
    def call_seconds(self) -> float:
        """The least that a call which reaches the device costs here."""
        return self._device.call_seconds

    def attribute(self, name: str) -> int:
        """A CU_DEVICE_ATTRIBUTE_, by the rest of its name."""
        return self._device.attribute(name)

    def via(
        self,
        by: str,
        version: int | None = None,
        per_thread: bool = False,
        null: Sequence[str] = (),
        or_else: bool = False,
    ) -> Door:
        """The driver as another kind of caller finds it. Its `cu` and `code` work as this object's do."""
        route = Route(by, version, per_thread, tuple(null), or_else)
        if route not in self._doors:
            if by not in FINDERS:
                raise ValueError(f'a route is "bindings", which has no options, or one of: {", ".join(FINDERS)}')
            self._doors[route] = Door(self.door.driver, route)
        return self._doors[route]

    def load(self) -> Module:
        """The program's kernels, loaded anew in the current context, until that ends."""
        return Module(self.door, self.image)

    @cached_property
    def kernels(self) -> Module:
        module = self._device.module(self.image)
        for kernel in module.by_name.values():
            kernel.after_launch = self._canary.follow if self._canary else None
        return module

    def alloc(self, shape: Shape, dtype: DTypeLike = np.uint32) -> Buffer:
        """Device memory, poisoned by a fill on the default stream, between guards."""
        buffer = self._allocate(shape, dtype, "cuMemAlloc", self.cu.cuMemFree)
        self.cu.cuMemsetD8(buffer.allocation.base, buffer.allocation.guard_byte, buffer.nbytes + 2 * GUARD)
        if buffer.nbytes:
            self.cu.cuMemsetD8(buffer, DEVICE_POISON, buffer.nbytes)
        return buffer

    def pinned(self, shape: Shape, dtype: DTypeLike = np.uint32, flags: int = 0) -> Array:
        """Page-locked host memory, poisoned, between guards."""
        return _fill(self._allocate(shape, dtype, "cuMemHostAlloc", self.cu.cuMemFreeHost, flags), HOST_POISON).host()

    def managed(self, shape: Shape, dtype: DTypeLike = np.uint32) -> Buffer:
        """Managed memory, poisoned by the host, between guards."""
        flags = int(driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)
        return _fill(self._allocate(shape, dtype, "cuMemAllocManaged", self.cu.cuMemFree, flags), DEVICE_POISON)

    def upload(self, array: Array) -> Buffer:
        buffer = self.alloc(array.shape, array.dtype)
        if buffer.nbytes:
            self.cu.cuMemcpyHtoD(buffer, np.ascontiguousarray(array), buffer.nbytes)
        return buffer

    def download(self, buffer: Buffer) -> Array:
        array = poisoned(buffer.shape, buffer.dtype)
        if buffer.nbytes:
            self.cu.cuMemcpyDtoH(array, buffer, buffer.nbytes)
        return array

    def free(self, buffer: Buffer) -> None:
        """Checks the guards and frees the buffer now, not at the end of the case."""
        self._release(buffer.allocation)

    def stream(self, flags: int = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)) -> Any:
        """Non-blocking unless told otherwise, so call sync() between alloc() or upload() and its use."""
        stream = self.cu.cuStreamCreate(flags)
        self.defer(self.cu.cuStreamDestroy, stream)
        return stream

    def event(self, flags: int = 0) -> Any:
        event = self.cu.cuEventCreate(flags)
        self.defer(self.cu.cuEventDestroy, event)
        return event

    def sync(self) -> None:
        self.cu.cuCtxSynchronize()

    def stall(self, stream: Any = 0, calls: int = 20) -> None:
        """Keeps a stream busy for longer than the next `calls` calls take, so that lost ordering shows every time."""
        seconds = min(0.5, 0.002 + 4 * calls * self._device.call_seconds)
        self.kernels.gpuvet_stall.grid(1, 1, stream=stream)(int(seconds * 1e9))

    def disrupt(self, name: str | None = None, meanwhile: Callable[[], object] | None = None) -> None:
        """Has the host run that disruption of the target, or else each, and calls `meanwhile` until it is over."""
        names = self._ask("disruptions") if name is None else [str(name)]
        refusals = [why for each in names if (why := self._live_through(each, meanwhile or _nap))]
        if len(refusals) == len(names):
            raise Skip("; ".join(refusals) or "the target lists no disruptions")
        self.metric("longest_gap", self._longest_gap, "s")

    def defer(self, function: Callable[..., object], *args: Any) -> None:
        """Calls it when the case ends, last first, once the context is idle."""
        self._cleanup.callback(function, *args)

    def memory_budget(self) -> int:
        """How many bytes of device memory this case may take now."""
        free = self.cu.cuMemGetInfo()[0]
        if self._memory is not None:
            return min(self._memory, free * 9 // 10)
        return free * 9 // 10 if self._greedy else min(_POLITE, free // 2)

    def require_memory(self, nbytes: int) -> None:
        budget = self.memory_budget() if nbytes >= _LARGE else self._memory
        if budget is not None and nbytes > budget:
            raise Skip(f"needs {nbytes / 2**20:.1f} MiB; --memory and free memory allow {budget / 2**20:.1f} MiB")

    def metric(self, name: str, samples: float | Sequence[float], unit: str) -> None:
        """Reports the median and quartiles of a measurement. Metrics are never judged."""
        ordered = sorted(samples) if isinstance(samples, Sequence) else [samples]
        last = len(ordered) - 1
        value = (ordered[last // 2] + ordered[(last + 1) // 2]) / 2
        spread = f"low={ordered[last // 4]:.6g} high={ordered[last - last // 4]:.6g} n={last + 1}"
        self._say(f"METRIC {name} value={value:.6g} unit={unit} {spread}")

    def _live_through(self, name: str, meanwhile: Callable[[], object]) -> str | None:
        """Times the longest stretch in which the process got nowhere. Gives why not, if it cannot take place."""
        meanwhile()  # so that its work is under way before the command begins
        longest, last = 0.0, time.monotonic()

        def turn() -> None:
            nonlocal longest, last
            meanwhile()
            now = time.monotonic()
            longest, last = max(longest, now - last), now

        answer = self._ask("disrupt", turn, name=name)
        if "skip" in answer:
            return answer["skip"]
        # A paused guest's clock stands still too, so the host adds what that has missed.
        self._longest_gap = max(self._longest_gap, max(longest, time.monotonic() - last) + answer["missed"])
        return None

    def _allocate(self, shape: Shape, dtype: DTypeLike, call: str, give: Callable[[int], None], *flags: int) -> Buffer:
        nbytes = math.prod(dimensions(shape)) * np.dtype(dtype).itemsize
        self.require_memory(nbytes)
        base = int(self.door.entry(call).checked(nbytes + 2 * GUARD, *flags, margin=GUARD))
        if not base:
            raise Wrong(f"an allocation of {nbytes + 2 * GUARD} bytes returned success and a null pointer")
        self._made += 1
        allocation = Allocation(base, nbytes, 0x40 + self._made % 61, on_host=call != "cuMemAlloc")
        self._live[allocation] = give
        return Buffer(base + GUARD, dimensions(shape), np.dtype(dtype), allocation)

    def _release(self, allocation: Allocation) -> None:
        for side, address in allocation.guards().items():
            guard = host_array(address, GUARD) if allocation.on_host else poisoned(GUARD)
            if not allocation.on_host:
                self.cu.cuMemcpyDtoH(guard, address, GUARD)
            allocation.check(side, guard)
        self._live.pop(allocation)(allocation.base)

    def _start_canary(self) -> None:
        self._canary = Canary(self._device.module(self.image).gpuvet_canary, self.upload(np.zeros(2, np.uint32)))
        self.sync()

    def _close(self, synchronise: bool) -> None:
        if synchronise:
            self._device.enter()
            self.sync()  # so that an error in this case's last work is this case's
        if self._canary:
            self._canary.judge(self.download(self._canary.counts))
        self._cleanup.close()
        for allocation in reversed(list(self._live)):
            self._release(allocation)


def _nap() -> None:
    time.sleep(0.001)


def _fill(buffer: Buffer, poison: int) -> Buffer:
    whole = host_array(buffer.allocation.base, buffer.nbytes + 2 * GUARD)
    whole[:GUARD] = whole[-GUARD:] = buffer.allocation.guard_byte
    whole[GUARD:-GUARD] = poison
    return buffer
