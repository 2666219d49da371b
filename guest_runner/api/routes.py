"""Calling libcuda as C programs do, through a function pointer, with the arguments that the bindings would take."""

import ctypes
import functools
from typing import Any, NamedTuple

from cuda.bindings import driver

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.table import Abi, Parameter, Type
from gpuvet.guest_runner.api.values import number
from gpuvet.guest_runner.errors import Wrong
from gpuvet.oracles.mismatch import HOST_POISON

# Each way to find a function, and the version of cuGetProcAddress that it uses.
FINDERS = {"dlsym": 0, "cuGetProcAddress": 11030, "cuGetProcAddress_v2": 12000}
UNWRITTEN = int.from_bytes(bytes([HOST_POISON]) * 8, "little")  # a 64-bit output that the call left alone
_POISON = bytes([HOST_POISON])
_GUARD = _POISON * 16
_SPARE = 4  # words after the last argument, where a version with more parameters would look for its own
_ANY_VALUE = 16  # bytes, for an output behind a void pointer
_MAX_ITEMS = 1 << 24


class Route(NamedTuple):
    by: str = "bindings"
    version: int | None = None  # the CUDA version of the caller. None: each name means what it does in cuda.h
    per_thread: bool = False
    null: tuple[str, ...] = ()  # outputs that are not asked for
    or_else: bool = False  # the case is not about lookups, so if this one fails, dlsym or cuGetProcAddress_v2 may do

    def abi(self, name: str) -> Abi:
        function = table.function(name)
        versioned = function and self.version and name == function.name
        if not (abi := function.at(self.version or 0) if function and versioned else table.declared(name)):
            raise AttributeError(f"CUDA {table.cuda(self.version or table.CUDA_VERSION)} has no function {name}")
        return abi

    def symbol(self, abi: Abi) -> tuple[str, int]:
        """What to look for, and the oldest CUDA that has it."""
        return abi.per_thread if self.per_thread and abi.per_thread else (abi.symbol, abi.since)


class Sized(int):
    """A number from behind a void pointer. `width` is how many bytes the call wrote; with none, it is UNWRITTEN."""

    width = 0


class Pointer:
    """Calls the function at an address. Like the bindings, it takes the inputs and gives (status, *outputs).

    Outputs are poisoned before the call, so one that is never written shows, and so does a write past its end.
    Spare arguments point to more poison, so that a function with a longer signature does not find zeros by luck.
    """

    def __init__(self, abi: Abi, address: int, null: tuple[str, ...] = ()) -> None:
        self._abi, self.null = abi, null
        self._inputs, self._outputs = [p.name for p in abi.inputs], abi.outputs
        self._function = ctypes.CFUNCTYPE(ctypes.c_int, *map(_c_type, abi.parameters), *[ctypes.c_uint64] * _SPARE)(
            address
        )

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        if len(args) != len(self._inputs):
            raise TypeError(f"{self._abi.symbol} takes ({', '.join(self._inputs)}), not {len(args)} arguments")
        given = dict(zip(self._inputs, args, strict=True))
        cells = {p.name: cell for p in self._outputs if p.name not in self.null and (cell := _cell(p, given))}
        kept: list[Any] = []
        spare = ctypes.create_string_buffer(_GUARD * 4)
        words = [_argument(p, given, cells, kept) for p in self._abi.parameters]
        status = self._function(*words, *[ctypes.addressof(spare)] * _SPARE)
        if spare.value != _GUARD * 4:
            raise Wrong(f"{self._abi.symbol} wrote through an argument after its last: it has another signature")
        for name, cell in cells.items():
            if cell.raw[-len(_GUARD) :] != _GUARD:
                raise Wrong(f"{self._abi.symbol} wrote past the {len(cell) - len(_GUARD)} bytes of its output {name}")
        return (status, *(_output(p, given, cells, status) for p in self._outputs))


@functools.cache
def _by_value(size: int) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": [("bytes", ctypes.c_ubyte * size)]})


def _c_type(parameter: Parameter) -> Any:
    if not parameter.stars and parameter.type.kind == "struct":
        return _by_value(parameter.type.size)
    # On 64-bit Linux every integer or pointer takes one 64-bit slot.
    return ctypes.c_float if not parameter.stars and parameter.type.kind == "float" else ctypes.c_uint64


def _item_size(parameter: Parameter) -> int:
    return 8 if parameter.stars > 1 else 1 if parameter.type.kind == "void" else parameter.type.size


def _packed(parameter: Parameter, value: Any) -> bytes:
    """One of the things that a pointer points to."""
    kind = parameter.type
    if parameter.stars == 1 and kind.kind == "struct":
        return value if isinstance(value, bytes) else ctypes.string_at(value.getPtr(), kind.size)
    if parameter.stars == 1 and kind.kind == "float":
        return bytes(ctypes.c_float(value))
    return bytes(ctypes.c_uint64(number(value)))[: 8 if kind.kind == "void" else _item_size(parameter)]


def _length(parameter: Parameter, given: dict[str, Any]) -> int:
    return int(given.get(parameter.length, parameter.length or 1))


def _cell(output: Parameter, given: dict[str, Any]) -> Any:
    """The memory that receives an output. None for an array of no length."""
    void = output.type.kind == "void"
    if output.direction == "inout":
        content = _packed(output, given[output.name])
    elif void and output.stars == 1:
        content = _POISON * (_length(output, given) if output.length else _ANY_VALUE)
    elif output.stars == 2 and not (void and output.length):  # the driver's own memory is pointed to
        content = _POISON * 8
    else:
        content = _POISON * _item_size(output) * _length(output, given)
    if not content:
        return None
    cell: Any = ctypes.create_string_buffer(content + _GUARD, len(content) + len(_GUARD))
    if void and output.stars == 2 and output.length:  # an array of pointers, each to a value of its own
        sizes = given.get("dataSizes") or [_ANY_VALUE] * _length(output, given)
        cell.values = [ctypes.create_string_buffer(_POISON * int(size), int(size)) for size in sizes]
        cell[: len(content)] = b"".join(_packed(output, value) for value in cell.values)
    return cell


def _argument(parameter: Parameter, given: dict[str, Any], cells: dict[str, Any], kept: list[Any]) -> Any:
    if parameter.returned:
        return ctypes.addressof(cells[parameter.name]) if parameter.name in cells else 0
    value = given[parameter.name]
    if not parameter.stars and parameter.type.kind == "struct":
        return _by_value(parameter.type.size).from_address(number(value))
    if not parameter.stars and parameter.type.kind == "float":
        return value
    if parameter.stars and (parameter.length == "1" or isinstance(value, (list, tuple))):
        items = value if isinstance(value, (list, tuple)) else [value]
        kept.append(value := bytearray(b"".join(_packed(parameter, item) for item in items)))
        return number(value) if value else 0
    return value if type(value) is int else number(value)


def _output(output: Parameter, given: dict[str, Any], cells: dict[str, Any], status: int) -> Any:
    if output.name not in cells:
        return [] if output.length and output.stars == 1 else None
    cell, kind = cells[output.name], output.type
    raw = cell.raw[: -len(_GUARD)]
    if kind.kind == "void" and (output.stars == 1 or output.length):
        values = [_unknown(value.raw) for value in getattr(cell, "values", ())]
        return values or (raw if output.length and len(raw) > 8 else _unknown(raw))
    if kind.kind == "void":
        return int.from_bytes(raw, "little")
    if output.stars == 2:
        if status or (address := int.from_bytes(raw, "little")) in (0, UNWRITTEN):
            return None
        if kind.name == "char":
            return ctypes.string_at(address)
        if not output.length:
            return address
        count = int.from_bytes(cells[output.length].raw[:8], "little") if output.length in cells else 0
        raw = ctypes.string_at(address, kind.size * count) if count < _MAX_ITEMS else b""
    if kind.name == "char":
        return raw
    items = [_value(kind, raw[at : at + kind.size]) for at in range(0, len(raw), kind.size)]
    return items if output.length else items[0]


def _unknown(raw: bytes) -> Any:
    if len(raw) > _ANY_VALUE:
        return raw
    width = next(width for width in (0, 1, 2, 4, 8, _ANY_VALUE) if not raw[width:].strip(_POISON))
    value = Sized(int.from_bytes(raw[:width], "little") if width else UNWRITTEN)
    value.width = width
    return value


def _value(kind: Type, raw: bytes) -> Any:
    """As the bindings would give it. An enum with no such member stays a number."""
    made = getattr(driver, kind.name, None)
    if kind.kind == "struct" and made:
        ctypes.memmove((value := made()).getPtr(), raw, kind.size)
        return value
    if kind.kind == "float":
        return ctypes.c_float.from_buffer_copy(raw).value
    value = raw if kind.kind == "struct" else int.from_bytes(raw, "little", signed=kind.kind == "signed")
    if kind.kind == "enum":
        return next((member for member in made or () if int(member) == value), value)
    return made(value) if made and kind.kind == "handle" else value
