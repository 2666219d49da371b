"""How well a report names the cause of each injected fault, from a journal that holds no word of the fault.

python benchmarks/causes.py --target local --out DIR [--jobs 4] [--seconds 500] [FAULT ...]
python benchmarks/causes.py --out DIR [--half held-out] [--show]

The first form runs the standard level once, and then for each fault only the cases that it reaches. It keeps the
journals in DIR, and goes on from what is there. The second form scores them again, and needs no target.

A pair's journal is made of two faults' own: where both fail a case, the one that failed sooner stands.
It exits 1 if a goal is missed.
"""

import argparse
import hashlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from gpuvet import baseline, config, journal
from gpuvet.guest_runner.faults import FAULTS, Fault, generic, named
from gpuvet.reports import causes
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run.rungs import Rungs
from gpuvet.run.runner import LADDER
from gpuvet.run.settings import Settings
from gpuvet.selftest.hunt import inapplicable
from gpuvet.selftest.trials import Process, Trials
from gpuvet.suite import catalog
from gpuvet.targets.deadlines import Deadlines

CLEAN = "clean"
PAIRS = 300


def save(folder: Path, seed: int, results: list[Result]) -> None:
    """With nothing that tells which fault it was, or where it fired. Only a whole journal gets the folder's name."""
    draft = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    with closing(journal.Writer(journal.new_run(draft, seed, {"target": []}), resume=False)) as writer:
        writer.write(journal.Plan([result.key for result in results]))
        for result in results:
            baseline.apply({}, result)
            lines = [""] * len(result.lines) if result.failed else []  # only their count matters, to a pair
            writer.write(journal.Finished(msgspec.structs.replace(result, fired=False, reproduce="", lines=lines)))
    draft.rename(folder)


def reached(fault: Fault, processes: list[Process]) -> Iterator[list]:
    """The cases that the fault can change, a list for each process."""
    for process in processes:
        if fault.area == generic.AREA:
            firing = [visit for visit in process if fault.calls[0] in visit.result.functions]
        else:
            firing = [visit for visit in process if fault.name in visit.reached]
        if firing:
            yield [visit.case for visit in (process if fault.history else firing)]


def rerun(trials: Trials, fault: Fault, processes: list[Process], seed: int, deadline: float) -> list[Result] | None:
    """As `gpuvet run --inject` would, so a failed rung blocks what needs it. None if the time ran out."""
    runner, results = trials.runner(), []
    runner.settings, runner.rungs = Settings(inject=fault.name, canary=fault.canary), Rungs()
    for cases in reached(fault, processes):
        runner.end_process()
        for case, following in itertools.zip_longest(cases, cases[1:]):
            if time.monotonic() > deadline:
                return None
            runner.session.connect().deadlines = Deadlines(0.1) if fault.stalls else runner.session.deadlines
            results.append(runner.run(case, seed, following))
    seen = {result.key.case for result in results}
    others = [visit.case for process in processes for visit in process if visit.case.id not in seen]
    return results + [runner.run(case, seed) for case in others if runner.rungs.among(case.after)]


def gather(options: argparse.Namespace) -> None:
    deadline, file = time.monotonic() + options.seconds, config.load(options.config)
    cases = catalog.Catalog(file).select([str(catalog.BUILT_IN)], "standard")
    faults = [named(name) or sys.exit(f"{name} is not a fault") for name in options.faults or FAULTS]
    if not (faults := [fault for fault in faults if not (options.out / fault.name).exists()]):
        return
    options.out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(
            Trials(options.target, file.target(options.target), options.seed, options.jobs, Path(scratch))
        ) as trials,
    ):
        runner = trials.runner()
        if (probe := runner.probe()).failed:
            sys.exit(f"the probe ended as {probe.outcome}: {probe.summary}")
        runner.prepare(cases)
        programs = [list(group) for _, group in itertools.groupby(cases, lambda case: case.program)]
        processes = [process for found in trials.each(trials.survey, programs) for process in found]
        processes.sort(key=lambda process: not process[0].case.id.startswith(LADDER))
        if not (options.out / CLEAN).exists():
            sound = [visit.result for process in processes for visit in process]
            save(options.out / CLEAN, options.seed, sound)
        processes = [[visit for visit in process if visit.result.outcome == "pass"] for process in processes]

        def one(fault: Fault) -> None:
            start = time.monotonic()
            if (results := rerun(trials, fault, processes, options.seed, deadline)) is not None:
                save(options.out / fault.name, options.seed, results)
                print(f"ran {fault.name}: {len(results)} cases in {time.monotonic() - start:.0f} s", flush=True)

        faults = [fault for fault in faults if not inapplicable(fault, runner)]
        # The cheapest first, so that a limit on time leaves out few.
        seconds = {visit.case: visit.result.seconds + 0.3 for process in processes for visit in process}
        faults.sort(key=lambda fault: sum(seconds[case] for cases in reached(fault, processes) for case in cases))
        for fault in [fault for fault in faults if fault.accounting]:  # other jobs would blur cuMemGetInfo
            one(fault)
        list(trials.each(one, [fault for fault in faults if not fault.accounting]))
        if left := [fault.name for fault in faults if not (options.out / fault.name).exists()]:
            print(f"no time for {len(left)} faults; run it again for those: {' '.join(left)}")


def overlaid(clean: list[Result], *faulty: Iterable[Result]) -> list[Result]:
    """The whole run. Of two results for a case, one that was blocked stands, or else the one that failed sooner."""
    changed = sorted(itertools.chain(*faulty), key=lambda r: (r.outcome == "blocked", r.failed, -len(r.lines)))
    by_case = {result.key.case: result for result in changed}
    return [by_case.get(result.key.case, result) for result in clean]


def driver_causes(results: list[Result]) -> list[causes.Cause]:
    return [cause for cause in causes.find(results) if cause.blames_driver]


def score(options: argparse.Namespace) -> bool:
    # A case that fails with no fault says nothing of one.
    clean = [result for result in journal.read(options.out / CLEAN).results() if not result.red]
    runs = {}
    for fault in filter(None, map(named, options.faults or sorted(path.name for path in options.out.iterdir()))):
        half = ("tuning", "held-out")[hashlib.sha256(fault.name.encode()).digest()[0] % 2]
        if options.half in (None, half) and (options.out / fault.name).exists():
            runs[fault] = journal.read(options.out / fault.name).results()
    failures = {fault: {r.key for r in own if r.red and r.outcome in DRIVER_FAULTS} for fault, own in runs.items()}
    caught = [fault for fault in runs if failures[fault]]
    if not caught:
        sys.exit(f"{options.out} holds no fault that was caught")

    def tell(name: str, found: list[causes.Cause]) -> None:
        print(f"{name}: {len(found)} causes")
        for cause in found if options.show else found[:1]:
            print(f"    {len(cause.results):3} {cause.title} [{' '.join(cause.suspects)}] {cause.simplest.key.case}")

    counts, right = [], 0
    for fault in caught:
        found = driver_causes(overlaid(clean, runs[fault]))
        counts.append(len(found))
        right += (hit := bool(set(found[0].suspects[:1]) & set(fault.calls)))
        if not hit or len(found) > 1:
            tell(f"{'split' if hit else 'MISS '} {fault.name} ({' '.join(fault.calls[:3])})", found)

    def unrelated(a: Fault, b: Fault) -> bool:
        """In different functions, and each still fails a case of its own."""
        shown = {r.key for r in overlaid(clean, runs[a], runs[b]) if r.outcome in DRIVER_FAULTS}
        own = shown & (failures[a] - failures[b]) and shown & (failures[b] - failures[a])
        return bool(own) and not set(a.calls) & set(b.calls)

    every = list(itertools.combinations(caught, 2))
    random.Random(options.seed).shuffle(every)
    sizes = []
    for a, b in itertools.islice((pair for pair in every if unrelated(*pair)), PAIRS):
        sizes.append(len(found := driver_causes(overlaid(clean, runs[a], runs[b]))))
        if options.show and len(found) != 2:
            tell(f"pair  {a.name} + {b.name}", found)
    first, median, two = right / len(caught), statistics.median(counts), sizes.count(2) / max(1, len(sizes))
    print(f"{len(caught)} of {len(runs)} faults failed a case")
    print(f"the first suspect is a function that the fault is in: {right} ({first:.0%}; the goal is 85%)")
    print(f"median count of causes: {median:g} (the goal is 1); exactly one for {counts.count(1)}")
    print(f"pairs that give two: {sizes.count(2)} of {len(sizes)} ({two:.0%}; the goal is 80%); one: {sizes.count(1)}")
    return first >= 0.85 and median == 1 and (two >= 0.8 or not sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("faults", nargs="*", help="default: all but the generic ones, such as cuMemsetD16:nothing")
    parser.add_argument("--out", type=Path, required=True, help="where the journals are kept")
    parser.add_argument("--target", help="without it, only score the journals that are there")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3600, help="stop running cases after so long")
    parser.add_argument(
        "--half", choices=["tuning", "held-out"], help="score half of the faults, by a hash of the name"
    )
    parser.add_argument("--show", action="store_true", help="print the causes of each fault that misses")
    options = parser.parse_args()
    if options.target:
        gather(options)
    sys.exit(0 if score(options) else 1)


if __name__ == "__main__":
    main()
