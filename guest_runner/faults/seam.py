"""Stands between the door and the driver, and shows faults the calls that they wrap."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

from ..api import table
from . import gpu_waits
from .fault import Call, Fault, Reply, Site, WouldFire
from .generic import AREA
from .ledger import WATCHED, Ledger


class _Planted:
    """A fault in one process."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
        self.count = itertools.count(1)
        self.state: dict[Any, Any] = {}
        self.case_state: dict[Any, Any] = {}


class Seam:
    """Puts faults in the functions of every route. `backend` is the sound driver, for a fault's own calls.

    Without `fired` it is a survey: every call is made unchanged, and `reached` gathers the faults that would fire.
    """

    def __init__(self, backend: Any, faults: Collection[Fault], fired: Callable[[], None] | None) -> None:
        self.ledger = Ledger()
        self.reached: set[str] = set()
        self._backend = backend
        self._planted = [_Planted(fault) for fault in faults if not fault.native]
        self._changing = not faults  # each case brings its own fault, so every function is wrapped
        self._generic = next((planted.fault.name for planted in self._planted if planted.fault.area == AREA), "")
        self._waits = gpu_waits.GpuWaits()
        self._tell = fired

    def replant(self, fault: Fault | None) -> None:
        """Puts this generic fault in place of the last."""
        self._planted, self._generic = ([_Planted(fault)], fault.name) if fault else ([], "")

    def begin_case(self, image: Any) -> None:
        self.ledger.image, self._waits = image, gpu_waits.GpuWaits()
        for planted in self._planted:
            planted.case_state.clear()

    def wrap(self, name: str, abi: table.Abi | None, real: Callable[..., Reply]) -> Callable[..., Reply]:
        concerned, declared = self._concerned(name), table.declared(name)
        watched = self._changing or name in WATCHED or (self._generic and name in gpu_waits.WATCHED)
        if not (declared and (concerned or watched)):
            return real
        # Only a generic fault fits a version of its function that has other parameters.
        fits = len((abi or declared).inputs) == len(declared.inputs)
        if not (fits or self._generic or self._changing):
            return real
        site = Site(name, abi or declared, real, self._backend, self.ledger, self._fire if self._tell else None)

        def wrapped(*args: Any) -> Reply:
            call, reply = Call(site, args), None
            allowed = not self._generic or self._waits.allows(self._generic, name, args)
            for planted in (self._concerned(name) if self._changing else concerned) if allowed else ():
                if call.null and not (planted.fault.nulls or planted.fault.area == AREA):
                    continue
                call.n, call.state, call.case_state = next(planted.count), planted.state, planted.case_state
                try:
                    reply = planted.fault.act(call, *args)
                except WouldFire:
                    self.reached.add(planted.fault.name)
            if reply is None or self._tell is None:
                reply = call.reply()
            if name in WATCHED and fits and not call.null:
                self.ledger.note(name, args, reply)
            return reply

        vars(wrapped)["null"] = getattr(real, "null", ())
        return wrapped

    def _concerned(self, name: str) -> list[_Planted]:
        return [planted for planted in self._planted if name in planted.fault.calls]

    def _fire(self) -> None:
        assert self._tell
        if not self._waits.fired:
            self._waits.fired = True
            self._tell()
