"""From the arguments and outputs of calls to values that people and JSON can read."""

import ctypes
import functools
import hashlib
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from gpuvet.guest_runner.api.names import Memo, Names
from gpuvet.guest_runner.api.table import Type

Reader = Callable[[Any], Any]

MAX_ITEMS = 1024  # of a list
_SHOWN_ITEMS = 6
_INTEGERS = {1: "B", 2: "H", 4: "I", 8: "Q"}
_EXTRA_BUFFER, _EXTRA_SIZE = 1, 2  # CU_LAUNCH_PARAM_BUFFER_POINTER and _SIZE
# This process's memory, by address: `struct` reads it several times as fast as ctypes does.
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(0))


class Members(dict[str, Any]):
    """Of a struct, or a kernel's parameters."""

    def __str__(self) -> str:
        return f"{{{self.listed()}}}"

    def listed(self) -> str:
        return ", ".join([f"{name}={value}" for name, value in self.items()])


class Layout:
    """The members of a struct that are not zero. The others are left out."""

    def __init__(self, names: Sequence[str], readers: Sequence[Reader], shown: bytes) -> None:
        self.shown, self.names = shown, list(compress(names, shown))
        self.not_numbers = [(at, read) for at, read in enumerate(compress(readers, shown)) if read is not int]
        self.template = f"{{{', '.join(f'{name}=%s' for name in self.names)}}}"


class Struct:
    __slots__ = ("layout", "values")
    layout: Layout
    values: tuple[Any, ...]

    def __str__(self) -> str:
        return self.layout.template % self.values

    def as_json(self) -> Members:
        return Members(zip(self.layout.names, self.values, strict=True))


class Items(list[Any]):
    def __str__(self) -> str:
        return f"[{', '.join(map(str, self[:_SHOWN_ITEMS]))}{', ...' if len(self) > _SHOWN_ITEMS else ''}]"


class Raw:
    """Bytes, which a trace writes out and a line of text only counts."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __str__(self) -> str:
        return f"<{len(self._data)} bytes>"

    def as_json(self) -> dict[str, Any]:
        data = self._data
        return {"hex": data.hex()} if len(data) <= 32 << 10 else {"sha256": hashlib.sha256(data).hexdigest()}


def number(value: Any) -> int:
    """A handle or a pointer, in any form that the bindings take."""
    if isinstance(value, (bytes, bytearray, memoryview, ctypes.Array)):
        return np.frombuffer(memoryview(value), np.uint8).ctypes.data
    if hasattr(value, "getPtr") and not hasattr(value, "__int__"):  # a struct
        return value.getPtr()
    return int(getattr(value, "value", value) or 0)


class KernelParameter(NamedTuple):
    name: str
    size: int
    alignment: int
    is_float: bool


class Signature:
    """Reads what a launch gives one kernel."""

    def __init__(self, parameters: Sequence[KernelParameter], names: Names) -> None:
        self.parameters = parameters
        self._pointers = struct.Struct(f"{len(parameters)}Q").unpack_from
        self._readers = [_parameter_reader(parameter, names) for parameter in parameters]
        self._template = "".join(f", {parameter.name}=%s" for parameter in parameters)

    def text(self, pointers: int, extra: int) -> str:
        return self._template % values if (values := self._values(pointers, extra)) else ""

    def members(self, pointers: int, extra: int) -> Members:
        return Members(zip([p.name for p in self.parameters], self._values(pointers, extra), strict=False))

    def _values(self, pointers: int, extra: int) -> tuple[Any, ...]:
        """Empty if the launch does not give them all."""
        places = self._pointers(_MEMORY, pointers) if pointers else self._packed_places(extra)
        if not (places and all(places)):
            return ()
        return tuple([read(unpack(_MEMORY, at)[0]) for (unpack, read), at in zip(self._readers, places)])  # noqa: B905

    def _packed_places(self, extra: int) -> list[int]:
        """Where each lies in the one buffer that a launch's `extra` list names."""
        options: dict[int, int] = {}
        while extra and _word_at(extra) in (_EXTRA_BUFFER, _EXTRA_SIZE):
            options[_word_at(extra)], extra = _word_at(extra + 8), extra + 16
        places, end = [], 0
        for parameter in self.parameters:
            places.append(options.get(_EXTRA_BUFFER, 0) + (start := end + -end % parameter.alignment))
            end = start + parameter.size
        whole = options.get(_EXTRA_BUFFER) and options.get(_EXTRA_SIZE) and end <= _word_at(options[_EXTRA_SIZE])
        return places if whole else []


class Readers:
    """Makes, for a type in the table, the function that reads a value of it."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.signatures: dict[int, Signature] = {}  # by handle, of the kernels whose parameters are known
        self._struct = functools.cache(self._struct_reader)

    def of(self, kind: Type, stars: int) -> Reader:
        """It may raise for a value of another type, which any() then reads."""
        if stars and kind.name == "char":
            return lambda value: value.partition(b"\0")[0].decode(errors="replace")
        if kind.kind == "struct" and stars < 2:
            return self._struct(kind)
        if stars and kind.kind != "void":
            return functools.partial(self._pointed_at, self.of(kind, stars - 1))
        if stars or kind.kind == "address":
            return self.names.addresses.__getitem__
        if kind.kind == "handle":
            return self.names.handles(kind.name).shown.__getitem__
        if kind.kind == "enum":
            return _enum_names(kind.name).__getitem__
        return int if kind.kind in ("signed", "unsigned") else self.any

    def any(self, value: Any) -> Any:
        """With no type to go by."""
        if isinstance(value, (bytes, bytearray)):
            return Raw(bytes(value))
        if isinstance(value, (list, tuple)):
            return Items(map(self.any, value[:MAX_ITEMS]))
        if isinstance(value, (float, np.floating)):
            return _float(value)
        if value is None or (hasattr(value, "__int__") and not isinstance(value, np.ndarray)):
            return self.names.words[int(value or 0)]
        return f"<{type(value).__name__}>"

    def _pointed_at(self, read: Reader, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return Items(map(read, value[:MAX_ITEMS]))
        return self.names.addresses[value or 0] if value is None or type(value) is int else read(value)

    def _struct_reader(self, kind: Type) -> Reader:
        """Unions and arrays read as words: `res+8` is 8 bytes into `res`."""
        names, codes, readers = zip(*(part for member in kind.members for part in self._parts(*member)), strict=True)
        unpack = struct.Struct("<" + "".join(codes)).unpack_from
        points_further = {"attrs", "kernelParams"} & set(names)
        layouts = Memo(functools.partial(Layout, names, readers))
        last = [layouts[b""]]

        def read_struct(value: Any) -> Any:
            if not hasattr(value, "getPtr"):
                return self._pointed_at(read_struct, value) if type(value) is list else self.any(value)
            found, values, layout = Struct(), unpack(_MEMORY, value.getPtr()), last[0]
            shown = [*filter(None, values)]
            if shown != [*compress(values, layout.shown)]:  # most calls fill the members that the last one did
                layout = last[0] = layouts[bytes(map(bool, values))]
            for at, read in layout.not_numbers:
                shown[at] = read(shown[at])
            found.layout, found.values = layout, tuple(shown)
            if points_further:
                return self._follow_pointers(kind, found.as_json(), dict(zip(names, values, strict=True)))
            return found

        return read_struct

    def _parts(self, name: str, offset: int, end: int, kind: Type, stars: int) -> Iterator[tuple[str, str, Reader]]:
        """Each value in a member: its name, its code for `struct`, padded to the next one, and its reader."""
        if stars:
            yield name, f"Q{end - offset - 8}x", self.names.addresses.__getitem__
        elif kind.kind == "struct":
            for member in kind.members:
                inner, last = f"{name}.{member.name}".rstrip("."), member.end == kind.size
                stop = end if last else offset + member.end
                yield from self._parts(inner, offset + member.offset, stop, member.type, member.stars)
        elif kind.kind == "bytes":
            at = offset
            while at < end:
                size = next(size for size in (8, 4, 2, 1) if at % size == 0 and at + size <= end)
                yield f"{name}+{at - offset}", _INTEGERS[size], self.names.words.__getitem__
                at += size
        else:
            code = "f" if kind.kind == "float" else _INTEGERS[kind.size]
            code = code.lower() if kind.kind == "signed" else code
            yield name, f"{code}{end - offset - kind.size}x", self.of(kind, 0)

    def _follow_pointers(self, kind: Type, members: Members, raw: dict[str, int]) -> Members:
        if raw.get("attrs"):
            item = next(member.type for member in kind.members if member.name == "attrs")
            places = range(raw["attrs"], raw["attrs"] + item.size * min(raw["numAttrs"], _SHOWN_ITEMS), item.size)
            members["attrs"] = Items(self._struct(item)(getattr(driver, item.name)(_ptr=at)) for at in places)
        if raw.get("kernelParams") and (signature := self.signatures.get(raw.get("func", 0))):
            members["kernelParams"] = signature.members(raw["kernelParams"], 0)
        return members


def _word_at(address: int) -> int:
    return struct.unpack_from("Q", _MEMORY, address)[0]


def _float(value: Any) -> float | str:
    return float(value) if math.isfinite(value) else str(value)  # JSON has no NaN


def _parameter_reader(parameter: KernelParameter, names: Names) -> tuple[Any, Reader]:
    size = parameter.size
    if parameter.is_float and size in (4, 8):
        return struct.Struct("f" if size == 4 else "d").unpack_from, _float
    if size in _INTEGERS:
        return struct.Struct(_INTEGERS[size]).unpack_from, names.words.__getitem__ if size == 8 else int
    return struct.Struct(f"{size}s").unpack_from, Raw


@functools.cache
def _enum_names(kind: str) -> Memo:
    names = {int(member): member.name for member in getattr(driver, kind, ())}
    return Memo(lambda value: names.get(int(value), int(value)))
