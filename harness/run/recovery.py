"""Getting a target back after a hang, a crash, a lost link or a fault in its kernel's log."""

import time
from collections.abc import Callable, Iterator

from gpuvet.errors import Broken, Lost
from gpuvet.run import judge
from gpuvet.run.session import Session
from gpuvet.shell import run_on_host
from gpuvet.targets.deadlines import PROBE_SECONDS


class Recovery:
    """A method that gives `str | None` gives what is still wrong, or None."""

    def __init__(self, session: Session) -> None:
        self._session, self._target, self._transport = session, session.target, session.transport
        self._seconds = session.target.recover_timeout * session.deadlines.scale
        self._count = 0

    def restore(self) -> tuple[bool, str]:
        """Whether the run can go on, and what it took."""
        session, most = self._session, self._target.max_recoveries
        session.needs_health_check = False
        if session.machine and session.machine.link.why_lost:
            session.disconnect()
        problem = self._check_health() if session.machine else "the link was lost"
        if not problem:
            return True, ""
        if self._count >= most:
            return False, f"the target is not healthy, and max_recoveries = {most} is spent: {problem}"
        self._count += 1
        for done, remedy in self._remedies():
            if not (problem := remedy()):
                return True, f"{done} before this case (recovery {self._count} of {most})"
        hint = "" if self._target.recover or self._transport.can_restart else " (it has no `recover` command)"
        return False, f"the target is not healthy, and could not be recovered{hint}: {problem}"

    def _remedies(self) -> Iterator[tuple[str, Callable[[], str | None]]]:
        """The mildest first."""
        if not self._session.machine and not self._transport.cause_of_death():
            # With nothing else to try, wait: the guest may be rebooting by itself.
            wait = 0 if self._target.recover or self._transport.can_restart else self._seconds / 4
            yield "reconnected", lambda: self._reconnect(wait)
        if self._target.recover:
            yield "ran the recover command", lambda: self._run_recover() or self._reconnect(self._seconds)
        if self._transport.can_restart:
            yield "restarted the guest", lambda: self._restart() or self._reconnect(0)

    def _check_health(self) -> str | None:
        """A target is healthy if a new process can create a context."""
        session = self._session
        try:
            if idle := session.idle_process:  # a driver may need its last process to end before it can recover
                session.idle_process = None
                session.connect().kill(idle)
            machine, process = session.connect(), session.start_worker()
            machine.request(process, {"op": "health"})
            judgement = judge.worker(process, machine.watch(process, PROBE_SECONDS, until_exit=False), [])
            if judgement.outcome == "pass":
                judgement = session.finish(process)
            machine.kill(process)
        except (Broken, Lost, OSError) as error:
            session.disconnect()
            return str(error)
        return None if judgement.outcome == "pass" else judgement.summary

    def _reconnect(self, seconds: float) -> str | None:
        deadline = time.monotonic() + seconds
        while True:
            self._session.disconnect()
            problem = self._check_health()
            if not problem or time.monotonic() > deadline:
                return problem
            time.sleep(1)

    def _run_recover(self) -> str | None:
        assert self._target.recover
        self._session.disconnect()
        status, output = run_on_host(self._target.recover, self._seconds, {"GPUVET_TARGET": self._session.name})
        ending = "did not end in time" if status is None else f"exited with status {status}"
        return None if status == 0 else f"the recover command {ending}: {output.strip()[-500:]}"

    def _restart(self) -> str | None:
        self._session.disconnect()
        try:
            self._transport.restart()
        except Broken as error:
            return str(error)
        return None
