"""The driver API as data, read from table.json, which scripts/api_table.py writes from CUDA's headers."""

import functools
import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

_TABLE = json.loads(Path(__file__).with_name("table.json").read_bytes())
_PARAMETER = re.compile(r"(\w+) (const )?([\w ]+) (\**)(\w+)(?:\[(\w+)\])?")

CUDA_VERSION: int = _TABLE["cuda"]  # of those headers
FUNCTIONS = tuple(_TABLE["functions"])
_SPELLINGS = {symbol: name for name, symbol in _TABLE["renamed"].items() if symbol != name}
# By patterns of names. The first that fits counts.
FAMILIES = {
    "cuMemcpy* cuMemset*": "copies",
    "cu*Array* cuTex* cuSurf* cuTensor*": "arrays",
    "cuGraph* cuUserObject*": "graphs",
    "cuMem* cuPointer* cuIpc*": "memory",
    "cuStream* cuEvent* cuThread*": "streams",
    "cuModule* cuLibrary* cuLink* cuFunc* cuKernel* cuOccupancy* cuLaunch*": "code",
    "*": "devices",
}


class Member(NamedTuple):
    name: str
    offset: int
    end: int  # where the next one starts
    type: "Type"
    stars: int


class Type(NamedTuple):
    name: str
    kind: str  # signed, unsigned, float, enum, handle, address, callback, struct, void, bytes, or foreign
    size: int

    @property
    @functools.cache  # noqa: B019  (a type lives as long as the table)
    def members(self) -> list[Member]:
        rows = [re.split(r"(?<=\d) | (?=[\w.]*$)", row) for row in _TABLE["types"][self.name]["members"]]
        ends = [*(int(offset) for offset, _, _ in rows[1:]), self.size]
        return [
            Member(name, int(offset), end, type_named(kind.rstrip("*")), kind.count("*"))
            for (offset, kind, name), end in zip(rows, ends, strict=True)
        ]


class Parameter(NamedTuple):
    name: str
    direction: str  # in, out or inout
    type: Type
    stars: int
    const: bool
    length: str  # of an array: a number, or the name of the parameter that holds it

    @property
    def returned(self) -> bool:
        """Whether its value comes back from a call. The caller's own struct or memory is changed in place."""
        number = self.stars == 1 and self.type.kind in ("unsigned", "enum")
        return self.direction == "out" or (self.direction == "inout" and number)


class Abi(NamedTuple):
    """One version of a function."""

    function: str
    symbol: str
    since: int  # the CUDA version that brought it, as cuDriverGetVersion counts
    parameters: tuple[Parameter, ...]
    per_thread: tuple[str, int] | None  # the symbol for which stream 0 is the thread's own, and since when

    @property
    def inputs(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.direction != "out"]

    @property
    def outputs(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.returned]


class Function(NamedTuple):
    name: str
    abis: tuple[Abi, ...]  # oldest first
    deprecated: bool
    in_cuda_h: bool  # else it is in a header for graphics or for the profiler

    def at(self, version: int) -> Abi | None:
        """What cuGetProcAddress gives to a caller of that version."""
        return next((abi for abi in reversed(self.abis) if abi.since <= version), None)


@functools.cache
def type_named(name: str) -> Type:
    entry = _TABLE["types"].get(name, {"kind": "bytes"})
    return Type(name, entry["kind"], entry.get("size", 8))


def type_of(struct: object) -> Type:
    """Of a struct of the bindings, whose class may bear the name of its tag or of its version."""
    name = type(struct).__name__
    plain = name if name in _TABLE["types"] else re.sub(r"(_v\d)?(_st)?$", "", name)
    assert plain in _TABLE["types"], name
    return type_named(plain)


@functools.cache
def function(name: str) -> Function | None:
    """By its name, or by that of any of its symbols."""
    name = re.sub(r"(_v\d)?(_pt..)?$", "", name)
    if not (entry := _TABLE["functions"].get(name)):
        return None
    abis = [
        Abi(name, abi["symbol"], abi["since"], tuple(map(_parameter, abi["parameters"])), _pair(abi.get("per_thread")))
        for abi in entry["abis"]
    ]
    return Function(name, tuple(abis), entry["deprecated"], entry["in_cuda_h"])


def declared(name: str) -> Abi | None:
    """The version that a C program gets when it writes this name."""
    return symbol_named(_TABLE["renamed"].get(name, name))


def symbol_named(symbol: str) -> Abi | None:
    """The version that libcuda exports under this name."""
    found, plain = function(symbol), re.sub(r"_pt..$", "", symbol)
    return next((abi for abi in found.abis if abi.symbol == plain), None) if found else None


def since(name: str) -> int:
    """The oldest CUDA that has a function of this name. One that the table lacks is newer than the table."""
    found, abi = function(name), declared(name)
    if not (found and abi):
        return CUDA_VERSION + 10
    return found.abis[0].since if name == found.name else abi.since


def spelled(abi: Abi) -> str:
    """Its name in cuda.h, which has a suffix only where the plain name stays with an older version."""
    plain = declared(abi.function)
    newer = plain and plain.function == abi.function and plain.since < abi.since
    return abi.symbol if newer else _SPELLINGS.get(abi.function, abi.function)


def everything() -> list[str]:
    """The functions of cuda.h that are not deprecated, as it spells them."""
    functions = filter(None, map(function, FUNCTIONS))
    return sorted({spelled(abi) for f in functions if f.in_cuda_h and not f.deprecated for abi in f.abis})


def family(name: str) -> str:
    return next(family for row, family in FAMILIES.items() if any(fnmatchcase(name, one) for one in row.split()))


def cuda(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _parameter(text: str) -> Parameter:
    found = _PARAMETER.fullmatch(text)
    assert found
    direction, const, kind, stars, name, length = found.groups("")
    return Parameter(name, direction, type_named(kind), len(stars), bool(const), length)


def _pair(per_thread: list[str] | None) -> tuple[str, int] | None:
    return (per_thread[0], int(per_thread[1])) if per_thread else None
