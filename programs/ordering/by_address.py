"""Calling the driver through the addresses that cuGetProcAddress gives, for what the bindings cannot reach."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from gpuvet import Gpu
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.errors import Skip, Wrong

PER_THREAD = "_ptsz"  # the entry points for which stream 0 is the calling thread's own stream
_LEGACY_FLAG, _PER_THREAD_FLAG = 1, 2


class _Addresses:
    """A backend for calls whose arguments each fit a register, and which have no outputs."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def __getattr__(self, name: str) -> Callable[..., tuple[int]]:
        flag = _PER_THREAD_FLAG if name.endswith(PER_THREAD) else _LEGACY_FLAG
        address = int(self._gpu.cu.cuGetProcAddress(name.removesuffix(PER_THREAD).encode(), 12000, flag)[0] or 0)
        if not address:
            raise Wrong(f"cuGetProcAddress returned success and no address for {name}")
        function = ctypes.CFUNCTYPE(ctypes.c_int)(address)

        def call(*args: Any) -> tuple[int]:
            return (function(*(ctypes.c_void_p(int(a) if hasattr(a, "__int__") else a.getPtr()) for a in args)),)

        setattr(self, name, call)
        return call


def by_address(gpu: Gpu) -> Door:
    door = Door(_Addresses(gpu), gpu.door.ring, gpu.door.announce)
    door.used = gpu.door.used
    return door


def require_call(gpu: Gpu, name: str, version: int) -> None:
    """Skips unless both the driver and the bindings are as new as the call."""
    if gpu.cu.cuDriverGetVersion() < version or not hasattr(driver, name):
        raise Skip(f"{name} needs a driver and cuda-bindings for CUDA {version // 1000}.{version % 1000 // 10}")


@functools.cache
def libc_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value or 0
