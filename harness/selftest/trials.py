"""Running cases with and without a fault, on several connections to one target at once."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from gpuvet import config
from gpuvet.guest_runner.faults import BY_CASE, FAULTS, SURVEY, Fault
from gpuvet.reports import text
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run.runner import Runner
from gpuvet.run.settings import Settings
from gpuvet.stated import Expect
from gpuvet.suite.cases import Case, NativeCase, PythonCase
from gpuvet.targets.deadlines import Deadlines
from gpuvet.toolchain.nvrtc import nvrtc

_STALL_DEADLINES = Deadlines(0.1)  # a call that never returns is no better known after 30 s than after 3
_NATIVE = frozenset(name for name, fault in FAULTS.items() if fault.native)
T = TypeVar("T")
U = TypeVar("U")


class Visit(NamedTuple):
    """A case in the clean run."""

    case: Case
    result: Result
    reached: frozenset[str]  # faults that would have fired


Process = list[Visit]  # the cases that shared one


@dataclass
class Hunt:
    """What came of trying to catch one fault."""

    fault: Fault
    catch: Result | None = None
    program: str = ""
    trials: int = 0
    fired: int = 0  # in how many of the trials
    aside: str = ""  # a failure that was no catch
    seconds: float = 0

    def line(self, caught: str = "caught") -> str:
        if self.catch:
            by = f"{self.catch.key.case} (try {self.trials}, {self.seconds:.1f} s)"
            return f"{caught:14}  {self.fault.name} by {by} {text.headline(self.catch)[:120]}"
        why = f"fired unnoticed in {self.fired} of {self.trials} tries" if self.fired else "never fired"
        return f"SURVIVED        {self.fault.name}: {why}{self.aside}"


def shares(case: Case) -> bool:
    """Whether it can run in a used process, and leave one."""
    return isinstance(case, PythonCase) and not (case.spec.fresh or case.spec.faults)


class Trials:
    def __init__(self, name: str, target: config.Target, seed: int, jobs: int, folder: Path) -> None:
        if jobs > 1:  # an Xid need not name its process, so one job's would pass for an alarm or a catch in another
            target = msgspec.structs.replace(target, kernel_log=False)
        target = msgspec.structs.replace(target, expect=Expect())  # or the quota's cases would starve the other jobs
        self._name, self._target, self._seed, self._folder = name, target, seed, folder
        self._pool = ThreadPoolExecutor(jobs)
        self._runners: dict[int, Runner] = {}  # by thread
        self._stopping = False
        nvrtc()  # once, before threads race to load it

    def close(self) -> None:
        self._stopping = True
        self._pool.shutdown(cancel_futures=True)
        for runner in self._runners.values():
            runner.close()

    def runner(self) -> Runner:
        thread = threading.get_ident()
        if thread not in self._runners:
            (folder := self._folder / str(thread)).mkdir()
            self._runners[thread] = Runner(self._name, self._target, Settings(), folder)
        return self._runners[thread]

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        return (done.result() for done in as_completed([self._pool.submit(work, item) for item in items]))

    def survey(self, cases: list[Case]) -> list[Process]:
        """Runs them with no fault, and notes the faults that would have fired."""
        runner, processes = self.runner(), dict[int, Process]()
        for case, result in self._run(cases, SURVEY):
            native = isinstance(case, NativeCase) and result.outcome == "pass"
            visit = Visit(case, result, _NATIVE if native else frozenset(runner.reached))
            processes.setdefault(runner.processes, []).append(visit)
        return list(processes.values())

    def hunt(self, fault: Fault, candidates: Iterable[list[Case]]) -> Hunt:
        hunt, start = Hunt(fault), time.monotonic()
        for cases in candidates:
            if not hunt.catch:
                self._try(hunt, cases)
        hunt.seconds = time.monotonic() - start
        return hunt

    def hunt_quickly(self, fault: Fault, cases: list[Case]) -> Hunt:
        """For a generic fault, in the process that served the last one, since a new one costs a hundred cases.

        A catch counts if the case passes there without the fault, before and after. Old state can hide a fault.
        """
        hunt, start, runner = Hunt(fault, trials=1), time.monotonic(), self.runner()

        def run(case: Case, planted: str | None) -> Result:
            runner.settings = Settings(inject=BY_CASE, fault=planted, no_block=True)
            return runner.run(case, self._seed, case)

        runner.session.connect().deadlines = _STALL_DEADLINES
        for case in cases:
            if not shares(case) or self._stopping:
                continue
            run(case, None)  # a failure ends the process
            result = run(case, fault.name)
            hunt.fired |= result.fired
            if result.fired and result.outcome in ("wrong", "error") and run(case, None).outcome == "pass":
                hunt.catch, hunt.program = result, case.program.id
            if result.failed:
                break
        runner.session.connect().deadlines = runner.session.deadlines
        hunt.seconds = time.monotonic() - start
        return hunt

    def _run(self, cases: list[Case], inject: str, canary: bool = False) -> Iterator[tuple[Case, Result]]:
        runner = self.runner()
        runner.end_process()
        runner.settings = Settings(inject=inject, canary=canary, no_block=inject != SURVEY)
        for case, following in itertools.zip_longest(cases, cases[1:]):
            if not self._stopping:
                yield case, runner.run(case, self._seed, following)

    def _try(self, hunt: Hunt, cases: list[Case]) -> None:
        """Runs the cases, in one process, up to the first that fails."""
        fault, session, fired = hunt.fault, self.runner().session, False
        if fault.stalls and session.machine:
            session.machine.deadlines = _STALL_DEADLINES
        for case, result in self._run(cases, fault.name, fault.canary):
            fired |= result.fired
            if fired and result.outcome in DRIVER_FAULTS and (not fault.canary or "canary" in result.summary):
                hunt.catch, hunt.program = result, case.program.id
            elif result.failed:
                hunt.aside = f"; no catch: {case.id} {text.headline(result)}"
            if result.failed:
                break
        hunt.trials += 1
        hunt.fired += fired
        if session.machine:
            session.machine.deadlines = session.deadlines
