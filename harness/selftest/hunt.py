"""`gpuvet selftest`: shows that the suite is quiet on a sound driver, and that it notices each injected fault."""

import difflib
import fnmatch
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.guest_runner.faults import FAULTS, Fault, generic
from gpuvet.guest_runner.software import SoftwareDriver
from gpuvet.reports import text
from gpuvet.reports.groups import grouped
from gpuvet.run import sharing
from gpuvet.run.runner import LADDER, Runner
from gpuvet.run.settings import Settings
from gpuvet.selftest import functions
from gpuvet.selftest.claims import Claim, claims, covering
from gpuvet.selftest.trials import Hunt, Process, Trials, shares
from gpuvet.suite.cases import Case

_ASKS_FREE_MEMORY = "cuMemGetInfo"  # other jobs would blur its readings


class Choice(NamedTuple):
    faults: list[Fault]
    functions: list[str]  # whose `covers=` to prove


def choose(names: Sequence[str]) -> Choice:
    """Each name is a fault's or a function's, and may hold `*`. None means all."""
    known = [*FAULTS, *functions.everything()]
    for name in names:
        if not fnmatch.filter(known, name):
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else "`gpuvet selftest --list` names them"
            raise UserError(f"{name} is not a fault or a function; {hint}")
    chosen = dict.fromkeys(match for name in names or ["*"] for match in fnmatch.filter(known, name))
    return Choice([FAULTS[name] for name in chosen if name in FAULTS], [name for name in chosen if name not in FAULTS])


def listing(choice: Choice, named: bool) -> Iterator[str]:
    """Generic faults are so many that they are listed only for functions that were named."""
    faults = choice.faults + [fault for name in choice.functions if named for fault in generic.of(name).values()]
    width = max(len(fault.name) for fault in (*FAULTS.values(), *faults))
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
    for process in processes if fault.history else _by_program(processes):
        firing = [visit for visit in process if fault.name in visit.reached]
        if fault.accounting:
            firing = [visit for visit in firing if _ASKS_FREE_MEMORY in visit.result.functions]
        if firing:
            visits = process if fault.history else firing
            elsewhere = not any(visit.case.id.startswith(f"{fault.area}/") for visit in firing)
            # A process's first case also paid for starting it, which every trial pays alike.
            seconds = sum(visit.result.seconds for visit in visits if visit is not process[0])
            found.append((elsewhere, seconds, [visit.case for visit in visits]))
    return [cases for *_, cases in sorted(found, key=lambda trial: trial[:2])]


def _by_program(processes: Iterable[Process]) -> list[Process]:
    return [list(own) for each in processes for _, own in itertools.groupby(each, lambda visit: visit.case.program)]


class Selftest:
    def __init__(
        self, name: str, target: config.Target, seed: int, jobs: int, folder: Path, say: Callable[[str], None]
    ) -> None:
        self._name, self._seed, self._say = name, seed, say
        self._trials = Trials(name, target, seed, jobs, folder)

    def close(self) -> None:
        self._trials.close()

    def prove(self, cases: list[Case], choice: Choice, every_program: bool) -> bool:
        """Whether the clean run was quiet, no fault survived and, if asked, every program caught one."""
        runner = self._trials.runner()
        probe = runner.probe()
        self._say("\n".join(text.describe(self._name, runner.facts)))
        if probe.failed:
            return self._verdict(False, f"the probe ended as {text.headline(probe)}")
        ladder, covers = [case for case in cases if case.id.startswith(LADDER)], covering(cases)
        if not choice.faults:
            wanted = {case for function in choice.functions for case in covers.get(function, ())}
            cases = [case for case in cases if case in wanted]
        runner.prepare([*ladder, *cases])
        processes = self._clean_run(ladder)
        if _outcomes(processes).keys() - {"pass"}:
            return self._verdict(False, "bring-up failed with no fault injected")
        processes += self._clean_run([case for case in cases if case not in ladder])
        outcomes = _outcomes(processes)
        alarms = outcomes.total() - outcomes["pass"] - outcomes["skip"] - outcomes[text.DEFECT]
        self._say(f"clean run: {outcomes['pass']} pass, {outcomes['skip']} skip, {alarms} alarms")
        # A case that fails by itself proves nothing by failing again.
        processes = [[visit for visit in process if not visit.result.failed] for process in processes]
        processes = [process for process in processes if process]

        hunts, parts, problems = list[Hunt](), list[str](), list[str]()
        if alarms:
            problems.append(f"{alarms} alarms with no fault injected")
        if choice.faults:
            hunts += self._hunt_faults(choice.faults, processes, parts)
        if choice.functions:
            hunts += self._prove_functions({name: covers.get(name, []) for name in choice.functions}, processes, parts)
        if survivors := dict.fromkeys(hunt.fault.name for hunt in hunts if not hunt.catch):
            problems.append(f"survivors: {' '.join(survivors)}")
        if every_program and (idle := self._hunt_by_program(hunts, processes)):
            problems.append(f"caught nothing: {' '.join(idle)}")
        elif every_program:
            parts.append("every program that ran caught one")
        return self._verdict(bool(hunts) and not problems, "; ".join([*parts, *problems]))

    def _verdict(self, good: bool, summary: str) -> bool:
        if self._trials.runner().facts.software:
            self._say(text.SOFTWARE)
        self._say(f"{'PASS' if good else 'FAIL'}: {summary}; seed {self._seed}")
        return good

    def _clean_run(self, cases: list[Case]) -> list[Process]:
        """In the processes that a default run has, since a fault that counts calls strikes where they have led."""
        runnable = grouped(cases, lambda case: not self._trials.runner().obstacle(case))
        groups = [*sharing.processes(Settings().isolate, runnable.get(True, [])), runnable.get(False, [])]
        processes = [process for found in self._trials.each(self._trials.survey, groups) for process in found]
        for case, result, _ in itertools.chain(*processes):
            if result.failed:
                self._say(f"{'not used' if result.defects else 'ALARM':16}{case.id} {text.headline(result)}")
        return processes

    def _hunt_faults(self, faults: list[Fault], processes: list[Process], summary: list[str]) -> list[Hunt]:
        def hunt_for(fault: Fault) -> Hunt:
            return self._trials.hunt(fault, trials(fault, processes))

        excused = {fault.name: why for fault in faults if (why := inapplicable(fault, self._trials.runner()))}
        for name, why in excused.items():
            self._say(f"not applicable  {name}: {why}")
        faults = [fault for fault in faults if fault.name not in excused]
        together = sorted((fault for fault in faults if not fault.accounting), key=lambda fault: not fault.stalls)
        alone = (fault for fault in faults if fault.accounting)
        hunts = []
        for hunt in itertools.chain(self._trials.each(hunt_for, together), map(hunt_for, alone)):
            hunts.append(hunt)
            self._say(hunt.line())
        caught = sum(bool(hunt.catch) for hunt in hunts)
        summary += [f"{caught} of {len(hunts)} faults caught", f"{len(excused)} not applicable"]
        return hunts

    def _prove_functions(
        self, covers: dict[str, list[Case]], processes: list[Process], summary: list[str]
    ) -> list[Hunt]:
        passed = {case: result for case, result, _ in itertools.chain(*processes) if result.outcome == "pass"}

        def prove(claim: Claim) -> Hunt | None:
            """None if there was nothing to ignore: flags may have to be zero."""
            cases, missed = sorted(claim.cases, key=lambda case: passed[case].seconds), None
            again = []
            for fault in claim.faults:
                if (hunt := self._trials.hunt_quickly(fault, cases)).catch:
                    return hunt
                if hunt.fired or ":ignores-" not in fault.name or not all(map(shares, cases)):
                    again.append(fault)
            for fault in again:
                if (hunt := self._trials.hunt(fault, [cases])).catch:
                    return hunt
                missed = missed or (hunt if hunt.fired or ":ignores-" not in fault.name else None)
            return missed

        def reads_free_memory(claim: Claim) -> bool:
            return any(_ASKS_FREE_MEMORY in passed[case].functions for case in claim.cases)

        ran = {
            function: own for function, cases in covers.items() if (own := [case for case in cases if case in passed])
        }
        for function in covers.keys() - ran.keys():
            why = functions.UNCHECKED.get(function) or (
                "its checks did not pass here" if covers[function] else "no check"
            )
            self._say(f"not tried       {function}: {why}")
        every = [claim for function, cases in ran.items() for claim in claims(function, cases)]
        together = self._trials.each(prove, itertools.filterfalse(reads_free_memory, every))
        hunts = []
        for hunt in filter(None, itertools.chain(together, map(prove, filter(reads_free_memory, every)))):
            hunts.append(hunt)
            self._say(hunt.line())
        proven = ran.keys() - {hunt.fault.calls[0] for hunt in hunts if not hunt.catch}
        accepted = proven & functions.ACCEPTED.keys()
        summary.append(f"of {len(covers)} functions, {len(proven - accepted)} proven and {len(accepted)} only accepted")
        return hunts

    def _hunt_by_program(self, hunts: list[Hunt], processes: list[Process]) -> list[str]:
        """Tries faults on each program that has caught none yet. Gives those that still have not."""
        # A stall or a canary would be caught whatever the program checked.
        faults = [hunt.fault for hunt in hunts if not (hunt.fault.stalls or hunt.fault.canary or hunt.fault.accounting)]
        faults = [fault for fault in faults if fault.name in FAULTS]
        faults.sort(key=lambda fault: (fault.silent, -len(trials(fault, processes))))

        def hunt_in(program: str) -> tuple[str, Hunt | None]:
            own = [process for process in _by_program(processes) if process[0].case.program.id == program]
            tried = (self._trials.hunt(fault, trials(fault, own)) for fault in faults)
            return program, next((hunt for hunt in tried if hunt.catch), None)

        ran = {visit.case.program.id for process in processes for visit in process if visit.result.outcome == "pass"}
        idle = []
        for program, hunt in self._trials.each(hunt_in, sorted(ran - {hunt.program for hunt in hunts})):
            self._say(hunt.line("also caught") if hunt else f"CAUGHT NOTHING  {program}")
            idle += [] if hunt else [program]
        return idle


def _outcomes(processes: list[Process]) -> Counter[str]:
    return Counter(text.outcome(visit.result) for process in processes for visit in process)
