"""A script: driver calls and the host's steps between them, with variables in place of handles and addresses.

guest_runner/record/arguments.py describes the values. The host's steps are:

    pages   size, offset                            new pageable memory, that far into a page
    drop    at, size                                gives it back
    put     at, size, and byte, data, key or from   the host writes
    check   at, size, data                          the host reads, and must find these bytes
    answer  formula, allowed                        a number that calls gave must be one of these
"""

import dataclasses
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuvet.guest_runner.api import table

SUCCESS = "CUDA_SUCCESS"
_VARIABLE = re.compile(r"[a-z]\w*")


@dataclass(eq=False)
class Step:
    function: str  # as cuda.h spells it, or a step of the host's
    args: dict[str, Any] = field(default_factory=dict)
    made: dict[str, str] = field(default_factory=dict)  # the variable for each output
    kind: str = "state"  # or work, launch, wait or query
    symbol: str = ""
    via: str = ""  # the variable that points to the function, if it was looked up
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    same: dict[str, str] = field(default_factory=dict)  # the older variable that a new one stands for
    stream: str | int = 0
    status: str = SUCCESS  # empty if it never returned
    allowed: list[str] = field(default_factory=list)  # the statuses that it is held to, where those are not success
    work: int = 0  # its number among the calls that queue work
    waited: bool = False  # a wait is added after it
    captured: bool = False
    hidden: bool = False  # kernels may reach memory that is not among their parameters
    thread: bool = False  # a new thread makes it
    flaw: str = ""  # why it cannot be written as C
    text: str = ""

    @functools.cached_property
    def uses(self) -> frozenset[str]:
        formula = self.args.get("formula", "").replace("(long)", "")
        return frozenset([*_variables([self.args, self.via]), *_VARIABLE.findall(formula)])


def _variables(value: Any) -> Iterator[str]:
    if isinstance(value, str) and (found := _VARIABLE.match(value)):
        yield found[0]
    elif isinstance(value, list):
        for item in value:
            yield from _variables(item)
    elif isinstance(value, dict) and not value.keys() & {"hex", "libc"}:
        yield from _variables(list(value.values()))


def call(function: str, *inputs: Any, made: str = "", **fields: Any) -> Step:
    """`made` is the variable for its first output."""
    abi = table.declared(function)
    assert abi
    args = dict(zip([parameter.name for parameter in abi.inputs], inputs, strict=True))
    return Step(function, args, {abi.outputs[0].name: made} if made else {}, symbol=abi.symbol, **fields)


def looked_up(step: Step) -> list[Step]:
    """The same call, through the pointer that cuGetProcAddress gives for it."""
    abi = table.symbol_named(step.symbol)
    assert abi
    per_thread = bool(abi.per_thread and abi.per_thread[0] == step.symbol)
    version = abi.per_thread[1] if abi.per_thread and per_thread else abi.since
    search = call("cuGetProcAddress", {"hex": abi.function.encode().hex()}, version, 2 * per_thread, made="pointer")
    return [search, dataclasses.replace(step, via="pointer")]


def opening() -> list[Step]:
    """Makes the primary context current."""
    steps = [call("cuInit", 0), call("cuDeviceGet", "DEVICE", made="device")]
    return [*steps, call("cuDevicePrimaryCtxRetain", "device", made="context"), call("cuCtxSetCurrent", "context")]


@dataclass
class Recording:
    """What the recorder told of one run."""

    steps: dict[int, Step] = field(default_factory=dict)
    work: list[str] = field(default_factory=list)  # the calls that queued work
    gate: str = ""  # why waits could not be added from some call on
    blamed: dict[str, Any] = field(default_factory=dict)  # the call after which memory was wrong, or the context lost
    checked: dict[str, Any] = field(default_factory=dict)  # the check at which it ended
    narrower: dict[str, Any] = field(default_factory=dict)  # parameters with which the case does only what failed

    @classmethod
    def read(cls, path: Path) -> "Recording":
        found = cls()
        with path.open(encoding="utf-8") as lines:
            for line in lines:
                try:
                    found._add(json.loads(line))
                except ValueError:  # the process died while it wrote
                    break
        return found

    def _add(self, event: dict[str, Any]) -> None:
        if number := event.pop("step", 0):
            self.steps[number] = Step(**event, status="" if event["function"].startswith("cu") else SUCCESS)
        elif "returned" in event:
            if step := self.steps.get(event.pop("returned")):
                vars(step).update(event)
        elif "work" in event:
            self.work.append(event["text"])
        elif "gate" in event:
            self.gate = self.gate or event["gate"]
        elif "blamed" in event:
            self.blamed = self.blamed or event
        elif "checked" in event:
            self.checked = event
        elif "narrower" in event:
            self.narrower = event["narrower"]
