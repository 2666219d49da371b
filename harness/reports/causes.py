"""A run's failures, grouped by what seems to lie behind them. A pure function of the results."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuvet.guest_runner.api import table
from gpuvet.reports import clues, symptoms, text
from gpuvet.reports.groups import grouped
from gpuvet.reports.suspects import Suspects
from gpuvet.result import DRIVER_FAULTS, PROBE, Result
from gpuvet.soak import times

DRIVER = "driver"
# These tell of the driver's state and not of one call's arguments, so from several functions they are one finding.
_GENERAL = re.compile(r"missing|CUDA_ERROR_(NOT_SUPPORTED|NOT_INITIALIZED|DEINITIALIZED|NO_DEVICE|DEVICE_UNAVAILABLE)")
_VARIANT = re.compile(r"(Async|Unaligned|Ex|With[A-Z]\w+|_v\d)+$")
_COMMON = "CUDA_ERROR_INVALID_VALUE"
_SEVERAL = 3
_TITLE = 200  # characters


@dataclass
class Cause:
    title: str
    suspects: list[str]  # functions, likeliest first. There may be none
    results: list[Result]  # simplest first
    evidence: list[str]  # what they share, and the passing cases lack
    kind: str = DRIVER  # or "broken", text.TOOLCHAIN or text.DEFECT, none of which blames the driver under test
    blocked: int = 0  # results that it kept from running

    @property
    def simplest(self) -> Result:
        return self.results[0]

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(result.key.case for result in self.results))

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(result.key.target for result in self.results))

    @property
    def blames_driver(self) -> bool:
        return self.kind == DRIVER


def find(results: Sequence[Result]) -> list[Cause]:
    """Each red failure that ran is in exactly one. The driver's come first, and those with most cases first."""
    red = [result for result in results if result.red and result.failed]
    faults = [result for result in red if text.outcome(result) in DRIVER_FAULTS]
    passed = grouped((result for result in results if result.outcome == "pass"), lambda result: result.key.target)
    # Targets that fail alike are examined once, and a pass on another target clears nothing.
    targets = grouped(faults, lambda result: result.key.target)
    alike = grouped(targets.values(), lambda own: frozenset(map(_likeness, own)))
    found = [cause for same in alike.values() for cause in _of_targets(same, passed.get(same[0][0].key.target, []))]
    causes = [*(_merged(found) if len(alike) > 1 else found), *_others(red)]
    obstacles = Counter[str]()
    for result in results:
        if result.outcome == "blocked":
            obstacles[result.summary.partition(" ended as ")[0]] += times(result)
    for cause in causes:
        cause.blocked = sum(obstacles.pop(_as_obstacle(result), 0) for result in cause.results)
    return sorted(causes, key=lambda cause: (not cause.blames_driver, -len(cause.cases), -cause.blocked))


def _likeness(result: Result) -> tuple[str, ...]:
    """Equal for the rounds and the targets in which a case fails in the same way."""
    return result.key.case, result.outcome, *clues.blamed(result)


def _as_obstacle(result: Result) -> str:
    return "the probe" if result.key.case == PROBE else result.key.case


def _of_targets(targets: list[list[Result]], passed: list[Result]) -> Iterator[Cause]:
    repeats = grouped((result for own in targets for result in own), _likeness)
    failed = [first for first, *_ in repeats.values()]
    failing = {result.key.case for result in failed}
    passed = list({result.key.case: result for result in passed if result.key.case not in failing}.values())
    leaks = grouped(failed, clues.leaked_to)
    others = leaks.pop("", [])
    for library, group in leaks.items():  # what such a case then does says nothing of the layer's own code
        group.sort(key=lambda result: (result.outcome != "error", _size(result)))
        every = [each for one in group for each in repeats[_likeness(one)]]
        evidence = symptoms.evidence(group, [], passed)
        yield Cause(f"Calls leak past the layer, to {library}"[:_TITLE], [clues.LOOKUP], every, evidence)
    for group, suspects in _groups(others, passed):
        title, evidence = symptoms.title(group, suspects), symptoms.evidence(group, suspects, passed)
        group.sort(key=lambda result: (symptoms.kind(result) != title.kind, _size(result) - _focus(result, suspects)))
        yield Cause(
            title.words[:_TITLE], suspects, [each for one in group for each in repeats[_likeness(one)]], evidence
        )


def _groups(failed: list[Result], passed: list[Result]) -> Iterator[tuple[list[Result], list[str]]]:
    errors = grouped(failed, lambda result: clues.blamed(result).status if result.outcome == "error" else "")
    rest = []
    for status, group in errors.items():
        functions = [name for name, _ in Counter(clues.blamed(result).function for result in group).most_common()]
        if _GENERAL.fullmatch(status) and len(functions) >= _SEVERAL:
            looked_up = all(clues.LOOKUP in result.functions for result in group) and clues.LOOKUP not in functions
            yield group, [clues.LOOKUP] * looked_up + functions
        else:
            rest += group
    if rest:
        suspects = Suspects(rest, passed)
        groups = sorted(suspects.groups(), key=len, reverse=True)
        for twins in grouped(groups, lambda group: _family(suspects.of(group), rest[group[0]])).values():
            names = [name for row in itertools.zip_longest(*map(suspects.of, twins)) for name in row if name]
            yield from _apart([rest[index] for group in twins for index in group], list(dict.fromkeys(names)), passed)


def _apart(group: list[Result], suspects: list[str], passed: list[Result]) -> Iterator[tuple[list[Result], list[str]]]:
    """A young driver refuses nothing. That fails cases everywhere, and must not hide where it spoils data."""
    lax = Counter(clues.blamed(each).function for each in group if symptoms.kind(each) == "wrong CUDA_SUCCESS")
    others = [result for result in group if not clues.blamed(result).function]
    if len(lax) < _SEVERAL or not any(map(clues.spoiled, others)):
        yield group, suspects
    else:
        yield [result for result in group if clues.blamed(result).function], [name for name, _ in lax.most_common()]
        for part in grouped(others, clues.spoiled).values():
            yield from _groups(part, passed)


def _family(suspects: list[str], result: Result) -> tuple[str, str]:
    """The variants of a function, failing in one way, are likely to share their code. So are kin with one error."""
    function, status = clues.blamed(result)
    if result.outcome == "error" and suspects[:1] == [function] and status != _COMMON and not _GENERAL.match(status):
        return table.family(function), status
    return _VARIANT.sub("", suspects[0]) if suspects else clues.check(result), result.outcome


def _size(result: Result) -> float:
    """Roughly, how much there is to read and to run. A case whose calls are unknown comes last."""
    numbers = [int(value[:18]) for value in clues.factors(result).values() if value.isdecimal()]
    largest = max([1, *numbers, result.damage.elements if result.damage else 1])
    return (
        result.history
        + (len(clues.own(result)) or 100)
        + math.log2(largest) / 2
        + len(result.lines) / 4
        + result.seconds // 2
    )


def _focus(result: Result, suspects: list[str]) -> float:
    """A case that is about the first suspect is worth a few more calls."""
    return 1.5 * math.log2(clues.exposure(result).get(suspects[0], 1)) if suspects else 0


def _merged(causes: list[Cause]) -> Iterator[Cause]:
    """The same suspect on several targets is one cause, told as on the target where most cases show it."""
    causes.sort(key=lambda cause: -len(cause.results))
    for first, *others in grouped(causes, _identity).values():
        first.results += [result for cause in others for result in cause.results]
        yield first


def _identity(cause: Cause) -> tuple[str, ...]:
    """How many functions share a general error, and which comes first, varies with the cases that a target ran."""
    counted = re.fullmatch(r"\d+ functions (.*)", cause.title)
    return (counted[1],) if counted and _GENERAL.search(counted[1]) else (*cause.suspects[:1], cause.title)


def _others(red: list[Result]) -> Iterator[Cause]:
    def title(result: Result) -> str:
        if result.defects:
            return f"Known defects of NVIDIA's: {', '.join(known.name for known in result.defects)}"
        if result.toolchain:
            return f"Wrong data only when the host's {result.toolchain} optimises"
        return f"The test itself broke: {symptoms.pattern(result)}"

    others = [result for result in red if text.outcome(result) in ("broken", text.TOOLCHAIN, text.DEFECT)]
    for words, group in grouped(others, title).items():
        yield Cause(words[:_TITLE], [], sorted(group, key=_size), [], text.outcome(group[0]))
