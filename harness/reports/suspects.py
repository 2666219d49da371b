"""Which few faulty functions best explain the failures of one target, and its passes.

A theory is that one function has a fault of some breadth. A case that calls it then fails with a chance that grows with
the breadth, and with how hard the case tries that function. Everything is a cost, the negative log of a chance: each
theory, each case that passes in spite of it, and each failure under the theory that fits it best. The cheapest set of
theories wins. So scaffolding is blamed when failures are spread over its callers, and not when its own checks pass.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuvet.reports import clues
from gpuvet.result import Result

_THEORY = 5.0  # the cost of one more
_UNEXPLAINED = 30.0  # the cost of a failure that never called the function
_RIVAL = 2.5  # a function that costs no more than this over the best is a suspect too
_MOST_SUSPECTS = 4
_ALIKE = 0.7  # at 1, all the cases of a check would count as one


class Breadth(NamedTuple):
    rate: float  # of failing, for a case that uses the function as scaffolding
    most: float  # the chance that no trying can raise: a fault may need a flag that half of the cases lack

    def chance(self, tried: float) -> float:
        return self.most * -math.expm1(-self.rate * tried)


_BREADTHS = [Breadth(rate, 0.97) for rate in (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 5)]
_BREADTHS += [Breadth(rate, 0.5) for rate in (0.03, 0.2, 1)]


class Theory(NamedTuple):
    function: str  # or, for a failure whose calls are unknown, its check's id
    breadth: Breadth
    direct: bool  # its own calls fail. That says little of what else it does, so the two are separate theories


class Suspects:
    def __init__(self, failed: Sequence[Result], passed: Sequence[Result]) -> None:
        exposures = [clues.exposure(result) for result in failed]
        seen = {name for exposure in exposures for name in exposure}
        self._costs: list[dict[Theory, float]] = []  # of each failure, under each theory that it allows
        self._weights = _weights(failed)
        for result, exposure, weight in zip(failed, exposures, self._weights, strict=True):
            odds, culprit = clues.pointers(result), clues.culprit(result)
            if not exposure:  # any fault may have done it, or one that shows nowhere else
                exposure, odds = dict.fromkeys(seen, 1) | {clues.check(result): 40}, {clues.check(result): 0}
            self._costs.append(
                {
                    Theory(name, breadth, name == culprit): -weight
                    * (math.log(breadth.chance(tried)) + odds.get(name, 0))
                    for name, tried in sorted(exposure.items())
                    for breadth in _BREADTHS
                }
            )
        self._explains: dict[Theory, list[tuple[int, float]]] = {}
        for index, costs in enumerate(self._costs):
            for theory, cost in costs.items():
                self._explains.setdefault(theory, []).append((index, cost))
        survived: dict[str, dict[float, float]] = {}
        for result, weight in zip(passed, _weights(passed), strict=True):
            for name, tried in clues.exposure(result).items():
                counts = survived.setdefault(name, {})
                counts[tried] = counts.get(tried, 0) + weight
        self._price = {
            theory: _THEORY
            - sum(n * math.log(1 - theory.breadth.chance(x)) for x, n in survived.get(theory.function, {}).items())
            for theory in self._explains
        }

    def groups(self) -> list[list[int]]:
        """The failures, by their places, that each theory of the best set explains."""
        singly = {min(costs, key=lambda theory: self._price[theory] + costs[theory]) for costs in self._costs}
        chosen = min(self._improve(set()), self._improve(singly), key=self._total)
        groups: dict[str, list[int]] = {}
        for index, costs in enumerate(self._costs):
            best = min(sorted(chosen & costs.keys()) or costs, key=costs.__getitem__)
            groups.setdefault(best.function, []).append(index)
        return list(groups.values())

    def of(self, group: Iterable[int]) -> list[str]:
        """The functions that could explain these failures alone, likeliest first."""
        savings: dict[Theory, float] = {}
        for index in group:
            for theory, cost in self._costs[index].items():
                either = theory._replace(direct=False)
                savings[either] = savings.get(either, -self._price[theory]) + self._unexplained(index) - cost
        ranked, most = sorted(savings, key=lambda theory: -savings[theory]), max(savings.values())
        close = dict.fromkeys(theory.function for theory in ranked if savings[theory] >= most - _RIVAL)
        return [name for name in close if "/" not in name and clues.NAME.match(name)][:_MOST_SUSPECTS]

    def _unexplained(self, index: int) -> float:
        return _UNEXPLAINED * max(self._weights[index], 0.5)

    def _paid(self, chosen: set[Theory]) -> list[float]:
        paid = list(map(self._unexplained, range(len(self._costs))))
        for theory in chosen:
            for index, cost in self._explains[theory]:
                paid[index] = min(paid[index], cost)
        return paid

    def _total(self, chosen: set[Theory]) -> float:
        return math.fsum([*map(self._price.__getitem__, chosen), *self._paid(chosen)])

    def _improve(self, chosen: set[Theory]) -> set[Theory]:
        """Adds a theory and drops those that it makes needless, for as long as that lowers the cost."""
        chosen, improved = self._pruned(chosen), True
        total = self._total(chosen)
        while improved:
            improved = False
            for theory in self._promising(chosen):
                if (cost := self._total(tried := self._pruned(chosen | {theory}, keep=theory))) < total - 1e-6:
                    chosen, total, improved = tried, cost, True
        return self._pruned(chosen)

    def _promising(self, chosen: set[Theory]) -> list[Theory]:
        """Those worth a try: each is credited with a share of the price of the theories whose failures it takes."""
        paid = self._paid(chosen)
        shares = [0.0] * len(paid)
        for theory in sorted(chosen):
            own = [index for index, cost in self._explains[theory] if cost == paid[index]]
            for index in own:
                shares[index] += self._price[theory] / len(own)
        gains = {
            theory: sum(max(0, paid[index] + shares[index] - cost) for index, cost in explains) - self._price[theory]
            for theory, explains in self._explains.items()
        }
        return sorted((theory for theory in gains if gains[theory] > 1e-6), key=lambda theory: -gains[theory])[:20]

    def _pruned(self, chosen: set[Theory], keep: Theory | None = None) -> set[Theory]:
        """Without those that save less than their price. The narrowest go first."""
        offers: list[dict[Theory, float]] = [{} for _ in self._costs]
        for theory in chosen:
            for index, cost in self._explains[theory]:
                offers[index][theory] = cost
        kept = set(chosen)
        for theory in sorted(chosen - {keep}, key=lambda theory: (len(self._explains[theory]), theory)):
            saving = 0.0
            for index, cost in self._explains[theory]:
                del offers[index][theory]
                saving += max(0, min(offers[index].values(), default=self._unexplained(index)) - cost)
            if saving <= self._price[theory]:
                kept.remove(theory)
            else:
                for index, cost in self._explains[theory]:
                    offers[index][theory] = cost
        return kept


def _weights(results: Sequence[Result]) -> list[float]:
    """The cases of one check are so alike that together they count for less than so many witnesses."""
    counts = Counter(map(clues.check, results))
    return [counts[clues.check(result)] ** -_ALIKE for result in results]
