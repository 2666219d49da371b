"""Journals written by the real writer, for reports on runs that would be slow or impossible to make here."""

from gpuvet import journal
from gpuvet.result import PROBE, Facts, Key, Metric, Result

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


def write(folder, results, known=None, unfinished=(), **options):
    targets = list(dict.fromkeys(each.key.target for each in results))
    writer = journal.Writer(journal.new_run(folder, 7, {"target": targets, **options}), resume=False)
    for target in targets:
        writer.write(journal.Probed(known or facts(), result(PROBE, target=target)))
    writer.write(journal.Plan([each.key for each in results] + [Key(targets[0], case) for case in unfinished]))
    for each in results:
        writer.write(journal.Finished(each))
    if not unfinished:
        writer.write(journal.Ended())
    writer.close()
    return writer.run
