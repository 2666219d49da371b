"""The page's drawings of a history and of a soak, as SVG paths."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from gpuvet.reports.drift import Drift
from gpuvet.reports.history import Series, Story
from gpuvet.result import Metric

WIDTH, HEIGHT = 1000, 100
_LEAST_SPAN = 0.2  # of the greatest value, so that a steady metric looks flat
_MOST_POINTS = 400  # the latest


class Plot(NamedTuple):
    first: int  # the index of the first run that is drawn
    top: float
    bottom: float
    places: list[tuple[float, float]]
    line: str
    band: str  # between the quartiles
    step: float | None


def plot(series: Series) -> Plot:
    first = max(0, len(series.values) - _MOST_POINTS)
    values, step = series.values[first:], series.trend.step if series.trend else None
    at = step - first - 0.5 if step and step > first else None
    return _draw(values, range(len(values)), at, _LEAST_SPAN)._replace(first=first)


def over_time(drift: Drift) -> Plot:
    """A leak is small beside the memory that is left, so that gets no least span."""
    values = [Metric(point.value, "", point.value, point.value, 1) for point in drift.points]
    times, span = [point.elapsed for point in drift.points], _LEAST_SPAN if drift.name.case else 1e-4
    return _draw(values, times, drift.move and drift.move.at, span)


def _draw(values: list[Metric], across: Sequence[float], step: float | None, span: float) -> Plot:
    least, most = min(each.value for each in values), max(each.value for each in values)
    spare = max(0, (span * max(abs(least), abs(most)) or 1) - (most - least)) / 2
    bottom, top = least - spare, most + spare

    def x(at: float) -> float:
        return round(WIDTH * (at - across[0]) / (across[-1] - across[0] or 1), 1)

    def y(value: float) -> float:
        share = (top - value) / (top - bottom)
        return round(HEIGHT * min(1, max(0, share if math.isfinite(share) else 0)), 1)

    def path(points: list[tuple[float, float]]) -> str:
        return "M" + "L".join(f"{right:g} {down:g}" for right, down in points)

    placed = list(zip(map(x, across), values, strict=True))
    places = [(at, y(each.value)) for at, each in placed]
    upper = [(at, y(each.high)) for at, each in placed]
    lower = [(at, y(each.low)) for at, each in placed]
    return Plot(0, top, bottom, places, path(places), path(upper + lower[::-1]), step and x(step))


def stretches(story: Story) -> list[tuple[str, int, int]]:
    """Runs in a row that have one mark: the mark, the first of them, and how many."""
    found, start = [], 0
    for mark, same in groupby(night.mark for night in story.nights):
        found.append((mark, start, count := len(list(same))))
        start += count
    return found
