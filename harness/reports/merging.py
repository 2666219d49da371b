"""Putting several runs into one report, and noticing those that do not belong together."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from gpuvet.errors import UserError
from gpuvet.journal import Run
from gpuvet.reports import text
from gpuvet.reports.groups import grouped
from gpuvet.result import PROBE, Key, Result


def results(runs: Sequence[Run]) -> Iterator[Result]:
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


def in_order(runs: Sequence[Run]) -> list[Run]:
    """By time. A run records its start to the second, and its results more finely."""
    return sorted(runs, key=lambda run: (run.begin.time, min((r.time for r in run.finished.values()), default=0)))


def latest(runs: Sequence[Run]) -> Iterator[Result]:
    """Of runs that are in order: each case's rounds on each target, from the last run that holds it."""
    last: dict[tuple[str, str], list[Result]] = {}
    for run in runs:
        last |= {(target, PROBE): [] for target in run.probes}
        last |= grouped(run.results(), lambda result: result.key[:2])
    return (result for rounds in last.values() for result in rounds)


def wholes(runs: Sequence[Run]) -> list[list[Run]]:
    """The shards that make one run, together. A run that is not sharded stands alone."""
    groups: dict[object, list[Run]] = {}
    for run in runs:
        key = (_cut(run), *_traits(run, runs).values()) if "shard" in run.begin.options else id(run)
        groups.setdefault(key, []).append(run)
    return list(groups.values())


def missing_shards(runs: Sequence[Run]) -> Iterator[Result]:
    groups = [group for group in wholes(runs) if "shard" in group[0].begin.options]
    missing: dict[Key, str] = {}
    for group in groups:
        targets, total = cut = _cut(group[0])
        own, others = _traits(group[0], runs), [_traits(other, runs) for other, *_ in groups if _cut(other) == cut]
        differ = [name for name in own if any(other[name] != own[name] for other in others)]
        why = f": the shards were cut from different {' and '.join(differ)}" if differ else ""
        for index in sorted(set(range(1, total + 1)) - {shard(run)[0] for run in group}):
            missing.setdefault(Key(targets[0], f"shards/{index}-of-{total}"), f"shard {index}/{total} is missing{why}")
    return (Result(key, "unfinished", summary=why, verdict="new") for key, why in missing.items())


def changed_targets(runs: Sequence[Run]) -> Iterator[str]:
    """One name may be several machines, as in a pool of CI runners. A report shows the facts of only one."""
    drivers: dict[str, dict[str, Run]] = {}
    for run in runs:
        for target, facts in run.facts.items():
            if facts.gpu:
                drivers.setdefault(target, {}).setdefault(text.driver(facts), run)
    told = {target: [f"{driver} in {run.folder}" for driver, run in found.items()] for target, found in drivers.items()}
    for same in grouped((target for target in told if len(told[target]) > 1), lambda name: tuple(told[name])).values():
        yield f"target {text.targets(same)} differs: {text.some(told[same[0]], 4, '; ')}"


def shard(run: Run) -> tuple[int, int]:
    index, _, total = run.begin.options.get("shard", "1/1").partition("/")
    return int(index), int(total)


def _cut(run: Run) -> tuple[tuple[str, ...], int]:
    return tuple(sorted(run.begin.options["target"])), shard(run)[1]


def _traits(run: Run, runs: Sequence[Run]) -> dict[str, object]:
    """What the shards of one run share, under the words for a difference in it."""
    options = run.begin.options
    required = {name.strip().lower() for names in options.get("require", []) for name in names.split(",")}
    traits = {"suites": run.suite, "--require options": frozenset(required), "--inject options": options.get("inject")}
    traits["--strict options"] = options.get("strict")
    # Journals of the first release have no scope, and only what all have can be compared.
    if run.scope and all(other.scope for other in runs if _cut(other) == _cut(run)):
        # Each job may build its own executables, and emit expectations with its own seed.
        programs = {item for item in run.scope.inputs.items() if not item[0].startswith(("executables/", "--"))}
        traits["selections (-k and its like)"] = tuple(run.scope.filters)
        traits["versions of the programs"] = frozenset(programs)
    return traits
