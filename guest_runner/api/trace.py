"""A trace: every call with its arguments, then its status and outputs, one JSON object each. See docs/formats.md."""

import itertools
import json
import threading
from collections.abc import Callable
from typing import Any

from gpuvet.guest_runner.api.status import status_name
from gpuvet.guest_runner.api.values import Members

FORMAT = 1


def header(**about: Any) -> str:
    return json.dumps({"gpuvet_trace": FORMAT, **about})


class Trace:
    def __init__(self, write: Callable[[str, bool], None]) -> None:
        """`write(line, wait)` must not return before the line is safe if `wait`: the call may end the machine."""
        self._write = write
        self.restart()

    def restart(self) -> None:
        self._numbers = itertools.count(1)
        self._threads = {threading.get_ident(): 1}

    def called(self, **call: Any) -> int:
        number = next(self._numbers)
        thread = self._threads.setdefault(threading.get_ident(), len(self._threads) + 1)
        self._write(_line({"call": number, "thread": thread, **call}), True)
        return number

    def returned(self, number: int, status: int, results: Members | None = None) -> None:
        self._write(_line({"return": number, "status": status_name(status), "out": results or {}}), False)


def _line(event: dict[str, Any]) -> str:
    return json.dumps(event, default=lambda value: value.as_json())
