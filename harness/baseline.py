"""Known failures, one `id,outcome` a line, so that only news is red."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuvet.errors import UserError
from gpuvet.files import read_text
from gpuvet.result import DRIVER_FAULTS, PROBE, Key, Outcome, Result, Verdict

FORMAT = 1
FLAKE = "flake"
_HEADER = f"# gpuvet baseline, format {FORMAT}"
_VERSION = re.compile(r'^[ \t"]*# gpuvet baseline\W+format (\d{1,9})', re.MULTILINE)
_ALLOWED = (*DRIVER_FAULTS, FLAKE)
_COLUMNS = ["id", "outcome"]
_STEADY_ROUNDS = 5

Baseline = dict[str, str]  # by `id`, or by `id@target` where targets differ
Row = tuple[str, list[str]]  # its file and line, and its cells


def read(path: Path) -> Baseline:
    entries: Baseline = {}
    for where, cells in _rows(path):
        if len(cells) < 2 or not re.fullmatch(r"\S+", cells[0]):
            raise UserError(f"{where}: expected 'id,outcome', found {','.join(cells)[:80]!r}")
        case, outcome = cells[0], cells[1].lower()
        if [case.lower(), outcome] == _COLUMNS:
            continue
        if outcome not in _ALLOWED:
            raise UserError(f"{where}: {cells[1][:80]!r} cannot be baselined; use one of {', '.join(_ALLOWED)}")
        if entries.setdefault(case, outcome) != outcome:
            raise UserError(f"{where}: {case} is already listed as {entries[case]}")
    return entries


def _rows(path: Path) -> Iterator[Row]:
    """Each starts with an id and an outcome, wherever a header row puts those columns."""
    text = read_text(path, 16 << 20)
    if (version := _VERSION.search(text)) and int(version[1]) > FORMAT:
        raise UserError(f"{path}: format {version[1]} needs a newer gpuvet; this one reads {FORMAT}")
    text = re.sub(r'("[^"]*")|#.*|\Asep=.$', r"\1", text, flags=re.MULTILINE)  # comments go, quoted cells stay
    for separator in ",;\t":
        rows = _split(path, text, separator)
        where, header = next(rows, ("", []))
        header = [name.lower() for name in header]
        if set(_COLUMNS) <= set(header):
            if {"target", "targets"} & set(header):
                raise UserError(f"{where}: a column of targets would be taken for remarks; write id@target instead")
            if header[:2] != _COLUMNS:
                places = [header.index(name) for name in _COLUMNS]
                return ((where, [cells[place] for place in places if place < len(cells)]) for where, cells in rows)
    # No id or outcome holds a separator, and remarks come after them, so all three kinds can become commas.
    rows = _split(path, re.sub("[;\t]", ",", text), ",")
    return ((where, list(filter(None, cells))) for where, cells in rows)


def _split(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.partition("#")[0].strip() for cell in row]
            if any(cells) and not row[0].startswith("#"):  # a comment that a spreadsheet has quoted
                yield f"{path}: line {reader.line_num}", cells
    except csv.Error as error:
        raise UserError(f"{path}: line {reader.line_num}: {error}") from None


def judge(outcome: Outcome, listed: str) -> Verdict:
    if outcome in ("blocked", "broken", "unfinished"):
        return "new"
    if listed == FLAKE:
        return "flaky" if outcome != "skip" else "ok"
    if outcome in ("pass", "skip"):
        return "fixed" if listed else "ok"
    return "known" if outcome == listed else "changed" if listed else "new"


def always_fails(rounds: Iterable[Result]) -> bool:
    """Whether one case on one target failed so steadily that it is no flake."""
    ran = [result for result in rounds if result.outcome in ("pass", *DRIVER_FAULTS)]
    return len(ran) >= _STEADY_ROUNDS and all(result.failed and not result.excused for result in ran)


def listed(baseline: Baseline, key: Key) -> str:
    return baseline.get(f"{key.case}@{key.target}") or baseline.get(key.case, "")


def apply(baseline: Baseline, result: Result) -> None:
    result.baseline = listed(baseline, result.key)
    result.verdict = judge(result.outcome, result.baseline or ("wrong" if result.excused else ""))


def unknown(baseline: Baseline, cases: set[str], targets: set[str]) -> list[str]:
    def known(case: str, _: str, target: str) -> bool:
        return (case in cases or case == PROBE) and (not target or bool({target, target.partition(":")[0]} & targets))

    return [entry for entry in baseline if not known(*entry.partition("@"))]


def text(results: Sequence[Result], earlier: Baseline, targets: Iterable[str] = ()) -> str:
    """`earlier`, brought up to date. What was seen on one target never becomes an excuse for another."""
    all_targets = {*targets, *(result.key.target for result in results)}
    judged: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        if result.outcome in (*DRIVER_FAULTS, "pass", "skip"):
            judged.setdefault(result.key.case, {}).setdefault(result.key.target, []).append(result)
    by_target = {entry.partition("@")[0] for entry in earlier if "@" in entry}
    entries = dict(earlier)
    for case, rounds in judged.items():
        found = {target: _entry(own) for target, own in rounds.items()}
        if case not in by_target and set(found) == all_targets and len(set(found.values())) == 1:
            entries[case] = found.popitem()[1]
            continue
        if "" in found.values():  # there is no way to exempt one target from an entry for all
            entries[case] = ""
        for target, entry in found.items():
            if f"{case}@{target}" in earlier or entry != entries.get(case):
                entries[f"{case}@{target}"] = entry
    return "\n".join([_HEADER, *sorted(f"{name},{entry}" for name, entry in entries.items() if entry), ""])


def _entry(rounds: Sequence[Result]) -> str:
    """What to list for one case on one target, or "" for nothing."""
    if always_fails(rounds):
        return Counter(result.outcome for result in rounds if result.failed).most_common(1)[0][0]
    # A known defect is left out: its entry would excuse any other wrong value too.
    ways = {FLAKE if r.baseline == FLAKE else r.outcome if r.failed and not r.excused else "" for r in rounds}
    return ways.pop() if len(ways) == 1 else FLAKE
