"""How a report opens, in a terminal: the causes, with their other cases folded beneath."""

import shlex
from collections import Counter
from collections.abc import Iterator

from gpuvet.reports import text
from gpuvet.reports.causes import Cause
from gpuvet.reports.summary import Summary
from gpuvet.result import Result

_IN_FULL = 8  # causes. Of more than that, the first half as many are told in full, and the others get a line each
_LISTED = 4  # of a cause's other cases; past that they are counted by program
_WHOLE = 15  # failures that a run ends with, evidence and all
_WIDTH = 240


def lines(summary: Summary, whole: bool = False) -> Iterator[str]:
    """With `whole`, every failure follows its cause, with all its evidence."""
    folded = False
    for number, cause in enumerate(summary.causes, 1):
        if not whole and len(summary.causes) > _IN_FULL and number > _IN_FULL // 2:
            yield f"{heading(number, cause)} ({extent(cause)}); simplest: {summary.name(cause.simplest)}"
            folded = True
            continue
        yield f"{heading(number, cause)} ({extent(cause)})"
        if cause.suspects:
            yield f"  suspects: {text.some(cause.suspects, 8)}"
        yield from (f"  - {line}" for line in cause.evidence)
        if whole:
            yield from (f"\n{summary.name(result)} {text.evidence(result)}" for result in cause.results)
        else:
            yield from _cases(summary, cause)
            folded |= len(cause.results) > 1 + _LISTED
        yield ""
    if folded:
        folders = shlex.join(str(run.folder) for run in summary.runs) if len(summary.runs) <= 3 else "RUN..."
        yield f"for every failure with its evidence: gpuvet report --failures {folders}"


def heading(number: int, cause: Cause) -> str:
    return f"cause {number}{'' if cause.blames_driver else f' ({cause.kind})'}: {cause.title}"


def extent(cause: Cause) -> str:
    cases, targets = len(cause.cases), len(cause.targets)
    words = f"{cases} case{'s' * (cases > 1)}" + (f" on {targets} targets" if targets > 1 else "")
    return words + (f", and {cause.blocked} blocked" if cause.blocked else "")


def worth_showing(summary: Summary) -> list[Result]:
    """The failures whose evidence is not too much to read."""
    failures = [result for cause in summary.causes for result in cause.results]
    if len(failures) <= _WHOLE:
        return failures
    return [cause.simplest for cause in summary.causes] if len(summary.causes) <= 3 else []


def _cases(summary: Summary, cause: Cause) -> Iterator[str]:
    simplest, *others = cause.results
    yield f"  simplest: {_line(summary, simplest)}"
    if simplest.reproduce:
        yield f"  reproduce: {simplest.reproduce}"
    if len(others) <= _LISTED:
        yield from (f"  also: {_line(summary, result)}" for result in others)
    else:
        programs = Counter(text.program_of(result.key.case) for result in others).most_common()
        yield f"  also in: {text.some([f'{program} ({count})' for program, count in programs], 5)}"


def _line(summary: Summary, result: Result) -> str:
    headline = text.headline(result).partition("\n")[0]
    if len(headline) > _WIDTH:  # a status comes last, after the call's arguments
        headline = f"{headline[: _WIDTH - 80]} ... {headline[-75:]}"
    return f"{summary.name(result)} {headline}"
