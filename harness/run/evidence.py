"""Completing a case's result with what its process, its target and the user's collectors have to say."""

import re
from contextlib import suppress

from gpuvet.errors import Broken, Lost
from gpuvet.guest_runner.supervisor.wire import HOST_SILENT
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run.collectors import Followed, collect
from gpuvet.run.judge import Judgement
from gpuvet.run.session import Session
from gpuvet.targets import kernel_log
from gpuvet.targets.process import Heard, Process

_STACK_CLUTTER = re.compile(r'(?<=File ")[^"\n]*/trees/[0-9a-f]{32}/|^Extension modules: .*', re.MULTILINE)
_WORST = ("crash", "hang", "lost")
_OWNER_SECONDS = 2  # for the line of an Xid report that names its process


def judge_loss(session: Session, process: Process | None, error: Lost) -> Judgement:
    said = ""
    if session.machine:
        with suppress(Lost):
            session.machine.catch_up()
        said = session.machine.link.complaints()
    if HOST_SILENT in said:
        session.suspect = True
        return Judgement("broken", "the target gave up on a host that was suspended or cut off")
    cause = session.transport.cause_of_death() or str(error)
    call = error.call or (process and process.in_flight())
    return Judgement("lost", f"{cause}{f', last heard of in {call}' if call else ''}", tuple(said.splitlines()))


def complete(result: Result, session: Session, process: Process | None, followed: Followed) -> None:
    """If the case has failed, or the kernel's log makes it fail, this ends its process."""
    log = session.kernel_log
    if session.machine and log.unowned:
        with suppress(Lost):
            session.machine.wait(lambda: not log.unowned, _OWNER_SECONDS)
    _check_keeper(result, session)
    failed = result.failed or log.alarmed
    if process and failed and result.outcome != "blocked":
        result.calls = process.calls()
    if result.outcome in DRIVER_FAULTS or log.alarmed:
        _collect(result, session, process)
    if process:
        if failed:
            _kill(result, session, process)
        heard, process.heard = process.heard, Heard()
        result.lines, result.metrics, result.fired = heard.lines, heard.metrics, heard.fired
        if output := _STACK_CLUTTER.sub("", heard.output.text()).strip():
            result.logs = {"output": output, **result.logs}
    _apply_kernel_log(result, session)
    if result.failed and result.outcome != "blocked":
        result.logs |= {name: text for name, text in followed.read().items() if text.strip()}
    if result.outcome == "lost" and (words := kernel_log.last_words("\n".join(result.logs.values()))):
        result.summary += f"; its kernel said: {words}"
    session.suspect |= result.outcome in ("hang", "crash", "lost")


def _check_keeper(result: Result, session: Session) -> None:
    """Its death fails the case in which it is noticed, unless that has failed already."""
    if (keeper := session.keeper) and keeper.status is not None:
        session.keeper, words = None, f"the idle process of --keep-open {keeper.how_it_ended()}"
        if output := keeper.heard.output.text().strip():
            result.logs["the idle process"] = output
        if result.failed:
            result.notes.append(words)
        else:
            result.outcome, result.summary = "crash", words


def _collect(result: Result, session: Session, process: Process | None) -> None:
    """What killing the process would destroy."""
    if result.outcome == "hang" and process and session.machine:
        try:
            asked = {"child": process.number, "python": process.worker}
            result.logs["process state"] = session.machine.link.ask("inspect", session.deadlines.kill, **asked)
        except (Broken, Lost) as error:
            result.logs["process state"] = f"[not collected: {error}]"
    env = {"GPUVET_TARGET": session.name, "GPUVET_CASE": result.key.case, "GPUVET_OUTCOME": result.outcome}
    env["GPUVET_PID"] = str(process.pid if process else "")
    for collector in session.target.collectors:
        text = collect(collector, session.machine, session.deadlines.patient_scale, env)
        result.logs[f"collector {collector.name}"] = text


def _kill(result: Result, session: Session, process: Process) -> None:
    try:
        if session.machine and not session.machine.kill(process):
            session.suspect = True
            result.notes.append(f"process {process.pid} survived SIGKILL, and was left on the target")
    except Lost as error:
        session.suspect = True
        if result.outcome != "lost":
            result.notes.append(f"the target was then lost: {error}")


def _apply_kernel_log(result: Result, session: Session) -> None:
    findings, text = session.kernel_log.take()
    for finding in sorted(findings, key=lambda finding: finding.outcome != "crash"):
        session.suspect |= bool(finding.outcome)
        # It outranks a lesser failure, or a baseline that knows that one would hide it.
        if finding.outcome and (result.outcome, finding.outcome) != ("error", "error") and result.outcome not in _WORST:
            result.details[:0] = [f"the case itself: {result.outcome}: {result.summary}"] * result.failed
            result.outcome, result.summary = finding.outcome, finding.text
        elif finding.outcome:
            result.details.append(finding.text)
        else:
            result.notes.append(finding.text)
    state = session.facts.kernel_log
    if text:
        result.logs["kernel log"] = text
    elif result.outcome in DRIVER_FAULTS and state.startswith("not") and not session.facts.software:
        result.details.append(f"kernel log: {state}")
