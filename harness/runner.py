"""Runs cases on one target. Whatever happens there, each case gets a result, in bounded time."""

import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuvet import config, faulty_library, judge, kernel_log, native, toolchain
from gpuvet.cases import Case, NativeCase, PythonCase
from gpuvet.collectors import Followed, collect
from gpuvet.compiler import nvrtc
from gpuvet.deadlines import Deadlines
from gpuvet.errors import Broken, Lost, UserError
from gpuvet.judge import Judgement
from gpuvet.process import Heard, Process
from gpuvet.result import DRIVER_FAULTS, PROBE, Damage, Facts, Key, Result, printable
from gpuvet.session import Session
from gpuvet.settings import Settings
from gpuvet.trees import cache_tree

LADDER = "bringup/ladder."
_STACK_CLUTTER = re.compile(r'(?<=File ")[^"\n]*/trees/[0-9a-f]{32}/|^Extension modules: .*', re.MULTILINE)


class Runner:
    def __init__(self, name: str, target: config.Target, settings: Settings, folder: Path) -> None:
        """`settings` may be replaced between cases that end their process."""
        self.name = name
        self.settings = settings
        self.session = Session(name, target, Deadlines(settings.timeout_scale), folder, settings.trace_calls)
        self.failed_rungs: dict[str, str] = {}
        self.used: list[str] = []  # the driver calls that the last case made
        self.reached: list[str] = []  # and, in a survey, the faults that would have fired in it
        self.processes = 0
        self._process: Process | None = None
        self._probed: Result | None = None
        self._given_up = ""
        self._suspect = False
        self._builds = native.Builds()

    @property
    def facts(self) -> Facts:
        return printable(self.session.facts)

    def probe(self) -> Result:
        if self._probed is None:
            self._probed = self._supervise(Result(Key(self.name, PROBE), "pass"), self._probe)
            if self._probed.failed:
                self._given_up = f"the probe ended as {self._probed.outcome}: {self._probed.summary}"
        return self._probed

    def prepare(self, cases: Iterable[Case]) -> None:
        """Starts compiling, ahead of need."""
        if not self.probe().failed:
            for case in cases:
                if not any(map(self.session.lacks, case.needs)):
                    self._builds.start(case, self.facts) if isinstance(case, NativeCase) else self._kernels(case)

    def run(self, case: Case, seed: int, following: Case | None = None, round: int = 1) -> Result:
        """`following` is the next case on this target, which may inherit the process."""
        self.probe()
        result = Result(Key(self.name, case.id, round), "pass", seed)
        self.used, self.reached = [], []
        if self._suspect and not self._given_up:
            healthy, note = self.session.restore()
            self._suspect, self._given_up = False, "" if healthy else note
            self.session.kernel_log.take()  # the sick target's lines are no fault of this case
            result.notes += [note] if healthy and note else []
        result = self._supervise(result, lambda: self._case(case, seed, following, result))
        if result.failed:
            result.reproduce = self.settings.reproduce(self.name, seed, case)
        if case.id.startswith(LADDER):
            self.note_rung(result)
        return result

    def note_rung(self, result: Result) -> None:
        rung = result.key.case.removeprefix(LADDER)
        if result.outcome in DRIVER_FAULTS:
            self.failed_rungs[rung] = f"{result.key.case} ended as {result.outcome}: {result.summary}"
        elif result.outcome == "pass":
            self.failed_rungs.pop(rung, None)

    def close(self) -> None:
        self._builds.cancel()
        if self.session.facts.nvrtc:
            nvrtc().cancel()
        self.session.close()

    def _probe(self) -> Judgement:
        return self.session.probe(self._worker(inject=None))

    def _worker(self, inject: str | None) -> Process:
        if self._process is None:
            self._process = self.session.start_worker(inject)
            self.processes += 1
        return self._process

    def _kernels(self, case: PythonCase) -> "Future[Path]":
        return nvrtc().start(case.program.kernels, toolchain.arch(self.session.facts))

    def _obstacle(self, case: Case) -> Judgement | None:
        """Why the case will not be run."""
        if self._given_up:
            return Judgement("blocked", self._given_up.partition("\n")[0])
        for feature in case.needs:
            if why := self.session.lacks(feature):
                if feature in self.settings.require:
                    return Judgement("broken" if feature == "nvcc" else "error", f"--require {feature}, but {why}")
                return Judgement("skip", f"needs {feature}: {why}")
        failed = [self.failed_rungs[rung] for rung in case.after if rung in self.failed_rungs]
        return Judgement("blocked", failed[0]) if failed and not self.settings.no_block else None

    def _case(self, case: Case, seed: int, following: Case | None, result: Result) -> Judgement:
        self.session.kernel_log.faults_declared = False
        if obstacle := self._obstacle(case):
            return obstacle
        if isinstance(case, NativeCase):
            return self._native(case, seed)
        judgement = self._python(case, seed)
        assert self._process
        end = self._process.heard.end or {}
        self.used, self.reached = end.get("used", []), end.get("reached", [])
        result.damage = msgspec.convert(end.get("damage"), Damage | None)
        if judgement.outcome in ("pass", "skip") and not self._shares_process(case, following):
            ending = self.session.finish(self._process)
            self.used = [*self.used, *(self._process.heard.end or {}).get("used", [])]
            self.reached += (self._process.heard.end or {}).get("reached", [])
            return judgement if ending.outcome == "pass" else ending
        return judgement

    def _shares_process(self, case: PythonCase, following: Case | None) -> bool:
        """Decided beforehand, so that a process's exit always belongs to a case that ran in it."""
        if not isinstance(following, PythonCase) or self.settings.isolate == "case" or self._obstacle(following):
            return False
        if case.spec.faults or case.spec.fresh or following.spec.fresh:
            return False
        return self.settings.isolate == "run" or following.program is case.program

    def _python(self, case: PythonCase, seed: int) -> Judgement:
        machine, program, settings = self.session.connect(), case.program, self.settings
        image = machine.ship(cache_tree(self._kernels(case).result()))
        source: tuple[str, list[str]] = program.module, []
        if not program.module:
            folder = machine.ship(program.tree)
            there, *roots = (f"{folder}/{name}".removesuffix("/.") for name in program.in_tree)
            source = there, roots
        process = self._worker(settings.inject)
        self.session.kernel_log.faults_declared = case.spec.faults
        request = {"op": "case", "case": case.id, "seed": seed, "source": source, "function": case.function}
        request |= {"params": case.params, "image": (image, self.session.facts.code), "canary": settings.canary}
        machine.request(process, request | {"memory": settings.memory, "greedy": settings.level == "full"})
        expected = settings.expected.lines(case) if settings.expected else case.expected(seed)  # while the target works
        assert expected
        hung = machine.watch(process, case.spec.timeout, until_exit=False)
        if case.spec.faults:
            self.session.kernel_log.faulted_pids.add(process.pid)
        return judge.worker(process, hung, expected)

    def _native(self, case: NativeCase, seed: int) -> Judgement:
        machine, entry = self.session.connect(), case.executable
        tree, name, expected = self._builds.ready(case, self.facts, seed, self.settings.expected)
        tree, env = faulty_library.plant(self.settings.inject, tree, self.facts)
        folder = machine.ship(tree)
        env |= native.environment(self.session.target, seed)
        self._process = machine.start([f"{folder}/{name}", *entry.args], env, cwd=folder)
        self.processes += 1
        hung = machine.watch(self._process, entry.timeout, until_exit=True)
        self._process.heard.fired = faulty_library.FIRED in self._process.heard.output.text()
        return judge.native(self._process, hung, expected, entry.skip_code)

    def _supervise(self, result: Result, attempt: Callable[[], Judgement]) -> Result:
        session, start, processes = self.session, time.monotonic(), self.processes
        followed = Followed([*session.transport.logs, *session.target.follow])
        try:
            judgement = attempt()
        except (Broken, UserError, OSError) as error:
            summary, *details = str(error).strip().split("\n")
            judgement = Judgement("broken", summary, tuple(details))
        except Lost as error:
            judgement = self._lost(error)
        result.outcome, result.summary, result.details = judgement.outcome, judgement.summary, list(judgement.details)

        if self._process and (result.failed or session.kernel_log.alarmed):
            result.calls = self._process.calls() if result.outcome != "blocked" else []
        if result.outcome in DRIVER_FAULTS or session.kernel_log.alarmed:
            self._gather(result)
        self._retire(result)
        self._judge_kernel_log(result)
        if result.failed and result.outcome != "blocked":
            self._add_followed(result, followed.read())
        self._suspect |= result.outcome in ("hang", "crash", "lost")
        result.seconds, result.processes = round(time.monotonic() - start, 4), self.processes - processes
        return printable(result)

    def _lost(self, error: Lost) -> Judgement:
        if self.session.machine:
            with suppress(Lost):
                self.session.machine.catch_up()
        cause = self.session.transport.cause_of_death() or str(error)
        call = error.call or (self._process and self._process.in_flight())
        said = self.session.machine.link.complaints() if self.session.machine else ""
        return Judgement("lost", f"{cause}{f', last heard of in {call}' if call else ''}", tuple(said.splitlines()))

    def _gather(self, result: Result) -> None:
        """Evidence that killing the process would destroy."""
        session, process = self.session, self._process
        if result.outcome == "hang" and process and session.machine:
            try:
                asked = {"child": process.number, "python": process.worker}
                result.logs["process state"] = session.machine.link.ask("inspect", session.deadlines.kill, **asked)
            except (Broken, Lost) as error:
                result.logs["process state"] = f"[not collected: {error}]"
        env = {"GPUVET_TARGET": self.name, "GPUVET_CASE": result.key.case, "GPUVET_OUTCOME": result.outcome}
        env["GPUVET_PID"] = str(process.pid if process else "")
        for collector in session.target.collectors:
            text = collect(collector, session.machine, session.deadlines.patient_scale, env)
            result.logs[f"collector {collector.name}"] = text

    def _retire(self, result: Result) -> None:
        """Takes what the process said. One that has failed is ended."""
        process, machine = self._process, self.session.machine
        if not process or not machine:
            return
        failed = result.failed or self.session.kernel_log.alarmed
        try:
            if failed and not machine.kill(process):
                result.notes.append(f"process {process.pid} survived SIGKILL, and was left on the target")
        except Lost as error:
            self._suspect = True
            if result.outcome != "lost":
                result.notes.append(f"the target was then lost: {error}")
        heard, process.heard = process.heard, Heard()
        result.lines, result.metrics, result.fired = heard.lines, heard.metrics, heard.fired
        if output := _STACK_CLUTTER.sub("", heard.output.text()).strip():
            result.logs = {"output": output, **result.logs}
        if failed or process.status is not None:
            self._process = None

    def _judge_kernel_log(self, result: Result) -> None:
        findings, text = self.session.kernel_log.take()
        for finding in sorted(findings, key=lambda finding: finding.outcome != "crash"):
            self._suspect |= bool(finding.outcome)
            if finding.outcome and not result.failed:
                result.outcome, result.summary = finding.outcome, finding.text
            elif finding.outcome:
                result.details.append(finding.text)
            else:
                result.notes.append(finding.text)
        if text:
            result.logs["kernel log"] = text
        elif result.outcome in DRIVER_FAULTS and (state := self.session.facts.kernel_log).startswith("not"):
            result.details += [] if self.session.facts.software else [f"kernel log: {state}"]

    def _add_followed(self, result: Result, gained: dict[str, str]) -> None:
        result.logs |= {name: text for name, text in gained.items() if text.strip()}
        if result.outcome == "lost" and (words := kernel_log.last_words("\n".join(result.logs.values()))):
            result.summary += f"; its kernel said: {words}"
