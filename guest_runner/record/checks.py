"""From a value that a case yielded to a step that holds a reproducer to the oracle's."""

import re
from typing import Any, NamedTuple

import numpy as np

from gpuvet.guest_runner.api.status import Status
from gpuvet.guest_runner.record.answers import Answer
from gpuvet.guest_runner.record.arguments import Opaque
from gpuvet.guest_runner.record.host import Host
from gpuvet.oracles.mismatch import as_bytes
from gpuvet.oracles.results import Expected

_SHOWN = 32  # bytes


class Called(NamedTuple):
    step: int
    text: str
    status: int
    enums: list[tuple[str, Any]]  # its outputs of such types, with their variables


def step(
    expected: Expected, value: Any, offset: int, host: Host, calls: list[Called], broken: list[Answer]
) -> dict[str, Any]:
    """`offset` is that of the first wrong byte. Raises Opaque unless C can get the value from the driver."""
    wanted = expected.value
    allowed = sorted(wanted) if isinstance(wanted, frozenset) else [wanted]
    if isinstance(wanted, np.ndarray):
        actual = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        if actual.nbytes != wanted.nbytes or not (place := host.locate(actual, offset)):
            raise Opaque(f"the program works out `{expected.name}` from what it reads")
        known, address, size = place
        data = as_bytes(wanted)[offset : offset + min(size, _SHOWN)].tobytes()
        args = {"at": known.at(address), "size": len(data), "data": {"hex": data.hex()}}
        return {"function": "check", "kind": "work", "args": args, "reads": [known.name]}
    # After a download, a constant in a formula may be data, and that may be what is wrong.
    numbers = isinstance(value, Answer) and all(isinstance(one, int) for one in allowed)
    if numbers and (value.variable or not host.downloaded):
        return _answer(value.formula, list(map(int, allowed)))
    if isinstance(value, str) and (found := _status(value, allowed, calls) or _constant(value, allowed, calls)):
        return found
    if broken and not host.downloaded:
        return _answer(broken[-1].formula, [1])
    raise Opaque(f"the program works out `{expected.name}` for itself, so no call's result can be held to it")


def _answer(formula: str, allowed: list[Any]) -> dict[str, Any]:
    return {"function": "answer", "kind": "state", "args": {"formula": formula, "allowed": allowed}}


def _status(value: str, allowed: list[Any], calls: list[Called]) -> dict[str, Any] | None:
    """The value is a call's status, or quotes the message of a call that should have succeeded."""
    for call in reversed(calls):
        if isinstance(value, Status):
            named = call.text == value.call and all(str(one).startswith("CUDA_") for one in allowed)
        else:
            quoted = re.escape(call.text) + r"[^;()]* returned CUDA_ERROR_\w+( \(\d+\))?(;|$)"
            named = bool(call.status and value.startswith(call.text) and re.match(quoted, value))
        if named:
            wanted = allowed if isinstance(value, Status) else ["CUDA_SUCCESS"]
            return {"function": "status", "kind": "state", "args": {"step": call.step, "allowed": wanted}}
    return None


def _constant(value: str, allowed: list[Any], calls: list[Called]) -> dict[str, Any] | None:
    """The value is the name, or the end of the name, of a constant that the last call gave."""
    for name, output in calls[-1].enums if calls else ():
        if output.name == value or output.name.endswith(f"_{value}"):
            wanted = [output.name.removesuffix(value) + str(one) for one in allowed]
            if all(hasattr(type(output), one) for one in wanted):
                return _answer(name, wanted)
    return None
