"""The page's drawings of a history, as SVG paths."""

import math
from itertools import groupby
from typing import NamedTuple

from gpuvet.reports.history import Series, Story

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
    values = series.values[first:]
    least, most = min(each.value for each in values), max(each.value for each in values)
    spare = max(0, (_LEAST_SPAN * max(abs(least), abs(most)) or 1) - (most - least)) / 2
    bottom, top = least - spare, most + spare

    def x(index: float) -> float:
        return round(WIDTH * index / (len(values) - 1), 1)

    def y(value: float) -> float:
        share = (top - value) / (top - bottom)
        return round(HEIGHT * min(1, max(0, share if math.isfinite(share) else 0)), 1)

    def path(points: list[tuple[float, float]]) -> str:
        return "M" + "L".join(f"{across:g} {down:g}" for across, down in points)

    places = [(x(index), y(each.value)) for index, each in enumerate(values)]
    upper = [(x(index), y(each.high)) for index, each in enumerate(values)]
    lower = [(x(index), y(each.low)) for index, each in enumerate(values)]
    step = series.trend.step if series.trend else None
    at = x(step - first - 0.5) if step and step > first else None
    return Plot(first, top, bottom, places, path(places), path(upper + lower[::-1]), at)


def stretches(story: Story) -> list[tuple[str, int, int]]:
    """Runs in a row that have one mark: the mark, the first of them, and how many."""
    found, start = [], 0
    for mark, same in groupby(night.mark for night in story.nights):
        found.append((mark, start, count := len(list(same))))
        start += count
    return found
