"""One self-contained page for a run, its shards, or two runs compared. Its template, style and script are in page/."""

import base64
import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, get_args
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from msgspec.structs import replace

from gpuvet import durations
from gpuvet.reports import case_list, metrics, opening, plots, support, text, traits
from gpuvet.reports.causes import Cause, find
from gpuvet.reports.compare import Comparison, comparable
from gpuvet.reports.fleet import Fleet
from gpuvet.reports.groups import grouped
from gpuvet.reports.history import when
from gpuvet.reports.summary import GREEN, Summary, tally
from gpuvet.result import Facts, Metric, Outcome, Result, printable

_PAGE = Path(__file__).with_name("page")
_CELLS = 4000  # the most in the grid, and in the table of metrics
_ROWS = 1000  # the most in one kind of table, over all pairs of targets
_CAUSES = 50
_CARDS = 60  # the most outliers, groups, cases of a history, and plots
_DRIVERS = 4  # the most in the heading, and the most tables of support
_CHARACTERS = 300  # the most in any one piece of text outside the list of cases
_REACHES = (4, 16, 100, 10_000)  # a bar of full length is one of these many times slower or faster


class Cell(NamedTuple):
    tone: str  # red, known, pass or skip
    words: str
    tally: str


def render(summary: Summary) -> str:
    comparison = comparable(summary.runs)
    labels = list(comparison.labels()) if comparison else summary.labels
    return _page(summary.verdict(), "pass" if summary.status() == GREEN else "red", labels, summary, comparison)


def render_comparison(comparison: Comparison) -> str:
    tone = "plain" if comparison.max_slowdown is None else "red" if comparison.objections else "pass"
    return _page(comparison.verdict(), tone, list(comparison.labels()), None, comparison)


def _page(verdict: str, tone: str, labels: list[str], summary: Summary | None, comparison: Comparison | None) -> str:
    sides = {f"{side}: ": part for side, part in comparison.sides.items()} if comparison else {}
    if summary and not comparison:
        sides[""] = summary
    columns: dict[str, list[Result]] = {}
    facts: dict[str, Facts] = {}
    for prefix, side in sides.items():
        facts |= {prefix + target: known for target, known in side.facts.items()}
        for result in side.results:
            columns.setdefault(prefix + result.key.target, []).append(result)
    if comparison:
        for letter, target in comparison.left_out:
            del columns[f"{letter}: {target}"]
    results = [result for column in columns.values() for result in column]
    causes = _causes(sides, results, comparison)
    shown = dict(list(causes.items())[:_CAUSES])
    alone = None if comparison else summary
    fleet = alone.fleet if alone and alone.fleet and (alone.in_groups or alone.fleet.outliers) else None
    headed = _in_groups(columns, fleet) if fleet and alone and alone.in_groups else columns
    style, script = ((_PAGE / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        finalize=_shortened,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"amount": metrics.amount, "number": metrics.number, "text": text}
    environment.globals |= {"bar": _bar, "reach_of": _reach, "address": _address, "extent": opening.extent}
    environment.globals |= {"plots": plots, "when": when, "tally": tally, "duration": durations.words}
    environment.filters["printable"] = printable
    return environment.get_template("report.html.j2").render(
        verdict=verdict,
        tone=tone,
        labels=labels,
        sides=sides,
        comparison=comparison,
        columns=list(columns),
        headings=list(headed),
        fleet=fleet,
        history=alone.history if alone and alone.history.cases else None,
        soaks=alone.soaks if alone else [],
        last_failures={result.key[:2]: result.key.round for result in results if result.failed},
        most_cards=_CARDS,
        drivers=_drivers(facts),
        most_drivers=_DRIVERS,
        causes=shown,
        every_cause=causes,
        support=_support(sides, columns),
        states=support.STATES,
        about={name: line for side in sides.values() for run in side.runs for name, line in run.programs.items()},
        grid=_grid(headed),
        outcomes=_counts((result.outcome for result in results), get_args(Outcome)),
        defects=sum(bool(result.defects) for result in results),
        verdicts=_counts(map(case_list.standing, results), ("new", "changed", "fixed", "known", "flaky")),
        red=[result for result in results if result.red],
        metrics=_metrics(headed),
        facts=_alike(facts, bool(alone and alone.in_groups)),
        most_rows=_ROWS,
        most_wide_rows=max(1, _CELLS // max(1, len(headed))),
        data=case_list.as_json(case_list.data(columns, shown)),
        style=Markup(style),
        script=Markup(script),
        policy=Markup(f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'"),
    )


def _shortened(value: object) -> object:
    """All that the template prints passes here, before it is escaped."""
    if isinstance(value, Markup):
        return value
    whole = str(value)
    return printable(whole if len(whole) <= _CHARACTERS else whole[:_CHARACTERS] + "\u2026")


def _address(**parts: object) -> Markup:
    """Of a view of the page, as report.js reads it. It is not shortened."""
    return Markup.escape("#" + urlencode({name: printable(str(part)) for name, part in parts.items()}, safe="/"))


def _causes(sides: dict[str, Summary], shown: list[Result], comparison: Comparison | None) -> dict[str, Cause]:
    """By number. In a comparison the numbers have their run's letter, and B's come first."""
    causes: dict[str, Cause] = {}
    ids = set(map(id, shown))
    for prefix, side in reversed(sides.items()):
        own = find([r for r in side.results if id(r) in ids]) if comparison and comparison.left_out else side.causes
        causes |= {f"{prefix[:1]}{number}": cause for number, cause in enumerate(own, 1)}
    return causes


def _in_groups(columns: dict[str, list[Result]], fleet: Fleet) -> dict[str, list[Result]]:
    """A column for each group, and one for each outlier."""
    members = {f"group {number}": group.targets for number, group in enumerate(fleet.groups, 1)}
    members |= {outlier.target: [outlier.target] for outlier in fleet.outliers}
    return {name: [result for target in own for result in columns.get(target, [])] for name, own in members.items()}


def _drivers(facts: dict[str, Facts]) -> dict[tuple[str, str], list[str]]:
    """The targets that have each GPU and driver."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column, known in facts.items():
        words = text.properties(known)
        gpu = ", ".join(words[key] for key in ("gpu", "arch", "memory") if key in words) or "no device found"
        driver = [f"{key} {words[key]}" for key in ("driver", "release", "libcuda", "LD_PRELOAD") if key in words]
        groups.setdefault((gpu, ", ".join(driver)), []).append(column)
    return groups


def _support(sides: dict[str, Summary], columns: Iterable[str]) -> list[tuple[list[str], support.Support]]:
    """Targets whose functions are in the same states are told once."""
    groups: dict[object, tuple[list[str], support.Support]] = {}
    for prefix, side in sides.items():
        for target, own in support.of(side).items():
            if prefix + target in columns:
                states = tuple((each.name, each.state) for each in own.functions)
                groups.setdefault(states, ([], own))[0].append(prefix + target)
    return list(groups.values())


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _counts(found: Iterable[str], order: Iterable[str]) -> dict[str, int]:
    counts = Counter(found)
    return {name: counts[name] for name in order if counts[name]}


def _grid(columns: dict[str, list[Result]]) -> list[tuple[str, list[Cell | None]]]:
    """A row for each program, those that need attention first."""
    programs: dict[str, dict[str, list[Result]]] = {}
    for column, results in columns.items():
        for result in results:
            programs.setdefault(text.program_of(result.key.case), {}).setdefault(column, []).append(result)

    def urgency(program: str) -> int:
        return min(case_list.urgency(result) for results in programs[program].values() for result in results)

    return [(name, [_cell(programs[name].get(column)) for column in columns]) for name in sorted(programs, key=urgency)]


def _cell(results: list[Result] | None) -> Cell | None:
    if not results:
        return None
    if red := [result for result in results if result.red]:
        kinds = {result.outcome if result.failed else "fixed" for result in red}
        return Cell("red", f"{len(red)} {min(kinds) if len(kinds) == 1 else 'failed'}", tally(results))
    if known := sum(result.verdict in ("known", "flaky") for result in results):
        return Cell("known", f"{known} known", tally(results))
    if passed := sum(result.outcome == "pass" for result in results):
        return Cell("pass", f"{passed} of {len(results)}" if passed < len(results) else str(passed), tally(results))
    return Cell("skip", f"{len(results)} skip", tally(results))


def _metrics(columns: dict[str, list[Result]]) -> list[tuple[metrics.Name, list[Metric | None]]]:
    pooled = [metrics.pooled(results) for results in columns.values()]
    names = dict.fromkeys(name for column in pooled for name in column)
    return [(name, [column.get(name) for column in pooled]) for name in names]


def _alike(facts: dict[str, Facts], many: bool) -> list[tuple[list[str], Facts]]:
    """Targets with the same facts are told once. Of many, each one's place on the bus is left out."""
    if many:
        facts = {column: replace(known, attributes=traits.limits(known)) for column, known in facts.items()}
    return [(same, facts[same[0]]) for same in grouped(facts, lambda column: repr(facts[column])).values()]


def _reach(ratios: list[metrics.Ratio]) -> int:
    most = max((max(ratio.value, 1 / ratio.value) for ratio in ratios if ratio.value), default=1)
    return next((reach for reach in _REACHES if reach >= most), _REACHES[-1])


def _bar(ratio: metrics.Ratio, reach: int) -> dict[str, Any]:
    """On a log scale from -100 to 100, with slower to the right."""

    def place(value: float) -> float:
        return round(max(-100, min(100, 100 * (ratio.direction or 1) * math.log(value, reach))), 1)

    end = place(ratio.value or 1)
    tone = "plain" if not ratio.direction or ratio.within_spread else "slower" if end > 0 else "faster"
    return {"x": min(0, end), "width": abs(end), "tone": tone, "whisker": [place(v) for v in ratio.spread or ()]}
