"""What one process keeps from case to case: the device, its primary context and the loaded modules."""

import time
import uuid
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.errors import NotSetUp
from gpuvet.guest_runner.kernels import Image, Module


class Device:
    def __init__(self, door: Door, which: int | str) -> None:
        self.door = door
        self.which = which
        self.cu = door.cu
        self.context: Any = None
        self._modules: dict[Image, Module] = {}

    @cached_property
    def handle(self) -> Any:
        """The CUdevice. Asking for it initialises the driver."""
        self.cu.cuInit(0)
        if self.which == "software":
            return self.cu.cuDeviceGet(0)
        count = self.cu.cuDeviceGetCount()
        if isinstance(self.which, int):
            if self.which >= count > 0:
                raise NotSetUp(f"the target asks for device {self.which}, and the driver has {count}")
            return self.cu.cuDeviceGet(self.which)
        found = {self.uuid(handle): handle for handle in map(self.cu.cuDeviceGet, range(count))}
        wanted = "GPU-" + self.which.lower().removeprefix("gpu-").removeprefix("mig-")
        if wanted not in found:
            raise NotSetUp(f"the target asks for device {self.which}, and the driver has {', '.join(found)}")
        return found[wanted]

    def uuid(self, handle: Any) -> str:
        # The first version gives a MIG slice its parent's. The bindings for CUDA 12 call that one by the plain name.
        ask = self.cu.cuDeviceGetUuid_v2 if hasattr(driver, "cuDeviceGetUuid_v2") else self.cu.cuDeviceGetUuid
        return f"GPU-{uuid.UUID(bytes=bytes(ask(handle).bytes))}"

    def attribute(self, name: str) -> int:
        return self.cu.cuDeviceGetAttribute(
            getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self.handle
        )

    def enter(self) -> None:
        """Makes the primary context current, as the runtime API would."""
        if self.context is None:
            self.context = self.cu.cuDevicePrimaryCtxRetain(self.handle)
        self.cu.cuCtxSetCurrent(self.context)

    def module(self, image: Image) -> Module:
        if image not in self._modules:
            self._modules[image] = Module(self.door, image)
        return self._modules[image]

    @cached_property
    def call_seconds(self) -> float:
        """The least that a call which reaches the device costs here: microseconds, or a network's round trip."""
        ring = self.door.driver.ring
        used = set(ring.used)
        event, times = self.cu.cuEventCreate(0), []
        stream = self.cu.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        for _ in range(3):
            start = time.perf_counter()
            self.cu.cuEventRecord(event, stream)
            self.cu.cuEventSynchronize(event)
            times.append(time.perf_counter() - start)
        self.cu.cuEventDestroy(event)
        self.cu.cuStreamDestroy(stream)
        # A failure starts a new process, which measures again, so these calls would seem to go with failing.
        ring.used &= used
        ring.use()
        return min(times)

    def close(self) -> None:
        if self.context is not None:
            self.enter()
            for module in self._modules.values():
                self.cu.cuModuleUnload(module.handle)
            self.cu.cuDevicePrimaryCtxRelease(self.handle)
