"""Which of a cause's cases to examine."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gpuvet.diagnose.examine import Examination, Finding
from gpuvet.result import Result
from gpuvet.run.runner import Runner
from gpuvet.suite.cases import Case

_MOST = 4  # cases of one cause


def search(
    runner: Runner, cases: Mapping[str, Case], failures: Sequence[Result], deadline: float, about: Sequence[str]
) -> Iterator[Finding]:
    """Begins with the first failure, which is the simplest, and ends with the first that can be written as C."""
    for failure in _in_order(failures)[:_MOST]:
        name = failure.key.case
        if name not in cases:
            yield Finding(name, why_not="there is no such case here: diagnose in the folder in which the run began")
        else:
            finding = Examination(runner, cases[name], failure, deadline, [*about, f"from {name}"]).run()
            yield finding
            if finding.source:
                return
        if time.monotonic() > deadline:
            return


def _in_order(failures: Sequence[Result]) -> list[Result]:
    """After the simplest come those that name wrong bytes or a call, and one of each check before a second of any."""
    first, *others = {failure.key.case: failure for failure in failures}.values()
    seen, ranks = Counter([_check(first)]), list[tuple[bool, int, int]]()
    for failure in others:
        ranks.append((not (failure.damage or failure.failed_call), seen[_check(failure)], len(ranks)))
        seen[_check(failure)] += 1
    return [first, *(others[rank[2]] for rank in sorted(ranks))]


def _check(failure: Result) -> str:
    return failure.key.case.partition("[")[0]
