"""NVML, which schedulers and nvidia-smi believe, says of the device what CUDA does."""

import ctypes
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuvet import Data, Gpu, Skip, Wrong, poisoned, program
from gpuvet.oracles.lifecycle.queries import consistent
from gpuvet.programs.nvml.library import Nvml
from gpuvet.programs.support.relations import ascending, same

_HELD = 128 << 20
_SLACK = 16 << 20  # for rounding, and the driver's tables
_ROUNDS, _IN_A_ROW = 30, 5
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # its inode
_nvml = program(oracle=consistent, needs=["libcuda"], after=["init", "context", "allocate"])


@_nvml
def name(gpu: Gpu, data: Data) -> Iterator[Any]:
    """It finds the device by CUDA's UUID, and gives that UUID, the same name and the same compute capability."""
    nvml = Nvml(gpu)
    major, minor = map(ctypes.c_int, poisoned(2, "int32").tolist())
    same("nvmlDeviceGetUUID", nvml.text("nvmlDeviceGetUUID", nvml.device), "cuDeviceGetUuid", nvml.uuid)
    own = gpu.cu.cuDeviceGetName(256, gpu.device).partition(b"\0")[0].decode(errors="replace")
    same("nvmlDeviceGetName", nvml.text("nvmlDeviceGetName", nvml.device), "cuDeviceGetName", own)
    if nvml.uuid.startswith("GPU"):
        nvml.call("nvmlDeviceGetCudaComputeCapability", nvml.device, ctypes.byref(major), ctypes.byref(minor))
        capability = gpu.attribute("COMPUTE_CAPABILITY_MAJOR"), gpu.attribute("COMPUTE_CAPABILITY_MINOR")
        same("nvmlDeviceGetCudaComputeCapability", (major.value, minor.value), "cuDeviceGetAttribute", capability)
    yield "hold"


@_nvml
def bus(gpu: Gpu, data: Data) -> Iterator[Any]:
    """It gives the same PCI address."""
    nvml, found = Nvml(gpu), poisoned(17, "uint32")  # nvmlPciInfo_t, whose numbers follow 16 characters
    if nvml.uuid.startswith("MIG"):
        raise Skip("a MIG device has no PCI address of its own")
    nvml.call("nvmlDeviceGetPciInfo_v3", nvml.device, found.ctypes)
    own = [gpu.attribute(f"PCI_{part}_ID") for part in ("DOMAIN", "BUS", "DEVICE")]
    same("the address of nvmlDeviceGetPciInfo", found[4:7].tolist(), "that of cuDeviceGetAttribute", own)
    yield "hold"


@_nvml
def versions(gpu: Gpu, data: Data) -> Iterator[Any]:
    """It gives the same CUDA version, and its own version ends in the driver's."""
    nvml, version = Nvml(gpu), ctypes.c_int()
    nvml.call("nvmlSystemGetCudaDriverVersion_v2", ctypes.byref(version))
    same("nvmlSystemGetCudaDriverVersion", version.value, "cuDriverGetVersion", gpu.cu.cuDriverGetVersion())
    # Under WSL the rest differs, since the driver is Windows's.
    branch = nvml.text("nvmlSystemGetNVMLVersion").split(".")[1:2]
    if "microsoft" not in os.uname().release.lower():
        driver = nvml.text("nvmlSystemGetDriverVersion").split(".")[:1]
        same("the branch of nvmlSystemGetNVMLVersion", branch, "that of nvmlSystemGetDriverVersion", driver)
    yield "hold"


@program(oracle=consistent, cases={"version": [1, 2]}, needs=["libcuda"], after=["init", "context", "allocate"])
def total_memory(gpu: Gpu, data: Data, version: int) -> Iterator[Any]:
    """Its total, less what it says is reserved, is CUDA's, and what is free and used fits in it."""
    nvml, own = Nvml(gpu), ("cuDeviceTotalMem", gpu.cu.cuDeviceTotalMem(gpu.device))
    memory = nvml.memory() if version == 2 else nvml.first_memory()
    # The first version does not say what is reserved, which with ECC may be an eighth.
    least = memory.total - memory.reserved - _SLACK if version == 2 else memory.total * 5 // 6
    ascending(("NVML's total, less what it may reserve", least), own, ("NVML's total", memory.total))
    ascending(("NVML's free and used memory", memory.free + memory.used), ("its total", memory.total + _SLACK))
    yield "hold"


@_nvml
def free_memory(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Its free memory falls by an allocation, and rises when that is freed."""
    nvml = Nvml(gpu)
    _follows(gpu, "NVML's free memory", lambda: {0: -nvml.memory().free})
    yield "hold"


@_nvml
def processes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """It lists this process, with memory that follows an allocation."""
    nvml, translated = Nvml(gpu), True  # in a container, NVML may give the host's numbers, or list nothing
    with suppress(OSError):
        translated = Path("/proc/self/ns/pid").stat().st_ino != _FIRST_PID_NAMESPACE
    listed = nvml.processes()
    if gpu.attribute("MPS_ENABLED") if gpu.cu.cuDriverGetVersion() >= 12030 else False:
        raise Skip("not checked: under MPS, NVML lists the server")
    if not translated and os.getpid() not in listed:
        raise Wrong(f"nvmlDeviceGetComputeRunningProcesses does not list this process among its {len(listed)}")
    if not any(listed.values()) and (translated or listed[os.getpid()] is None):
        raise Skip("not checked: NVML gives no process's memory here, as in a container or under WSL")

    def used() -> dict[int, int]:
        return {pid: size or 0 for pid, size in nvml.processes().items() if translated or pid == os.getpid()}

    _follows(gpu, "the memory of a process in nvmlDeviceGetComputeRunningProcesses", used)
    yield "hold"


def _follows(gpu: Gpu, what: str, read: Callable[[], dict[int, int]]) -> None:
    """Some figure rises by an allocation, and falls back. Other processes may blur that, so it is tried again."""
    gpu.require_memory(_HELD)
    misses = 0
    for round in range(_ROUNDS):
        pause, free = 0.02 * round, gpu.cu.cuMemGetInfo()[0]  # NVML's figures may lag
        before, block = read(), gpu.cu.cuMemAlloc(_HELD)
        time.sleep(pause)
        during, fell = read(), free - gpu.cu.cuMemGetInfo()[0]
        gpu.cu.cuMemFree(block)
        time.sleep(pause)
        after = read()
        moves = [(size - before.get(key, 0), size - after.get(key, 0)) for key, size in during.items()]
        if any(abs(up - _HELD) <= _SLACK and abs(down - _HELD) <= _SLACK for up, down in moves):
            return
        quiet = abs(fell - _HELD) <= _SLACK and gpu.cu.cuMemGetInfo()[0] == free
        if (misses := misses + 1 if quiet else 0) == _IN_A_ROW:
            up, down = max(moves, default=(0, 0))
            raise Wrong(f"{what} moves by {up} bytes when {_HELD} are allocated, and by {down} when they are freed")
    raise Skip("not checked: CUDA's own free memory does not follow the allocation alone")
