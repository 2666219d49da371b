"""What is kept of a soak's results. It does not grow with their number: like ones are folded, and series thinned."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median, quantiles
from typing import NamedTuple

from msgspec.structs import astuple

from gpuvet import durations
from gpuvet.result import DRIVER_FAULTS, Key, Metric, Result

FREE_MEMORY = "soak/free_memory"  # the case that reads it between rounds
WHOLE = "soak/duration"  # stands for the time that a soak did not run
_POINTS = 120  # of a series, at most. Three then become one
_SEEDS = 10
_NOTES = 100
_SERIES = 5000  # a program may put its seed in a metric's name


class Folded(Result):
    """The first result of its kind for a case, which stands for all of that kind. Times are the soak's own."""

    times: int = 0
    rounds: int = 0  # in which the case was judged, however it ended
    first: float = 0
    last: float = 0
    seeds: list[int] = []  # noqa: RUF012


def times(result: Result) -> int:
    """How many rounds it stands for."""
    return result.times if isinstance(result, Folded) else 1


class Point(NamedTuple):
    elapsed: float
    round: float
    value: float


class Series:
    """A value over time. Each point is a median of medians of equally many readings, so a spike moves none."""

    def __init__(self) -> None:
        self.readings = 0
        self._flat = array("d")
        self._waiting: list[list[Point]] = []  # for each time that the series was thinned, up to two

    def add(self, point: Point) -> None:
        self.readings += 1
        for waiting in self._waiting:
            waiting.append(point)
            if len(waiting) < 3:
                return
            point = _middle(waiting)
            waiting.clear()
        self._flat.extend(point)
        if len(self._flat) == 3 * _POINTS:
            points = self.points()
            self._flat = array("d", (part for at in range(0, _POINTS, 3) for part in _middle(points[at : at + 3])))
            self._waiting.append([])

    def points(self) -> list[Point]:
        return [Point(*self._flat[at : at + 3]) for at in range(0, len(self._flat), 3)]

    def pooled(self, first: Metric) -> Metric:
        """The spread is that within the first round or that over time, whichever is wider."""
        values = [point.value for point in self.points()]
        low, value, high = quantiles(values, method="inclusive") if len(values) > 1 else values * 3
        low, high = min(low, value - (first.value - first.low)), max(high, value + (first.high - first.value))
        return Metric(value, first.unit, low, high, first.n * self.readings)


def _middle(three: list[Point]) -> Point:
    return three[1]._replace(value=median(point.value for point in three))


class Soak:
    """Of one target."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.seconds = 0.0  # how long it is to last
        self.cases: list[str] = []
        self.elapsed = 0.0
        self.count = 0  # of results
        self.last: Key | None = None  # where a resumed run goes on from
        self.running: Key | None = None
        self.ending: str | None = None  # None until it ends; then why that was early, or ""
        self.metrics: dict[tuple[str, str, str], Series] = {}  # by case, name and unit
        self.free = Series()  # in MiB
        self.unread = ""  # why the last reading of free memory gave none
        self.notes: dict[str, tuple[Key, int]] = {}  # where each was first made, and how often
        self.overflowed = False  # there were more notes or metrics than are kept
        self._kinds: dict[tuple[object, ...], Folded] = {}
        self._unpooled: dict[Key, dict[str, Metric]] = {}

    @property
    def rounds(self) -> int:
        return self.last.round if self.last else 0

    @property
    def done(self) -> bool:
        """Whether a resumed run would find nothing to do."""
        return self.ending == "" and not self.owed() and all(each.outcome != "blocked" for each in self.kept())

    def kept(self) -> list[Folded]:
        return list(self._kinds.values())

    def owed(self) -> list[str]:
        """The cases that have no result."""
        held = {result.key.case for result in self._kinds.values()}
        return [case for case in self.cases if case not in held]

    def is_new(self, result: Result) -> bool:
        return _kind(result) not in self._kinds

    def add(self, result: Result, elapsed: float) -> Folded | None:
        """Gives the one that now stands for it."""
        self._note(result)
        if result.key.case == FREE_MEMORY:
            if "free" in result.metrics and result.outcome == "pass":
                self.free.add(Point(elapsed, result.key.round, result.metrics["free"].value))
            else:
                self.unread = result.summary
            if result.outcome not in (*DRIVER_FAULTS, "broken"):  # a reading must not pass for a case that ran
                return None
        else:
            self.count, self.running = self.count + 1, None
            if result.outcome != "blocked":
                self.elapsed, self.last = elapsed, result.key
        kind = _kind(result)
        folded = self._kinds.get(kind) or Folded(*astuple(result), first=elapsed)  # type: ignore[misc]
        self._kinds[kind] = folded
        folded.times, folded.last = folded.times + 1, elapsed
        if result.failed and len(folded.seeds) < _SEEDS:
            folded.seeds.append(result.seed)
        if result.outcome == "pass":  # work that was left undone is fast
            self._measure(result, elapsed)
        return folded

    def resume(self, withdrawn: Iterable[Key]) -> None:
        """As in any resumed run, what was blocked gets another turn."""
        gone = set(withdrawn)
        for kind, result in list(self._kinds.items()):
            if result.outcome == "blocked" or result.key in gone:
                self.count -= self._kinds.pop(kind).times

    def results(self, seed: int) -> Iterator[Result]:
        """In the cases' order, and then whatever keeps the soak from being whole."""
        kept, judged = self.kept(), Counter({FREE_MEMORY: self.free.readings})
        for result in kept:
            judged[result.key.case] += result.times * (result.outcome not in ("skip", "blocked"))
        places = {case: place for place, case in enumerate([*self.cases, FREE_MEMORY])}
        for result in sorted(kept, key=lambda result: (places.get(result.key.case, 0), result.key.round)):
            result.rounds = judged[result.key.case]
            self._pool(result)
            yield result
        missing = {Key(self.target, case): "the soak stopped before this case had run once" for case in self.owed()}
        if self.running:
            missing[self.running] = "the run stopped during this case"
        nothing_to_run = self.ending is not None and all(result.outcome == "skip" for result in kept)
        if self.ending != "" and not nothing_to_run:
            extent = f"{durations.words(self.elapsed)} of {durations.words(self.seconds)}"
            missing[Key(self.target, WHOLE)] = f"the soak stopped after {extent}{self.ending or ''}"
        yield from (Result(key, "unfinished", seed, why, verdict="new") for key, why in missing.items())

    def _note(self, result: Result) -> None:
        for note in result.notes:
            if note in self.notes or len(self.notes) < _NOTES:
                key, count = self.notes.get(note, (result.key, 0))
                self.notes[note] = key, count + 1
            else:
                self.overflowed = True

    def _measure(self, result: Result, elapsed: float) -> None:
        for name, metric in result.metrics.items():
            key = result.key.case, name, metric.unit
            if key not in self.metrics and len(self.metrics) < _SERIES:
                self.metrics[key] = Series()
            if key in self.metrics:
                self.metrics[key].add(Point(elapsed, result.key.round, metric.value))
            else:
                self.overflowed = True

    def _pool(self, result: Folded) -> None:
        """So that a comparison or a fleet's report sees the whole soak, and not its first round."""
        if result.outcome == "pass":
            first = self._unpooled.setdefault(result.key, result.metrics)
            series = {name: self.metrics.get((result.key.case, name, each.unit)) for name, each in first.items()}
            result.metrics = {name: own.pooled(first[name]) if own else first[name] for name, own in series.items()}


def _kind(result: Result) -> tuple[object, ...]:
    """Nothing here varies with the seed, as a summary or a check's labels may."""
    defects = tuple(known.name for known in result.defects)
    how = result.outcome, result.verdict, result.failed_function, result.failed_status, result.toolchain
    return result.key.case, *how, defects, result.excused
