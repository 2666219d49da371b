"""A function that hangs often does so in every case that calls it. Only the first hang gets the whole time limit."""

import math

from gpuvet.result import Result
from gpuvet.targets.deadlines import Deadlines

_LEAST_SECONDS = 3
_MARGIN = 5  # times the longest call of the cases that have passed on this target


class Hangs:
    def __init__(self, deadlines: Deadlines) -> None:
        self._least = _LEAST_SECONDS * deadlines.scale
        self._functions: set[str] = set()
        self._longest = 0.0

    def note(self, result: Result, longest_call: float) -> None:
        if result.outcome == "pass":
            self._longest = max(self._longest, longest_call)
        elif result.outcome == "hang" and result.failed_function and "did not return" in result.summary:
            self._functions.add(result.failed_function)

    def limit(self, call: str) -> float:
        """The seconds that this call may take, if its function has hung before."""
        known = call.partition("(")[0].partition("<")[0] in self._functions
        return max(self._least, _MARGIN * self._longest) if known else math.inf
