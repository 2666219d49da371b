"""What a check's `covers=` claims, as the generic faults that must be caught, and by whom."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuvet.guest_runner.faults import Fault, generic
from gpuvet.reports.groups import grouped
from gpuvet.selftest.functions import ACCEPTED, UNKNOWABLE
from gpuvet.suite.cases import Case, PythonCase


class Claim(NamedTuple):
    function: str
    faults: list[Fault]  # catching any one of them proves it
    cases: list[Case]


def covering(cases: Iterable[Case]) -> dict[str, list[Case]]:
    found: dict[str, list[Case]] = {}
    for case in cases:
        for function in case.spec.covers if isinstance(case, PythonCase) else ():
            found.setdefault(function, []).append(case)
    return found


def claims(function: str, cases: list[Case]) -> Iterator[Claim]:
    """Each check must notice that the function does nothing. Between them, they must notice each wrong output, or,
    if it has none, one ignored argument."""
    faults = {name.partition(":")[2]: fault for name, fault in generic.of(function).items()}
    for own in grouped(cases, lambda case: case.id.partition("[")[0]).values():
        yield Claim(function, [faults["refused" if function in ACCEPTED else "nothing"]], own)
    if function in ACCEPTED:
        return
    wrong = [fault for kind, fault in faults.items() if kind.startswith("wrong-") and fault.name not in UNKNOWABLE]
    ignoring = [fault for kind, fault in faults.items() if kind.startswith("ignores-")]
    for alternatives in [[fault] for fault in wrong] or filter(None, [ignoring]):
        yield Claim(function, alternatives, cases)
