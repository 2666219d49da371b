"""A call's arguments as values that mean the same in another process, read by their types in the table.

A value is a number; a string, which is a constant of cuda.h or a variable with an offset, as `buffer1+256`; a list; a
struct, in which `@8:4` is four bytes of a union at offset 8; {"hex": bytes}; {"libc": a function's name}; or, for a
kernel's parameter, {"word": value} or {"words": values}. Unlike a trace it leaves nothing out: what cannot be told
raises Opaque.
"""

import ctypes
import itertools
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuvet.guest_runner.api.table import Parameter, Type
from gpuvet.guest_runner.api.values import Readers, number
from gpuvet.guest_runner.supervisor.ring import memory_file

MOST_BYTES = 384 << 10  # in one step, whose line the supervisor must pass whole
_PLAIN = 1 << 26  # a word below this is taken for a number, though memory may lie there
_STAND_INS = {"CUfunction": "CUkernel"}
_COUNTS = {"attrs": "numAttrs", "accessDescs": "accessDescCount", "paramArray": "count"}


class Opaque(Exception):
    """Why a step cannot be written as C."""


@dataclass
class Range:
    name: str
    start: int
    end: int
    on_host: bool  # the host can read it in place
    live: bool = True

    def at(self, address: int) -> str:
        return f"{self.name}+{address - self.start}" if address != self.start else self.name


class Variables:
    """What the driver has handed out. A freed thing keeps its name until another takes its place."""

    def __init__(self, readers: Readers) -> None:
        self.readers = readers
        self.ranges: list[Range] = []  # oldest first
        self.handles: dict[tuple[str, int], str] = {}
        self.kernels: dict[int, list[int]] = {}  # the sizes of each one's parameters
        self.encoded: list[bytes] = []  # tensor maps, whose bytes are the driver's own and may be wrong
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._sink = memory_file("gpuvet-readable")

    def new(self, word: str) -> str:
        word = re.sub(r"\W", "_", word[0].lower() + word[1:], flags=re.ASCII)
        return f"{word}{'_' * word[-1].isdigit()}{next(self._numbers[word])}"

    def holder(self, address: int, owner: bool = False) -> Range | None:
        """The newest range that holds the address, or failing that ends there. An owner is no other's alias."""
        ends_there = None
        for known in reversed(self.ranges):
            if known.start <= address <= known.end and not (owner and known.name.startswith("alias")):
                if address < known.end:
                    return known
                ends_there = ends_there or known
        return None if ends_there and self.readable(address, 1) else ends_there

    def readable(self, address: int, size: int) -> bool:
        try:
            ends = ((ctypes.c_char * 1).from_address(at) for at in (address, address + size - 1))
            return 0 < address < 1 << 56 and all(os.pwrite(self._sink, end, 0) for end in ends)
        except (OSError, OverflowError):
            return False

    def address(self, address: int, host: bool = False) -> int | str:
        if known := self.holder(address, owner=host):
            return known.at(address)
        if address >= 1 << 32 or self.readable(address, 1):
            raise Opaque("it is given an address that no call handed out")
        return address

    def word(self, value: int) -> int | str:
        """Eight bytes of unknown type."""
        if value < 1 << 20:
            return value
        if known := self.holder(value):
            return known.at(value)
        if name := next((name for (_, handle), name in self.handles.items() if handle == value), None):
            return name
        if value >= _PLAIN and self.readable(value, 1):
            raise Opaque("it points into the program's own memory")
        return value

    def data(self, data: bytes) -> dict[str, str]:
        if len(data) > MOST_BYTES:
            raise Opaque(f"it needs more than {MOST_BYTES >> 10} KiB of data")
        return {"hex": data.hex()}

    def holds_addresses(self, data: bytes) -> bool:
        words = np.frombuffer(data, np.uint64, len(data) // 8)
        words = words[(words >= 1 << 32) & (words < 1 << 56)]
        return any(map(self.holder, words[:64].tolist())) or any(each in data for each in self.encoded)

    def argument(self, parameter: Parameter, value: Any, given: dict[str, Any]) -> Any:
        kind, stars = parameter.type, parameter.stars
        if value is None:
            return 0
        if parameter.name == "kernelParams":
            return self._kernel_parameters(number(given["f"]), number(value))
        if parameter.name == "extra" and number(value):
            return self._extra(number(value))
        if stars == 1 and kind.name in ("char", "void") and isinstance(value, bytes):
            return self.data(value)
        if stars and (isinstance(value, (list, tuple)) or parameter.length == "1" or parameter.returned):
            items = value if isinstance(value, (list, tuple)) else [value]
            if kind.kind == "void":
                return [self.word(_integer(item)) for item in items]
            return [self._value(kind, stars - 1, item) for item in items]
        if stars == 1 and kind.kind == "struct" and hasattr(value, "getPtr"):
            return [self._value(kind, 0, value)]
        return self._value(kind, stars, value)

    def _value(self, kind: Type, stars: int, value: Any) -> Any:
        if not stars and kind.kind == "struct":
            return self._struct(kind, ctypes.string_at(value.getPtr(), kind.size))
        if not stars and kind.kind == "float":
            return float(value)
        if name := getattr(value, "variable", ""):
            return name
        word = _integer(value)
        if stars or kind.kind == "address":
            return self.address(word, host=bool(stars))
        if kind.kind == "callback" and word:
            return {"libc": _in_libc(word)}
        if kind.kind == "handle" or kind.name == "CUdevice":
            name = self.handles.get((kind.name, word)) or self.handles.get((_STAND_INS.get(kind.name, ""), word))
            if name or word < 1 << 16:
                return name or word
            raise Opaque(f"it is given a {kind.name} that no call handed out")
        return self.readers.of(kind, 0)(word) if kind.kind == "enum" else word

    def _struct(self, kind: Type, raw: bytes) -> dict[str, Any]:
        """The members that are not zero."""
        if "Ipc" in kind.name or "ExportData" in kind.name:
            raise Opaque("it needs a second process")
        parts = list(_flat(kind, "", 0))
        words = {name: int.from_bytes(raw[at : at + size], "little") for name, at, size, _, _ in parts}
        found: dict[str, Any] = {}
        for name, at, size, part, stars in parts:
            if not (word := words[name]):
                continue
            if name.startswith("@"):
                found[name] = self.word(word)
            elif name == "kernelParams":
                found[name] = self._kernel_parameters(words["func"] or words.get("kern", 0), word)
            elif stars and name in _COUNTS:
                places = range(word, word + part.size * words[_COUNTS[name]], part.size)
                found[name] = [self._struct(part, ctypes.string_at(place, part.size)) for place in places]
            elif not stars and part.kind == "float":
                found[name] = struct.unpack_from("f", raw, at)[0]
            else:
                signed = not stars and part.kind == "signed"
                found[name] = self._value(part, stars, int.from_bytes(raw[at : at + size], "little", signed=signed))
        return found

    def _kernel_parameters(self, function: int, pointers: int) -> Any:
        if not pointers:
            return 0
        signature = self.readers.signatures.get(function)
        sizes = [parameter.size for parameter in signature.parameters] if signature else self.kernels.get(function)
        if sizes is None:
            raise Opaque("the parameters of its kernel are not known")
        places = (ctypes.c_uint64 * len(sizes)).from_address(pointers)
        return [place and self._packed(place, size) for place, size in zip(places, sizes, strict=True)]

    def _packed(self, place: int, size: int) -> dict[str, Any]:
        """One parameter, or a buffer of them."""
        raw = ctypes.string_at(place, size)
        if any(each in raw for each in self.encoded):
            raise Opaque("it is given a tensor map")
        if size % 8:
            return {"word": int.from_bytes(raw, "little")} if size < 8 else self.data(raw)
        words = [self.word(word) for word in struct.unpack(f"{size // 8}Q", raw)]
        return {"word": words[0]} if size == 8 else {"words": words}

    def _extra(self, extra: int) -> list[Any]:
        """CU_LAUNCH_PARAM_BUFFER_POINTER and _SIZE."""
        words = (ctypes.c_uint64 * 5).from_address(extra)
        if (words[0], words[2], words[4]) != (1, 2, 0) or not (words[1] and words[3]):
            raise Opaque("its list of extra options is an unusual one")
        size = ctypes.c_size_t.from_address(words[3]).value
        return [1, self._packed(words[1], size + -size % 8), 2, {"word": size}, 0]


def _integer(value: Any) -> int:
    if isinstance(value, (bytes, bytearray, memoryview, ctypes.Array, np.ndarray)):
        raise Opaque("it points into the program's own memory")
    return number(value)


def _in_libc(address: int) -> str:
    """The name of a callback that C has too."""
    info = (ctypes.c_char_p * 4)()  # Dl_info: the file's name and base, then the symbol's
    if ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info) and b"/libc.so" in (info[0] or b"") and info[2]:
        return info[2].decode()
    raise Opaque("it takes a callback")


def _flat(kind: Type, prefix: str, base: int) -> Iterator[tuple[str, int, int, Type, int]]:
    """Each value in a struct: its name, offset, size, type and stars."""
    for name, offset, end, part, stars in kind.members:
        at = base + offset
        if not stars and part.kind == "struct":
            yield from _flat(part, f"{prefix}{name}.", at)
        elif not stars and part.kind == "bytes":
            while at < base + end:
                size = next(size for size in (8, 4, 2, 1) if at % size == 0 and at + size <= base + end)
                yield f"@{at}:{size}", at, size, part, 0
                at += size
        else:
            yield prefix + name, at, 8 if stars else part.size, part, stars
