"""What several runs of the same cases show over time: what broke, what was fixed, what is flaky, and what moved."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from gpuvet.journal import Run
from gpuvet.reports import metrics, text, traits, trends
from gpuvet.reports.groups import grouped
from gpuvet.result import DRIVER_FAULTS, Metric, Result

State = Literal["failing", "flaky", "skipping", "fixed"]
PASSED, FAILED, BOTH, SKIPPED = "P", "F", "B", "S"  # a case's mark for one run, over its rounds
LEAST_RUNS = 3
_CHANCE = 0.002  # a streak that flakiness would give more often than this is no streak
_TELLING = (
    "pass",
    "skip",
    "broken",
    *DRIVER_FAULTS,
)  # a case that was blocked or unfinished tells nothing of that night
_SHOWN = 6  # lines of each kind


class Night(NamedTuple):
    """The rounds of one case on one target in one run."""

    run: Run
    results: list[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.failed and not result.excused]

    @property
    def mark(self) -> str:
        failed, ran = len(self.failures), self.rounds
        return SKIPPED if not ran else PASSED if not failed else FAILED if failed == ran else BOTH

    @property
    def rounds(self) -> int:
        return sum(result.outcome != "skip" for result in self.results)


@dataclass
class Story:
    """Of a case that failed at least once, or that no longer runs."""

    target: str
    case: str
    nights: list[Night]
    state: State
    start: int  # the night since which it is so, or 0 if it may always have been
    changes: list[str]  # from the night before that

    @property
    def since(self) -> Run:
        return self.nights[self.start].run

    @property
    def seeds(self) -> list[int]:
        return [result.seed for night in self.nights for result in night.failures]

    def words(self) -> str:
        count = len(self.nights)
        if self.state == "flaky":
            last = next(night.run for night in reversed(self.nights) if night.failures)
            rounds = sum(night.rounds for night in self.nights[self.start :])
            rate = f"{len(self.seeds)} of {rounds} ({len(self.seeds) / rounds:.0%})"
            return f"flaky{f' since {when(self.since)}' * bool(self.start)}, failed {rate}, last in {when(last)}"
        if not self.start:
            return f"failing in all {count} runs"
        streak = "the last run only" if self.start == count - 1 else f"the last {count - self.start} of {count} runs"
        return f"{self.state} since {when(self.since)}, {streak}"

    def detail(self) -> str:
        if self.start:
            return _changed(self.changes)
        return f"seeds {text.some([str(seed) for seed in self.seeds], 8)}" if self.state == "flaky" else ""


@dataclass
class Series:
    """One metric of one target, over the runs in which its case passed."""

    target: str
    name: metrics.Name
    runs: list[Run]
    values: list[Metric]
    trend: trends.Trend | None
    changes: list[str]  # at its step, or during its slide

    @property
    def since(self) -> Run | None:
        return self.runs[self.trend.step] if self.trend and self.trend.step else None

    @property
    def change(self) -> float:
        return self.trend.after / self.trend.before - 1 if self.trend else 0

    def words(self) -> str:
        if not self.trend:
            return f"no step or slide in {len(self.runs)} runs"
        way = metrics.way(self.name.unit, self.change > 0)
        ends = f"{metrics.number(self.trend.before, 3)} to {metrics.number(self.trend.after, 3)} {self.name.unit}"
        size = f"{'up' if self.change > 0 else 'down'} {abs(self.change):.0%}"
        how = f"stepped {size} in {when(self.since)}" if self.since else f"slid {size} over {len(self.runs)} runs"
        return f"{how}: {ends.strip()}{way}"

    def detail(self) -> str:
        return _changed(self.changes) if self.since else "; ".join(f"meanwhile {each}" for each in self.changes[:2])


class History:
    def __init__(self, runs: Sequence[Run]) -> None:
        """`runs` are in order of time. Each case has its own series, so shards and runs of other cases leave no gap."""
        self.runs = runs
        self._many_targets = len({target for run in runs for target in run.probes}) > 1
        self._changed: dict[tuple[str, int, int], list[str]] = {}
        nights: dict[tuple[str, str], list[Night]] = {}
        for run in runs:
            ran = [r for r in (*run.probes.values(), *run.finished.values()) if r.outcome in _TELLING]
            for key, results in grouped(ran, lambda result: result.key[:2]).items():
                nights.setdefault(key, []).append(Night(run, results))
        self.cases = {key: own for key, own in nights.items() if len(own) >= LEAST_RUNS}
        self.stories = [story for key, own in self.cases.items() for story in self._story(*key, own)]
        self.stories.sort(key=lambda story: (get_args(State).index(story.state), not story.start))
        self.series = [series for (target, _), own in self.cases.items() for series in self._series(target, own)]
        self.series.sort(key=lambda series: -abs(series.change))

    def alike_stories(self) -> list[list[Story]]:
        """One bad night may break hundreds of cases on hundreds of targets, and is told once."""
        return list(grouped(self.stories, lambda s: (s.words(), s.detail(), s.state == "flaky" and s.case)).values())

    def subject(self, stories: Sequence[Story]) -> str:
        cases = list(dict.fromkeys(story.case for story in stories))
        return text.some(cases, 2) + self.on(list(dict.fromkeys(story.target for story in stories)))

    def on(self, targets: Sequence[str]) -> str:
        return f" on {text.targets(targets)}" if self._many_targets else ""

    def lines(self) -> Iterator[str]:
        if not self.cases:
            return
        yield f"history of {len(self.runs)} runs, from {when(self.runs[0])} to {when(self.runs[-1])}:"
        told: dict[str, list[tuple[str, str, str]]] = {}
        for same in self.alike_stories():
            told.setdefault(same[0].state, []).append((self.subject(same), same[0].words(), same[0].detail()))
        for series in (series for series in self.series if series.trend):
            name = f"{series.name}{self.on([series.target])}"
            told.setdefault("moved", []).append((name, series.words(), series.detail()))
        for state, rows in told.items():
            lines = [f"{name}: {words}{f'; {detail}' * bool(detail)}" for name, words, detail in rows]
            yield from (f"  {line}" for line in text.few(lines, _SHOWN, f"{state}, which --json lists"))
        if not told:
            yield "  no case failed, and no metric stepped or slid"

    def _story(self, target: str, case: str, nights: list[Night]) -> Iterator[Story]:
        ran = [night for night in nights if night.rounds]
        marks = "".join(night.mark for night in ran)
        state: State
        if ran and not nights[-1].rounds:
            state, start = "skipping", len("".join(night.mark for night in nights).rstrip(SKIPPED))
        elif marks.strip(PASSED):
            nights, (state, start) = ran, classify(marks)
        else:
            return
        changes = self._changes(target, case, nights[start - 1].run, nights[start].run) if start else []
        yield Story(target, case, nights, state, start, changes)

    def _series(self, target: str, nights: list[Night]) -> Iterator[Series]:
        points = [(name, night.run, value) for night in nights for name, value in metrics.pooled(night.results).items()]
        for name, own in grouped(points, lambda point: point[0]).items():
            runs, values = [run for _, run, _ in own], [value for *_, value in own]
            if len(own) >= LEAST_RUNS:
                trend = trends.find([metric.value for metric in values])
                before, after = (trend.step - 1, trend.step) if trend and trend.step else (0, -1)
                changes = self._changes(target, name.case, runs[before], runs[after]) if trend else []
                yield Series(target, name, runs, values, trend, changes)

    def _changes(self, target: str, case: str, before: Run, after: Run) -> list[str]:
        """The target's facts; then gpuvet, its options and the program, which can break a case just as well."""
        if (key := (target, id(before), id(after))) not in self._changed:
            facts = [run.facts[target] for run in (before, after) if target in run.facts]
            rows = traits.changes(*facts) if len(facts) == 2 and all(each.attributes for each in facts) else []
            rows += traits.differences(traits.of_run(before), traits.of_run(after))
            self._changed[key] = [f"{name} from {old} to {new}" for name, old, new in rows]
        old, new = (run.scope.inputs if run.scope else {} for run in (before, after))
        source = text.program_of(case) if text.program_of(case) in new else "the built-in programs"
        edited = source in old and source in new and old[source] != new[source]
        return self._changed[key] + [f"the source of {source}"] * edited


def classify(marks: str) -> tuple[State, int]:
    """From a mark for each run, of which one at least is no pass."""
    if (start := _streak(marks)) is not None:
        return "failing", start
    before = marks.rstrip(PASSED)
    if before.endswith(2 * FAILED) and _streak(before) is not None:
        return "fixed", len(before)
    since = marks.lstrip(PASSED)
    clean = len(marks) - len(since)
    # Its first failure only marks the start, so the rate comes from what follows, with one pass more for caution.
    return "flaky", clean if ((since.count(PASSED) + 1) / len(since)) ** clean <= _CHANCE else 0


def _streak(marks: str) -> int | None:
    """Where the closing streak of failures starts, if there is one that the earlier failures cannot explain."""
    earlier = marks.rstrip(FAILED)
    stray = re.sub(f"{FAILED}{{3,}}(?={PASSED}{{3}})", "", earlier)  # a breakage that was mended is no flakiness
    rate = 1 - stray.count(PASSED) / len(stray) if stray else 0
    return len(earlier) if earlier != marks and rate ** (len(marks) - len(earlier)) <= _CHANCE else None


def when(run: Run) -> str:
    return f"{run.folder} ({run.begin.time[:10]})"


def _changed(changes: Sequence[str]) -> str:
    return f"changed then: {text.some(changes, 4)}" if changes else "no recorded fact changed then"
