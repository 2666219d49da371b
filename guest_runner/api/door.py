"""The one way to the driver. It records each call before making it, and checks the status after."""

import ctypes
import enum
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet.guest_runner.buffers import Buffer
from gpuvet.guest_runner.errors import CallFailed, Skip
from gpuvet.guest_runner.supervisor.ring import RAISED, Ring

LIBCUDA = "libcuda.so.1"
_HANDLES = {driver.CUstream, driver.CUevent, driver.CUfunction, driver.CUcontext}
_ERROR_NAMES = {int(code): code.name for code in driver.CUresult}


def error_name(status: int) -> str:
    # Not cuGetErrorName: that is a call to the driver under test.
    return _ERROR_NAMES.get(status, f"CUDA_ERROR_{status}")


class Door:
    """Behind it stands anything shaped like cuda.bindings.driver: that module, the software device, or a fault."""

    def __init__(self, backend: Any, ring: Ring, announce: Callable[[str], None] | None = None) -> None:
        self.backend = backend
        self.ring = ring
        self.announce = announce
        self.used: set[str] = set()
        self._functions: dict[str, Callable[..., Any]] = {}

    def call(self, name: str, args: tuple[Any, ...], label: str = "", allowed: int | None = None) -> tuple[int, Any]:
        """Like enter(), but buffers and arrays go in as their addresses, and by default any status will do."""
        args = tuple([a.ptr if type(a) is Buffer else a.ctypes.data if type(a) is np.ndarray else a for a in args])
        status, outputs = self.enter(name, args, _describe(name, args, label), allowed)
        return status, outputs and [int(out) if type(out) is driver.CUdeviceptr else out for out in outputs]

    def checked(self, name: str, args: tuple[Any, ...], label: str = "") -> Any:
        """The call's output: None, a value, or a tuple of them."""
        outputs = self.call(name, args, label, 0)[1]
        return None if not outputs else outputs[0] if len(outputs) == 1 else tuple(outputs)

    def prepare(self, name: str, args: tuple[Any, ...], allowed: int = 0) -> Callable[[], int]:
        """A call to make many times, described only once. It gives its status."""
        self._find(name)  # now, since finding it may take a call of its own
        text = _describe(name, args, "")
        return lambda: self.enter(name, args, text, allowed)[0]

    def enter(self, name: str, args: tuple[Any, ...], text: str, allowed: int | None = 0) -> tuple[int, list[Any]]:
        """Makes the call, recorded as `text`. Gives its status, which must be 0 or `allowed`, and its outputs."""
        function = self._functions.get(name) or self._find(name)
        self.used.add(name)
        slot = self._begin(text)
        status = RAISED
        try:
            code, *outputs = function(*args)
            status = int(code)
        except RuntimeError as error:
            # How the bindings say that the library lacks this function, or cuGetProcAddress itself.
            if not re.search(r"not found|Failed to get|Failed to dlopen", str(error)):
                raise
            raise CallFailed(f"{name} is missing from {LIBCUDA}: {error}") from None
        except ValueError as error:
            # The bindings look a status up in their enum, and a driver can return any number.
            if not (unknown := re.search(r"(-?\d+) is not a valid .*CUresult", str(error))):
                if re.search(r"\d+ is not a valid ", str(error)):  # an output that is an enum, too
                    raise CallFailed(f"{name} gave nonsense: {error}") from None
                raise
            status, outputs = int(unknown[1]), []
        finally:
            self.ring.end(slot, status if -(1 << 31) <= status < 1 << 31 else RAISED)
        if status and allowed not in (None, status):
            raise CallFailed(f"{text} returned {error_name(status)} ({status})")
        return status, outputs

    def recorded(self, text: str, action: Callable[[], Any]) -> Any:
        """For the rare step that enters the driver some other way, such as dlopen or a ctypes call."""
        slot = self._begin(text)
        status = RAISED
        try:
            result = action()
            status = 0
            return result
        finally:
            self.ring.end(slot, status)

    def load_library(self) -> ctypes.CDLL:
        return self.recorded(f"dlopen({LIBCUDA})", lambda: ctypes.CDLL(LIBCUDA))

    def _begin(self, text: str) -> int:
        slot = self.ring.begin(text)
        if self.announce:
            self.announce(text)
        return slot

    def _find(self, name: str) -> Callable[..., Any]:
        if function := getattr(self.backend, name, None):
            return self._functions.setdefault(name, function)
        if hasattr(driver, name):
            raise Skip(f"the software device lacks {name}")
        raise AttributeError(f"cuda.bindings.driver has no function {name}")


class Calls:
    """Turns `calls.cuName(*args)` into `through("cuName", args)`."""

    def __init__(self, through: Callable[[str, tuple[Any, ...]], Any]) -> None:
        self._through = through

    def __getattr__(self, name: str) -> Callable[..., Any]:
        through = self._through

        def call(*args: Any) -> Any:
            return through(name, args)

        setattr(self, name, call)
        return call


def _describe(name: str, args: tuple[Any, ...], label: str) -> str:
    shown = [(f"{a}" if a < 1 << 36 else hex(a)) if type(a) is int else _show(a) for a in args]
    return f"{name}{label}({', '.join(shown)})"


def _show(value: Any) -> str:
    if type(value) in _HANDLES:  # first, because nearly every call has one
        return hex(int(value))
    if isinstance(value, Buffer):
        return hex(value.ptr)
    if isinstance(value, np.ndarray):
        return hex(value.ctypes.data)
    if isinstance(value, bytes):
        return repr(value) if len(value) < 60 else f"<{len(value)} bytes>"
    if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
        return value.name
    if value is None or isinstance(value, (bool, float, str, np.generic)):
        return str(value)
    if hasattr(value, "__int__"):
        return hex(int(value))
    if isinstance(value, (driver.CUDA_MEMCPY2D, driver.CUDA_MEMCPY3D)):
        return f"<{value.WidthInBytes} bytes x {value.Height} rows, pitch {value.srcPitch} to {value.dstPitch}>"
    return f"<{type(value).__name__}>"
