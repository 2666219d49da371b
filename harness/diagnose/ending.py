"""Cuts a recording at its failure, and ends it with a step that a sound driver passes."""

import dataclasses
from typing import NamedTuple

from gpuvet.diagnose import shorten
from gpuvet.diagnose.script import SUCCESS, Recording, Step, call
from gpuvet.result import Result

NOT_READY = "CUDA_ERROR_NOT_READY"
ANY = "any"  # status


class Unwritable(Exception):
    """Why a failure cannot be written as C."""


class Ending(NamedTuple):
    steps: list[Step]  # the last one fails
    wanted: list[Step]  # those that the failure is known to need
    subject: Step  # the call that is blamed, or else the last
    by_state: bool = False  # it expects a status or an answer, on which any earlier call may bear


def of(recording: Recording, result: Result) -> Ending:
    if recording.gate:
        raise Unwritable(recording.gate)
    steps, blamed = list(recording.steps.values()), recording.steps.get(recording.blamed.get("blamed", 0))
    if blamed and "bytes" in recording.blamed:
        return _after_miss(steps[: steps.index(blamed)], blamed, recording)
    if recording.checked:
        return _at_check(steps, recording)
    if result.outcome == "wrong":
        raise Unwritable("the program judges for itself, so no call's result can be held to an expected value")
    stopped = result.outcome != "error" or result.failed_status == "missing"
    failing = [step for step in steps if step.status != SUCCESS and (not step.status or not stopped)]
    named = [step for step in failing if step.text == result.failed_call] or [
        step for step in failing if not step.status
    ]
    if not named:
        raise Unwritable("no call of the case is the one that fails")
    last = named[-1]
    # A call that never returned may be one that a sound driver refuses.
    status = SUCCESS if result.outcome == "error" else ANY
    steps = [*steps[: steps.index(last)], last := dataclasses.replace(last, status=status)]
    return Ending(steps, [step for step in (blamed, last) if step in steps and step], blamed or last)


def _at_check(steps: list[Step], recording: Recording) -> Ending:
    last = steps[-1]
    if last.flaw:
        raise Unwritable(last.flaw)
    if last.function == "check":
        return Ending(steps, [last], next((step for step in reversed(steps) if step.kind == "launch"), last))
    if last.function == "answer":
        return Ending(steps, [last], last, by_state=True)
    held, allowed = recording.steps[last.args["step"]], last.args["allowed"]
    last = dataclasses.replace(held, allowed=allowed, waited=False, work=0)
    return Ending(
        [*steps[: steps.index(held)], last], [last], last, by_state=held.kind == "wait" or allowed != [SUCCESS]
    )


def _after_miss(steps: list[Step], blamed: Step, recording: Recording) -> Ending:
    """Sets the one byte that the call reads and the one that it writes, so nothing before it need move any data."""
    own = []
    for place, on_host, byte in recording.blamed["bytes"]:
        if on_host:
            own.append(Step("put", {"at": place, "size": 1, "byte": byte}, kind="work"))
        else:
            own.append(call("cuMemsetD8", place, byte, 1, kind="work", waited=True))
    own.append(blamed)
    place, on_host, _ = recording.blamed["bytes"][0]
    if not on_host:
        own.append(Step("pages", {"size": 1, "offset": 0}, {"pages": "landing"}, kind="query"))
        own.append(Step("put", {"at": "landing", "size": 1, "byte": recording.blamed["wanted"] ^ 0xFF}, kind="work"))
        own.append(call("cuMemcpyDtoH", "landing", place, 1, kind="work"))
    data = {"hex": f"{recording.blamed['wanted']:02x}"}
    own.append(Step("check", {"at": place if on_host else "landing", "size": 1, "data": data}, kind="work"))
    return Ending(steps + own, own, blamed)


def unchecked_writers(steps: list[Step]) -> list[Step]:
    """The calls that the final check depends on and that no model covers, such as launches."""
    ends_in_check = steps and steps[-1].function == "check" and not steps[-1].flaw
    kept = shorten.needed(steps, steps[-1:], len(steps)) if ends_in_check else []
    return [step for step in kept if step.work and step.kind != "work"]


def waits_after(steps: list[Step], work: int) -> list[str]:
    """The calls by which the case itself orders what follows that piece of work."""
    start = next((at for at, step in enumerate(steps) if step.work == work), len(steps))
    return [step.text for step in steps[start:] if step.kind == "wait" or "EventRecord" in step.function][:4]
