"""Runs one failing case again, with and without a wait after each call, to find where things first go wrong."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuvet.diagnose import ending, native
from gpuvet.diagnose.emit import Source
from gpuvet.diagnose.ending import NOT_READY, Ending, Unwritable
from gpuvet.diagnose.reproduce import Reproducer
from gpuvet.diagnose.script import SUCCESS, Recording
from gpuvet.diagnose.trial import Untried
from gpuvet.reports import text
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run.runner import Runner
from gpuvet.suite.cases import Case, PythonCase

_ALL = 1 << 60  # waits
_TRIES = 3  # before a failure counts as gone


@dataclass
class Finding:
    case: str
    lines: list[str] = field(default_factory=list)  # what was learnt, in sentences
    source: Source | None = None
    said: str = ""  # by the C file, on the target
    why_not: str = ""  # there is no C file


class Rerun(NamedTuple):
    result: Result
    recording: Recording

    @property
    def failed(self) -> bool:
        return self.result.outcome in DRIVER_FAULTS


class Examination:
    def __init__(self, runner: Runner, case: Case, failure: Result, deadline: float, about: Sequence[str]) -> None:
        """The runner's folder must be one that scripts may be written in. `about` opens the C file."""
        self._runner, self._case, self._failure, self._deadline = runner, case, failure, deadline
        self._about = about
        self._finding = Finding(case.id)

    def run(self) -> Finding:
        try:
            if not isinstance(self._case, PythonCase):
                self._note(*native.examine(self._runner, self._case, self._failure))
                raise Unwritable("it is a native program")
            self._examine(self._case)
        except (Unwritable, Untried) as why:
            self._finding.why_not = str(why)
        return self._finding

    def _examine(self, case: PythonCase) -> None:
        plain = self._again()
        if plain.recording.narrower:
            case = self._case = dataclasses.replace(case, params=case.params | plain.recording.narrower)
            plain = self._again()
        checked = plain.recording.checked
        # A wait would rightly change what the first two see. A call that is to be refused must not be held to a model.
        refusal = plain.result.outcome == "wrong" and plain.result.failed_status == SUCCESS
        if case.spec.faults or NOT_READY in plain.result.summary.partition(", got")[0] or refusal:
            self._name_failing_call(plain)
            return self._write(case, ending.of(plain.recording, plain.result), 0, plain.result.outcome)
        stop = [checked["checked"], checked["offset"]] if checked else []
        waited = self._rerun(_ALL, stop)
        if blamed := waited.recording.blamed:
            self._note(f"the first call after which things are wrong: {blamed['text']}", f"  {blamed['why']}")
        elif waited.failed and _alike(waited.result, plain.result):
            self._name_failing_call(waited)
        elif waited.failed or waited.result.outcome not in ("pass", "skip"):
            self._note(f"with a wait after each call it ends otherwise: {text.headline(waited.result)}")
            return self._write(case, ending.of(plain.recording, plain.result), 0, plain.result.outcome)
        else:
            return self._ordering(case, plain, waited, stop)
        end = ending.of(waited.recording, waited.result)
        if end.by_state and plain.recording.steps and not any(step.flaw for step in plain.recording.steps.values()):
            return self._write(case, ending.of(plain.recording, plain.result), 0, plain.result.outcome)
        return self._write(case, end, _ALL, waited.result.outcome)

    def _again(self) -> Rerun:
        """With no added wait. Writing the script takes time, which may hide a race, so later tries write none."""
        for attempt in range(_TRIES):
            if (plain := self._rerun(0, script=not attempt)).failed:
                return plain
            if plain.result.outcome != "pass" or not self._has_time():
                break
        if plain.result.outcome != "pass":
            raise Untried(f"run again, it ends as {text.headline(plain.result)}")
        raise Unwritable("it passes when run alone: it needs the cases before it, or fails only some of the time")

    def _name_failing_call(self, rerun: Rerun) -> None:
        steps, result = list(rerun.recording.steps.values()), rerun.result
        if call := result.failed_call or rerun.recording.checked.get("text"):
            return self._note(f"the first call that goes wrong: {call}")
        if rerun.recording.gate:
            return self._note(f"no wait could be added from some call on: {rerun.recording.gate}")
        self._note("it also fails with a wait after each call, and each copy and fill that was checked is right")
        if unchecked := ending.unchecked_writers(steps):
            self._note(f"the last call that can have written the wrong bytes: {unchecked[-1].text}")
        return None

    def _ordering(self, case: PythonCase, plain: Rerun, waited: Rerun, stop: list[int]) -> None:
        """Finds how many waits it still fails with. The one that matters is seldom far from the end."""
        work = waited.recording.work
        fails, passes, stride = 0, min(len(work), len(plain.recording.work)), 1
        while passes - fails > 1 and self._has_time():
            waits = max(passes - stride, (fails + passes) // 2)
            if self._rerun(waits, stop, script=False).failed:
                fails, stride = waits, _ALL
            else:
                passes, stride = waits, stride * 2
        if not passes:
            raise Unwritable("it fails only some of the time")
        self._note("ordering is at fault: with a wait after each call, the failure vanishes")
        if passes - fails == 1:
            self._note(f"the wait that matters is the one after {work[fails]}")
            if own := ending.waits_after(list(waited.recording.steps.values()), passes):
                self._note(f"  the case relies there on {', then '.join(own)}")
        if waited.recording.checked:
            return self._write(case, ending.of(waited.recording, waited.result), fails, "wrong")
        return self._write(case, ending.of(plain.recording, plain.result), 0, plain.result.outcome)

    def _write(self, case: PythonCase, end: Ending, waits: int, outcome: str) -> None:
        reproducer = Reproducer(self._runner, case, end, waits, outcome, self._deadline)
        self._finding.source = reproducer.find([*self._about, *self._finding.lines])
        self._finding.said = reproducer.said

    def _note(self, *lines: str) -> None:
        self._finding.lines += lines

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _rerun(self, waits: int, stop: Sequence[int] = (), script: bool = True) -> Rerun:
        runner, settings = self._runner, self._runner.settings
        record: dict[str, object] = {
            "waits": waits,
            "script": script,
            "stop": stop,
            "fatal": self._failure.outcome == "lost",
        }
        runner.settings = dataclasses.replace(settings, record=record)
        try:
            result = runner.run(self._case, self._failure.seed)
        finally:
            runner.settings = settings
        if not result.trace:
            return Rerun(result, Recording())
        path = runner.folder.parent / result.trace
        recording = Recording.read(path)
        path.unlink()
        return Rerun(result, recording)


def _alike(one: Result, other: Result) -> bool:
    return (one.outcome, one.failed_check) == (other.outcome, other.failed_check)
