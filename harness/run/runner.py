"""Runs cases on one target. Whatever happens there, each case gets a result, in bounded time."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO

import msgspec

from gpuvet import config
from gpuvet.errors import Broken, Lost, UserError
from gpuvet.guest_runner.api import trace
from gpuvet.guest_runner.api.entry import NO_LOOKUP
from gpuvet.result import PROBE, Damage, Facts, Key, Result, printable
from gpuvet.run import evidence, expect, judge, native, printf_log, requests, sharing
from gpuvet.run.collectors import Followed
from gpuvet.run.defects import Symptoms
from gpuvet.run.disruptor import Disruptor
from gpuvet.run.hangs import Hangs
from gpuvet.run.judge import Judgement
from gpuvet.run.neighbour import Neighbour
from gpuvet.run.recovery import Recovery
from gpuvet.run.rungs import Failure, Rungs
from gpuvet.run.session import Session
from gpuvet.run.settings import Settings
from gpuvet.shim.build import FIRED
from gpuvet.signals import time_limit
from gpuvet.suite.cases import Case, NativeCase, PythonCase
from gpuvet.targets.deadlines import Deadlines
from gpuvet.targets.process import Process
from gpuvet.targets.trees import cache_tree
from gpuvet.toolchain.nvrtc import nvrtc

LADDER = "bringup/ladder."
_AHEAD = 32  # cases. The briefest then take as long as a round trip of 50 ms


class Runner:
    def __init__(self, name: str, target: config.Target, settings: Settings, folder: Path) -> None:
        """`settings` may be replaced between cases that end their process."""
        self.name = name
        self.settings = settings
        self.session = Session(name, target, Deadlines(settings.timeout_scale), folder, settings.trace_calls)
        self.rungs = Rungs()
        self.reached: list[str] = []  # in a survey, the faults that would have fired in the last case
        self.processes = 0
        self.patient = False  # whether a function that has hung before still gets the whole time limit
        self.history: list[PythonCase] = []  # the cases of the last one's process, up to that one
        self._process: Process | None = None
        self._served: list[PythonCase] = []  # by that process
        self._sends_ahead = False  # in the case under way
        self._longest_call = 0.0  # likewise
        self._symptoms: Symptoms | None = None  # of known defects, in the case under way
        self._probed: Result | None = None
        self._given_up = ""
        self.folder = folder
        self._recovery = Recovery(self.session)
        self._hangs = Hangs(self.session.deadlines)
        self._builds = native.Builds()
        self._neighbour = Neighbour(self.session, folder)
        self._disruptor = Disruptor(self.session)

    @property
    def facts(self) -> Facts:
        """A copy that is fit to print. It is too dear to make for each case."""
        return printable(self.session.facts)

    def probe(self) -> Result:
        if not self._probed:
            self._probed = self.take_probe(self._supervise(Result(Key(self.name, PROBE), "pass"), self._probe))
            self.session.idle_process, self._process = self._process, None  # only --keep-open leaves one
            if not self._probed.failed:  # the cases still run on a target that is not what it should be
                expect.judge(self._probed, self.session.target.expect, self.facts)
        return self._probed

    def take_probe(self, result: Result) -> Result:
        """Lets this result stand as the probe's. If it failed, every case is blocked."""
        self._probed = result
        if result.failed:
            self._given_up = f"the probe ended as {result.outcome}: {result.summary}"
        return result

    def prepare(self, cases: Iterable[Case]) -> None:
        """Starts compiling, and importing on the target, ahead of need."""
        self.probe()
        runnable = [case for case in cases if not self.obstacle(case)]
        for case in runnable:
            if isinstance(case, NativeCase):
                self._builds.start(case, self.facts)
            else:
                requests.kernels(self.session, self.settings, case)
        modules = list(dict.fromkeys(case.program.module for case in runnable if case.program.module))
        if modules[1:] and self.session.machine:
            self.session.machine.import_ahead(modules[1:])  # the first worker is about to import the first

    def run(
        self, case: Case, seed: int, following: Case | None = None, round: int = 1, later: Iterable[Case] | None = None
    ) -> Result:
        """`following` is the next case on this target, which may inherit the process. The `later` ones come after it.

        If they are given, all of these may be started early, with this seed and these settings.
        """
        self.probe()
        result = Result(Key(self.name, case.id, round), "pass", seed)
        result.covers = list(case.spec.covers) if isinstance(case, PythonCase) else []
        self.reached, self.history, self._longest_call = [], [], 0
        self.recover(result.notes)
        self.session.kernel_log.faults_declared = False
        if obstacle := self.obstacle(case):
            waiting, self._process = self._process, None  # it is for the next case that can run
            result = self._supervise(result, lambda: obstacle)
            self._process = waiting
        else:
            coming = chain([following], later or ()) if following else ()
            self._sends_ahead = later is not None and not case.id.startswith(LADDER)
            result = self._run(case, (each for each in coming if not self.obstacle(each)), result)
        if result.failed:
            result.reproduce = self.settings.reproduce(self.name, seed, case)
        if case.id.startswith(LADDER):
            self.rungs.note(result)
        self._hangs.note(result, self._longest_call)
        return result

    def recover(self, notes: list[str]) -> str:
        """Checks the target's health if that is in doubt, and notes what it took. Gives why it cannot be used."""
        if self.session.needs_health_check and not self._given_up:
            healthy, note = self._recovery.restore()
            self._given_up = "" if healthy else note
            self.session.kernel_log.take()  # what the target logged before it recovered is no fault of the next case
            notes += [note] if healthy and note else []
        return self._given_up

    def ready(self, case: NativeCase, seed: int) -> native.Ready:
        return self._builds.ready(case, self.session, seed, self.settings)

    def end_process(self) -> None:
        """Kills one that was left open for a case that will not come."""
        if self._process and self.session.machine:
            self.session.machine.kill(self._process)
        self._process = None

    def start_afresh(self) -> None:
        """As end_process(), but a target that is lost meanwhile is left for the next case to recover."""
        try:
            self.end_process()
        except Lost:
            self.session.needs_health_check = True

    def close(self) -> None:
        self._builds.cancel()
        if self.session.facts.nvrtc:
            nvrtc().cancel()
        try:
            self._neighbour.close()
        finally:
            self.session.close()

    def _probe(self) -> Judgement:
        """In a process of its own, so that one exits with no context and the ladder opens the driver again."""
        process = self._worker(inject=None)
        judgement = self.session.probe(process)
        if (judgement.outcome == "pass" or judgement.call == NO_LOOKUP) and not self.session.survey(process):
            # A lookup that crashes is the failure of the cases about lookups, and must not block the others.
            self.end_process()
            judgement = self.session.probe(process := self._worker(inject=None))
        return judgement if judgement.outcome != "pass" or self.settings.keep_open else self.session.finish(process)

    def _worker(self, inject: str | None) -> Process:
        if self._process is None:
            self._process = self.session.start_worker(inject)
            self.processes, self._served = self.processes + 1, []
        return self._process

    def obstacle(self, case: Case) -> Judgement | None:
        """Why the case will not be run."""
        if self._given_up:
            return Judgement("blocked", self._given_up.partition("\n")[0])
        if obstacle := self._disruptor.obstacle(case):
            return obstacle
        for feature in case.needs:
            if why := self.session.lacks(feature):
                if feature in self.settings.require:
                    return Judgement("broken" if feature == "nvcc" else "error", f"--require {feature}, but {why}")
                return Judgement("skip", f"needs {feature}: {why}")
        if isinstance(case, NativeCase) and (why := native.foreign_cpu(case, self.facts)):
            return Judgement("broken" if "nvcc" in set(case.needs) & set(self.settings.require) else "skip", why)
        # A Python case runs until it comes to a barred function. What a native one calls cannot be seen.
        stops = [why for why, barred in self._failed_rungs(case) if not barred or isinstance(case, NativeCase)]
        return Judgement("blocked", stops[0]) if stops else None

    def _failed_rungs(self, case: Case) -> list[Failure]:
        return [] if self.settings.no_block else self.rungs.among(case.after)

    def _run(self, case: Case, coming: Iterable[Case], result: Result) -> Result:
        if self._process and self._process.ahead and self._process.ahead[0] != case.id:
            with suppress(Lost):
                self.end_process()
        if isinstance(case, NativeCase):
            return self._supervise(result, lambda: self._native(case, result.seed))
        heirs = self._heirs(case, coming)
        heir = next(heirs, None)

        def outlives() -> bool:
            return bool(heir and sharing.outlives(result, case, heir)) and not self.session.target.collectors

        attempt = functools.partial(self._case, case, heir, heirs, result)
        return self._supervise(result, attempt, case.outlives_wrong, None if case.outlives_wrong else outlives)

    def _heirs(self, case: PythonCase, coming: Iterable[Case]) -> Iterator[PythonCase]:
        """Those that will inherit its process in turn. This is decided beforehand, so that a process's exit always
        belongs to a case that ran in it."""
        first = self._served[0] if self._process and self._served else case
        for following in coming:
            if not (
                isinstance(following, PythonCase) and sharing.allowed(self.settings.isolate, first, case, following)
            ):
                return
            yield (case := following)

    def _case(
        self, case: PythonCase, heir: PythonCase | None, later: Iterator[PythonCase], result: Result
    ) -> Judgement:
        with self._trace_file(result) as file:
            judgement = self._python(case, result.seed, file, chain([heir], later) if heir else ())
            assert self._process
            end = self._process.said.end or {}
            self.reached = end.get("reached", [])
            result.damage = msgspec.convert(end.get("damage"), Damage | None)
            goes_on = self._process.status is None and heir
            if self._process.ahead and not goes_on:  # the run was cut short, and the process has run on
                self._process.finishing = True
                self.session.connect().kill(self._process)
            elif (judgement.outcome in ("pass", "skip") or end.get("tidy")) and not goes_on:
                ending = self.session.finish(self._process)
                self.reached += (self._process.said.end or {}).get("reached", [])
                return judgement if ending.outcome == "pass" else ending
            return judgement

    @contextmanager
    def _trace_file(self, result: Result) -> Iterator[IO[str] | None]:
        if not (self.settings.trace_calls or self.settings.record):
            yield None
            return
        _, case, round = result.key
        result.trace = f"{self.folder.name}/traces/{case}{f'#{round}' if round > 1 else ''}.jsonl"
        path = self.folder.parent / result.trace
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            print(trace.header(case=case, seed=result.seed), file=file)
            try:
                yield file
            finally:
                if self._process:
                    self._process.trace = None

    def _tidy(self, process: Process) -> None:
        try:
            if not self.session.tidy(process):
                self.end_process()
        except Lost:
            self.session.needs_health_check, self._process = True, None

    def _request(self, case: PythonCase, seed: int) -> dict[str, object]:
        barred = {name: why for why, names in self._failed_rungs(case)[::-1] for name in names}
        return requests.for_case(self.session, self.settings, case, seed, barred)

    def _send_ahead(self, process: Process, heirs: Iterable[PythonCase], seed: int) -> None:
        """So that the worker need not wait for the host, or the network, between cases."""
        machine = self.session.connect()
        for case in islice(heirs, len(process.ahead), min(_AHEAD, len(self._served))):  # few, where many fail
            build = requests.kernels(self.session, self.settings, case)
            built = build.done() and not build.exception() and machine.is_known_to_have(cache_tree(build.result()))
            if not built or not sharing.leaves_no_trace(case) or case.spec.faults:
                return
            machine.request_ahead(process, case.id, self._request(case, seed))

    def _python(
        self, case: PythonCase, seed: int, trace_file: IO[str] | None, heirs: Iterable[PythonCase]
    ) -> Judgement:
        machine, settings = self.session.connect(), self.settings
        request = None if self._process and self._process.ahead else self._request(case, seed)
        process = self._worker(settings.inject)
        process.trace, self.history = trace_file, self._served
        self._served.append(replace(case, params={}))  # a fuzzer's are large
        process.answers = {
            "quota": functools.partial(expect.quota, self.session.target.expect),
            "neighbour": functools.partial(self._neighbour.answer, case, seed, settings),
            **self._disruptor.answers(case, process, settings.require),
        }
        server = Followed(filter(None, [self.session.target.printf_log]))
        self.session.kernel_log.faults_declared = case.spec.faults
        if request:
            machine.request(process, request)
        else:
            process.ahead.popleft()
        if self._sends_ahead and len(process.ahead) < _AHEAD // 2 and not trace_file and self.session.may_run_ahead():
            self._send_ahead(process, heirs, seed)
        with time_limit(case.spec.timeout * self.session.deadlines.patient_scale, "the oracle"):  # as the target works
            expected = (settings.expected and settings.expected.lines(case)) or case.expected(seed)
        brief = bool(case.program.module) and settings.level != "full" and not self.patient
        hung = machine.watch(process, case.spec.timeout, until_exit=False, sooner=self._hangs.limit if brief else None)
        self._longest_call = process.said.longest_call
        if case.spec.faults:
            self.session.kernel_log.faulted_pids.add(process.pid)
        expected, lines = judge.values(process.said, expected)
        self._symptoms = symptoms = Symptoms(case.id, expected, lines, process.said)
        judgement = symptoms.unexcused(judge.worker(process, hung, expected, symptoms.lines))
        unprinted = (process.said.end or {}).get("unprinted")
        return printf_log.judge(judgement, unprinted, server) if unprinted else judgement

    def _native(self, case: NativeCase, seed: int) -> Judgement:
        machine, entry = self.session.connect(), case.executable
        argv, env, folder, expected = self.ready(case, seed)
        if native.is_native(fault := self.settings.inject):
            # The path is relative because LD_PRELOAD cannot hold a space.
            library, folder = native.shim("faults", self.session), folder or machine.about["trees"]
            preload = f"./{os.path.relpath(library, folder)} {env.get('LD_PRELOAD', self.facts.preload)}"
            env |= {"GPUVET_FAULT": str(fault), "LD_PRELOAD": preload.strip()}
        self.session.kernel_log.faults_declared = entry.faults
        self._process = machine.start(argv, env, cwd=folder, patterns=[*entry.must_match, *entry.must_not_match])
        self.processes += 1
        hung = machine.watch(self._process, entry.timeout, until_exit=True)
        if entry.faults:
            self.session.kernel_log.faulted_pids.add(self._process.pid)
        self._process.said.fired = FIRED in self._process.said.output.text()
        return judge.native(self._process, hung, expected, entry)

    def _supervise(
        self,
        result: Result,
        attempt: Callable[[], Judgement],
        spare: bool = False,
        outlives: Callable[[], bool] | None = None,
    ) -> Result:
        """After a failure the process lives on if it is to be spared, or if it `outlives` it and tidies up."""
        session, start, processes = self.session, time.monotonic(), self.processes
        followed = Followed([*session.transport.logs, *session.target.follow])
        try:
            judgement = attempt()
        except (Broken, UserError, OSError) as error:
            judgement = judge.broken(error)
        except Lost as error:
            judgement = evidence.judge_loss(session, self._process, error)
        evidence.record(result, judgement)
        end = (self._process and self._process.said.end) or {}
        tidy = result.outcome == end.get("outcome") and bool(end.get("plain") and outlives and outlives())
        spare = tidy or (spare and result.outcome == "wrong" and bool(self._process and self._process.said.lines))
        spare |= bool(self.settings.fault) and result.outcome in ("wrong", "error")
        spare |= result.outcome == "blocked" and bool(end.get("tidy"))
        evidence.complete(result, session, self._process, followed, spare)
        spare = spare and result.outcome in ("wrong", "error", "blocked") and not session.needs_health_check
        if self._process and ((result.failed and not spare) or self._process.finishing):
            self._process = None
        if self._process and tidy:
            self._tidy(self._process)
        self._neighbour.settle(result)
        self._disruptor.settle(result)
        if self._symptoms:
            self._symptoms.settle(result, session.facts, self.settings.strict)
            self._symptoms = None
        result.seconds, result.processes = round(time.monotonic() - start, 4), self.processes - processes
        result.time = round(time.time(), 1)
        return printable(result)
