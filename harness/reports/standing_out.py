"""Which of many machines stand out, by a value that few share or by their timings. docs/fleets.md has the rules."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise, starmap
from statistics import median, median_low

from gpuvet.reports import metrics
from gpuvet.result import Metric

LEAST = 3  # machines, for one of them to stand out
_SLOW = {1: math.log(2), -1: math.log(1.5)}  # a time and a rate. Times scatter more: they include the CPU's
_SLOW_IN_ONE = math.log(1.8)  # a link of half the width gives a little over half the rate
_DEVIATIONS = 4.5
_GAP = math.log(1.4)

Lags = dict[str, float]  # by machine, the logarithm of how many times slower it is than is usual


def rare(values: Mapping[str, object], share: float = 0.05) -> list[str]:
    """The machines whose value few share. If that is half of them, the value differs by nature, and none is odd."""
    counts = Counter(values.values())
    most, few = max(counts.values(), default=0), max(2, share * len(values))
    seldom = {value for value, count in counts.items() if count <= few and most >= (4 * count if count > 1 else 2)}
    odd = [name for name, value in values.items() if value in seldom]
    return odd if 2 * len(odd) < len(values) else []


def slow(measured: Mapping[str, Mapping[metrics.Name, Metric]]) -> Iterator[tuple[str, metrics.Ratio]]:
    """Of machines of one kind: each that is slow, with each metric in which it is."""
    timings: dict[metrics.Name, dict[str, Metric]] = {}
    for machine, own in measured.items():
        for name, metric in own.items():
            if metrics.direction(name.unit) and metrics.is_positive(metric):
                timings.setdefault(name, {})[machine] = metric
    lags = {name: _lags(name, values) for name, values in timings.items() if len(values) >= LEAST}
    throughout = _slow_in_most(lags)
    # A busy CPU doubles a latency now and then, and that must not hide a machine whose GPU is slow.
    rates = {name: each for name, each in lags.items() if metrics.direction(name.unit) < 0}
    for name, machines in (_slow_in_one(lags, throughout) | _slow_in_one(rates, throughout)).items():
        value = median(metric.value for metric in timings[name].values())
        for machine in sorted(throughout | machines):
            if _is_slow(name, lags[name].get(machine, 0)):
                yield machine, metrics.Ratio(name, Metric(value, name.unit, value, value, 1), timings[name][machine])


def _is_slow(name: metrics.Name, lag: float) -> bool:
    return lag >= _SLOW[metrics.direction(name.unit)]


def _slow_in_most(lags: Mapping[metrics.Name, Lags]) -> set[str]:
    """Noise seldom strikes most of one machine's metrics."""
    machines: dict[str, dict[metrics.Name, float]] = {}
    for name, each in lags.items():
        for machine, lag in each.items():
            machines.setdefault(machine, {})[name] = lag
    typical = {machine: median_low(own.values()) for machine, own in machines.items()}
    far = _beyond_scatter(typical) | _past_a_gap(typical)
    return {each for each in far if 2 * sum(starmap(_is_slow, machines[each].items())) > len(machines[each])}


def _slow_in_one(lags: Mapping[metrics.Name, Lags], named: set[str]) -> dict[metrics.Name, set[str]]:
    """Noise often strikes one, so this must also stand clear of the spikes that other machines have in these."""
    rest = {
        name: {machine: lag for machine, lag in each.items() if machine not in named} for name, each in lags.items()
    }
    spikes = {name: _beyond_scatter(each) for name, each in rest.items()}
    worst = {machine: 0.0 for each in rest.values() for machine in each}
    for name, machines in spikes.items():
        worst |= {machine: max(worst[machine], rest[name][machine]) for machine in machines}
    clear = {machine for machine in _past_a_gap(worst) if worst[machine] >= _SLOW_IN_ONE}
    return {name: spikes[name] & clear & _past_a_gap(each) for name, each in rest.items()}


def _lags(name: metrics.Name, values: Mapping[str, Metric]) -> Lags:
    """A machine lags only as far as the better quarter of its samples does too, which a busy moment seldom spoils."""
    sign = metrics.direction(name.unit)
    middle = {machine: sign * math.log(metric.value) for machine, metric in values.items()}
    best = {machine: sign * math.log(metric.low if sign > 0 else metric.high) for machine, metric in values.items()}
    usual, usual_best = median(middle.values()), median(best.values())
    return {machine: min(middle[machine] - usual, best[machine] - usual_best) for machine in values}


def _beyond_scatter(lags: Lags) -> set[str]:
    if len(lags) < LEAST:
        return set()
    fence = median(lags.values()) + _DEVIATIONS * metrics.scatter(list(lags.values()))
    return {machine for machine, lag in lags.items() if lag > fence}


def _past_a_gap(lags: Lags) -> set[str]:
    """The gap must be wider than the rest of the machines reach from their median."""
    ordered = sorted(lags.values())
    if len(ordered) < LEAST:
        return set()
    usual = median(ordered)
    below = usual - ordered[len(ordered) // 10]
    gaps = pairwise(ordered[len(ordered) // 2 :])
    edge = next((b for a, b in gaps if b - a >= max(_GAP, a - usual, below)), math.inf)
    return {machine for machine, lag in lags.items() if lag >= edge}
