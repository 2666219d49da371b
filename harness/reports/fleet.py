"""Many targets, as groups of machines that are alike and the few that stand out."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from msgspec.structs import replace

from gpuvet.reports import metrics, standing_out, text, traits
from gpuvet.reports.groups import grouped
from gpuvet.result import PROBE, Facts, Result

_SAME_MEMORY = 0.01  # cards of one model keep back different amounts
_RARE_MODEL = 0.02  # of the fleet. More machines than that were bought on purpose
_WIDTH = 200


@dataclass
class Outlier:
    target: str
    reasons: dict[str, list[str]] = field(default_factory=dict)  # under "outcome", "facts" and "metrics"
    gist: set[str] = field(default_factory=set)  # the reasons, less figures and addresses that are the machine's own

    @property
    def why(self) -> str:
        return "; ".join(text.some(reasons, 2, "; ") for reasons in self.reasons.values())


@dataclass
class Group:
    """Machines of one kind, less the outliers. Those that the run never probed are a group with no facts."""

    targets: list[str]
    device: traits.Traits
    results: list[Result]
    about: str


class Fleet:
    def __init__(self, results: Mapping[str, list[Result]], facts: Mapping[str, Facts]) -> None:
        """`results` has every target."""
        self._results = results
        self._found: dict[str, Outlier] = {}
        probes = {r.key.target: r for own in results.values() for r in own if r.key.case == PROBE}
        known = {name: facts[name] for name in results if name in facts and facts[name].gpu}
        self._facts = _even_memory({name: own for name, own in known.items() if own.features or name not in probes})
        self._devices = {name: traits.device(own) for name, own in self._facts.items()}
        self._passed = {r.key.case for own in results.values() for r in own if r.outcome == "pass" or r.excused}
        kinds = self._kinds()
        refused = {name: probe for name, probe in probes.items() if probe.outcome not in ("pass", "unfinished")}
        for name, probe in refused.items():
            said = text.anonymous(probe.summary.partition("\n")[0], name)
            reason = f"the probe ended as {probe.outcome}: {said}"
            self._add(name, "outcome", reason, re.sub(r"\d+", "", reason))
        for members, strays in kinds:
            self._by_outcome([name for name in (*members, *strays) if name not in refused])
            self._by_setup(members)
            self._by_metrics(members)
        for names in grouped(self._devices, lambda name: traits.hardware(self._devices[name])).values():
            self._by_metrics(names)  # a driver that is slow is usual within its own kind
        self._explain_whole_kinds([members for members, _ in kinds])
        unknown = [name for name in results if name not in self._facts]
        self.outliers = [self._found[name] for name in sorted(self._found)]
        self.groups: list[Group] = []
        for members in (*(members for members, _ in kinds), unknown):
            if rest := [name for name in members if name not in self._found]:
                device, own = self._devices.get(rest[0], {}), [result for name in rest for result in results[name]]
                self.groups.append(Group(rest, device, own, self._about(device)))

    def alike_outliers(self) -> list[list[Outlier]]:
        """Those that stand out for the same reasons, together."""
        return list(grouped(self.outliers, lambda outlier: frozenset(outlier.gist)).values())

    def group_lines(self, tally: Callable[[Sequence[Result]], str]) -> list[str]:
        lines = [
            f"{len(g.targets)} alike, {text.targets(g.targets)}: {g.about}: {tally(g.results)}" for g in self.groups
        ]
        return text.few(lines, 6, "groups, which --json lists")

    def outlier_lines(self) -> Iterator[str]:
        count = len(self.outliers)
        yield f"{count} outlier{'s' * (count > 1)}:" if count else "no outliers"
        odd = []
        for same in self.alike_outliers():
            example = f", such as {same[0].target}" * any(each.why != same[0].why for each in same)
            odd.append(f"{text.targets([each.target for each in same])}{example}: {same[0].why}")
        yield from (f"  {text.cut(line, _WIDTH)}" for line in text.few(odd, 15, "reasons, which --json lists"))

    def _add(self, target: str, by: str, reason: str, gist: str = "") -> None:
        outlier = self._found.setdefault(target, Outlier(target))
        outlier.reasons.setdefault(by, []).append(reason)
        outlier.gist.add(gist or reason)

    def _about(self, device: traits.Traits) -> str:
        """With whatever tells it from a larger group that reads the same."""
        words = traits.in_brief(device)
        twin = next((other.device for other in self.groups if other.about == words), device)
        return ", ".join([words, *_against(device, twin)[:2]])

    def _kinds(self) -> list[tuple[list[str], list[str]]]:
        """The machines of each kind, most first, and those of no kind that are nearest to it."""
        devices = self._devices
        alike = sorted(grouped(devices, lambda name: frozenset(devices[name].items())).values(), key=len, reverse=True)
        odd = set(standing_out.rare({name: names[0] for names in alike for name in names}))
        models = {name: device.get("gpu") for name, device in devices.items()}
        rare_models = {models[name] for name in standing_out.rare(models, _RARE_MODEL)}
        for model, (commonest, *_) in grouped(alike, lambda names: models[names[0]]).items():
            odd -= set() if model in rare_models or len(commonest) == 1 else set(commonest)
        kinds: list[tuple[list[str], list[str]]] = [(names, []) for names in alike if names[0] not in odd]
        for name in (name for name in devices if name in odd):
            members, strays = min(kinds, key=lambda kind: _distance(devices[name], devices[kind[0][0]]))
            strays.append(name)
            for reason in _against(devices[name], devices[members[0]]):
                self._add(name, "facts", reason)
        return kinds

    def _explain_whole_kinds(self, kinds: list[list[str]]) -> None:
        """Where all of a kind stand out, it has no group to tell what they share."""
        sound = [self._devices[names[0]] for names in kinds if not self._found.keys() >= set(names)]
        for names in (names for names in kinds if sound and self._found.keys() >= set(names)):
            own = self._devices[names[0]]
            for name, reason in product(names, _against(own, min(sound, key=partial(_distance, own)))):
                self._add(name, "facts", reason)

    def _by_setup(self, members: list[str]) -> None:
        setups = {name: traits.setup(self._facts[name]) for name in members}
        for trait in dict.fromkeys(trait for own in setups.values() for trait in own):
            values = {name: own.get(trait) or "none" for name, own in setups.items()}
            usual = Counter(values.values()).most_common(1)[0][0]
            for name in standing_out.rare(values):
                self._add(name, "facts", f"{trait} {values[name]}, not {usual}")

    def _by_outcome(self, names: list[str]) -> None:
        cases: dict[str, dict[str, str]] = {}
        for result in (result for name in names for result in self._results[name]):
            own, name = cases.setdefault(result.key.case, {}), result.key.target
            said_nothing = result.outcome == "unfinished" or result.verdict in ("flaky", "known")
            if not said_nothing and own.get(name, "pass") in ("pass", "skip"):  # the first round that failed counts
                own[name] = "pass" if result.excused else result.outcome
        odd: dict[str, dict[tuple[str, str], list[str]]] = {}
        for case, outcomes in cases.items():
            counts, rare = Counter(outcomes.values()), set(standing_out.rare(outcomes))
            for name, outcome in outcomes.items():
                passes_elsewhere = outcome != "skip" and case in self._passed
                if outcome != "pass" and (passes_elsewhere or name in rare):
                    usual = "pass" if passes_elsewhere else counts.most_common(1)[0][0]
                    odd.setdefault(name, {}).setdefault((outcome, usual), []).append(case)
        for name, ways in odd.items():
            for (outcome, usual), ids in sorted(ways.items(), key=lambda way: way[0][0] in ("skip", "blocked")):
                self._add(name, "outcome", f"{outcome}, not {usual}, in {text.some(ids, 1)}")

    def _by_metrics(self, names: list[str]) -> None:
        told = {name for name in names if name in self._found and "metrics" in self._found[name].reasons}
        slow = standing_out.slow({name: metrics.pooled(self._results[name]) for name in names})
        for target, ratio in sorted(slow, key=lambda each: -(each[1].slowdown or 0)):
            figures = f"{metrics.amount(ratio.b)}, not {metrics.amount(ratio.a)}"
            if target not in told:
                self._add(target, "metrics", f"{ratio.words()} in {ratio.name}: {figures}", str(ratio.name))


def _against(own: traits.Traits, usual: traits.Traits) -> list[str]:
    return [f"{name} {value}, not {other}" for name, value, other in traits.differences(own, usual)]


def _distance(own: traits.Traits, other: traits.Traits) -> tuple[bool, int]:
    return own.get("gpu") != other.get("gpu"), len(traits.differences(own, other))


def _even_memory(facts: dict[str, Facts]) -> dict[str, Facts]:
    """Sizes that are nearly equal become the commonest of them."""
    even: dict[int, int] = {}
    for size, _ in Counter(each.memory for each in facts.values()).most_common():
        even[size] = next((other for other in even.values() if abs(other - size) <= _SAME_MEMORY * other), size)
    return {name: replace(each, memory=even[each.memory]) for name, each in facts.items()}
