"""The verdict on one run or on the shards of one, and the lines that explain it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import get_args

import msgspec

from gpuvet import baseline
from gpuvet.journal import Run
from gpuvet.reports import merging, scope, standing_out, text
from gpuvet.reports.causes import Cause, find
from gpuvet.reports.drift import Account
from gpuvet.reports.fleet import Fleet
from gpuvet.reports.groups import grouped
from gpuvet.reports.history import LEAST_RUNS, History
from gpuvet.result import DRIVER_FAULTS, PROBE, Key, Outcome, Result
from gpuvet.soak import Folded, times

GREEN, RED, NOTHING_RAN = 0, 1, 5
_SHOWN = 10
_MOST_COPIES = 100  # more rounds than it takes to tell a steady failure from a flake
_ONE_BY_ONE = 4  # more targets than this are told in groups


class Summary:
    def __init__(self, runs: Sequence[Run], whole: bool = True) -> None:
        """With whole=False, one shard is judged alone, and the other shards do not count as missing."""
        # Two runs keep their order, as the A and the B of a comparison.
        self.runs = runs = merging.in_order(runs) if len(runs) >= LEAST_RUNS else runs
        results = [*merging.results(runs), *(merging.missing_shards(runs) if whole else ())]
        flaky = _rounds([result for result in results if result.baseline == baseline.FLAKE])
        self.no_flakes = {key: rounds for key, rounds in flaky.items() if baseline.always_fails(unfolded(rounds))}
        unexcused = {result.key for rounds in self.no_flakes.values() for result in rounds}
        self.results = [msgspec.structs.replace(r, verdict="changed") if r.key in unexcused else r for r in results]
        self.facts = {target: facts for run in runs for target, facts in run.facts.items()}
        named = [target for run in runs for target in run.probes or ([] if run.plan else run.begin.options["target"])]
        self.targets = list(dict.fromkeys([*(result.key.target for result in self.results), *named]))
        self.in_groups = len(self.targets) > _ONE_BY_ONE
        self.labels = list(dict.fromkeys(label for run in runs for label in text.labels(run)))
        self.seeds = list(dict.fromkeys(run.begin.seed for run in runs))

    @cached_property
    def causes(self) -> list[Cause]:
        return find(self.results)

    @cached_property
    def history(self) -> History:
        return History(self.runs if len(self.runs) >= LEAST_RUNS else [])

    @cached_property
    def soaks(self) -> list[Account]:
        """Those with something to tell come first."""
        accounts = [Account(run, soak) for run in self.runs for soak in run.soaks.values()]
        return sorted(accounts, key=lambda account: not account.eventful)

    @cached_property
    def fleet(self) -> Fleet | None:
        """In a history, as it was last seen."""
        if len(self.targets) < standing_out.LEAST:
            return None
        results = grouped(merging.latest(self.runs) if self.history.cases else self.results, lambda r: r.key.target)
        return Fleet({target: results.get(target, []) for target in self.targets}, self.facts)

    def described(self) -> list[str]:
        """Each target's facts, unless its group tells them."""
        return [] if self.in_groups else [line for each in self.facts.items() for line in text.describe(*each)]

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
        if any(result.outcome in DRIVER_FAULTS and not result.toolchain for result in red):
            return 1
        return 125 if red or self.idle_targets() or not self.results else 0

    def verdict(self) -> str:
        word = {GREEN: "PASS", RED: "FAIL", NOTHING_RAN: "FAIL, no case ran"}[self.status()]
        return f"{word}: {tally(self.results)}; seed {text.some([str(seed) for seed in self.seeds], _SHOWN)}"

    def lines(self) -> Iterator[str]:
        """All but the scope, the labels and the verdict."""
        if len(self.targets) > 1 and not self.in_groups:
            for target in self.targets:
                yield f"{target}: {tally([result for result in self.results if result.key.target == target])}"
        yield from self.remarks()
        if self.fleet and self.in_groups:
            yield from self.fleet.group_lines(tally)
        if self.fleet and (self.in_groups or self.fleet.outliers):
            yield from self.fleet.outlier_lines()
        yield from self.history.lines()
        for account in self.soaks[:_ONE_BY_ONE]:
            yield from account.lines(2 * _SHOWN // min(len(self.soaks), _ONE_BY_ONE))
        if rest := self.soaks[_ONE_BY_ONE:]:
            eventful = [account.soak.target for account in rest if account.eventful]
            among = f"failures or drift on {text.targets(eventful)}" if eventful else "none has a failure or drift"
            yield f"and {len(rest)} more soaks, which --json lists; {among}"

    def remarks(self) -> Iterator[str]:
        """Skips, known defects and flakes, notes and rates. A fleet or a history needs most of the screen."""
        room = 3 if self.in_groups or self.history.cases else 2 * _SHOWN
        for outcome in ("skip", "blocked", "unfinished"):
            reasons = _count((result for result in self.results if result.outcome == outcome), _reason)
            yield from text.few([f"{count} {outcome}: {reason}" for reason, count in reasons.most_common()], room)
        yield from self._defects_in_brief() if self.causes and len(list(self.defects())) > 3 else self.defects()
        flakes = [result for result in self.results if result.verdict == "flaky"]
        yield from text.few([f"known flake {self.name(result)}: {result.outcome}" for result in flakes], room)
        for key, rounds in self.no_flakes.items():
            yield f"{text.name(key, len(self.targets) > 1)} is {text.no_flake(sum(map(times, rounds)))}"
        yield from text.few(list(self._notes()), min(room, _SHOWN))
        yield from text.few(list(self._rates()), room) if self.in_groups else self._rates()

    def defects(self) -> Iterator[str]:
        """A line for each known defect, and a further one for each release that it is not listed for."""
        shown: dict[str, list[str]] = {}
        for result in self.results:
            for known in result.defects:
                strict = "" if result.excused else ", not excused under --strict"
                shown.setdefault(f"{text.defect(known)}{strict}: {known.about}", []).append(self.name(result))
        return (f"{words}; in {text.some(names)}" for words, names in shown.items())

    def _defects_in_brief(self) -> Iterator[str]:
        """A red report keeps its room for the causes."""
        names: dict[str, dict[str, None]] = {}
        for known in (known for result in self.results for known in result.defects):
            names.setdefault(known.unlisted and f" (not yet listed for {known.unlisted})", {})[known.name] = None
        return (f"known defects{unlisted}: {', '.join(own)}" for unlisted, own in names.items())

    def scope(self) -> list[str]:
        """What the verdict covers, and what it leaves out."""
        return [*scope.lines(self.runs), *text.few(list(merging.changed_targets(self.runs)), _SHOWN)]

    def _notes(self) -> Iterator[str]:
        notes = [(note, (r.key, 1)) for r in self.results if not isinstance(r, Folded) for note in r.notes]
        notes += [each for run in self.runs for soak in run.soaks.values() for each in soak.notes.items()]
        for note, same in grouped(notes, lambda each: each[0]).items():
            first, others = text.name(same[0][1][0], len(self.targets) > 1), sum(count for _, (_, count) in same) - 1
            yield f"note, {first}{f' and {others} more' if others else ''}: {note}"

    def _rates(self) -> Iterator[str]:
        untold = [r for r in self.results if r.key[:2] not in self.history.cases and not isinstance(r, Folded)]
        repeated = {key: results for key, results in _rounds(untold).items() if len(results) > 1}
        steady = 0
        for key, results in repeated.items():
            seeds = [str(result.seed) for result in results if result.failed and not result.excused]
            steady += not any(result.failed for result in results)
            if seeds:
                rate = f"{len(seeds)} of {len(results)} ({len(seeds) / len(results):.0%})"
                yield f"{text.name(key, len(self.targets) > 1)} failed {rate}, seeds {', '.join(text.few(seeds, 50))}"
        if steady:
            yield f"{steady} repeated cases failed in none of their rounds"


def _reason(result: Result) -> str:
    """Cases that lack memory are counted together, whatever each needs."""
    return re.sub(r"^needs [\d.]+ MiB; (--memory and free memory allow)", r"needs more than \1:", result.summary)


def _counts_as_run(result: Result) -> bool:
    return result.red or (result.outcome != "skip" and result.key.case != PROBE)


def tally(results: Sequence[Result]) -> str:
    counts = _count(results, text.outcome)
    words = (*get_args(Outcome), text.TOOLCHAIN, text.DEFECT)
    parts = [f"{counts[word]} {word}" for word in words if counts[word]]
    verdicts = _count((r for r in results if r.baseline or not r.excused), lambda result: result.verdict)
    against = [
        f"{verdicts[verdict]} {verdict}" for verdict in ("known", "flaky", "changed", "fixed") if verdicts[verdict]
    ]
    return (", ".join(parts) or "no cases") + (f" (baseline: {', '.join(against)})" if against else "")


def unfolded(results: Iterable[Result]) -> list[Result]:
    """For the baseline's rules, which count rounds."""
    return [result for result in results for _ in range(min(times(result), _MOST_COPIES))]


def _count(results: Iterable[Result], word: Callable[[Result], str]) -> Counter[str]:
    counts = Counter[str]()
    for result in results:
        counts[word(result)] += times(result)
    return counts


def _rounds(results: Sequence[Result]) -> dict[Key, list[Result]]:
    """Those that ran, under the key of their first round."""
    ran = (result for result in results if result.outcome in ("pass", *DRIVER_FAULTS))
    return grouped(ran, lambda result: result.key._replace(round=1))
