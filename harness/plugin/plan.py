"""Which rounds of which cases a run holds, and the journal's record of how it came by them."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

import pytest
from _pytest.mark import KeywordMatcher, _parse_expression

from gpuvet import durations, journal
from gpuvet.errors import UserError
from gpuvet.files import fingerprint
from gpuvet.plugin import resume
from gpuvet.plugin.request import Request
from gpuvet.reports import text
from gpuvet.result import Key, printable
from gpuvet.suite.cases import Case

MAX_RESULTS = 400_000  # pytest holds an item of nearly 2 KB for each before it starts
NEWER = "newer than the expectations, so judged by its oracle"
_ABOUT = 300  # characters of a program's description
# pytest's options that deselect, by where it stores them.
_FILTERS = {"keyword": "-k", "markexpr": "-m", "deselect": "--deselect", "lf": "--lf", "stepwise": "--stepwise"}


class Planner:
    def __init__(self, request: Request, config: pytest.Config) -> None:
        self._request, self._options = request, config.option
        self._targets = list(request.targets) or ["emit"]
        earlier = request.earlier if request.earlier and request.earlier.plan else None
        self._earlier = earlier
        self._left = resume.left(earlier, request.options) if earlier else set()
        self._cases_left = {key[:2] for key in self._left}
        self._repeated: dict[str, list[Case]] = {}
        if not request.is_worker:
            self._refuse_too_many_targets()
            self._refuse_other_filters()
            self._repeated = {target: self.likely(target) for target in self._targets if request.repeat > 1}
        count = sum(map(len, self._repeated.values()))
        if count * request.repeat > MAX_RESULTS and not earlier:
            raise UserError(
                f"--repeat={request.repeat} of {count} cases would make {count * request.repeat:,} results, and the "
                f"limit for one run is {MAX_RESULTS:,}: choose fewer cases, or --repeat={MAX_RESULTS // count} at most"
            )
        stored = request.settings.expected
        newer, lost = stored.absent(request.cases, request.catalog) if stored else ([], [])
        self.newer, self.lost = {case.id for case in newer}, {case.id for case in lost}

    def candidates(self) -> Iterator[Key]:
        """The first round has every case, for pytest to deselect from."""
        for target in self._targets:
            for round in range(1, self._request.repeat + 1):
                for case in self._request.cases if round == 1 else self._repeated[target]:
                    yield Key(target, case.id, round)

    def wants(self, key: Key, case: Case) -> bool:
        return key in self._left if self._earlier else self._request.in_shard(case)

    def runs_again(self, key: Key) -> bool:
        return key in self._left

    def no_expectation(self, ids: Sequence[str]) -> str:
        assert self._request.settings.expected
        return (
            f"{self._request.settings.expected.path} has no expectation for {ids[0]}"
            f"{f' and {len(ids) - 1} more cases' if ids[1:] else ''}, and does not show that it is older than them: "
            "run the level and the programs that were emitted, or emit these too"
        )

    def event(self, keys: list[Key]) -> journal.Plan:
        request, planned = self._request, {key.case for key in keys}
        length = (request.duration, request.most_rounds) if request.duration else request.repeat
        plan = journal.Plan(keys, fingerprint([case.id for case in request.cases], length))
        plan.notes = resume.notes(request.earlier, request.options) if request.earlier else []
        if self._earlier:
            plan.again = resume.withdrawn(self._earlier, request.options)
            return plan
        programs = {case.program for case in request.cases if case.id in planned and case.program.about}
        plan.programs = printable(dict(sorted((program.id, program.about[:_ABOUT]) for program in programs)))
        in_shard = [case.id for case in request.cases if request.in_shard(case)]
        times_planned = Counter(key.case for key in keys)
        plan.scope = journal.Scope(
            known=len(request.catalog.known_ids()),
            chosen=len(request.cases),
            above_level=request.selection.above_level,
            other_shards=len(request.cases) - len(in_shard),
            # Also those that are left out on one target, or in one round.
            deselected=[case for case in in_shard if times_planned[case] < len(self._targets) * request.repeat],
            filters=printable(list(self._filters())),
            inputs=request.inputs,
        )
        if newer := sorted(self.newer & planned):
            plan.notes.append(
                f"{len(newer)} cases are newer than the expectations, and go to their oracles: {text.some(newer)}"
            )
        plan.notes += printable(request.selection.notes)
        if request.duration and keys:
            self._share_the_time(plan)
        return plan

    def _share_the_time(self, plan: journal.Plan) -> None:
        """A target has its share in one piece: closing it between rounds could hide what builds up in it."""
        request, targets = self._request, len({key.target for key in plan.cases})
        turns = math.ceil(targets / request.at_once)
        plan.seconds = request.duration / turns
        if turns > 1:
            plan.notes.append(
                f"{targets} targets share the {durations.words(request.duration)}, {request.at_once} at a time, so "
                f"each has {durations.words(plan.seconds)}; with -n {targets} each would have it all"
            )
        if request.most_rounds:
            plan.notes.append(f"--repeat ends the soak after {request.most_rounds} rounds, if the time is not up first")
        if request.settings.expected:
            plan.notes.append("every round has the same seed, that of the expectations")

    def likely(self, target: str) -> list[Case]:
        """The cases that will not be deselected, as far as that can be told without making their items."""
        if self._earlier:
            return [case for case in self._request.cases if (target, case.id) in self._cases_left]
        keyword = self._options.keyword.strip()
        expression = _parse_expression(keyword, "Wrong expression passed to '-k'") if keyword else None

        def matches(case: Case) -> bool:
            name = text.name(Key(target, case.id), len(self._targets) > 1)
            return not expression or expression.evaluate(KeywordMatcher({name}))

        return [case for case in self._request.cases if self._request.in_shard(case) and matches(case)]

    def _refuse_too_many_targets(self) -> None:
        targets, cases = len(self._targets), len(self._request.cases)
        if targets * cases > MAX_RESULTS and not self._earlier:
            raise UserError(
                f"{cases} cases on {targets} targets would make {targets * cases:,} results, and the limit for one run "
                f"is {MAX_RESULTS:,}: name fewer cases, or {MAX_RESULTS // cases} targets at most"
            )

    def _refuse_other_filters(self) -> None:
        earlier, now = self._earlier, printable(list(self._filters()))
        if earlier and earlier.soaks and earlier.scope and now not in ([], earlier.scope.filters):
            raise UserError(f"a resumed soak keeps its cases: leave out {' '.join(now)}")

    def _filters(self) -> Iterator[str]:
        for name, flag in _FILTERS.items():
            given = getattr(self._options, name, None) or []
            for value in given if isinstance(given, list) else [given]:
                yield flag if value is True else f"{flag} {shlex.quote(value)}"
