"""`gpuvet selftest`: shows that the suite is quiet on a sound driver, and that it notices each injected fault."""

import difflib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.guest_runner.faults import FAULTS, SURVEY, Fault
from gpuvet.guest_runner.software import SoftwareDriver
from gpuvet.reports import text
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run.runner import LADDER, Runner
from gpuvet.run.settings import Settings
from gpuvet.suite.cases import Case, NativeCase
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


def choose(names: Sequence[str]) -> list[Fault]:
    for name in names:
        if name not in FAULTS:
            close = difflib.get_close_matches(name, FAULTS, 1)
            hint = f"did you mean {close[0]}?" if close else "`gpuvet selftest --list` names them"
            raise UserError(f"{name} is not a fault; {hint}")
    return [FAULTS[name] for name in dict.fromkeys(names or FAULTS)]


def listing(faults: Iterable[Fault]) -> Iterator[str]:
    width = max(map(len, FAULTS))
    for fault in faults:
        yield f"{fault.name:{width}}  {fault.area:9}  {'silent' if fault.silent else '':6}  {fault.description}"


def inapplicable(fault: Fault, runner: Runner) -> str | None:
    """Why the fault cannot fire on this target."""
    facts = runner.facts
    for feature in (*fault.needs, "ptx_and_cubin") if fault.jit and not facts.software else fault.needs:
        if why := runner.session.lacks(feature):
            return f"needs {feature}: {why}"
    if facts.software and not any(hasattr(SoftwareDriver, call) for call in fault.calls):
        return f"the software device lacks {' and '.join(fault.calls)}"
    if fault.memory > facts.memory // 2:  # the most that a case may take
        return f"needs a device with {2 * fault.memory >> 30} GiB"
    return None


def trials(fault: Fault, processes: Iterable[Process]) -> list[list[Case]]:
    """The processes in which the fault can be caught, the likeliest and cheapest first."""
    found = []
    for process in processes:
        firing = [visit for visit in process if fault.name in visit.reached]
        if fault.accounting:
            firing = [visit for visit in firing if "cuMemGetInfo" in visit.result.functions]
        if firing:
            visits = process if fault.history else firing
            elsewhere = not firing[0].case.id.startswith(f"{fault.area}/")
            # A process's first case also paid for starting it, which every trial pays alike.
            seconds = sum(visit.result.seconds for visit in visits if visit is not process[0])
            found.append((elsewhere, seconds, [visit.case for visit in visits]))
    return [cases for *_, cases in sorted(found, key=lambda trial: trial[:2])]


class Selftest:
    def __init__(
        self, name: str, target: config.Target, seed: int, jobs: int, folder: Path, say: Callable[[str], None]
    ) -> None:
        if jobs > 1:  # an Xid need not name its process, so one job's would pass for an alarm or a catch in another
            target = msgspec.structs.replace(target, kernel_log=False)
        self._name, self._target, self._seed = name, target, seed
        self._folder, self._say = folder, say
        self._pool = ThreadPoolExecutor(jobs)
        self._runners: dict[int, Runner] = {}  # by thread
        self._stopping = False
        nvrtc()  # once, before threads race to load it

    def close(self) -> None:
        self._stopping = True
        self._pool.shutdown(cancel_futures=True)
        for runner in self._runners.values():
            runner.close()

    def prove(self, cases: list[Case], faults: list[Fault], every_program: bool) -> bool:
        """Whether the clean run was quiet, no fault survived and, if asked, every program caught one."""
        runner = self._runner()
        probe = runner.probe()
        self._say("\n".join(text.describe(self._name, runner.facts)))
        if probe.failed:
            return self._verdict(False, f"the probe ended as {text.headline(probe)}")
        runner.prepare(cases)
        processes = self._clean_run([case for case in cases if case.id.startswith(LADDER)])
        if _outcomes(processes).keys() - {"pass"}:
            return self._verdict(False, "bring-up failed with no fault injected")
        processes += self._clean_run([case for case in cases if not case.id.startswith(LADDER)])
        outcomes = _outcomes(processes)
        alarms = outcomes.total() - outcomes["pass"] - outcomes["skip"]
        self._say(f"clean run: {outcomes['pass']} pass, {outcomes['skip']} skip, {alarms} alarms")
        # A case that fails by itself proves nothing by failing again.
        processes = [[visit for visit in process if not visit.result.failed] for process in processes]
        processes = [process for process in processes if process]

        excused = {fault.name: why for fault in faults if (why := inapplicable(fault, runner))}
        for name, why in excused.items():
            self._say(f"not applicable  {name}: {why}")
        hunts = self._hunt_faults([fault for fault in faults if fault.name not in excused], processes)
        idle = self._hunt_by_program(hunts, processes) if every_program else []
        survivors = [hunt.fault.name for hunt in hunts if not hunt.catch]
        parts = [f"{len(hunts) - len(survivors)} of {len(hunts)} faults caught", f"{len(excused)} not applicable"]
        if alarms:
            parts.append(f"{alarms} alarms with no fault injected")
        if survivors:
            parts.append(f"survivors: {' '.join(survivors)}")
        if every_program:
            parts.append(f"caught nothing: {' '.join(idle)}" if idle else "every program that ran caught one")
        return self._verdict(bool(hunts) and not (alarms or survivors or idle), "; ".join(parts))

    def _verdict(self, good: bool, summary: str) -> bool:
        if self._runner().facts.software:
            self._say(text.SOFTWARE)
        self._say(f"{'PASS' if good else 'FAIL'}: {summary}; seed {self._seed}")
        return good

    def _runner(self) -> Runner:
        thread = threading.get_ident()
        if thread not in self._runners:
            (folder := self._folder / str(thread)).mkdir()
            self._runners[thread] = Runner(self._name, self._target, Settings(), folder)
        return self._runners[thread]

    def _each(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        return (done.result() for done in as_completed([self._pool.submit(work, item) for item in items]))

    def _run(self, cases: list[Case], inject: str, canary: bool = False) -> Iterator[tuple[Case, Result]]:
        runner = self._runner()
        runner.settings = Settings(inject=inject, canary=canary, no_block=inject != SURVEY)
        for case, following in itertools.zip_longest(cases, cases[1:]):
            if not self._stopping:
                yield case, runner.run(case, self._seed, following)

    def _clean_run(self, cases: list[Case]) -> list[Process]:
        def survey(program: list[Case]) -> Iterable[Process]:
            runner, processes = self._runner(), dict[int, Process]()
            for case, result in self._run(program, SURVEY):
                native = isinstance(case, NativeCase) and result.outcome == "pass"
                visit = Visit(case, result, _NATIVE if native else frozenset(runner.reached))
                processes.setdefault(runner.processes, []).append(visit)
                if result.failed:
                    self._say(f"ALARM           {case.id} {text.headline(result)}")
            return processes.values()

        programs = [list(group) for _, group in itertools.groupby(cases, lambda case: case.program)]
        return [process for found in self._each(survey, programs) for process in found]

    def _hunt(self, fault: Fault, candidates: list[list[Case]]) -> Hunt:
        hunt, start = Hunt(fault), time.monotonic()
        for cases in candidates:
            if not hunt.catch:
                self._try(hunt, cases)
        hunt.seconds = time.monotonic() - start
        return hunt

    def _try(self, hunt: Hunt, cases: list[Case]) -> None:
        """Runs the cases, in one process, up to the first that fails."""
        fault, session, fired = hunt.fault, self._runner().session, False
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

    def _hunt_faults(self, faults: list[Fault], processes: list[Process]) -> list[Hunt]:
        def hunt_for(fault: Fault) -> Hunt:
            return self._hunt(fault, trials(fault, processes))

        together = sorted((fault for fault in faults if not fault.accounting), key=lambda fault: not fault.stalls)
        alone = (fault for fault in faults if fault.accounting)  # other jobs would blur the readings of free memory
        hunts = []
        for hunt in itertools.chain(self._each(hunt_for, together), map(hunt_for, alone)):
            hunts.append(hunt)
            self._say(_line(hunt))
        return hunts

    def _hunt_by_program(self, hunts: list[Hunt], processes: list[Process]) -> list[str]:
        """Tries faults on each program that has caught none yet. Gives those that still have not."""
        # A stall or a canary would be caught whatever the program checked.
        faults = [hunt.fault for hunt in hunts if not (hunt.fault.stalls or hunt.fault.canary or hunt.fault.accounting)]
        faults.sort(key=lambda fault: (fault.silent, -len(trials(fault, processes))))

        def hunt_in(program: str) -> tuple[str, Hunt | None]:
            own = [process for process in processes if process[0].case.program.id == program]
            tried = (self._hunt(fault, trials(fault, own)) for fault in faults)
            return program, next((hunt for hunt in tried if hunt.catch), None)

        ran = {visit.case.program.id for process in processes for visit in process if visit.result.outcome == "pass"}
        idle = []
        for program, hunt in self._each(hunt_in, sorted(ran - {hunt.program for hunt in hunts})):
            self._say(_line(hunt, "also caught") if hunt else f"CAUGHT NOTHING  {program}")
            idle += [] if hunt else [program]
        return idle


def _outcomes(processes: list[Process]) -> Counter[str]:
    return Counter(visit.result.outcome for process in processes for visit in process)


def _line(hunt: Hunt, caught: str = "caught") -> str:
    if hunt.catch:
        cost = f"try {hunt.trials}, {hunt.seconds:.1f} s"
        return f"{caught:14}  {hunt.fault.name} by {hunt.catch.key.case} ({cost}) {text.headline(hunt.catch)[:120]}"
    why = f"fired unnoticed in {hunt.fired} of {hunt.trials} tries" if hunt.fired else "never fired"
    return f"SURVIVED        {hunt.fault.name}: {why}{hunt.aside}"
