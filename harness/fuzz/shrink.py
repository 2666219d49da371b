"""Lowers a sequence's cost for as long as it still fails."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from gpuvet.fuzz import edits
from gpuvet.fuzz.edits import Steps
from gpuvet.oracles.fuzz.steps import CALLS, Step, count_calls

_FEW = 60  # steps, above which only removing them is worth the time
_MANY = 5000  # steps, of which a fault that needs so many will not spare any one stretch


class Shrinker:
    def __init__(self, steps: Steps, fails: Callable[[Steps], bool], deadline: float) -> None:
        """`fails` sees only correct programs. `best` is the cheapest of them that failed."""
        self.best = steps
        self._fails = fails
        self._deadline = deadline
        self._tried: set[int] = set()

    def run(self) -> Steps:
        before = None
        while before != self.best and self._has_time():
            before = self.best
            self._first_that_fails(edits.without_crowds)
            self._first_that_fails(edits.without_bystanders)
            if len(self.best) > _MANY:
                self._first_that_fails(edits.without_calls)
            self.remove_steps()
            if len(self.best) <= _FEW:
                for edit in (edits.sooner, edits.merged, edits.simpler, edits.smaller, edits.without_pairs):
                    self._first_that_fails(edit)
                    self.remove_steps()
                for index, name in list(edits.numbers(self.best)):
                    self.lower(index, name)
        return self.best

    def remove_steps(self) -> Steps:
        """Halves, then quarters, down to single steps."""
        length = len(self.best)
        while length > 1:
            self._attempt(edits.without_unused(self.best))
            length = (min(length, len(self.best)) + 1) // 2
            end = len(self.best)
            while end > 0 and self._has_time():
                start = max(0, end - length)
                # With what makes a buffer, all its users would go too.
                spared = list(filter(edits.makes, self.best[start:end])) if length > 1 else []
                self._attempt(self.best[:start] + spared + self.best[end:])
                end = min(start, len(self.best))
        return self.best

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _attempt(self, edited: Steps) -> bool:
        if not self._has_time():
            return False
        steps = edits.mend(edited)
        key = hash(tuple(steps))
        if key in self._tried or not count_calls(steps) or edits.cost(steps) >= edits.cost(self.best):
            return False
        self._tried.add(key)
        if failed := self._fails(steps):
            self.best = steps
        return failed

    def _first_that_fails(self, edit: Callable[[Steps], Iterable[Steps]]) -> None:
        while any(map(self._attempt, edit(self.best))):
            pass

    def lower(self, index: int, name: str) -> None:
        """Takes powers of two off, the largest first, which keeps the alignment on which a fault may depend."""
        least = 1 if name in ("size", "value") else Step._field_defaults[name]
        most = getattr(self.best[index], name) if index < len(self.best) else 0
        for less in (most - least, *(1 << bit for bit in reversed(range(most.bit_length())))):
            if index >= len(self.best):  # mending has dropped steps
                return
            step = self.best[index]
            change: dict[str, Any] = {name: getattr(step, name) - less}
            if change[name] >= least and name in CALLS[step.call].fields:
                self._attempt([*self.best[:index], step._replace(**change), *self.best[index + 1 :]])
