"""The data behind the page's list of cases. It keeps to a size, however many fail and whatever they print."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from gpuvet.reports import damage, text
from gpuvet.reports.causes import Cause
from gpuvet.result import Result, printable

MAX_ROWS = 200_000
LEFT_OUT = -1
_EVIDENCE_BYTES = 5_000_000
_LINE_BYTES = 1_500_000
# Placeholders for the case and the target, so that a whole run shares one reproduce line. printable() escapes both.
_CASE, _TARGET = "\x01", "\x02"


def as_json(value: object) -> Markup:
    return htmlsafe_json_dumps(value, separators=(",", ":"))


class Table:
    """Values that rows refer to by number. Each is kept once, while there is room."""

    def __init__(self, room: float = float("inf")) -> None:
        self.values: list[Any] = []
        self.room = room
        self._numbers: dict[str, int] = {}

    def add(self, value: str | dict[str, Any]) -> int:
        key = value if isinstance(value, str) else repr(value)
        if key not in self._numbers:
            if self.room <= 0:
                return LEFT_OUT
            self._numbers[key] = len(self.values)
            self.values.append(printable(value) if isinstance(value, dict) else value)
            self.room -= len(as_json(self.values[-1]))
        return self._numbers[key]


def standing(result: Result) -> str:
    """Its verdict, unless that is owed to the list of known defects and not to a baseline."""
    return "excused" if result.excused and not result.baseline else result.verdict


def urgency(result: Result) -> int:
    """Lower comes first: causes, then what followed from them, then the known."""
    if result.red:
        return 1 if result.outcome in ("blocked", "unfinished") else 0
    return 2 if result.failed or result.verdict == "flaky" else 3 if result.notes else 4


def data(columns: dict[str, list[Result]], causes: dict[str, Cause]) -> dict[str, Any]:
    """`columns` holds each target's results, and `causes` each cause, under the names that the page gives them."""
    everything = [(column, result) for column, results in enumerate(columns.values()) for result in results]
    listed = sorted(everything, key=lambda entry: urgency(entry[1]))[:MAX_ROWS]
    cases, states = Table(), Table()
    headlines, commands, evidence = Table(_LINE_BYTES), Table(_LINE_BYTES), Table(_EVIDENCE_BYTES)
    failures = max(1, sum(result.failed for _, result in listed))
    share = min(40_000, max(2000, _EVIDENCE_BYTES // failures))
    width = min(300, max(100, _LINE_BYTES // failures))

    rows: list[list[int]] = [[] for _ in listed]
    places = {id(result): index for index, (_, result) in enumerate(listed) if result.red}
    members = {name: [places[id(r)] for r in cause.results if id(r) in places] for name, cause in causes.items()}
    simplest = [index for own in members.values() for index in own[:1]]
    for index in dict.fromkeys([*simplest, *_breadth_first(listed)]):
        column, result = listed[index]
        target, case = printable(result.key.target), printable(result.key.case)
        command = _line(result.reproduce, 4000).replace(case, _CASE).replace(target, _TARGET)
        alarm = "red" if result.red else "calm"
        rows[index] = [
            cases.add(case),
            column,
            result.key.round,
            states.add(f"{result.outcome} {standing(result)} {alarm}{' defect' if result.defects else ''}"),
            headlines.add(_line(text.headline(result).removeprefix(result.outcome).lstrip(": "), width)),
            commands.add(command),
        ]
        if (
            result.details
            or result.notes
            or result.calls
            or result.logs
            or result.damage
            or text.how_often(result)
            or len(result.summary) > width
        ):
            rows[index].append(evidence.add(_evidence(result, share, width)) if evidence.room > 0 else LEFT_OUT)
    return {
        "rows": rows,
        "causes": members,
        "unlisted": len(everything) - len(listed),
        "columns": printable(list(columns)),
        "targets": printable([results[0].key.target for results in columns.values()]),
        "cases": cases.values,
        "programs": [text.program_of(case) for case in cases.values],
        "states": states.values,
        "headlines": headlines.values,
        "commands": commands.values,
        "evidence": evidence.values,
    }


def _breadth_first(listed: Sequence[tuple[int, Result]]) -> list[int]:
    """The order in which room is given: each kind of failure of each program gets some before any gets more."""
    in_cell: Counter[tuple[str, str, int]] = Counter()
    in_program: Counter[tuple[str, str, int]] = Counter()
    ranks = []
    for column, result in listed:
        program, outcome = text.program_of(result.key.case), result.outcome
        in_cell[program, outcome, column] += 1
        turn = in_cell[program, outcome, column]
        in_program[program, outcome, turn] += 1
        ranks.append((urgency(result), turn, in_program[program, outcome, turn]))
    return sorted(range(len(listed)), key=ranks.__getitem__)


def _line(whole: str, limit: int) -> str:
    return printable(whole if len(whole) <= limit else whole[:limit] + "\u2026")


def _evidence(result: Result, share: int, width: int) -> dict[str, Any]:
    parts = [
        ("summary", result.summary if len(result.summary) > width else ""),
        ("how often", text.how_often(result)),
        ("evidence", "\n".join(result.details)),
        ("notes", "\n".join(result.notes)),
        ("last driver calls", "\n".join(result.calls)),
        *result.logs.items(),
    ]
    parts = [(title, body) for title, body in parts if body]
    each = max(600, share // max(1, len(parts)))
    return {
        "parts": [[title[:200], text.shorten(body, each)] for title, body in parts],
        "damage": result.damage and damage.picture(result.damage),
    }
