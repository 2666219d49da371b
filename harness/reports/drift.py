"""What a soak shows over its time: each failure's rate and first time, and drift in metrics and in free memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, quantiles
from typing import Literal, NamedTuple

from gpuvet import durations
from gpuvet.journal import Run
from gpuvet.reports import metrics, text, trends
from gpuvet.soak import Point, Soak

_WARM_UP = 3  # points of a metric that are not judged, or a tenth if that is more: clocks rise and caches fill
_SIDE = 5  # points before and after a metric's move, or a tenth if that is more, so that a busy spell makes none
_GAP = 1.05  # between the usual values before and those after
_LEAST_MIB = 4  # drivers hand out memory in pieces of 2 MiB
_FALLS, _LEAST_READINGS = 0.8, 16  # so many falls from one reading to the next are a leak, even if it is freed at times


class Move(NamedTuple):
    kind: Literal["step", "slide"]
    before: float
    after: float
    per_round: float  # of a slide
    at: float | None = None  # a step's time


@dataclass
class Drift:
    name: metrics.Name  # free memory has no case
    points: list[Point]
    move: Move | None

    @property
    def told(self) -> bool:
        """Whether there were readings enough to look for drift."""
        return len(self.points) >= (_WARM_UP + 2 * _SIDE if self.name.case else trends.LEAST_VALUES)

    def words(self) -> str:
        move, unit = self.move, self.name.unit
        if not move:
            if self.told:
                return f"no drift, at about {metrics.number(median(each.value for each in self.points))} {unit}".strip()
            each = ", ".join(metrics.number(point.value) for point in self.points)
            return f"too few rounds to show drift: {each} {unit}".strip()
        rose = move.after > move.before
        ends = f"{metrics.number(move.before)} to {metrics.number(move.after)} {unit}".strip()
        if self.name.case:
            size = f"{abs(move.after / move.before - 1):.0%}"
            way = metrics.way(unit, rose)
        elif move.at is None:
            size, way = f"{metrics.number(abs(move.per_round), 3)} MiB a round", "" if rose else ", as in a leak"
        else:
            size, way = f"{metrics.number(abs(move.after - move.before))} MiB", ""
        when = "" if move.at is None else f" after {durations.words(move.at)}"
        return f"{'slid' if move.at is None else 'stepped'} {'up' if rose else 'down'} {size}{when}: {ends}{way}"


class Account:
    """Of one target's soak."""

    def __init__(self, run: Run, soak: Soak) -> None:
        self.run, self.soak = run, soak
        failed = [result for result in soak.kept() if result.failed and result.outcome != "blocked"]
        self.failures = sorted(failed, key=lambda result: (not result.red, result.first))
        self.metrics = []
        for name, series in soak.metrics.items():
            points = series.points()
            self.metrics.append(Drift(metrics.Name(*name), points, _shift(points)))
        self.metrics.sort(key=lambda drift: not drift.move)
        points = soak.free.points()
        self.free = Drift(metrics.Name("", "free memory", "MiB"), points, _leak(points)) if points else None

    @property
    def eventful(self) -> bool:
        return any(result.red for result in self.failures) or any(each.move for each in self.drifts())

    def drifts(self) -> list[Drift]:
        return [*filter(None, [self.free]), *self.metrics]

    def extent(self) -> str:
        soak = self.soak
        spent = f"{durations.words(soak.elapsed)} of {durations.words(soak.seconds)}"
        return f"{spent}, {text.counted(soak.rounds, 'round')}, {text.counted(soak.count, 'result')}"

    def heading(self) -> str:
        return f"soak of {self.soak.target}: {self.extent()}"

    def free_words(self) -> str:
        return self.free.words() if self.free else f"not read{f' ({self.soak.unread})' * bool(self.soak.unread)}"

    def remarks(self) -> Iterator[str]:
        steady = sum(each.told and not each.move for each in self.metrics)
        unknown = sum(not each.told for each in self.metrics)
        if self.soak.done and self.soak.rounds == 1 and self.soak.elapsed >= self.soak.seconds:
            yield "nothing was repeated, since one round took all the time: give it longer, or choose fewer cases"
        if steady:
            yield f"no drift in {text.counted(steady, 'metric')}"
        if unknown:
            yield f"too few rounds to show drift in {text.counted(unknown, 'metric')}"
        if self.soak.overflowed:
            yield "there were more different notes or metrics than a report keeps; the journal has them all"

    def lines(self, room: int) -> Iterator[str]:
        yield self.heading()
        failures = [result for result in self.failures if not result.excused]  # known defects have lines of their own
        for result in failures[:room]:
            yield f"  {result.key.case} {text.outcome(result)}{' (known)' * (not result.red)}: {text.rate(result)}"
            if result.red and result.reproduce:
                yield f"    {result.reproduce}"
        if failures[room:]:
            yield f"  and {len(failures) - room} more failures, which --json lists"
        yield f"  free memory: {self.free_words()}"
        moved = [f"{each.name}: {each.words()}" for each in self.metrics if each.move]
        yield from (f"  {line}" for line in (*text.few(moved, room, "metrics, which --json lists"), *self.remarks()))


def _move(points: list[Point], trend: trends.Trend | None) -> Move | None:
    if not trend:
        return None
    per_round = (trend.after - trend.before) / max(1, points[-1].round - points[0].round)
    if trend.step:
        return Move("step", trend.before, trend.after, 0, points[trend.step].elapsed)
    return Move("slide", trend.before, trend.after, per_round)


def _shift(points: list[Point]) -> Move | None:
    """Timings wander, and jump between levels. So a trend counts only if it leaves the range that was usual before."""
    points = points[max(_WARM_UP, len(points) // 10) :]
    values, side = [point.value for point in points], max(_SIDE, len(points) // 10)
    if len(values) < 2 * side or not (trend := trends.find(values)):
        return None
    quarter = max(side, len(values) // 4)
    parts = (values[: trend.step], values[trend.step :]) if trend.step else (values[:quarter], values[-quarter:])
    if min(map(len, parts)) < side:
        return None
    lower, upper = sorted(quantiles(part, n=20, method="inclusive") for part in parts)
    return _move(points, trend) if upper[0] >= _GAP * lower[-1] else None


def _leak(points: list[Point]) -> Move | None:
    values = [point.value for point in points]
    slopes = [(b.value - a.value) / max(1, b.round - a.round) for a, b in pairwise(points)]
    keeps_falling = len(points) >= _LEAST_READINGS and sum(slope < 0 for slope in slopes) >= _FALLS * len(slopes)
    if keeps_falling and values[0] - min(values) >= _LEAST_MIB:
        return Move("slide", values[0], min(values), median(slopes))
    trend = trends.linear(values, _LEAST_MIB)
    # A neighbour that comes and goes lowers some readings. A leak lowers the best ones too.
    some = max(3, len(values) // 4)
    return _move(points, trend) if abs(max(values[:some]) - max(values[-some:])) >= _LEAST_MIB / 2 else None
