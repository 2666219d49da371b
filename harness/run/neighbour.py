"""The other tenant of a target's GPU. programs/support/neighbour.py is its other end, in both processes."""

import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuvet import config
from gpuvet.errors import Broken, Lost, UserError
from gpuvet.result import Result
from gpuvet.run import evidence, expect, judge, requests
from gpuvet.run.collectors import Followed
from gpuvet.run.judge import Judgement
from gpuvet.run.recovery import Recovery
from gpuvet.run.session import Session
from gpuvet.run.settings import Settings
from gpuvet.suite.cases import PythonCase
from gpuvet.targets.process import Process

_SERVE = {"source": ("gpuvet.programs.support.neighbour", []), "function": ("serve", 0)}
_STATUSES = {"exit": 0, "kill": -signal.SIGKILL}
_POLL = 0.1
_BLAME = ("outcome", "calls", "failed_call", "failed_function", "failed_status")


class _Over(Exception):
    """The neighbour cannot go on. It takes the judgement."""


class _Tenant:
    """The neighbour's process in one case."""

    def __init__(self, session: Session, case: PythonCase, seed: int, settings: Settings, script: object) -> None:
        self._session, self._machine = session, session.connect()
        self._timeout = case.spec.timeout / 2  # for a step, so that its hang is not taken for the case's own
        self._status: int | None = None  # with which it is due to end
        plain = replace(settings, canary=False, fault=None, record=None)
        request = requests.for_case(session, plain, case, seed, {}) | _SERVE | {"params": {"script": script}}
        session.kernel_log.faults_declared = case.spec.faults
        self.process = session.start_worker(settings.inject)
        self.process.setup["setup"]["trace"] = False  # it would wait for a host that is attending to the case
        self._machine.request(self.process, request)
        self._since = time.monotonic()

    def tell(self, message: object) -> None:
        self._send({"message": message})

    def end(self, by: str) -> None:
        self._status, self._since = _STATUSES[by], time.monotonic()
        if by == "kill":  # Machine.kill() would wait, and the case is to work meanwhile
            self._machine.link.send("kill", child=self.process.number)
        else:
            self._send({})

    def ready(self) -> bool:
        process = self.process
        self._machine.catch_up()
        if process.asked and process.asked[0][0] == "quota":
            process.asked.pop(0)
            self._send(dict(expect.quota(self._session.target.expect)))
        return self._has_news() or bool(self._overdue())

    def hear(self) -> object:
        process = self.process
        while not self.ready():
            self._machine.wait(self._has_news, _POLL)
        if process.status is None and process.asked:
            return process.asked.pop(0)[1]["value"]
        if process.status is not None and process.status == self._status:
            return process.how_it_ended()
        raise _Over(judge.worker(process, None if self._has_news() else self._overdue(), []))

    def _send(self, message: dict[str, Any]) -> None:
        self._machine.reply(self.process, message)
        self._since = time.monotonic()

    def _has_news(self) -> bool:
        process = self.process
        return bool(process.asked or process.said.end or process.said.flooded or process.status is not None)

    def _overdue(self) -> str | None:
        return self._machine.deadlines.overdue(
            self._timeout, time.monotonic() - self._since, self.process.seconds_in_call()
        )


class Neighbour:
    """With no `neighbour`, the other tenant is a second process in the target's own session."""

    def __init__(self, session: Session, folder: Path) -> None:
        self._own, self._folder = session, folder
        self._name = f"the neighbour {session.target.neighbour or '(a second process)'}"
        self._session = None if session.target.neighbour else session
        self._recovery: Recovery | None = None
        self._unusable = ""  # why, once it is known
        # Of the case under way:
        self._tenant: _Tenant | None = None
        self._over: Judgement | None = None
        self._note = ""  # what limits the meaning of a pass
        self._followed = Followed([])

    def answer(self, case: PythonCase, seed: int, settings: Settings, op: str, **details: Any) -> object:
        """Serves a program's `gpu._ask("neighbour", ...)`. An answer with no value means that it cannot go on."""
        try:
            if op == "start":
                self._start(case, seed, settings, **details)
                return {"value": None}
            return {"value": getattr(self._tenant, op)(**details)}
        except (_Over, Broken, Lost, UserError, OSError) as error:
            if isinstance(error, Lost) and self._session is self._own:
                raise
            self._over = self._judge(error)
            return {}

    def settle(self, result: Result) -> None:
        """After each case: ends its neighbour, and adds what became of that to the result."""
        if not (self._tenant or self._over):
            return
        theirs = self._dismiss(result)
        result.fired |= theirs.fired
        result.logs |= {f"the neighbour's {title}": text for title, text in theirs.logs.items()}
        result.notes += [f"{self._name}: {note}" for note in theirs.notes]
        if result.failed:
            result.details += [f"{self._name}: {theirs.outcome}: {theirs.summary}"] if theirs.failed else []
        elif theirs.outcome != "pass":
            result.summary, result.details = f"{self._name}: {theirs.summary}", theirs.details
            for field in _BLAME:
                setattr(result, field, getattr(theirs, field))
            result.functions = sorted({*result.functions, *theirs.functions})
        elif result.outcome == "pass" and self._note:
            result.notes.append(self._note)
        self._tenant, self._over, self._note = None, None, ""

    def close(self) -> None:
        """After the last."""
        if self._session and self._session is not self._own:
            self._session.close()

    def _start(self, case: PythonCase, seed: int, settings: Settings, uuid: str, script: object) -> None:
        alone = not self._own.target.neighbour
        session = self._own if alone else self._reach(settings)
        for feature in (*case.needs, "second_context") if alone else case.needs:
            if why := session.lacks(feature):
                required = feature in settings.require
                raise _Over(Judgement("error" if required else "skip", f"needs {feature}: {why}"))
        self._followed = Followed([] if alone else [*session.transport.logs, *session.target.follow])
        self._tenant = _Tenant(session, case, seed, settings, script)
        theirs = self._tenant.hear()
        if case.spec.faults:
            session.kernel_log.faulted_pids.add(self._tenant.process.pid)
        if alone:
            self._note = "the target names no neighbour, so the other tenant was a second process on it"
        elif not (uuid and uuid == theirs):  # no failure: each slice of a GPU may have its own
            uuids = f"its UUID is {theirs or 'unknown'}, and the target's {uuid or 'unknown'}"
            self._note = f"nothing shows that {self._name} is on the same GPU: {uuids}"
        self._tenant.tell(None)

    def _reach(self, settings: Settings) -> Session:
        """The named neighbour's session, probed and healthy. One that cannot be had is not tried again."""
        if not self._unusable:
            try:
                self._unusable = self._restore() if self._session else self._open(settings)
            except (Broken, Lost, UserError, OSError) as error:
                self._unusable = str(error)
        if self._unusable:
            raise Broken(f"it cannot be used: {self._unusable}")
        assert self._session
        self._session.kernel_log.take()  # what was logged between its cases is no fault of this one
        return self._session

    def _open(self, settings: Settings) -> str:
        name, folder = str(self._own.target.neighbour), self._folder / "neighbour"
        target = config.load(settings.config).target(name)
        folder.mkdir(parents=True, exist_ok=True)
        session = self._session = Session(name, target, self._own.deadlines, folder, trace=False)
        session.kernel_log.name = self._own.kernel_log.name  # both may read one kernel's log
        self._recovery = Recovery(session)
        judgement = session.probe(process := session.start_worker())
        judgement = session.finish(process) if judgement.outcome == "pass" else judgement
        session.connect().kill(process)
        return "" if judgement.outcome == "pass" else f"its probe ended as {judgement.outcome}: {judgement.summary}"

    def _restore(self) -> str:
        assert self._session and self._recovery
        healthy, note = self._recovery.restore() if self._session.needs_health_check else (True, "")
        return "" if healthy else note

    def _judge(self, error: Exception) -> Judgement:
        if isinstance(error, _Over):
            return Judgement(*error.args[0])
        if isinstance(error, Lost):
            assert self._session
            return evidence.judge_loss(self._session, self._process, error)
        return judge.broken(error)

    @property
    def _process(self) -> Process | None:
        return self._tenant.process if self._tenant else None

    def _dismiss(self, result: Result) -> Result:
        """Ends its process, and gives the result that it would have as a case of its own."""
        tenant, theirs = self._tenant, Result(result.key, "pass")
        if tenant and tenant.process.status is None and not self._over and result.outcome == "pass":
            try:
                tenant.end("exit")
                tenant.hear()
            except (_Over, Lost) as error:
                self._over = self._judge(error)
        evidence.record(theirs, self._over or Judgement("pass"))
        if self._session and not self._unusable:
            evidence.complete(theirs, self._session, self._process, self._followed)
            with suppress(Lost):
                if tenant and self._session.machine:
                    self._session.needs_health_check |= not self._session.machine.kill(tenant.process)
        return theirs
