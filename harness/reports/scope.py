"""What a verdict covers: the level, how many of the suite's cases ran, and what was left out."""

import os
from collections.abc import Iterator, Sequence

from gpuvet.journal import Run, Scope
from gpuvet.reports import merging, text
from gpuvet.result import DRIVER_FAULTS, PROBE, printable
from gpuvet.soak import FREE_MEMORY, WHOLE

_MOST_NOTES = 40
_NOT_CASES = (PROBE, FREE_MEMORY, WHOLE)


def lines(runs: Sequence[Run]) -> list[str]:
    """One for each whole run that differs from the others, then their notes."""
    scopes = dict.fromkeys(f"scope: {'; '.join(_parts(shards))}" for shards in merging.wholes(runs))
    notes = list(dict.fromkeys(note for run in runs for note in run.notes))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES} more notes, which the journal holds"]
    return printable([*scopes, *notes])


def _parts(shards: Sequence[Run]) -> Iterator[str]:
    options, scope = shards[0].begin.options, shards[0].scope
    if "fuzz" in options:
        yield f"random {'kernels' if options.get('kernels') else 'sequences of calls'}, and none of the suite's cases"
        return
    results = [result for run in shards for result in run.results() if result.key.case not in _NOT_CASES]
    ran = {result.key.case for result in results if result.outcome in ("pass", *DRIVER_FAULTS)}
    skipped = {result.key.case for result in results if result.outcome == "skip"} - ran
    others = {result.key.case for result in results} - ran - skipped
    level = options.get("level", "standard").strip().lower()
    yield f"level {level}, {len(ran)} " + (f"of the suite's {scope.known} cases ran" if scope else "cases ran")
    named = text.some([os.path.basename(arg) if arg.startswith("/") else arg for arg in options.get("paths", [])])  # noqa: PTH119
    counts = {"skipped": len(skipped), "blocked, broken or unfinished": len(others)}
    counts |= _left_out(shards, scope, named) if scope else {}
    yield from (f"{count} {what}" for what, count in counts.items() if count > 0)
    if not scope:
        if named:
            yield f"only {named} was asked for"
        if "shard" in options:
            yield f"shard {', '.join(run.begin.options['shard'] for run in shards)}"
        yield "the journal does not record the suite's size, or what was deselected"


def _left_out(shards: Sequence[Run], scope: Scope, named: str) -> dict[str, int]:
    scopes = {merging.shard(run): run.scope for run in shards if run.scope}.values()
    deselected = sorted({case for each in scopes for case in each.deselected})
    by = " ".join(scope.filters) or "a pytest plugin"
    unasked = f"not asked for (only {named})" if named else "that run only when named"
    return {
        f"deselected by {by} ({text.some(deselected)})": len(deselected),
        "in other shards": scope.chosen - sum(each.chosen - each.other_shards for each in scopes),
        "above the level": scope.above_level,
        unasked: scope.known - scope.chosen - scope.above_level,
    }
