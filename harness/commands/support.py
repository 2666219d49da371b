"""`gpuvet support`, in words."""

import json
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from gpuvet.guest_runner.api import table
from gpuvet.reports import support, text
from gpuvet.reports.groups import grouped
from gpuvet.reports.summary import Summary
from gpuvet.reports.support import STATES, Runtime, Support
from gpuvet.trace import answers, folder, reference

_WIDTH = 120
_MOST_NEXT = 15
_FEW = 12  # functions that a library's line names


def lines(summary: Summary) -> Iterator[str]:
    for target, own in support.of(summary).items():
        yield from text.describe(target, own.facts)
        for part in (_functions(own), _totals(own), _libraries(own), _runtime(own.runtime), _next(own)):
            yield ""
            yield from part
        yield ""
    yield from [*summary.scope(), *summary.labels]


def for_application(summary: Summary, path: Path) -> Iterator[str]:
    with ExitStack() as stack:
        traces, spool, _ = reference.load(folder.read(path), stack)
    abis = {symbol: table.symbol_named(symbol) for symbol in spool.index.functions}
    needed = {table.spelled(abi) if abi else symbol for symbol, abi in abis.items()}
    tables = [
        json.loads(inputs)["pExportTableId"]
        for (function, inputs), given in spool.index.queries.items()
        if function == "cuGetExportTable" and any(answers.parse(each).status == answers.SUCCESS for each in given)
    ]
    for target, own in support.of(summary).items():
        yield from text.describe(target, own.facts)
        known = {each.name: each for each in own.functions}
        states = {name: known[name].state if name in known else "untested" for name in sorted(needed)}
        working = list(states.values()).count("works")
        yield f"{shlex.join(traces.manifest.command)} calls {len(needed)} functions, of which {working} work"
        for state in STATES[1:]:
            names = [name for name in states if states[name] == state]
            if state == "fails":
                yield from (f"  fails     {name}: {textwrap.shorten(known[name].why, _WIDTH)}" for name in names)
            else:
                yield from _wrapped(state, names)
        given = [own.facts.export_tables.get(name) for name in tables]
        yield f"export tables: it asks for {len(tables)}, and is given {given.count(True)}"
        words = {False: "no table", None: "untested"}
        yield from (f"  {words[there]}  {name}" for name, there in zip(tables, given, strict=True) if not there)
    yield from [*summary.scope(), *summary.labels]


def _wrapped(title: str, names: list[str]) -> list[str]:
    first = f"  {title:10}"
    return textwrap.wrap(" ".join(names), _WIDTH, initial_indent=first, subsequent_indent=" " * len(first))


def _functions(own: Support) -> Iterator[str]:
    for family, functions in own.families().items():
        yield family
        for state in STATES:
            chosen = [each for each in functions if each.state == state]
            reasons = grouped(chosen, lambda f: f.why if f.state == "fails" or support.LOOKUP in f.why else "")
            for why, alike in reasons.items():
                yield from _wrapped(state, [each.name for each in alike])
                yield from [f"{'':14}{textwrap.shorten(why, 2 * _WIDTH)}"] if why else []


def _totals(own: Support) -> Iterator[str]:
    yield f"{'':10}" + "".join(f"{state:>10}" for state in STATES)
    for family in [*own.families(), ""]:
        yield f"{family or 'total':10}" + "".join(f"{count:10}" for count in own.totals(family).values())


def _libraries(own: Support) -> Iterator[str]:
    served = [each for each in own.facts.served if each.library]
    yield "served by" + ("" if served else ": not recorded")
    if own.facts.unsurveyed:
        yield f"  in asking, {own.facts.unsurveyed}"
    for each in served:
        leak = "LEAK: " if each.leak else ""
        yield f"  {leak}{each.library}: {len(each.functions)} functions, through {', '.join(each.routes)}"
        if each.library != own.facts.libcuda or len(each.functions) <= _FEW:
            yield from _wrapped("", each.functions)


def _runtime(runtime: Runtime) -> Iterator[str]:
    working = sum(each.state == "works" for each in runtime.functions)
    given, tables = sum(runtime.tables.values()), runtime.tables
    about = (
        f"{given} of its {len(tables)} export tables are given" if tables else "its export tables were not asked for"
    )
    yield f"a runtime-API program: {working} of the {len(runtime.functions)} functions that it needs work, and {about}"
    for state in STATES[1:]:
        yield from _wrapped(state, [each.name for each in runtime.functions if each.state == state])
    yield from (f"  no table  {name}" for name, there in tables.items() if not there)
    yield from (f"  {result.key.case}: {text.headline(result)}" for result in runtime.results)


def _next(own: Support) -> Iterator[str]:
    yield "implement next, by the cases that stop at each" if own.next else "no case stopped at a missing function"
    for function, cases, then in own.next[:_MOST_NEXT]:
        yield f"{cases:7}  {function}" + (f", and then {text.some(then)}" if then else "")
    if len(own.next) > _MOST_NEXT:
        yield f"{'':9}and {len(own.next) - _MOST_NEXT} more"
