"""One function, ready to call: it records each call before making it, and checks the status after."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.describe import Args, Describer
from gpuvet.guest_runner.api.names import Names
from gpuvet.guest_runner.api.status import Accusation, Status, status_name
from gpuvet.guest_runner.api.trace import Trace
from gpuvet.guest_runner.api.values import Readers
from gpuvet.guest_runner.buffers import Buffer
from gpuvet.guest_runner.errors import Blocked, CallFailed
from gpuvet.guest_runner.supervisor.ring import RAISED, Ring

LIBCUDA = "libcuda.so.1"
NO_LOOKUP = "cuGetProcAddress_v2() via dlsym"
_HAVE_ADDRESSES = frozenset({Buffer, np.ndarray})
_Pointer = driver.CUdeviceptr

Function = Callable[..., Any]  # takes a call's inputs, and gives (status, *outputs)


@dataclass
class Driver:
    """The driver as one process has it, and the records that are kept of it, whatever the route."""

    backend: Any  # shaped like cuda.bindings.driver: that module, or the software device
    ring: Ring
    version: int = 0  # as the probe found it
    trace: Trace | None = None
    inject: Callable[[str, table.Abi | None, Function], Function] | None = None  # puts faults in a function
    record: Callable[["Entry", Args, str], Args] | None = None  # makes each call, for `gpuvet diagnose`
    readers: Readers = field(default_factory=lambda: Readers(Names()))
    barred: dict[str, str] = field(default_factory=dict)  # the functions that this case may not call, and why

    def restart(self) -> None:
        """For a new case."""
        self.ring.restart()
        self.readers.names.restart()
        if self.trace:
            self.trace.restart()


class Entry:
    def __init__(self, shared: Driver, name: str, route: str, function: Function, describer: Describer) -> None:
        """`name` is the function's in cuda.h."""
        self.describer = describer
        self._driver, self.name, self.route, self.function = shared, name, route, function

    def checked(self, *args: Any, margin: int = 0) -> Any:
        """The call's output: None, a value, or a tuple of them. `margin` is the guard before memory that it makes."""
        plain = args if _HAVE_ADDRESSES.isdisjoint(map(type, args)) else addresses(args)
        reply = self.enter(plain, self.describer.text(plain), 0, margin)
        if len(reply) == 2:
            return int(reply[1]) if type(reply[1]) is _Pointer else reply[1]
        return tuple(_plain(reply)) if len(reply) > 2 else None

    def attempt(self, *args: Any) -> tuple[Status, list[Any]]:
        """For a call that may be refused: its status's name, and its outputs."""
        text = self.describer.text(plain := addresses(args))
        reply = self.enter(plain, text, None)
        status = Status(status_name(int(reply[0])))
        status.call = text
        return status, _plain(reply)

    def status(self, *args: Any) -> Status:
        return self.attempt(*args)[0]

    def accuse(self, words: str, *args: Any) -> Accusation:
        """Lays wrong data to an earlier call with these arguments. It makes no call."""
        accusation = Accusation(words)
        accusation.call = self.describer.text(addresses(args))
        return accusation

    def enter(self, args: Args, text: str, allowed: int | None = 0, margin: int = 0) -> Args:
        """Makes the call, recorded as `text`. Gives (status, *outputs); the status must be 0 or `allowed`, if given."""
        ring, trace, describer = self._driver.ring, self._driver.trace, self.describer
        if self.name not in ring.used:
            if self.name in self._driver.barred:
                raise Blocked(self.name, self._driver.barred[self.name])
            ring.use(self.name)
        slot = ring.begin(text)
        if trace:
            called = {"function": self.name, "symbol": describer.title, "route": self.route}
            number = trace.called(**called, **{"in": describer.inputs(args)})
        try:
            record = self._driver.record
            reply = record(self, args, text) if record else self.function(*args)
        except BaseException as error:
            ring.end(slot, RAISED)
            reply = (_status_in(error, self.name, text),)
        status = int(reply[0])
        results: Args = ()
        if describer.has_results and not status:
            results = describer.results(args, reply[1:], margin)
            ring.end(slot, 0, text + describer.results_template % results)
        else:
            ring.end(slot, status)
        if trace:
            trace.returned(number, status, describer.named(results))
        if status and allowed not in (None, status):
            raise CallFailed(f"{text} returned {status_name(status)} ({status})", text, status_name(status))
        return reply


def addresses(args: Args) -> Args:
    """Keep `args` for as long as these are used: it may hold the last reference to an array."""
    return tuple([a.ptr if type(a) is Buffer else a.ctypes.data if type(a) is np.ndarray else a for a in args])


def _plain(reply: Args) -> list[Any]:
    return [int(output) if type(output) is _Pointer else output for output in reply[1:]]


def _status_in(error: BaseException, name: str, text: str) -> int:
    """The bindings raise where the driver lacks a function, or gives a number that their enums lack."""
    if isinstance(error, RuntimeError) and re.search(r"Failed to get.*cuGetProcAddress_v2", str(error)):
        why = "the CUDA runtime and cuda-bindings find every other function through it, so export it first"
        raise CallFailed(f"cuGetProcAddress_v2 is missing from {LIBCUDA}: {why}", NO_LOOKUP, "missing") from None
    if isinstance(error, RuntimeError) and re.search(r"not found|Failed to get|Failed to dlopen", str(error)):
        raise CallFailed(f"{name} is missing from {LIBCUDA}: {error}", text, "missing") from None
    if isinstance(error, ValueError) and (unknown := re.search(r"(-?\d+) is not a valid (.*CUresult)?", str(error))):
        if not unknown[2]:
            raise CallFailed(f"{name} gave nonsense: {error}", text, "CUDA_SUCCESS") from None
        return int(unknown[1])
    raise error
