"""Calling libcuda as a C program does: through pointers from dlsym or from cuGetProcAddress."""

import ctypes
from typing import Any

import numpy as np

from gpuvet import Buffer, Gpu
from gpuvet.guest_runner.api.door import error_name
from gpuvet.guest_runner.errors import CallFailed

VERSION = 12000  # the ABI that is asked for
LEGACY, PER_THREAD = 1, 2  # as flags of cuGetProcAddress, and as stream handles

# What cuda.h appends to a name: its version, and its ending where the default stream is per thread.
_ENDINGS = {
    ("_v2", ""): "cuMemAlloc cuMemFree cuDeviceTotalMem cuMemGetAddressRange",
    ("_v2", "_ptds"): "cuMemcpyHtoD cuMemcpyDtoH cuMemcpyDtoD cuMemcpy2D cuMemsetD8 cuMemsetD16 cuMemsetD32",
    ("_v2", "_ptsz"): "cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuMemcpyDtoDAsync cuMemcpy2DAsync",
    ("", "_ptds"): "cuMemcpy",
    ("", "_ptsz"): "cuMemcpyAsync cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async cuLaunchKernel cuLaunchKernelEx "
    "cuStreamSynchronize cuStreamQuery cuStreamWaitEvent cuEventRecord cuGraphLaunch",
}
_ENDING = {name: ending for ending, names in _ENDINGS.items() for name in names.split()}


def _word(value: Any) -> int:
    if isinstance(value, Buffer):
        return value.ptr
    return value.ctypes.data if isinstance(value, np.ndarray) else int(value)


class Route:
    """`route.cuName(*args)` takes the C arguments; an output is an array. An error ends the case."""

    def __init__(self, gpu: Gpu, by: str, default: str = "legacy") -> None:
        self._door = gpu.door
        self._library = gpu.door.load_library()
        self._by = by
        self._pointers: dict[str, int] = {}
        self._per_thread = default == "per_thread"

    def __getattr__(self, name: str) -> Any:
        def call(*args: Any) -> None:
            if (status := self.code(name, *args)) != "CUDA_SUCCESS":
                raise CallFailed(f"{self._label(name)} returned {status}")

        return call

    def code(self, name: str, *args: Any) -> str:
        if name not in self._pointers:
            self._pointers[name] = self._find(name)
        return self._call(self._label(name), self._pointers[name], args)

    def look_up(self, name: str, version: int, flags: int) -> tuple[str, int, int]:
        """What cuGetProcAddress says: its status, the pointer, and (from _v2) how the search went."""
        text, pointer, search = np.frombuffer(name.encode() + b"\0", np.uint8), np.zeros(1, np.uint64), np.full(1, -1)
        args = (text, pointer, version, flags, search.view(np.int32))
        status = self._call(f"{self._by}<{name}>", self._export(self._by), args)
        return status, int(pointer[0]), int(search.view(np.int32)[0])

    def _symbol(self, name: str) -> str:
        version, per_thread = _ENDING.get(name, ("", ""))
        return name + version + (per_thread if self._per_thread else "")

    def _label(self, name: str) -> str:
        return f"{self._symbol(name)}<from {self._by}>"

    def _export(self, symbol: str) -> int:
        if not (function := getattr(self._library, symbol, None)):
            raise CallFailed(f"dlsym does not find {symbol} in libcuda")
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    def _find(self, name: str) -> int:
        if self._by == "dlsym":
            return self._export(self._symbol(name))
        flags = PER_THREAD if self._per_thread else LEGACY
        if self._by == "cuGetProcAddress_v2":  # the version that the bindings call
            pointer = int(self._door.checked("cuGetProcAddress", (name.encode(), VERSION, flags))[0] or 0)
        else:
            pointer = self.look_up(name, VERSION, flags)[1]
        if not pointer:
            raise CallFailed(f"{self._by}({name}, {VERSION}) gave no pointer")
        return pointer

    def _call(self, label: str, pointer: int, args: tuple[Any, ...]) -> str:
        # On 64-bit Linux every integer or pointer argument takes one 64-bit slot.
        function, words = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(args))(pointer), [*map(_word, args)]
        return error_name(self._door.recorded(f"{label}({', '.join(map(hex, words))})", lambda: function(*words)))
