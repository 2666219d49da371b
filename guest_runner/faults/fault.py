"""What a fault is: a function that sees a call, and returns a reply in the driver's place or None to let it pass."""

import ctypes
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cuda.bindings import driver

from ..api import table
from .ledger import Ledger

Reply = tuple[Any, ...]  # a status, then the outputs
SUCCESS = driver.CUresult.CUDA_SUCCESS
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


class WouldFire(Exception):
    """Stops a fault that is only being surveyed, before it can change anything."""


class Site(NamedTuple):
    """One function, by one route."""

    name: str
    abi: table.Abi
    real: Callable[..., Reply]
    backend: Any  # the sound driver
    ledger: Ledger
    fired: Callable[[], None] | None  # None in a survey


class Call:
    """One call in flight. Until a fault fires or tampers, all that it can do is to make the call unchanged."""

    def __init__(self, site: Site, args: tuple[Any, ...]) -> None:
        self.name, self.abi, self._real, self.backend, self.ledger, self._fired = site
        # Before it fires, a fault may only ask questions of `backend`.
        self.null: tuple[str, ...] = getattr(site.real, "null", ())  # outputs for which the caller passed null
        self.n = 0  # how many calls this fault has seen in this process, this one included
        self.state: dict[Any, Any] = {}  # the fault's own, kept from call to call
        self.case_state: dict[Any, Any] = {}  # the same, until the case ends. A reason to hold back goes here
        self._args = args
        self._reply: Reply | None = None

    def reply(self) -> Reply:
        """Makes the call unchanged, once."""
        if self._reply is None:
            self._reply = self._real(*self._args)
        return self._reply

    def tamper(self) -> Any:
        """The sound driver, for a fault that must act before it can tell whether it fires."""
        if self._fired is None:
            raise WouldFire
        return self.backend

    def fire(self) -> Any:
        """Says that behaviour changes from here on, and gives the sound driver to do it with."""
        if self._fired is None:
            raise WouldFire
        self._fired()
        return self.backend

    def returned(self, code: str) -> bool:
        return self.reply()[0] == status(code)

    def instead(self, *args: Any) -> Reply:
        """Makes the call with other arguments."""
        self.fire()
        return self._real(*args)

    def succeed(self, *outputs: Any) -> Reply:
        self.fire()
        return (SUCCESS, *outputs)

    def refuse(self, code: str) -> Reply:
        """With None for each output."""
        self.fire()
        return (status(code), *[None] * len(self.abi.outputs))

    def crash(self) -> None:
        self.fire()
        signal.raise_signal(signal.SIGSEGV)


Act = Callable[..., Reply | None]


@dataclass(frozen=True)
class Fault:
    name: str
    area: str
    description: str
    calls: tuple[str, ...]
    act: Act
    silent: bool  # it returns success, and fires only on one variant, size or Nth call
    needs: tuple[str, ...] = ()  # features without which it cannot fire
    memory: int = 0  # bytes of device memory without which it cannot fire
    history: bool = False  # it counts calls, or outlasts a case, so a process must be run whole
    stalls: bool = False  # a call never returns
    accounting: bool = False  # it shows in cuMemGetInfo, which other processes disturb
    canary: bool = False  # results come out right, and only --canary can tell
    jit: bool = False  # it hands the driver PTX in place of a cubin
    nulls: bool = False  # it also sees calls with a null output, which comes back as None
    native: bool = False  # it is in harness/shim/faults.c, for programs that do not pass through Python


FAULTS: dict[str, Fault] = {}


def fault(calls: str, *, silent: bool = True, needs: str = "", **traits: Any) -> Callable[[Act], Act]:
    """Registers `act(call, *arguments)` under its name and docstring. `calls` and `needs` are lists of words."""

    def register(act: Act) -> Act:
        name, area = act.__name__.replace("_", "-"), act.__module__.rpartition(".")[2]
        assert act.__doc__ and name not in FAULTS
        FAULTS[name] = Fault(name, area, act.__doc__, tuple(calls.split()), act, silent, tuple(needs.split()), **traits)
        return act

    return register


def status(code: str) -> Any:
    return getattr(driver.CUresult, f"CUDA_ERROR_{code}")


def altered(struct: Any, **fields: Any) -> Any:
    """A copy of a struct of the bindings with some fields changed: the caller's own must stay as it was."""
    made = type(struct)()
    ctypes.memmove(made.getPtr(), struct.getPtr(), table.type_of(struct).size)
    for name, value in fields.items():
        setattr(made, name, value)
    return made
