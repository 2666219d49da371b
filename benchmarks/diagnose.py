"""Over the selftest's faults: how many get a C file that fails with the fault and passes without.

python benchmarks/diagnose.py --target local --jobs 4 [--sample N] [--survey FILE] [--keep DIR] [FAULT ...]

A whole run for each fault would take hours. So one clean run notes the cases in which each fault would fire, and a
few of those, run with the fault, stand for the user's run. --survey keeps that clean run for the next time.
It exits 1 below the goal, or if any file that was offered fails with no fault.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import random
import sys
import tempfile
import time
from argparse import Namespace
from collections import Counter
from contextlib import closing
from pathlib import Path

from gpuvet import config
from gpuvet.diagnose import trial
from gpuvet.diagnose.search import search
from gpuvet.guest_runner.faults import FAULTS, Fault
from gpuvet.reports import causes
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run.runner import Runner
from gpuvet.run.settings import Settings
from gpuvet.selftest.hunt import inapplicable
from gpuvet.selftest.trials import Trials
from gpuvet.suite import catalog
from gpuvet.suite.cases import Case
from gpuvet.targets.deadlines import Deadlines

GOAL = 0.7
ENOUGH = 5  # failing cases


def survey(trials: Trials, cases: list[Case], path: Path | None) -> dict[str, list]:
    """For each case that passes: its seconds, and the faults that would fire in it."""
    if path and path.exists():
        return json.loads(path.read_text())
    trials.runner().prepare(cases)
    programs = [list(group) for _, group in itertools.groupby(cases, lambda case: case.program)]
    visits = [visit for found in trials.each(trials.survey, programs) for process in found for visit in process]
    found = {v.case.id: [v.result.seconds, sorted(v.reached)] for v in visits if v.result.outcome == "pass"}
    if path:
        path.write_text(json.dumps(found))
    return found


def failures(runner: Runner, fault: Fault, cases: dict[str, Case], surveyed: dict, options: Namespace) -> list[Result]:
    """One case of each check before a second of any; those of the fault's area first, and then the quickest."""
    seen, ranked = Counter(), []
    for name, (seconds, reached) in sorted(surveyed.items(), key=lambda item: item[1][0]):
        if fault.name in reached and name in cases:
            seen[check := name.partition("[")[0]] += 1
            ranked.append((not name.startswith(f"{fault.area}/"), seen[check], seconds, name))
    found, start = [], time.monotonic()
    for *_, name in sorted(ranked):
        result = runner.run(cases[name], options.seed)
        if result.fired and result.outcome in DRIVER_FAULTS:
            result.verdict = "new"
            found.append(result)
        if len(found) == ENOUGH or time.monotonic() - start > options.seconds / (3 if found else 1):
            break
    return found


def measure(trials: Trials, cases: dict[str, Case], surveyed: dict, options: Namespace, fault: Fault) -> tuple:
    """Its name, how it ended, and a line about it."""
    runner, start = trials.runner(), time.monotonic()
    scale = 0.1 if fault.stalls else 1  # a hang is no better known after 30 s than after 3
    runner.end_process()
    runner.probe()
    runner.session.connect().deadlines = Deadlines(scale)
    runner.settings = Settings(inject=fault.name, canary=fault.canary, no_block=True, timeout_scale=scale)
    if not (failed := failures(runner, fault, cases, surveyed, options)):
        return fault.name, "not caught", ""
    cause = causes.find(failed)[0]
    findings = list(search(runner, cases, cause.results, time.monotonic() + options.seconds, [fault.name]))
    last, runner.settings = findings[-1], dataclasses.replace(runner.settings, inject=None, timeout_scale=1)
    if not last.source:
        return fault.name, "no file", "; ".join(f"{finding.case}: {finding.why_not}" for finding in findings)
    if options.keep:
        (options.keep / f"{fault.name}.c").write_text(last.source.text)
    case = cases[last.case]
    sound = trial.run(runner, last.source, case.program.kernels, faults=case.spec.faults)
    about = f"{last.source.calls} calls from {last.case}, in {time.monotonic() - start:.0f} s"
    return (fault.name, "good", about) if sound.outcome == "pass" else (fault.name, "FALSE", f"{about}: {sound.said}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help="default: all")
    parser.add_argument("--target", required=True)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--sample", type=int, help="only so many faults, drawn by the seed")
    parser.add_argument("--seconds", type=float, default=20, help="to catch a fault, and again to diagnose it")
    parser.add_argument("--cases", nargs="+", default=[str(catalog.BUILT_IN)], help="default: the standard level")
    parser.add_argument("--survey", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the C files")
    options = parser.parse_args()
    if unknown := set(options.faults) - FAULTS.keys():
        parser.error(f"no such fault: {' '.join(sorted(unknown))}")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)

    file, counts = config.load(options.config), Counter()
    cases = {case.id: case for case in catalog.Catalog(file).select(options.cases, "standard")}
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(options.target, file.target(options.target), options.seed, options.jobs, Path(folder))
        with closing(trials):
            if (probe := trials.runner().probe()).failed:
                sys.exit(probe.summary)
            faults = [FAULTS[name] for name in options.faults or FAULTS]
            faults = [fault for fault in faults if not inapplicable(fault, trials.runner())]
            faults = random.Random(options.seed).sample(faults, min(options.sample or len(faults), len(faults)))
            surveyed = survey(trials, list(cases.values()), options.survey)
            one = functools.partial(measure, trials, cases, surveyed, options)
            together = trials.each(one, [fault for fault in faults if not fault.accounting])
            for name, end, about in itertools.chain(together, (one(fault) for fault in faults if fault.accounting)):
                counts[end] += 1
                print(f"{end:10} {name}: {about}", flush=True)
    caught = counts.total() - counts["not caught"]
    share = counts["good"] / max(1, caught)
    print(
        f"{counts['good']} of {caught} caught faults ({share:.0%}; the goal is {GOAL:.0%}) got a file that fails with "
        f"the fault and passes without; {counts['FALSE']} got one that fails without; {counts['not caught']} not caught"
    )
    sys.exit(share < GOAL or counts["FALSE"] > 0)


if __name__ == "__main__":
    main()
