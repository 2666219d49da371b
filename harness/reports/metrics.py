"""Metrics pooled over rounds, and one run's as a ratio of another's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median, quantiles
from typing import NamedTuple

from gpuvet.result import Metric, Result

_TIMES = ("ns", "us", "\u00b5s", "\u03bcs", "ms", "s", "cycles")


class Name(NamedTuple):
    case: str
    metric: str
    unit: str

    def __str__(self) -> str:
        return f"{self.case} {self.metric}"


def pooled(results: Iterable[Result]) -> dict[Name, Metric]:
    """Of one target. Only rounds that passed count: work that was left undone is fast."""
    rounds: dict[Name, list[Metric]] = {}
    for result in results:
        if result.outcome == "pass":
            for name, metric in result.metrics.items():
                rounds.setdefault(Name(result.key.case, name, metric.unit), []).append(metric)
    return {name: _pool(metrics) for name, metrics in rounds.items()}


def _pool(rounds: list[Metric]) -> Metric:
    """The spread is that within a typical round or that between rounds, whichever reaches further."""
    values = [metric.value for metric in rounds]
    low, value, high = quantiles(values, method="inclusive") if len(values) > 1 else values * 3
    low = min(low, median(metric.low for metric in rounds))
    high = max(high, median(metric.high for metric in rounds))
    return Metric(value, rounds[0].unit, low, high, sum(metric.n for metric in rounds))


def way(unit: str, rose: bool) -> str:
    """What a change in such a unit means, to end a sentence with."""
    return {1: ", slower", -1: ", faster", 0: ""}[direction(unit) * (1 if rose else -1)]


def is_positive(metric: Metric) -> bool:
    """Whether it can take part in a ratio."""
    return all(1e-50 < value < 1e50 for value in (metric.low, metric.value, metric.high))


def scatter(values: Sequence[float]) -> float:
    """A standard deviation that a few wild values do not move: the median distance from the median, scaled."""
    middle = median(values)
    return 1.4826 * median(abs(value - middle) for value in values)


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def amount(metric: Metric) -> str:
    return f"{number(metric.value)} {metric.unit}".strip()


def direction(unit: str) -> int:
    """1 for a time, where more is slower; -1 for a rate; 0 for any other unit."""
    unit = unit.lower()
    if unit.endswith("/s"):
        return -1
    return 1 if unit.partition("/")[0] in _TIMES else 0


def _divide(above: float, below: float) -> float | None:
    if above > 0 and below > 0 and 1e-100 < above / below < 1e100:
        return above / below
    return None


@dataclass
class Ratio:
    name: Name
    a: Metric
    b: Metric

    @property
    def value(self) -> float | None:
        """B over A; None unless both are above zero."""
        return _divide(self.b.value, self.a.value)

    @property
    def spread(self) -> tuple[float, float] | None:
        """The least and the greatest ratio that the quartiles allow; None if neither side has several samples."""
        low, high = _divide(self.b.low, self.a.high), _divide(self.b.high, self.a.low)
        return (low, high) if low and high and max(self.a.n, self.b.n) > 1 else None

    @property
    def direction(self) -> int:
        return direction(self.name.unit)

    @property
    def slowdown(self) -> float | None:
        """How much longer B takes for the same work, in percent. Half the rate and twice the time are both 100."""
        if not self.value or not self.direction:
            return None
        return round(100 * (math.pow(self.value, self.direction) - 1), 9)

    @property
    def within_spread(self) -> bool:
        return bool(self.spread and self.spread[0] <= 1 <= self.spread[1])

    def figures(self) -> str:
        if not self.value:
            return "no ratio"
        spread = f"{number(self.spread[0], 3)} to {number(self.spread[1], 3)}" if self.spread else "spread unknown"
        return f"{number(self.value, 3)}x ({spread})"

    def words(self) -> str:
        if self.a.value == self.b.value:
            return "the same"
        if not self.value:
            return "a value is zero, negative or out of range"
        if not self.direction:
            return "higher" if self.value > 1 else "lower"
        longer = math.pow(self.value, self.direction)
        factor = max(longer, 1 / longer)
        size = f"{number(factor, 3)} times" if factor >= 2 else f"{factor - 1:.1%}"
        change = f"{size} {'slower' if longer > 1 else 'faster'}"
        return f"{change}, within the spread" if self.within_spread else change
