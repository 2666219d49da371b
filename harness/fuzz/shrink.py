"""Lowers a sequence's cost for as long as it still fails."""

import time
from collections.abc import Callable, Iterable

from gpuvet.fuzz import edits
from gpuvet.fuzz.edits import Steps
from gpuvet.oracles.fuzz.steps import Step, count_calls

_FEW = 60  # steps, above which only removing them is worth the time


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
            self._first_that_fails(edits.without_calls)
            self.remove_steps()
            if len(self.best) <= _FEW:
                for edit in (edits.sooner, edits.merged, edits.simpler, edits.smaller, edits.without_pairs):
                    self._first_that_fails(edit)
                    self.remove_steps()
                self._lower_numbers()
        return self.best

    def remove_steps(self) -> Steps:
        """Halves, then quarters, down to single steps."""
        length = len(self.best)
        while length > 1:
            length = (length + 1) // 2
            end = len(self.best)
            while end > 0 and self._has_time():
                start = max(0, end - length)
                self._attempt(self.best[:start] + self.best[end:])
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

    def _lower_numbers(self) -> None:
        for index, name in list(edits.numbers(self.best)):
            if index < len(self.best):
                self._lower(index, name)

    def _lower(self, index: int, name: str) -> None:
        """Takes powers of two off, the largest first, which keeps the alignment on which a fault may depend."""

        def attempt(value: int) -> bool:
            return self._attempt([*self.best[:index], step._replace(**{name: value}), *self.best[index + 1 :]])

        step = self.best[index]
        least = 1 if name == "size" else Step._field_defaults[name]
        if getattr(step, name) <= least or attempt(least):
            return
        for bit in reversed(range(getattr(step, name).bit_length())):
            value = getattr(step, name) - (1 << bit)
            if value > least and attempt(value):
                if self.best[index : index + 1] != [step := step._replace(**{name: value})]:
                    return  # mending has moved the steps
