"""Stands between the door and the driver, and shows a fault the calls that it wraps."""

import itertools
from collections.abc import Callable
from typing import Any

from .fault import Call, Fault, Reply
from .ledger import WATCHED, Ledger


class Injected:
    """Shaped like its backend: a call that the backend lacks is lacking here too."""

    def __init__(self, backend: Any, fault: Fault, fired: Callable[[], None]) -> None:
        self._backend = backend
        self._fault = fault
        self._fired = fired
        self._ledger = Ledger()
        self._count = itertools.count(1)
        self._state: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        real = getattr(self._backend, name)
        if name not in self._fault.calls and name not in WATCHED:
            return real

        def wrapped(*args: Any) -> Reply:
            call, reply = Call(name, args, self._backend, self._ledger), None
            if name in self._fault.calls:
                call.n, call.state, call.on_fire = next(self._count), self._state, self._fired
                reply = self._fault.act(call, *args)
            reply = reply or call.reply()
            if name in WATCHED:
                self._ledger.note(name, args, reply)
            return reply

        setattr(self, name, wrapped)
        return wrapped
