"""What each of the driver's functions can do on a target, and what to implement next."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from gpuvet.guest_runner.api import table
from gpuvet.reports import causes, clues, text
from gpuvet.reports.summary import Summary
from gpuvet.result import DRIVER_FAULTS, PROBE, Facts, Result

State = Literal["works", "fails", "missing", "skipped", "untested"]
STATES: tuple[State, ...] = get_args(State)
LOOKUP = "cuGetProcAddress_v2"  # the route of the bindings and of the runtime
# What a runtime-API program calls to start, allocate, copy, launch and wait.
_RUNTIME = """
    cuGetProcAddress cuDriverGetVersion cuInit cuGetExportTable cuModuleGetLoadingMode cuDeviceGetCount cuDeviceGet
    cuDeviceGetName cuDeviceTotalMem cuDeviceGetAttribute cuDeviceGetUuid cuDevicePrimaryCtxRetain cuCtxGetCurrent
    cuCtxSetCurrent cuCtxGetDevice cuLibraryLoadData cuLibraryGetKernel cuMemAlloc cuMemcpyHtoD cuLaunchKernel
    cuCtxSynchronize cuMemcpyDtoH cuMemFree cuLibraryUnload cuDevicePrimaryCtxRelease
"""
# A case that stopped at one of these would have gone on to the others.
_THEN = {
    "cuModuleLoadData": ["cuModuleGetFunction", "cuLaunchKernel", "cuModuleUnload"],
    "cuStreamCreate": ["cuStreamDestroy"],
    "cuEventCreate": ["cuEventRecord", "cuEventDestroy"],
    "cuMemAlloc": ["cuMemFree"],
    "cuMemAllocHost": ["cuMemFreeHost"],
    "cuMemHostAlloc": ["cuMemFreeHost"],
}
_NAME = re.compile(r"\bcu[A-Z]\w+")


class Function(NamedTuple):
    name: str
    family: str
    state: State
    why: str


class Next(NamedTuple):
    function: str
    cases: int  # that stop at it
    then: list[str]  # other missing functions, which some of those cases are known to need


class Runtime(NamedTuple):
    """How far the driver is from running a runtime-API program."""

    functions: list[Function]  # all that one needs
    tables: dict[str, bool]  # the export tables, and whether each is given. Empty if the journal does not say
    results: list[Result]  # of the suite's own such programs


@dataclass
class Support:
    facts: Facts
    functions: list[Function]  # by family, then by name
    next: list[Next]  # most cases first
    runtime: Runtime

    def totals(self, family: str = "") -> dict[State, int]:
        counts = Counter(each.state for each in self.functions if family in ("", each.family))
        return {state: counts[state] for state in STATES}

    def families(self) -> dict[str, list[Function]]:
        names = dict.fromkeys(each.family for each in self.functions)
        return {name: [each for each in self.functions if each.family == name] for name in names}


def of(summary: Summary) -> dict[str, Support]:
    """By target."""
    results: dict[str, list[Result]] = {target: [] for target in summary.targets}
    needs: dict[str, set[str]] = defaultdict(set)  # by case. A pass on any target tells all that it calls
    for result in summary.results:
        results[result.key.target].append(result)
        needs[result.key.case].update(result.covers, result.functions if result.outcome == "pass" else ())
    for run in summary.runs:
        for target, probe in run.probes.items():
            results[target] += [] if probe.failed else [probe]
    return {target: _support(summary.facts.get(target, Facts()), own, needs) for target, own in results.items()}


def states(summary: Summary) -> dict[str, dict[str, State]]:
    """For scripts."""
    return {target: {each.name: each.state for each in own.functions} for target, own in of(summary).items()}


def _support(facts: Facts, results: Sequence[Result], needs: dict[str, set[str]]) -> Support:
    found: dict[str, Function] = {}
    for name, state, why in _findings(facts, results):
        if (name := _spelled(name)) and name not in found:
            found[name] = Function(name, table.family(name), state, why)
    functions = sorted(found.values(), key=lambda each: (each.family, each.name))
    programs = [result for result in results if result.key.case.startswith("runtime/")]
    runtime = Runtime([found[name] for name in _RUNTIME.split()], facts.export_tables, programs)
    return Support(facts, functions, _ranked(results, found, needs), runtime)


def _findings(facts: Facts, results: Sequence[Result]) -> Iterator[tuple[str, State, str]]:
    """The first that names a function counts."""
    failed = [result for result in results if result.outcome in DRIVER_FAULTS and not result.excused]
    passed = Counter(name for r in results if r.outcome == "pass" or r.excused for name in r.functions)
    called = {name for result in results for name in result.functions}
    yield from _looked_up(facts)
    for result in failed:
        if _is_missing(result) and " via " not in result.failed_call and (name := _stopped_at(result)) not in passed:
            yield name, "missing", "the driver does not have it"
    unlisted = [replace(result, verdict="new") for result in failed if not (_is_missing(result) or result.toolchain)]
    yield from _failing([*unlisted, *(result for result in results if result.outcome == "pass")])
    unexported = {name for each in facts.served if not each.library for name in each.functions}
    for name, count in passed.items():
        note = ", but not every route finds it" if name in unexported else ""
        yield name, "works", f"{_cases(count)} passed with it{note}"
    for result in failed:
        if _is_missing(result):
            yield _stopped_at(result), "missing", result.summary
    held_up = {name for result in results if result.failed for name in result.covers}
    for result in (result for result in results if result.outcome == "skip"):
        for name in {*result.covers, *_NAME.findall(result.summary)} - held_up:
            yield name, "skipped", result.summary
    for name in table.everything():
        if 0 < facts.driver < table.since(name):
            yield name, "skipped", f"it came with CUDA {table.cuda(table.since(name))}"
        yield (
            name,
            "untested",
            "its cases stopped for other reasons" if name in called | held_up else "no case called it",
        )


def _looked_up(facts: Facts) -> Iterator[tuple[str, State, str]]:
    found = {name for each in facts.served if each.library for name in each.functions}
    for each in facts.served:
        for name in each.functions:
            if each.leak:
                yield name, "fails", f"it leaks past the layer, to {each.library}"
            elif name not in found:
                yield name, "missing", "the driver does not have it"
            elif not each.library and LOOKUP in each.routes and name != "cuGetProcAddress":
                yield name, "missing", f"the driver has it, but {LOOKUP} does not find it"


def _failing(results: Sequence[Result]) -> Iterator[tuple[str, State, str]]:
    """The first suspect of each cause, and any function that failed on its own account."""
    suspected: dict[str, list[str]] = defaultdict(list)
    for cause in causes.find(results):
        for name in cause.suspects[:1]:
            suspected[name].append(f"suspected in {_cases(len(cause.results))}: {cause.title}")
    yield from ((name, "fails", "; ".join(reasons)) for name, reasons in suspected.items())
    for result in results:
        if result.outcome in DRIVER_FAULTS and not clues.STICKY.search(result.failed_status):
            yield _stopped_at(result), "fails", f"{result.key.case}: {text.headline(result)}"


def _is_missing(result: Result) -> bool:
    return result.failed_status == "missing" or (not result.failed_status and " is missing from " in result.summary)


def _stopped_at(result: Result) -> str:
    """A check of several functions, or an old journal, names a missing one only in words."""
    named = re.search(r"(\w+) is missing from ", result.summary)
    return _spelled(clues.blamed(result).function or (named[1] if named else ""))


def _spelled(name: str) -> str:
    """As cuda.h has it. Empty if it is no function of the driver's."""
    abi = table.declared(name)
    return table.spelled(abi) if abi else ""


def _ranked(results: Sequence[Result], functions: dict[str, Function], needs: dict[str, set[str]]) -> list[Next]:
    """A case counts for the function that is missing or refuses it, or that failed the rung which blocks it."""
    refused = [r for r in results if r.outcome in DRIVER_FAULTS and (_is_missing(r) or _stopped_at(r) in functions)]
    obstacles = {"the probe" if r.key.case == PROBE else r.key.case: _stopped_at(r) for r in refused}
    stopped: dict[str, set[str]] = defaultdict(set)
    for result in refused:
        if _is_missing(result) or result.failed_status == "CUDA_ERROR_NOT_SUPPORTED":
            stopped[_stopped_at(result)] |= {result.key.case} - {PROBE} if result.outcome == "error" else set()
    for result in results:
        if result.outcome == "blocked" and (name := obstacles.get(result.summary.partition(" ended as ")[0])):
            stopped[name].add(result.key.case)
    ranked = []
    for name, cases in stopped.items():
        later = Counter(other for case in cases for other in sorted(needs[case]))
        then = _missing([*_THEN.get(name, ()), *sorted(later, key=lambda other: (-later[other], other))], functions)
        ranked += [Next(name, len(cases), [other for other in then if other != name])] if cases else []
    return sorted(ranked, key=lambda each: (-each.cases, each.function))


def _missing(names: Iterable[str], functions: dict[str, Function]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name in functions and functions[name].state == "missing"]


def _cases(count: int) -> str:
    return f"{count} case{'s' * (count != 1)}"
