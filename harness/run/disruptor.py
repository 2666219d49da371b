"""The host's part in a disruption: it puts the link on hold, runs the command, and finds the process again."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuvet import progress
from gpuvet.errors import Broken, Lost
from gpuvet.result import Result
from gpuvet.run.judge import Judgement
from gpuvet.run.session import Session
from gpuvet.shell import run_on_host
from gpuvet.suite import disruptions
from gpuvet.suite.cases import Case
from gpuvet.targets.process import Process, how_it_ended
from gpuvet.targets.ssh import scratch_folder
from gpuvet.targets.transport import Refused

_UNNOTICED_SECONDS = 0.05


class Disruptor:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._listed = session.target.disruptions
        # Of the case under way:
        self._due: str | None = None
        self._done: list[str] = []
        self._notes: list[str] = []
        self._logs: dict[str, str] = {}

    def obstacle(self, case: Case) -> Judgement | None:
        name = disruptions.of_case(case)
        return Judgement("skip", self._lacks(name)) if name and name not in self._listed else None

    def answers(self, case: Case, process: Process, required: Sequence[str]) -> dict[str, Callable[..., object]]:
        self._due = disruptions.of_case(case)
        return {
            "disruptions": lambda: list(self._listed),
            "disrupt": lambda name: self._disrupt(name, {"GPUVET_CASE": case.id, "GPUVET_PID": str(process.pid)}),
            "lacking": lambda parts: self._leave_out(parts, required),
        }

    def settle(self, result: Result) -> None:
        """After each case."""
        gap = result.metrics.get("longest_gap")
        if result.outcome == "pass" and self._due and self._due not in self._done:
            result.outcome, result.summary = "broken", f"the disruption {self._due} did not take place"
        elif result.outcome == "pass" and self._done and gap and gap.value < _UNNOTICED_SECONDS:
            result.notes.append(f"no gap reached {_UNNOTICED_SECONDS:g} s: does the command disturb this process?")
        result.notes += self._notes if result.outcome != "skip" else []
        result.logs |= self._logs if result.failed else {}
        self._due, self._done, self._notes, self._logs = None, [], [], {}

    def _lacks(self, name: str) -> str:
        if not self._listed:
            return "the target lists no disruptions; they go in [targets.NAME.disruptions]"
        return f"the target has no disruption {name}; it has {', '.join(self._listed)}"

    def _leave_out(self, parts: dict[str, list[str]], required: Sequence[str]) -> list[str]:
        """Of the parts of a case's state, each with the features that it needs, those that the device lacks."""
        lacks = self._session.lacks
        for feature in (feature for needs in parts.values() for feature in needs if feature in required):
            if why := lacks(feature):
                raise Broken(f"--require {feature}, but {why}")
        if lacking := [part for part, needs in parts.items() if any(map(lacks, needs))]:
            self._notes.append(f"not checked, since the device lacks them: {', '.join(lacking)}")
        return lacking

    def _disrupt(self, name: str, env: dict[str, str]) -> dict[str, object]:
        if not (disruption := self._listed.get(name)):
            return {"skip": self._lacks(name)}
        session, machine = self._session, self._session.connect()
        seconds = disruption.timeout * session.deadlines.patient_scale
        to_return = session.target.recover_timeout * session.deadlines.patient_scale
        progress.say(f"{session.name}: the disruption {name} may take {seconds:g} s")
        machine.hold(seconds + to_return + session.deadlines.silence)
        try:
            if disruption.command:
                self._run(name, disruption.command, seconds, env)
            else:
                session.transport.disrupt(name, seconds)
        except Refused as refusal:
            machine.resume(to_return)
            self._notes.append(why := f"QEMU cannot {name} this guest: {refusal}")
            return {"skip": why}
        except (Broken, OSError) as error:
            session.needs_health_check = True
            try:
                machine.resume(min(to_return, session.deadlines.silence))
            except Lost as loss:
                self._notes.append(f"the target was then lost: {loss}")
            raise Broken(f"the disruption {name} failed: {error}") from None
        try:
            missed = machine.resume(to_return)
        except Lost as loss:
            raise Lost(f"after the disruption {name}, {loss}") from None
        self._done.append(name)
        return {"missed": missed}

    def _run(self, name: str, command: str, seconds: float, env: dict[str, str]) -> None:
        with scratch_folder() as folder:
            script = Path(folder, "on-target")
            script.write_text(f'#!/bin/sh\nexec {shlex.join(self._session.transport.shell(Path(folder)))} "$*"\n')
            script.chmod(0o700)
            env = env | {"GPUVET_TARGET": self._session.name, "GPUVET_DISRUPTION": name}
            status, output = run_on_host(command, seconds, env | {"GPUVET_ON_TARGET": str(script)})
        if output := output.strip():
            self._logs[f"disruption {name}"] = output
        if status != 0:
            ending = f"did not end in {seconds:g} s" if status is None else how_it_ended(status)
            last = output.rpartition("\n")[2][-300:]
            raise Broken(f"its command {ending}{f': {last}' if last else ''}")
