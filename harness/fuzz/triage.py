"""From a failure in a long-lived process to the shortest sequence that fails in a new one."""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from gpuvet.fuzz import edits
from gpuvet.fuzz.edits import Steps
from gpuvet.fuzz.loops import last_row, loops
from gpuvet.fuzz.shrink import Shrinker
from gpuvet.oracles.fuzz.model import validate
from gpuvet.oracles.fuzz.steps import Step, count_calls, loop, unrolled
from gpuvet.result import Result
from gpuvet.run.runner import Runner
from gpuvet.suite import sequences
from gpuvet.suite.cases import PythonCase

REPLAYS = 3
_SHORT = 25  # steps; what stays longer may be waiting for the Nth call
_HANDFUL = 10  # calls
_SHOWN_BYTES = 16
_NOTHING = sequences.case("fuzz/nothing", [Step("cuCtxSynchronize")])


class Unusable(Exception):
    """The target can run no more."""


@dataclass
class Finding:
    steps: Steps
    result: Result
    failures: int = 0  # in so many replays, each in a new process
    replays: int = 0

    @property
    def steady(self) -> bool:
        return self.failures == self.replays > 0


def up_to_failure(steps: Steps, result: Result, earlier: int = 0) -> Steps:
    """Ends at the step that failed, with no check but that one. The result numbers the steps after `earlier`."""
    # A target may die some calls after the last that was heard of.
    if not result.failed_step or result.outcome == "lost":
        return [step for step in steps[:earlier] if step.call != "check"] + steps[earlier:]
    end = earlier + result.failed_step
    start, stop, rounds = loop(steps)
    if start < stop:
        rounds = max(1, min(rounds, -(-(end - start) // (stop - start))))
        return [*steps[: start - 1], steps[start - 1]._replace(value=rounds), *steps[start:]]
    while end < len(steps) and _captures(steps[:end]):
        end += 1
    return [step for step in steps[: end - 1] if step.call != "check"] + steps[end - 1 : end]


def _captures(steps: Steps) -> bool:
    return next((step.call for step in reversed(steps) if "Capture" in step.call), "") == "cuStreamBeginCapture"


class Triage:
    """`best` can be saved at any moment."""

    def __init__(self, runner: Runner, history: Steps, last: Steps, result: Result, seconds: float) -> None:
        """`history` is what the process did before its `last` sequence."""
        self.best = Finding(up_to_failure(history + last, result, len(history)), result)
        self._runner = runner
        self._outcome = result.outcome
        self._alone = up_to_failure(last, result)
        self._deadline = time.monotonic() + seconds
        # A hang costs its whole time limit, so here that is short, until the last replay.
        self._limit = min(120, 3 / min(1, runner.settings.timeout_scale)) if result.outcome == "hang" else 120
        self._replays = 1 if result.outcome in ("hang", "lost") else REPLAYS

    def run(self) -> None:
        found = self.best
        with suppress(Unusable):
            # A failure at the end of a burst is likely in the Nth call, and a loop is quicker than all the history.
            looped = bool(last_row(found.steps)) and self._loop(3)
            if looped or (self._has_time() and self._reproduce()):
                self._shrink(looped)
                if self._outcome == "hang":
                    self._limit = 120
                    confirmed = self._replay(self.best.steps, 1)
                    self.best = confirmed if confirmed.failures else found
                self._narrow()

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _reproduce(self) -> bool:
        whole = self.best.steps
        if self._adopt(self._alone) and self.best.steady:
            return True
        self._steady(self._alone)
        if not self.best.failures:
            self.best = self._replay(
                whole, 2 * self._replays if self._outcome == "wrong" else self._replays, early=True
            )
        return self.best.failures > 0

    def _shrink(self, looped: bool) -> None:
        # A call that fails or hangs has named itself, and may do so again with nothing around it.
        polished = looped or (self._outcome != "wrong" and self._loop(1)) or self._shrink_warm()
        if len(self.best.steps) > _SHORT:
            polished = self._loop(None)
        # Even so a new process may need less, since it has no stale bytes that happen to be right.
        shrinker = Shrinker(self.best.steps, self._fails_afresh, self._deadline)
        start, stop, _ = loop(shrinker.remove_steps() if polished else shrinker.run())
        if (
            start < stop
            and self._outcome == "wrong"
            and not any(step.call == "check" for step in shrinker.best[start:stop])
        ):
            shrinker.lower(start - 1, "value")  # no check has told in which round it failed
        if shrinker.best is not self.best.steps:
            self._adopt(shrinker.best)

    def _shrink_warm(self) -> bool:
        """In one process, which is quick, but of no use if the fault depends on what the process did before."""
        if len(self.best.steps) > 5000:
            return False
        shrunk = Steps()
        for start in itertools.chain([self.best.steps], self._stalled(self.best.steps)):
            if self._fails_warm(start):
                shrunk = Shrinker(start, self._fails_warm, self._deadline).run()
                break
        if _HANDFUL < count_calls(shrunk) < 200:  # some of them may only be there to take time
            for start in itertools.islice(filter(self._fails_warm, self._stalled(shrunk)), 2):
                shrunk = min(shrunk, Shrinker(start, self._fails_warm, self._deadline).run(), key=edits.cost)
        self._run(_NOTHING)  # ends the process of the trials
        adopted = bool(shrunk) and self._adopt(shrunk)
        if shrunk and not (adopted and self.best.steady):
            return self._steady(shrunk) or adopted
        return adopted

    def _stalled(self, steps: Steps) -> Iterator[Steps]:
        variants = edits.stalled(steps) if self._outcome == "wrong" else ()
        return itertools.takewhile(lambda _: self._has_time(), variants)

    def _steady(self, steps: Steps) -> bool:
        """Looks for the stall that makes a failure of ordering show every time."""
        failing = (other for other in itertools.islice(self._stalled(steps), 6) if self._replay(other, 1).failures)
        return any(self._adopt(other) and self.best.steady for other in failing)

    def _loop(self, most: int | None) -> bool:
        for steps in filter(count_calls, itertools.islice(loops(self.best.steps), most)):
            if not self._has_time():
                break
            first = self._replay(steps, 1)
            if first.failures and self._adopt(up_to_failure(steps, first.result)):
                return True
        return False

    def _narrow(self) -> None:
        """To the first wrong bytes. Checks are no calls, so the driver sees no change."""
        best = self.best
        best.steps = up_to_failure(best.steps, best.result)
        last, damage = best.steps[-1], best.result.damage
        if damage and last.call == "check":
            size = min(last.size - damage.first, _SHOWN_BYTES)
            best.steps[-1] = last._replace(src_at=last.src_at + damage.first, size=size)

    def _adopt(self, steps: Steps) -> bool:
        """Makes it the best, if it fails in a new process and no less often."""
        found, best = self._replay(steps, self._replays), self.best
        if better := bool(found.failures) and found.failures * best.replays >= best.failures * found.replays:
            self.best = found
        return better

    def _replay(self, steps: Steps, times: int, early: bool = False) -> Finding:
        """If `early`, a first replay that fails is the only one."""
        found = Finding(steps, self.best.result)
        while found.replays < times and (not found.replays or self._has_time() or len(steps) <= _SHORT):
            result = self._run(sequences.case("fuzz/replay", steps, timeout=self._limit))
            found.replays += 1
            if result.outcome == self._outcome:
                found.failures, found.result = found.failures + 1, result
            if early and found.steady:
                break
        return found

    def _fails_afresh(self, steps: Steps) -> bool:
        if self.best.result.damage and not any(step.call == "check" for step in steps):
            return False
        case = sequences.case("fuzz/trial", steps, timeout=self._limit)
        return all(self._run(case).outcome == self._outcome for _ in range(self._confirmations(steps, 1)))

    def _fails_warm(self, steps: Steps) -> bool:
        """In a process that lives on for as long as no call fails."""
        case = sequences.case("fuzz/trial", steps + validate(unrolled(steps)).closing(), "trial", self._limit)
        for _ in range(self._confirmations(steps, 2)):
            if self._run(case, following=case).outcome != self._outcome:
                return False
        return True

    def _confirmations(self, steps: Steps, usual: int) -> int:
        """With no stall, lost ordering shows only by luck, so it must show many times running."""
        if self._outcome != "wrong":
            return 1
        had, has = (any(step.call == "stall" for step in some) for some in (self.best.steps, steps))
        return 4 * usual if had and not has else usual

    def _run(self, case: PythonCase, following: PythonCase | None = None) -> Result:
        result = self._runner.run(case, self.best.result.seed, following)
        if result.outcome in ("blocked", "broken"):
            self.best.result.notes.append(f"shrinking stopped early: {result.summary}")
            raise Unusable
        return result
