"""Faults that any function can have, made from the table. They prove a check's `covers=`.

FUNCTION:nothing returns success and does nothing, FUNCTION:refused returns an error, FUNCTION:wrong-OUTPUT changes
one output, and FUNCTION:ignores-ARGUMENT passes zero for one argument.
"""

import ctypes
import functools
from typing import Any

from cuda.bindings import driver

from ..api import table
from ..api.table import Parameter
from ..api.values import number
from .fault import Act, Call, Fault, Reply, altered

AREA = "generic"
# Any other value would do as well for these, so the wrong one is always the same.
_IDENTIFIERS = {"ctxId", "streamId", "greenCtxId", "id_out"}
_ZEROS = {"float": 0.0, "address": driver.CUdeviceptr(0)}


@functools.cache
def of(function: str) -> dict[str, Fault]:
    """By name. Those that ignore an argument come in the order in which to try them."""
    if not (abi := table.declared(function)):
        return {}
    acts: dict[str, tuple[str, Act]] = {
        "nothing": ("returns success and does nothing", _nothing),
        "refused": ("returns CUDA_ERROR_UNKNOWN", _refused),
    }
    for output in abi.outputs:
        acts[f"wrong-{output.name}"] = f"gives a wrong {output.name}", functools.partial(_wrong, output.name)
    plain = [p for p in abi.inputs[::-1] if not p.stars and p.type.kind in ("signed", "unsigned", "enum", "float")]
    streams = [p for p in abi.inputs if p.type.name == "CUstream" and not p.stars]
    for ignored in streams + [p for p in plain if p.type.name != "CUdevice"]:
        acts[f"ignores-{ignored.name}"] = f"takes {ignored.name} for zero", functools.partial(_ignores, ignored.name)
    made = [
        Fault(f"{function}:{kind}", AREA, f"{function} {what}.", (function,), act, False)
        for kind, (what, act) in acts.items()
    ]
    return {fault.name: fault for fault in made}


def _nothing(call: Call, *args: Any) -> Reply:
    given = _given(call, args)
    return call.succeed(*(_unwritten(output, given) for output in call.abi.outputs))


def _refused(call: Call, *args: Any) -> Reply:
    return call.refuse("UNKNOWN")


def _wrong(name: str, call: Call, *args: Any) -> Reply | None:
    code, *outputs = call.reply()
    for at, output in enumerate(call.abi.outputs):
        if output.name == name and not code and (wrong := _changed(output, outputs[at])) is not None:
            return call.succeed(*outputs[:at], wrong, *outputs[at + 1 :])
    return None


def _ignores(name: str, call: Call, *args: Any) -> Reply | None:
    given = _given(call, args)
    if not (value := given.get(name)) or not (isinstance(value, float) or int(value)):
        return None
    kind = next(parameter.type for parameter in call.abi.inputs if parameter.name == name)
    zero = _zero(kind) if kind.kind == "enum" else type(value)(0) if hasattr(value, "getPtr") else 0
    return call.instead(*(given | {name: zero}).values())


def _given(call: Call, args: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip([parameter.name for parameter in call.abi.inputs], args, strict=False))


def _zero(kind: table.Type) -> Any:
    made = getattr(driver, kind.name, None)
    if made and kind.kind == "enum":
        return min(made, key=int)  # the bindings take no number in its place, and not every enum has a zero
    return made() if made and kind.kind == "struct" else made(0) if made else _ZEROS.get(kind.kind, 0)


def _unwritten(output: Parameter, given: dict[str, Any]) -> Any:
    count = int(given.get(output.length, output.length if output.length.isdecimal() else 0))
    if output.direction == "inout":
        return given.get(output.name, 0)
    if output.type.name == "char":
        return bytes(count)
    is_list = output.length and (output.type.kind != "void" or output.stars == 2)
    return [_zero(output.type) for _ in range(count)] if is_list else _zero(output.type)


def _changed(output: Parameter, value: Any) -> Any:
    """None where this value cannot be made wrong."""
    if value is None or isinstance(value, (list, bytes)):
        if isinstance(value, bytes) and value:
            return bytes([value[0] ^ 1]) + value[1:]
        first = _changed(output, value[0]) if value else None
        return None if value is None or first is None else [first, *value[1:]]
    kind = output.type.kind
    if kind == "struct":
        return _changed_struct(value, output.type)
    if kind == "enum" and hasattr(value, "name"):
        members = list(getattr(driver, output.type.name))
        return members[([int(member) for member in members].index(int(value)) + 1) % len(members)]
    if kind in ("handle", "address") or output.name == "pp":
        return type(value)(0) if int(value) else None
    if output.name in _IDENTIFIERS:
        return type(value)(1)
    if isinstance(value, bool):
        return not value
    return 4 * value + 1 if isinstance(value, float) else (2 * int(value) + 1) % (1 << 63)


def _changed_struct(value: Any, kind: table.Type) -> Any:
    """Its last word that is not zero becomes so. A struct of zeros gets a one."""
    if isinstance(value, bytes):
        return None
    made = altered(value)
    words = (ctypes.c_uint32 * (kind.size // 4)).from_address(number(made))
    last = max((at for at, word in enumerate(words) if word), default=0)
    words[last] = 0 if words[last] else 1
    return made
