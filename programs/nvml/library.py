"""NVML through ctypes, for the device under test. It only asks."""

import ctypes
from typing import Any, NamedTuple

from gpuvet import CallFailed, Gpu, Skip, Wrong, poisoned

_UNANSWERED = {3: "NVML_ERROR_NOT_SUPPORTED", 4: "NVML_ERROR_NO_PERMISSION"}
_UNKNOWN = (1 << 64) - 1
_MOST_PROCESSES = 4096


class _Memory(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint),
        *((name, ctypes.c_uint64) for name in ("total", "reserved", "free", "used")),
    )


class _Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("used", ctypes.c_uint64), ("instances", ctypes.c_uint * 2))


class Memory(NamedTuple):
    total: int
    reserved: int
    free: int
    used: int


class Nvml:
    def __init__(self, gpu: Gpu) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            raise Skip("the target has no libnvidia-ml.so.1") from None
        self._ring = gpu.door.driver.ring
        self.call("nvmlInit_v2")
        gpu.defer(self.call, "nvmlShutdown")
        # By UUID: NVML's indexes ignore CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER.
        own, self.device = gpu._device.uuid(gpu.device), ctypes.c_void_p()
        for self.uuid in (own, own.replace("GPU", "MIG")):
            if not self._status("nvmlDeviceGetHandleByUUID", self.uuid.encode(), ctypes.byref(self.device)):
                return
        raise Wrong(f"nvmlDeviceGetHandleByUUID does not find {own}, which cuDeviceGetUuid gives")

    def call(self, name: str, *args: Any) -> None:
        if (status := self._status(name, *args)) in _UNANSWERED:
            raise Skip(f"{name} gives {_UNANSWERED[status]}")
        if status:
            raise CallFailed(f"{name} returned NVML's error {status}", f"{name}()", f"NVML_ERROR_{status}")

    def text(self, name: str, *device: Any) -> str:
        found = ctypes.create_string_buffer(256)
        self.call(name, *device, found, 96)
        return found.value.decode(errors="replace")

    def memory(self) -> Memory:
        free, used = poisoned(2, "uint64").tolist()
        found = _Memory(2 << 24 | ctypes.sizeof(_Memory), free=free, used=used)
        self.call("nvmlDeviceGetMemoryInfo_v2", self.device, ctypes.byref(found))
        return Memory(found.total, found.reserved, found.free, found.used)

    def first_memory(self) -> Memory:
        """By the first version, which schedulers still call. It counts what is reserved as used."""
        found = poisoned(3, "uint64")
        self.call("nvmlDeviceGetMemoryInfo", self.device, found.ctypes)
        total, free, used = found.tolist()
        return Memory(total, 0, free, used)

    def processes(self) -> dict[int, int | None]:
        """What each uses, if NVML knows."""
        count, found = ctypes.c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
        self.call("nvmlDeviceGetComputeRunningProcesses_v3", self.device, ctypes.byref(count), found)
        return {each.pid: None if each.used == _UNKNOWN else each.used for each in found[: count.value]}

    def _status(self, name: str, *args: Any) -> int:
        if not (function := getattr(self._library, name, None)):
            raise CallFailed(f"{name} is missing from libnvidia-ml.so.1", f"{name}()", "missing")
        slot = self._ring.begin(f"{name}()")  # so that a hang or a crash names it
        status: int = function(*args)
        self._ring.end(slot, 0)
        return status
