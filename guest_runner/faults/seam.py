"""Stands between the door and the driver, and shows faults the calls that they wrap."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from ..api import table
from .fault import Call, Fault, Reply, WouldFire
from .ledger import WATCHED, Ledger


class _Planted:
    """A fault in one process."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
        self.count = itertools.count(1)
        self.state: dict[Any, Any] = {}


class Seam:
    """Puts faults in the functions of every route. `backend` is the sound driver, for a fault's own calls.

    Without `fired` it is a survey: every call is made unchanged, and `reached` gathers the faults that would fire.
    """

    def __init__(self, backend: Any, faults: Iterable[Fault], fired: Callable[[], None] | None) -> None:
        self.ledger = Ledger()
        self.reached: set[str] = set()
        self._backend = backend
        self._planted = [_Planted(fault) for fault in faults if not fault.native]
        self._fired = fired

    def wrap(self, name: str, abi: table.Abi | None, real: Callable[..., Reply]) -> Callable[..., Reply]:
        concerned = [planted for planted in self._planted if name in planted.fault.calls]
        # A fault is written for one signature, and an older version of its function may have another.
        declared = table.declared(name)
        if (not concerned and name not in WATCHED) or (abi and declared and len(abi.inputs) != len(declared.inputs)):
            return real

        def wrapped(*args: Any) -> Reply:
            call, reply = Call(name, args, real, self._backend, self.ledger, self._fired), None
            for planted in concerned:
                call.n, call.state = next(planted.count), planted.state
                try:
                    reply = planted.fault.act(call, *args)
                except WouldFire:
                    self.reached.add(planted.fault.name)
            if reply is None or self._fired is None:
                reply = call.reply()
            if name in WATCHED:
                self.ledger.note(name, args, reply)
            return reply

        return wrapped
