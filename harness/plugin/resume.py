"""What a resumed run keeps, what it runs again, and the changes that it refuses."""

from pathlib import Path
from typing import Any

from gpuvet import baseline, journal
from gpuvet.errors import UserError
from gpuvet.reports import text
from gpuvet.result import Key

_SWITCHES = ("canary", "keep_open", "strict")
_FIXED = ("target", "level", "inject", "expected", "baseline", "repeat", "duration", "shard", "paths", *_SWITCHES)
_DECIDE_SKIPS = ("require", "memory", "config")
_FREE = (*_DECIDE_SKIPS, "isolate", "timeout_scale", "trace_calls", "no_block")


def options(given: dict[str, Any], earlier: journal.Run) -> dict[str, Any]:
    if "fuzz" in earlier.begin.options:
        raise UserError(f"{earlier.folder} is a fuzz run, which cannot be resumed: start another with `gpuvet fuzz`")
    kept = {"level": "standard", **earlier.begin.options}
    for name in _FIXED:
        if name in given and given[name] != kept.get(name):
            was = kept.get(name) or "none"
            was, now = (text.some(each, 10) if isinstance(each, list) else each for each in (was, given[name]))
            raise UserError(f"a resumed run keeps its {name}: {earlier.folder} has {was}, not {now}")
    if "out" in given and Path(given["out"]).resolve() != earlier.folder.resolve():
        raise UserError("a resumed run goes on in its own folder: leave out --out")
    merged = kept | given
    if "require" in merged:  # the option may repeat, so a further one adds to those that the run began with
        merged["require"] = list(dict.fromkeys([*kept.get("require", []), *given.get("require", [])]))
    return merged


def refuse_changes(earlier: journal.Run, inputs: dict[str, str], known_failures: baseline.Baseline) -> None:
    """One verdict must not mix results from before and after an edit."""
    before = earlier.scope.inputs if earlier.scope and earlier.plan else inputs
    changed = [name for name in before | inputs if before.get(name) != inputs.get(name)]
    changed += [
        f"the baseline's entry for {key.case}"
        for key, result in earlier.finished.items()
        if result.outcome != "blocked" and result.baseline not in ("", baseline.listed(known_failures, key))
    ]
    if changed:
        raise UserError(
            f"{earlier.folder} cannot be resumed, since these were edited, added or removed after it began: "
            f"{text.some(list(dict.fromkeys(changed)), 10)}. Put them back as they were, or start a new run"
        )


def withdrawn(earlier: journal.Run, now: dict[str, Any]) -> list[Key]:
    """Earlier skips, if the options that decide what skips have changed."""
    if all(now.get(name) == earlier.begin.options.get(name) for name in _DECIDE_SKIPS):
        return []
    return [key for key, result in earlier.finished.items() if result.outcome == "skip"]


def left(earlier: journal.Run, now: dict[str, Any]) -> set[Key]:
    if earlier.soaks:
        again = {key.target for key in withdrawn(earlier, now)}
        return {key for key in earlier.plan if key.target in again or not earlier.soaks[key.target].done}
    done = {key for key, result in earlier.finished.items() if result.outcome != "blocked"}
    return {*(earlier.plan.keys() - done), *withdrawn(earlier, now)}


def notes(earlier: journal.Run, now: dict[str, Any]) -> list[str]:
    found = []
    for name in _FREE:
        if (value := now.get(name)) != earlier.begin.options.get(name):
            shown = "" if value is True else f"={','.join(value) if isinstance(value, list) else value}"
            found.append(f"resumed with --{name.replace('_', '-')}{shown}, which the run did not begin with")
    if earlier.plan and not earlier.scope:
        found.append("resumed from a journal that does not record its programs, so an edit to them would go unseen")
    return found
