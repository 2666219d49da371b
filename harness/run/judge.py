"""From what a process said and how it ended to an outcome."""

import dataclasses
import re
from typing import NamedTuple

from gpuvet.config import Executable
from gpuvet.guest_runner.supervisor.wire import CANNOT_START
from gpuvet.oracles import within
from gpuvet.oracles.transcript import check_name, first_difference
from gpuvet.result import Outcome
from gpuvet.targets.process import Process, Said

_NOT_STARTED = re.compile(
    rf"{CANNOT_START}.*|.*error while loading shared libraries.*|.*version `(GLIBC|GLIBCXX|CXXABI)_.*not found.*"
)
_CALL_FAILED = re.compile(r"P2_CHECK failed: ((?:(.*) returned (\w+) \(\d+\))?.*)")


class Judgement(NamedTuple):
    outcome: Outcome
    summary: str = ""
    details: tuple[str, ...] = ()
    call: str = ""  # the one that failed, or never returned
    status: str = ""
    check: str = ""  # the first that did not pass


def broken(error: Exception) -> Judgement:
    summary, *details = str(error).strip().split("\n")
    return Judgement("broken", summary, tuple(details))


def stopped(process: Process, hung: str | None) -> Judgement | None:
    """For a process that was stopped short of an answer or a plain exit."""
    call = process.in_flight()
    if process.said.flooded:
        return Judgement("wrong", "the program printed more than 2 MiB of RESULT and METRIC lines")
    if hung:
        return Judgement("hang", f"{call or 'the program'} {hung}", call=call)
    if process.status is not None and (process.status < 0 or (process.worker and not process.said.end)):
        return Judgement("crash", f"the process {process.how_it_ended()}{f' in {call}' if call else ''}", call=call)
    return None


def values(said: Said, expected: list[str]) -> tuple[list[str], list[str]]:
    """Judges the arrays that travelled, and gives both sides' lines. A wrong one becomes how the case ended."""
    expected, lines, mismatch = within.judge(expected, said.lines)
    if mismatch and (end := said.end):
        if end["outcome"] not in ("pass", "skip"):
            mismatch.details.append(f"the case went on, and ended as {end['outcome']}: {end['summary']}")
        said.end = {"outcome": "wrong", "reached": end.get("reached", []), **dataclasses.asdict(mismatch)}
    return expected, lines


def worker(process: Process, hung: str | None, expected: list[str], lines: list[str] | None = None) -> Judgement:
    """`lines` are judged in place of those that the process printed."""
    lines, end = process.said.lines if lines is None else lines, process.said.end
    if not end or process.said.flooded:
        judgement = stopped(process, hung)
        assert judgement
        return judgement._replace(check=first_check_not_passed(expected, lines))
    outcome, details = end["outcome"], tuple(end.get("details", ()))
    own = Judgement(outcome, end.get("summary", ""), details, end.get("call", ""), end.get("status", ""))
    # A case that ended early is still held to the lines that it did print.
    if difference := first_difference(expected if outcome == "pass" else expected[: len(lines)], lines):
        own = own if outcome == "wrong" else Judgement("wrong", difference[0])
        own = own._replace(details=(*difference[1], *own.details))
    elif outcome in ("pass", "skip"):
        return _counted_wrong(process) or Judgement(outcome, own.summary)
    return own._replace(check=first_check_not_passed(expected, lines))


def teardown(process: Process, hung: str | None) -> Judgement:
    """A driver must also release its context and let the process end."""
    end = process.said.end
    if end and end["outcome"] not in ("pass", "skip"):
        judgement = Judgement(end["outcome"], end["summary"], call=end.get("call", ""), status=end.get("status", ""))
    elif stop := stopped(process, hung) or _counted_wrong(process):
        judgement = stop
    elif process.status:
        judgement = Judgement("crash", f"the process {process.how_it_ended()}", call=process.in_flight())
    else:
        return Judgement("pass")
    return judgement._replace(summary=f"after the last result, {judgement.summary}")


def native(process: Process, hung: str | None, expected: list[str] | None, entry: Executable) -> Judgement:
    judgement = stopped(process, hung) or _exited(process, expected, entry)
    if judgement.outcome in ("pass", "skip", "broken"):
        return judgement
    return judgement._replace(check=first_check_not_passed(expected or [], process.said.lines) or judgement.check)


def first_check_not_passed(expected: list[str], received: list[str]) -> str:
    """The name and the labels of its RESULT line."""
    missed = (line for at, line in enumerate(expected) if received[at : at + 1] != [line])
    return check_name(next(missed, ""))


def _counted_wrong(process: Process) -> Judgement | None:
    line = process.said.bad_count
    return Judgement("wrong", f"the program counted wrong values: {line}", check=check_name(line)) if line else None


def _exited(process: Process, expected: list[str] | None, entry: Executable) -> Judgement:
    matched, skip_code = process.said.matched, entry.skip_code
    lines, output = process.said.lines, process.said.output.text()
    if process.status and (unstarted := _NOT_STARTED.match(output)):
        return Judgement("broken", unstarted[0].removeprefix("gpuvet: "))
    if failed := _CALL_FAILED.search(output):
        return Judgement("error", failed[1], call=failed[2] or "", status=failed[3] or "")
    if expected and (difference := first_difference(expected[: len(lines)] if process.status else expected, lines)):
        return Judgement("wrong", difference[0], tuple(difference[1]))
    if counted := _counted_wrong(process):
        return counted
    if barred := next((pattern for pattern in entry.must_not_match if pattern in matched), None):
        return Judgement("wrong", f"its output must not match {barred!r}, and has: {matched[barred]}")
    if process.status == skip_code:
        last = output.strip().rpartition("\n")[2][:200]
        return Judgement("skip", f"exit status {skip_code}{f': {last}' if last else ''}")
    if process.status:
        return Judgement("error", f"the program {process.how_it_ended()}")
    if lacking := next((pattern for pattern in entry.must_match if pattern not in matched), None):
        return Judgement("wrong", f"no line of its output matches {lacking!r}")
    return Judgement("pass")
