"""A comparison in words, and its exit status."""

import json
import re
from collections.abc import Iterator

from gpuvet.trace.compare import Comparison, Finding, Place
from gpuvet.trace.lanes import Index
from gpuvet.trace.reference import Steadiness

AGREE, DIFFER, INCONCLUSIVE = 0, 1, 5
ENOUGH = 0.9
_MOST = 5  # limits, and processes
_NAME = 160  # characters of a kernel's


def call(place: Place) -> str:
    """As the door writes one."""
    function, _, kernel = place.key.partition("<")
    if "#" in function:
        return f"{function.partition('#')[0]}, as it stands once {place.inputs.decode()} has returned"
    inputs = json.loads(place.inputs)
    if kernel:
        inputs = inputs.get("config") or inputs
        grid, block = ("x".join(str(inputs.get(f"{part}Dim{axis}")) for axis in "XYZ") for part in ("grid", "block"))
        shape = {"grid": grid, "block": block, "shared": inputs.get("sharedMemBytes"), "stream": inputs.get("hStream")}
        inputs = {name: re.sub("(x1)+$", "", str(value)) for name, value in shape.items()}
        kernel = f"<{kernel[:_NAME]}...>" if len(kernel) > _NAME else f"<{kernel}"
    return f"{function}{kernel}({_listed(inputs)})"


def _listed(values: dict[str, object]) -> str:
    shown = {name: f"{{{_listed(value)}}}" if isinstance(value, dict) else value for name, value in values.items()}
    return ", ".join(
        f"{name}={value}" for name, value in shown.items() if value != "elsewhere" and not str(value).startswith("*")
    )


def where(place: Place, run: Index) -> str:
    process = f" in process {place.process}" if len(run.calls) > 1 else ""
    return f"call {place.call:,} of {run.calls[place.process]:,}{process}: {call(place)}"


def shares(calls: float, all_calls: int, results: float, all_results: int) -> tuple[float, str]:
    """The lesser of the two, since most calls write nothing."""
    parts = calls / max(1, all_calls), results / max(1, all_results)
    words = f"{_percent(parts[0])} of {all_calls:,} calls that are no queries"
    return min(parts), f"{words}, and {_percent(parts[1])} of {all_results:,} results in memory"


def _percent(share: float) -> str:
    return f"{int(100 * share + 1e-9)}%"


def of_reference(steadiness: Steadiness, runs: int) -> Iterator[str]:
    share, words = shares(steadiness.steady_calls, steadiness.calls, steadiness.steady_results, steadiness.results)
    yield f"the {runs} runs agree on {words}"
    if steadiness.first_varied:
        yield f"  they first vary at {steadiness.first_varied[: 2 * _NAME]}"
    if share < ENOUGH:
        yield f"  that is under {ENOUGH:.0%}: a difference may still be found, but agreement will be inconclusive"


def of_comparison(found: Comparison, run: Index, steadiness: Steadiness) -> tuple[int, list[str]]:
    lines, blamed = list[str](), False
    for process, first in sorted(found.differences.items())[:_MOST]:
        doubt = found.doubts.get(process)
        doubt = doubt if doubt and doubt.place <= first.place and first.in_memory else None
        lines += [f"first difference at {where(first.place, run)}", f"  {first.words}"]
        lines += (
            [f"  but the application had parted already, at {where(doubt.place, run)}", f"  {doubt.words}"]
            if doubt
            else []
        )
        blamed |= not doubt
    if found.ending and not any("never returned" in first.words for first in found.differences.values()):
        lines.append(f"the command ends otherwise: {found.ending}")
    if not found.differences:
        for doubt in sorted(found.doubts.values())[:_MOST]:
            lines += [f"the application parts from the reference at {where(doubt.place, run)}", f"  {doubt.words}"]
        for place in found.missing[:_MOST]:
            lines.append(f"no thread here matches one of the reference's, which calls {call(place)}")
    parted = bool(lines)
    limits = [each for each in found.limits if each.place.key != "cuGetProcAddress"]
    lines += _limits(found.limits, "the likely reason" if parted and limits else "no difference in itself")
    if blamed or found.ending or (parted and limits):
        return DIFFER, [*lines, "DIFFERENT"]
    calls, results = steadiness.calls + found.extra_calls, steadiness.results + found.extra_results
    share, words = shares(found.compared_calls, calls, found.compared_results, results)
    if found.differences:
        return INCONCLUSIVE, [*lines, "INCONCLUSIVE: the application differs from itself, so the driver is not blamed"]
    lines.append(f"compared {words}")
    if found.doubts or found.missing:
        return INCONCLUSIVE, [*lines, "INCONCLUSIVE: nothing blames the driver, but the application ran otherwise"]
    if share < ENOUGH:
        return INCONCLUSIVE, [
            *lines,
            f"INCONCLUSIVE: no difference was found, but under {ENOUGH:.0%} could be compared",
        ]
    return AGREE, [*lines, "AGREE"]


def _limits(limits: list[Finding], meaning: str) -> Iterator[str]:
    if limits:
        yield f"the device or its driver offers something else, which is {meaning}:"
        yield from (f"  {call(each.place)}: {each.words}" for each in limits[:_MOST])
        yield from [f"  and {len(limits) - _MOST} more"] * (len(limits) > _MOST)
