"""From what a process said and how it ended to an outcome."""

import re
from typing import NamedTuple

from gpuvet.guest_runner.supervisor.wire import CANNOT_START
from gpuvet.oracles.transcript import confesses, first_difference
from gpuvet.result import Outcome
from gpuvet.targets.process import Process

_NOT_STARTED = re.compile(
    rf"{CANNOT_START}.*|.*error while loading shared libraries.*|.*version `(GLIBC|GLIBCXX|CXXABI)_.*not found.*"
)
_ANY_RESULT = re.compile(r"\bRESULT .*")  # on standard error, or behind other text
_CALL_FAILED = re.compile(r"P2_CHECK failed: (.*)")


class Judgement(NamedTuple):
    outcome: Outcome
    summary: str = ""
    details: tuple[str, ...] = ()


def stopped(process: Process, hung: str | None) -> Judgement | None:
    """For a process that was stopped short of an answer or a plain exit."""
    call = process.in_flight()
    if process.heard.flooded:
        return Judgement("wrong", "the program printed more than 2 MiB of RESULT and METRIC lines")
    if hung:
        return Judgement("hang", f"{call or 'the program'} {hung}")
    if process.status is not None and (process.status < 0 or (process.worker and not process.heard.end)):
        return Judgement("crash", f"the process {process.how_it_ended()}{f' in {call}' if call else ''}")
    return None


def worker(process: Process, hung: str | None, expected: list[str]) -> Judgement:
    lines, end = process.heard.lines, process.heard.end
    if not end or process.heard.flooded:
        judgement = stopped(process, hung)
        assert judgement
        return judgement
    outcome, summary, details = end["outcome"], end.get("summary", ""), end.get("details", [])
    # A case that ended early is still held to the lines that it did print.
    difference = first_difference(expected if outcome == "pass" else expected[: len(lines)], lines)
    if difference and outcome == "wrong":
        return Judgement("wrong", summary, (*difference[1], *details))
    if difference:
        return Judgement("wrong", difference[0], tuple(difference[1]))
    return Judgement(outcome, summary, tuple(details) if outcome != "skip" else ())


def teardown(process: Process, hung: str | None) -> Judgement:
    """A driver must also release its context and let the process end."""
    end = process.heard.end
    if end and end["outcome"] not in ("pass", "skip"):
        return Judgement(end["outcome"], f"after the last result, {end['summary']}")
    if judgement := stopped(process, hung):
        return judgement._replace(summary=f"after the last result, {judgement.summary}")
    if process.status:
        return Judgement("crash", f"after the last result, the process {process.how_it_ended()}")
    return Judgement("pass")


def native(process: Process, hung: str | None, expected: list[str] | None, skip_code: int) -> Judgement:
    if judgement := stopped(process, hung):
        return judgement
    lines, output = process.heard.lines, process.heard.output.text()
    if process.status and (unstarted := _NOT_STARTED.match(output)):
        return Judgement("broken", unstarted[0].removeprefix("gpuvet: "))
    if failed := _CALL_FAILED.search(output):
        return Judgement("error", failed[1])
    if expected and (difference := first_difference(expected[: len(lines)] if process.status else expected, lines)):
        return Judgement("wrong", difference[0], tuple(difference[1]))
    if confessed := next(filter(confesses, [*lines, *_ANY_RESULT.findall(output)]), None):
        return Judgement("wrong", f"the program counted wrong values: {confessed}")
    if process.status == skip_code:
        last = output.strip().rpartition("\n")[2][:200]
        return Judgement("skip", f"exit status {skip_code}{f': {last}' if last else ''}")
    if process.status:
        return Judgement("error", f"the program {process.how_it_ended()}")
    return Judgement("pass")
