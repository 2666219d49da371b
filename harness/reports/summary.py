"""The verdict on one run or on the shards of one, and the lines that explain it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

import msgspec

from gpuvet.errors import UserError
from gpuvet.journal import Run
from gpuvet.reports import text
from gpuvet.result import DRIVER_FAULTS, PROBE, Key, Outcome, Result

GREEN, RED, NOTHING_RAN = 0, 1, 5
_SHOWN = 10


class Summary:
    def __init__(self, runs: Sequence[Run], whole: bool = True) -> None:
        """Not `whole` for one shard on its own, whose fellows are then not missed."""
        self.runs = runs
        self.results = [*_merged(runs), *(_missing_shards(runs) if whole else ())]
        self.facts = {target: facts for run in runs for target, facts in run.facts.items()}
        named = [target for run in runs for target in run.probes or ([] if run.plan else run.begin.options["target"])]
        self.targets = list(dict.fromkeys([*(result.key.target for result in self.results), *named]))
        self.labels = list(dict.fromkeys(label for run in runs for label in text.labels(run)))
        self.seeds = list(dict.fromkeys(run.begin.seed for run in runs))

    def name(self, result: Result) -> str:
        return text.name(result.key, len(self.targets) > 1)

    def idle_targets(self) -> list[str]:
        """Those on which no case was chosen, or every one skipped."""
        busy = {result.key.target for result in self.results if _counts_as_run(result)}
        return [target for target in self.targets if target not in busy]

    def status(self) -> int:
        if any(result.red for result in self.results):
            return RED
        return NOTHING_RAN if self.idle_targets() or not self.results else GREEN

    def bisect_status(self) -> int:
        """For `git bisect run`: 1 if the driver is at fault, 125 if nothing can be said."""
        red = [result for result in self.results if result.red and result.failed]
        if any(result.outcome in DRIVER_FAULTS for result in red):
            return 1
        return 125 if red or self.idle_targets() or not self.results else 0

    def verdict(self) -> str:
        word = {GREEN: "PASS", RED: "FAIL", NOTHING_RAN: "FAIL, no case ran"}[self.status()]
        return f"{word}: {tally(self.results)}; seed {', '.join(map(str, self.seeds))}"

    def lines(self) -> Iterator[str]:
        """All but the labels and the verdict."""
        if len(self.targets) > 1:
            for target in self.targets:
                yield f"{target}: {tally([result for result in self.results if result.key.target == target])}"
        for outcome in ("skip", "blocked", "unfinished"):
            reasons = Counter(result.summary for result in self.results if result.outcome == outcome)
            yield from _few([f"{count} {outcome}: {reason}" for reason, count in reasons.most_common()], 2 * _SHOWN)
        flakes = [result for result in self.results if result.verdict == "flaky"]
        yield from (f"known flake {self.name(result)}: {result.outcome}" for result in flakes)
        yield from _few([f"note, {self.name(result)}: {note}" for result in self.results for note in result.notes])
        yield from self._rates()

    def _rates(self) -> Iterator[str]:
        rounds: dict[Key, list[Result]] = {}
        for result in self.results:
            if result.outcome in ("pass", *DRIVER_FAULTS):
                rounds.setdefault(result.key._replace(round=1), []).append(result)
        repeated = {key: results for key, results in rounds.items() if len(results) > 1}
        steady = 0
        for key, results in repeated.items():
            seeds = [str(result.seed) for result in results if result.failed]
            steady += not seeds
            if seeds:
                rate = f"{len(seeds)} of {len(results)} ({len(seeds) / len(results):.0%})"
                yield f"{text.name(key, len(self.targets) > 1)} failed {rate}, seeds {', '.join(_few(seeds, 50))}"
        if steady:
            yield f"{steady} repeated cases failed in none of their rounds"


def _counts_as_run(result: Result) -> bool:
    return result.red or (result.outcome != "skip" and result.key.case != PROBE)


def tally(results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    parts = [f"{counts[outcome]} {outcome}" for outcome in get_args(Outcome) if counts[outcome]]
    verdicts = Counter(result.verdict for result in results)
    against = [
        f"{verdicts[verdict]} {verdict}" for verdict in ("known", "flaky", "changed", "fixed") if verdicts[verdict]
    ]
    return (", ".join(parts) or "no cases") + (f" (baseline: {', '.join(against)})" if against else "")


def _few(lines: list[str], limit: int = _SHOWN) -> list[str]:
    return lines if len(lines) <= limit else [*lines[:limit], f"and {len(lines) - limit} more"]


def _merged(runs: Sequence[Run]) -> Iterator[Result]:
    """A case that several runs hold becomes further rounds, so that no failure is lost and no name repeats."""
    given = Counter((run.folder.resolve(), run.begin.time, run.begin.seed) for run in runs)
    if twice := [folder for (folder, _, _), count in given.items() if count > 1]:
        raise UserError(f"{twice[0]} is given twice")
    rounds: Counter[tuple[str, str]] = Counter()
    for run in runs:
        earlier = rounds.copy()
        for result in run.results():
            target, case, number = result.key
            key = Key(target, case, number + earlier[target, case])
            rounds[target, case] = max(rounds[target, case], key.round)
            yield result if key == result.key else msgspec.structs.replace(result, key=key)


def _missing_shards(runs: Sequence[Run]) -> Iterator[Result]:
    groups: dict[tuple[str, int, str], set[int]] = {}
    for run in runs:
        if shard := run.begin.options.get("shard"):
            index, total = map(int, shard.split("/"))
            groups.setdefault((",".join(run.begin.options["target"]), total, run.suite), set()).add(index)
    told = set()
    for (targets, total, _), present in groups.items():
        mixed = sum(other[:2] == (targets, total) for other in groups) > 1
        for index in sorted(set(range(1, total + 1)) - present):
            key = Key(targets.partition(",")[0], f"shards/{index}-of-{total}")
            why = f"shard {index}/{total} is missing" + (": the shards were cut from different suites" * mixed)
            if key not in told:
                told.add(key)
                yield Result(key, "unfinished", summary=why, verdict="new")
