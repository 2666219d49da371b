"""Whether a metric has moved over a series of runs, by a step or by a slide."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import median, median_high, median_low
from typing import NamedTuple

from gpuvet.reports import metrics

_BEFORE, _AFTER = 3, 2  # runs around a step, so that one odd night makes none
LEAST_VALUES = _BEFORE + _AFTER
_LEAST = 1.1  # a smaller change is not told
_ERRORS = 5  # standard errors


class Trend(NamedTuple):
    before: float
    after: float
    step: int | None  # the first value after it. A slide has none


def find(values: Sequence[float]) -> Trend | None:
    """For a metric, whose changes are ratios."""
    if not all(1e-100 < value < 1e100 for value in values):
        return None
    trend = linear([math.log(value) for value in values], math.log(_LEAST))
    return trend and Trend(math.exp(trend.before), math.exp(trend.after), trend.step)


def linear(levels: list[float], least: float) -> Trend | None:
    """Whichever fits better, if it stands clear of the scatter. Medians do the fitting, so a spike moves neither."""
    count = len(levels)
    if count < LEAST_VALUES:
        return None
    at = _likeliest_step(levels)
    before = median(levels[:at])
    after = min(median_low(levels[at:]), median_high(levels[at:]), key=lambda level: abs(level - before))
    step = [before] * at + [after] * (count - at)
    slide = _line(levels)
    fit = min(step, slide, key=lambda fit: sum(abs(a - b) for a, b in zip(levels, fit, strict=True)))
    misses = [a - b for a, b in zip(levels, fit, strict=True)]
    noise = max(metrics.scatter(misses), metrics.scatter([b - a for a, b in pairwise(misses)]) / math.sqrt(2))
    error = noise * math.sqrt(1 / at + 1 / (count - at) if fit is step else 12 / count)
    # The scatter of a short series is itself a guess, so that must stand clearer.
    if abs(fit[-1] - fit[0]) < max(least, _ERRORS * error * (1 + (10 / count) ** 2 / 2)):
        return None
    return Trend(fit[0], fit[-1], at if fit is step else None)


def _likeliest_step(levels: list[float]) -> int:
    count = len(levels)
    calm = [median(levels[max(0, min(index - 1, count - 3)) :][:3]) for index in range(count)]
    sums = [0, *accumulate(calm)]
    places = range(_BEFORE, count - _AFTER + 1)
    return max(places, key=lambda at: (sums[at] - at * sums[-1] / count) ** 2 / (at * (count - at)))


def _line(levels: list[float]) -> list[float]:
    """Its slope is the median of those between values that are half the series apart."""
    apart = len(levels) // 2
    slope = median(b - a for a, b in zip(levels, levels[apart:], strict=False)) / apart
    start = median(value - slope * index for index, value in enumerate(levels))
    return [start + slope * index for index in range(len(levels))]
