"""Known failures, one `id,outcome` a line, so that only news is red."""

import re
from collections.abc import Iterable
from pathlib import Path

from gpuvet.errors import UserError
from gpuvet.files import read_text
from gpuvet.result import DRIVER_FAULTS, PROBE, Outcome, Result, Verdict

FORMAT = 1
FLAKE = "flake"
_HEADER = f"# gpuvet baseline, format {FORMAT}"
_ALLOWED = (*DRIVER_FAULTS, FLAKE)

Baseline = dict[str, str]  # by `id`, or by `id@target` where targets differ


def read(path: Path) -> Baseline:
    entries: Baseline = {}
    for number, raw in enumerate(read_text(path, 16 << 20).split("\n"), 1):
        where = f"{path}: line {number}"
        if (version := re.match(r"\s*# gpuvet baseline, format (\d+)", raw)) and int(version[1]) > FORMAT:
            raise UserError(f"{where}: format {version[1]} needs a newer gpuvet; this one reads {FORMAT}")
        cells = [cell.strip().strip('"').strip() for cell in raw.partition("#")[0].split(",")]
        while cells and not cells[-1]:
            cells.pop()
        if not cells or [cell.lower() for cell in cells] == ["id", "outcome"]:
            continue
        if len(cells) != 2 or not re.fullmatch(r"\S+", cells[0]):
            raise UserError(f"{where}: expected 'id,outcome', found {raw.strip()[:80]!r}")
        case, outcome = cells[0], cells[1].lower()
        if outcome not in _ALLOWED:
            raise UserError(f"{where}: {cells[1]!r} cannot be baselined; use one of {', '.join(_ALLOWED)}")
        if entries.setdefault(case, outcome) != outcome:
            raise UserError(f"{where}: {case} is already listed as {entries[case]}")
    return entries


def judge(outcome: Outcome, listed: str) -> Verdict:
    if outcome in ("blocked", "broken", "unfinished"):
        return "new"
    if listed == FLAKE:
        return "flaky" if outcome != "skip" else "ok"
    if outcome in ("pass", "skip"):
        return "fixed" if listed else "ok"
    return "known" if outcome == listed else "changed" if listed else "new"


def apply(baseline: Baseline, result: Result) -> None:
    target, case, _ = result.key
    result.baseline = baseline.get(f"{case}@{target}") or baseline.get(case, "")
    result.verdict = judge(result.outcome, result.baseline)


def unknown(baseline: Baseline, cases: set[str], targets: set[str]) -> list[str]:
    def known(case: str, _: str, target: str) -> bool:
        return (case in cases or case == PROBE) and (not target or bool({target, target.partition(":")[0]} & targets))

    return [entry for entry in baseline if not known(*entry.partition("@"))]


def text(results: Iterable[Result], earlier: Baseline) -> str:
    """Entries of `earlier` that the results do not judge stay. A case that ended in several ways is a flake."""
    seen: dict[str, dict[str, set[str]]] = {}
    for result in results:
        if result.outcome in (*DRIVER_FAULTS, "pass", "skip"):
            ways = seen.setdefault(result.key.case, {}).setdefault(result.key.target, set())
            ways.add(FLAKE if result.baseline == FLAKE else result.outcome if result.failed else "")
    lines = []
    for entry, outcome in earlier.items():
        case, _, target = entry.partition("@")
        if case not in seen or (target and target not in seen[case]):
            lines.append(f"{entry},{outcome}")
    for case, targets in seen.items():
        entries = {target: min(ways) if len(ways) == 1 else FLAKE for target, ways in targets.items()}
        same = len(set(entries.values())) == 1
        lines += [f"{case if same else f'{case}@{target}'},{entry}" for target, entry in entries.items() if entry]
    return "\n".join([_HEADER, *sorted(set(lines)), ""])
