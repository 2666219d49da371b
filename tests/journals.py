"""Journals written by the real writer, for reports on runs that would be slow or impossible to make here."""

import math
import random

from msgspec.structs import replace

from gpuvet import journal
from gpuvet.result import PROBE, Facts, Key, Metric, Result
from gpuvet.soak import FREE_MEMORY

ATTRIBUTES = {"COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0, "MAX_PITCH": 4096, "PCI_BUS_ID": 1}


def facts(**changes):
    known = {"gpu": "Test GPU", "driver": 13000, "attributes": ATTRIBUTES, "features": {"managed": True}}
    return Facts(**known | changes)


def result(case, outcome="pass", target="gpu", round=1, **more):
    more.setdefault("verdict", "ok" if outcome in ("pass", "skip") else "new")
    return Result(Key(target, case, round), outcome, **more)


def timed(value, unit="us", case="perf/launch", spread=0.01, **more):
    metric = Metric(value, unit, value * (1 - spread), value * (1 + spread), 5)
    return result(case, metrics={"speed": metric}, **more)


def write(folder, results, known=None, unfinished=(), day=None, **options):
    """`known` is the facts of every target, or a dict of each one's. A probe among the results stands as it is."""
    targets = list(dict.fromkeys(each.key.target for each in results))
    run = journal.new_run(folder, 7, {"target": targets, **options})
    run.begin.time = f"2026-03-{day:02}T02:00:00Z" if day else run.begin.time
    writer = journal.Writer(run, resume=False)
    probes = {each.key.target: each for each in results if each.key.case == PROBE}
    results = [each for each in results if each.key.case != PROBE]
    for target in targets:
        own = known[target] if isinstance(known, dict) else known or facts()
        writer.write(journal.Probed(own, probes.get(target) or result(PROBE, target=target)))
    writer.write(journal.Plan([each.key for each in results] + [Key(targets[0], case) for case in unfinished]))
    for each in results:
        writer.write(journal.Finished(each))
    if not unfinished:
        writer.write(journal.Ended())
    writer.close()
    return writer.run


def machine(gib=80, multiprocessors=132, launch=1, copy=1, fma=1, more=(), dead=False, **changes):
    """Gives a function for its facts and results. `launch`, `copy` and `fma` say how many times slower each is."""

    def make(name, noise):
        if dead:
            probe = result(PROBE, "broken", name, summary=f"cannot reach {name}: no route")
            return Facts(), [probe, result("a/sum", "blocked", name, summary="the probe ended as broken")]
        attributes = ATTRIBUTES | {"MULTIPROCESSOR_COUNT": multiprocessors, "PCI_BUS_ID": int(name[2:])}
        results = [result("a/sum"), timed(10 * launch * noise()), timed(50 / copy / noise(), "GB/s", "perf/copy")]
        results += [timed(60 / fma / noise(), "TFLOP/s", "perf/fma"), *more]
        own = {each.key.case: replace(each, key=each.key._replace(target=name)) for each in results}
        return facts(memory=int(gib * 2**30), attributes=attributes, **changes), own.values()

    return make


ODD_MACHINES = {
    2: machine(gib=40),
    3: machine(multiprocessors=66, fma=2),
    5: machine(gpu="Other GPU"),
    7: machine(launch=2.5, copy=2.5, fma=2.5),
    8: machine(more=[result("a/sum", "wrong", summary="off by one")]),
    11: machine(dead=True),
}


def fleet(folder, count, odd=None, noise=0, seed=0, first=1, **options):
    """Machines from vm001. `odd` has those that are not the usual one, by number."""
    dice, known, results = random.Random(seed), {}, []
    for number in range(first, first + count):
        make, name = (odd or {}).get(number, machine()), f"vm{number:03}"
        known[name], own = make(name, lambda: math.exp(dice.gauss(0, noise)))
        results += own
    return write(folder, results, known, **options)


def month(folder):
    """Thirty nights, in folders whose names are in another order."""
    dice, runs = random.Random(1), []
    for day in range(1, 31):
        failing = {
            "a/broke": day >= 25,
            "a/flaky": day in (2, 9, 17, 18, 30),
            "a/mended": 5 < day < 12,
            "a/good": False,
        }
        results = [result(case, "wrong" if bad else "pass", seed=day) for case, bad in failing.items()]
        results += [result("a/dropped", "skip" if day >= 25 else "pass"), timed(15 if day >= 10 else 10)]
        results += [timed(50 - 15 * (day - 1) / 29 + (-1) ** day / 50, "GB/s", "perf/copy", spread=0.03)]
        results += [timed(dice.gauss(60, 3), "TFLOP/s", "perf/steady", spread=0.05)]
        known = facts(release="590.2" if day >= 25 else "580.1", kernel="6.8" if day >= 10 else "6.1")
        runs.append(write(folder / f"night-{day * 7 % 31}", results, known, day=day))
    return runs


def soaked(folder, rounds, results_of, also=()):
    """A soak whose rounds take a second each. `also` names cases that it planned, and never ran."""
    writer = journal.Writer(journal.new_run(folder, 7, {"target": ["gpu"], "duration": f"{rounds}s"}), resume=False)
    writer.write(journal.Probed(facts(), result(PROBE)))
    cases = [each.key.case for each in results_of(1) if each.key.case != FREE_MEMORY]
    writer.write(journal.Plan([Key("gpu", case) for case in (*cases, *also)], seconds=rounds))
    for round in range(1, rounds + 1):
        for each in results_of(round):
            writer.write(journal.Finished(replace(each, key=each.key._replace(round=round), seed=round), round))
    writer.write(journal.Soaked("gpu"))
    writer.close()
    return writer.run
