"""What differs between two runs, A and B: outcomes, versions, features, limits and metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from gpuvet.errors import UserError
from gpuvet.journal import Run
from gpuvet.reports import metrics, pairing, text, traits
from gpuvet.reports.summary import GREEN, RED, Summary
from gpuvet.result import DRIVER_FAULTS, PROBE, Facts
from gpuvet.soak import times

_SHOWN = 40


class Row(NamedTuple):
    name: str
    a: str
    b: str


class Side:
    """One target of one run."""

    def __init__(self, summary: Summary, target: str) -> None:
        (run,) = summary.runs
        results = [result for result in summary.results if result.key.target == target]
        self.target = target
        self.facts = run.facts.get(target, Facts())
        self.metrics = metrics.pooled(results)
        self.outcomes: dict[str, Counter[str]] = {}
        for result in results:
            self.outcomes.setdefault(result.key.case, Counter())[text.outcome(result)] += times(result)
        self.probe = run.probes[target].outcome if target in run.probes else "unfinished"
        self.outcomes.pop(PROBE, None)
        self.versions = {"gpuvet": run.begin.version, **text.properties(self.facts), **traits.of_run(run)}

    def features(self) -> dict[str, str]:
        return {name: "yes" if offered else "no" for name, offered in self.facts.features.items()}

    def limits(self) -> dict[str, str]:
        limits = {name: str(value) for name, value in traits.limits(self.facts).items()}
        return {"memory in bytes": str(self.facts.memory), "devices": str(self.facts.devices), **limits}

    def outcome(self, case: str) -> str:
        counts = self.outcomes[case]
        return ", ".join(f"{count} {outcome}" if len(counts) > 1 else outcome for outcome, count in counts.items())

    def rates(self, case: str) -> dict[str, Fraction]:
        counts = self.outcomes[case]
        return {outcome: Fraction(count, counts.total()) for outcome, count in counts.items()}

    def share(self, case: str, outcomes: Sequence[str]) -> Fraction:
        """Of the case's rounds."""
        rates: dict[str, Fraction] = {self.probe: Fraction(1)} if case == PROBE else self.rates(case)
        return sum((rates[outcome] for outcome in outcomes if outcome in rates), Fraction(0))

    def why_not(self, name: metrics.Name) -> str:
        """Why this side lacks a metric."""
        if name.case not in self.outcomes:
            return "the case is not in the run"
        if "pass" not in self.outcomes[name.case]:
            return f"the case ended as {self.outcome(name.case)}"
        return f"not reported in {name.unit}" if name.unit else "not reported"


class Pair:
    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b
        self.title = f"{a.target} (A) against {b.target} (B)"
        self.common = [case for case in a.outcomes if case in b.outcomes]
        self.changed = [Row(PROBE, a.probe, b.probe)] if a.probe != b.probe else []
        self.changed += [Row(c, a.outcome(c), b.outcome(c)) for c in self.common if a.rates(c) != b.rates(c)]
        self.alone = [Row(case, a.outcome(case), "absent") for case in a.outcomes if case not in b.outcomes]
        self.alone += [Row(case, "absent", b.outcome(case)) for case in b.outcomes if case not in a.outcomes]
        self.ratios = [metrics.Ratio(name, a.metrics[name], b.metrics[name]) for name in a.metrics if name in b.metrics]
        self.ratios.sort(key=lambda ratio: (ratio.slowdown is None, -(ratio.slowdown or 0)))
        self.vanished = _lacking(a, b)
        self.appeared = [Row(name, why, amount) for name, amount, why in _lacking(b, a)]

    def tables(self) -> dict[str, list[Row]]:
        """All that differs but the ratios, by title."""
        a, b = self.a, self.b
        probed = bool(a.facts.features and b.facts.features)  # else the probe's outcome is the difference
        tables = {
            "changed outcomes": self.changed,
            "cases in one run only": self.alone,
            "versions and options that differ": _differences(a.versions, b.versions),
            "features that differ": _differences(a.features(), b.features()) if probed else [],
            "limits that differ": _differences(a.limits(), b.limits()) if probed else [],
            "metrics in one run only": self.vanished + self.appeared,
        }
        return {title: rows for title, rows in tables.items() if rows}

    def change(self, case: str) -> str:
        """Of a changed outcome. A failure that became a skip, or was blocked, is not fixed."""
        failing, passing = (self.b.share(case, own) - self.a.share(case, own) for own in (DRIVER_FAULTS, ["pass"]))
        return "regression" if failing > 0 > passing else "fix" if passing > 0 > failing else "changed"

    def changes(self) -> list[tuple[str, Row]]:
        """Regressions first."""
        order = ("regression", "fix", "changed")
        return sorted(((self.change(row.name), row) for row in self.changed), key=lambda each: order.index(each[0]))

    def shared_versions(self) -> str:
        return "; ".join(
            f"{name} {value}" for name, value in self.a.versions.items() if self.b.versions.get(name) == value
        )

    def objections(self, percent: float) -> Iterator[str]:
        """Why B cannot be said to be within `percent` of A."""
        if all(ratio.slowdown is None for ratio in self.ratios):
            yield "no time or rate in common"
        for ratio in self.ratios:
            if ratio.slowdown is None:
                if ratio.direction and ratio.a.value != ratio.b.value:
                    yield f"{ratio.name} cannot be judged: {ratio.words()}"
            elif ratio.slowdown > percent:
                yield f"{ratio.name} is {ratio.words()}"
        yield from (f"{row.name} is missing from B: {row.b}" for row in self.vanished)


class Comparison:
    def __init__(self, a: Run, b: Run, targets: Sequence[str] = (), max_slowdown: float | None = None) -> None:
        if max_slowdown is not None and not 0 <= max_slowdown <= 1e9:
            raise UserError(f"--max-slowdown={max_slowdown:g} must be a percentage, 0 or more")
        self.max_slowdown = max_slowdown
        self.sides = {"A": Summary([a], whole=False), "B": Summary([b], whole=False)}
        first, second = self.sides.values()
        for summary in (first, second):
            if not summary.targets:
                raise UserError(f"{summary.runs[0].folder} holds no case")
        known = first.targets, second.targets
        names = pairing.chosen(targets, *known) if targets else pairing.natural(*known)
        self.pairs = [Pair(Side(first, ours), Side(second, theirs)) for ours, theirs in names]
        single = [
            (side, target)
            for index, (side, summary) in enumerate(self.sides.items())
            for target in summary.targets
            if target not in (pair[index] for pair in names)
        ]
        # With --target, the others were left out on purpose, and do not count as missing.
        self.unpaired, self.left_out = ([], single) if targets else (single, [])
        self.objections = list(self._objections(max_slowdown)) if max_slowdown is not None else []

    def _objections(self, percent: float) -> Iterator[str]:
        for pair in self.pairs:
            yield from (f"{pair.title}: {why}" if len(self.pairs) > 1 else why for why in pair.objections(percent))
        yield from (f"target {target} is missing from B" for side, target in self.unpaired if side == "A")

    def labels(self) -> Iterator[str]:
        for side, summary in self.sides.items():
            yield from (f"{side}: {label}" for label in summary.labels)
            if left := sum(result.outcome == "unfinished" for result in summary.results):
                yield f"{side}: UNFINISHED RUN: {left} of {len(summary.results)} cases have no result"
        for side, target in self.unpaired:
            yield f"{side}: NOT COMPARED: {target}; pair it with --target NAME_A=NAME_B"
        one_run = len({summary.runs[0].folder.resolve() for summary in self.sides.values()}) == 1
        if one_run and all(pair.a.target == pair.b.target for pair in self.pairs):
            yield "A and B are the same run; to set two of its targets side by side, use --target NAME_A=NAME_B"

    def status(self) -> int:
        return RED if self.objections else GREEN

    def verdict(self) -> str:
        counts = {
            "cases in common": sum(len(pair.common) for pair in self.pairs),
            "changed outcomes": sum(len(pair.changed) for pair in self.pairs),
            "in one run only": sum(len(pair.alone) for pair in self.pairs),
            "metrics in common": sum(len(pair.ratios) for pair in self.pairs),
        }
        word = "COMPARED"
        if self.max_slowdown is not None:
            word = f"{'FAIL' if self.objections else 'PASS'} at --max-slowdown {self.max_slowdown:g}%"
        red = "".join(f"; run {side} failed" for side, summary in self.sides.items() if summary.status() != GREEN)
        return f"{word}: {', '.join(f'{what} {count}' for what, count in counts.items())}{red}"

    def lines(self) -> Iterator[str]:
        for side, summary in self.sides.items():
            yield f"{side}: {summary.runs[0].folder}, {summary.runs[0].begin.time}, {summary.verdict()}"
            yield from (f"{side}: {line}" for line in (*summary.scope(), *summary.defects()))
        for pair in self.pairs:
            yield f"\n{pair.title}"
            if shared := pair.shared_versions():
                yield f"in both: {shared}"
            for title, rows in pair.tables().items():
                yield f"{title} ({len(rows)}):"
                shown = rows[:_SHOWN] if rows is pair.alone else rows  # two levels differ by hundreds of cases
                yield from _columns([(row.name, f"{row.a} -> {row.b}") for row in shown])
                if len(shown) < len(rows):
                    yield f"  and {len(rows) - len(shown)} more"
            if pair.ratios:
                yield f"metrics, B over A, slowest first ({len(pair.ratios)}):"
                yield from _columns([_cells(ratio) for ratio in pair.ratios])
        yield ""
        yield from (f"not within the limit: {why}" for why in self.objections)
        yield from self.labels()
        yield self.verdict()


def comparable(runs: Sequence[Run]) -> Comparison | None:
    """The comparison, if these are two whole runs whose targets pair and have a case in common."""
    if len(runs) != 2 or any("shard" in run.begin.options for run in runs):
        return None
    try:
        comparison = Comparison(runs[0], runs[1])
    except UserError:
        return None
    return comparison if any(pair.common for pair in comparison.pairs) else None


def _lacking(has: Side, lacks: Side) -> list[Row]:
    missing = {name: metric for name, metric in has.metrics.items() if name not in lacks.metrics}
    return [Row(str(name), metrics.amount(metric), lacks.why_not(name)) for name, metric in missing.items()]


def _differences(a: Mapping[str, str], b: Mapping[str, str]) -> list[Row]:
    return [Row(*row) for row in traits.differences(a, b, "absent")]


def _cells(ratio: metrics.Ratio) -> tuple[str, ...]:
    return str(ratio.name), f"{metrics.amount(ratio.a)} -> {metrics.amount(ratio.b)}", ratio.figures(), ratio.words()


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [min(70, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
