"""Completing a case's result with what its process, its target and the user's collectors have to say."""

import re
from collections.abc import Iterator
from contextlib import suppress

from gpuvet import config
from gpuvet.errors import Broken, Lost
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.status import in_words
from gpuvet.guest_runner.supervisor.wire import HOST_SILENT
from gpuvet.result import DRIVER_FAULTS, Facts, Result
from gpuvet.run.collectors import Followed, collect
from gpuvet.run.judge import Judgement
from gpuvet.run.session import Session
from gpuvet.targets import kernel_log
from gpuvet.targets.process import Process, Said

_STACK_CLUTTER = re.compile(r'(?<=File ")[^"\n]*/trees/[0-9a-f]{32}/|^Extension modules: .*', re.MULTILINE)
_FUNCTION = re.compile(r"\w+(?=[<(])")
_WORST = ("crash", "hang", "lost")
_OWNER_SECONDS = 2  # for the line of an Xid report that names its process


def judge_loss(session: Session, process: Process | None, error: Lost) -> Judgement:
    said = ""
    if session.machine:
        with suppress(Lost):
            session.machine.catch_up()
        said = session.machine.link.complaints()
    if HOST_SILENT in said:
        session.needs_health_check = True
        return Judgement("broken", "the target gave up on a host that was suspended or cut off")
    cause = session.transport.cause_of_death() or str(error)
    call = error.call or (process.in_flight() if process else "")
    details, session.was_lost = said.splitlines(), True
    if process and process.ahead and not isinstance(session.target, config.Local):
        details.append(f"if this case's end was lost on the way, the target was lost in {process.ahead[0]}")
    return Judgement("lost", f"{cause}{f', last heard of in {call}' if call else ''}", tuple(details), call)


def complete(
    result: Result, session: Session, process: Process | None, followed: Followed, spare: bool = False
) -> None:
    """If the case has failed, or the kernel's log makes it fail, this ends its process, unless it is to be spared."""
    log = session.kernel_log
    if session.machine and log.unowned:
        with suppress(Lost):
            session.machine.wait(lambda: not log.unowned, _OWNER_SECONDS)
    _check_idle_process(result, session)
    failed = result.failed or log.alarmed
    if process and failed and result.outcome != "blocked":
        result.calls = _calls(result, process)
        result.details += _leaks(process, session.facts)
    spare = spare and not log.alarmed
    if (result.outcome in DRIVER_FAULTS or log.alarmed) and not spare:
        _collect(result, session, process)
    if process:
        if failed and not spare:
            _kill(result, session, process)
        said, process.said = process.said, Said()
        result.lines, result.metrics, result.fired = said.lines, said.metrics, said.fired
        result.functions, result.failed_step = said.functions, said.step if result.failed else 0
        if output := _STACK_CLUTTER.sub("", said.output.text()).strip():
            result.logs = {"output": output, **result.logs}
    _apply_kernel_log(result, session)
    if result.failed and result.outcome != "blocked":
        result.logs |= {name: text for name, text in followed.read().items() if text.strip()}
    if result.outcome == "lost" and (words := kernel_log.last_words("\n".join(result.logs.values()))):
        result.summary += f"; its kernel said: {words}"
    session.needs_health_check |= result.outcome in ("hang", "crash", "lost")


def record(result: Result, judgement: Judgement) -> None:
    result.outcome, result.details = judgement.outcome, list(judgement.details)
    result.summary = in_words(judgement.summary)
    result.failed_call, result.failed_status, result.failed_check = judgement.call, judgement.status, judgement.check
    if named := _FUNCTION.search(judgement.call):
        abi = table.symbol_named(named[0])
        result.failed_function = table.spelled(abi) if abi and " via " in judgement.call else named[0]


def _calls(result: Result, process: Process) -> list[str]:
    """The last few, after the one that is blamed if that came before them."""
    calls, accused = process.calls(), (process.said.end or {}).get("accused", "")
    blamed = accused or result.failed_call
    made = bool(accused or result.failed_status.startswith("CUDA_"))
    if calls and made and not any(call.startswith(blamed[:200]) for call in calls):
        status = "ok" if accused or result.failed_status == "CUDA_SUCCESS" else result.failed_status
        calls[:0] = [f"{blamed} -> {status}", "..."]
    return list(map(in_words, calls))


def _leaks(process: Process, facts: Facts) -> Iterator[str]:
    for served in facts.served:
        if served.leak and (names := [name for name in process.said.functions if name in served.functions]):
            yield f"it called {', '.join(names)}, which {served.routes[0]} finds past the layer, in {served.library}"


def _check_idle_process(result: Result, session: Session) -> None:
    """Its death fails the case in which it is noticed, unless that has failed already."""
    if (idle := session.idle_process) and idle.status is not None:
        session.idle_process, words = None, f"the idle process of --keep-open {idle.how_it_ended()}"
        if output := idle.said.output.text().strip():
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
            session.needs_health_check = True
            result.notes.append(f"process {process.pid} survived SIGKILL, and was left on the target")
    except Lost as error:
        session.needs_health_check = True
        if result.outcome != "lost":
            result.notes.append(f"the target was then lost: {error}")


def _apply_kernel_log(result: Result, session: Session) -> None:
    findings, text = session.kernel_log.take()
    for finding in sorted(findings, key=lambda finding: finding.outcome != "crash"):
        session.needs_health_check |= bool(finding.outcome)
        # It outranks a lesser failure, or a baseline that knows that one would hide it.
        if finding.outcome and (result.outcome, finding.outcome) != ("error", "error") and result.outcome not in _WORST:
            if result.failed:
                result.details.insert(0, f"the case itself: {result.outcome}: {result.summary}")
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
