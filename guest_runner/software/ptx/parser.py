"""Splits PTX text into variables, functions and statements. Instructions are decoded later, a kernel at a time."""

import functools
import math
import re
from typing import NamedTuple

from ..memory import Region
from ..status import Refused, lacks, require

_NOISE = re.compile(
    r"//[^\n]*|/\*.*?\*/|^\s*\.(?:file|loc)\s[^\n]*|\.section\s[^{]*\{[^}]*\}|\.pragma[^;]*;", re.S | re.M
)
_HEADER = re.compile(r"\s*\.version\s+(\d+)\.\d+\s+\.target\s+sm_(\d+)[^.]*\.address_size\s+64")
_FUNCTION = re.compile(
    r"\s*(?:\.(?:visible|extern|weak)\s+)*\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])"
)
_STATEMENT = re.compile(r"\s*([{}]|[\w$]+\s*:(?!:)|[^;]+;)")
_VARIABLE = re.compile(
    r"[.\w\s]*?\.(global|const|shared|local|param)\s(.*?)\.[busf](\d+)\s(?:.*?\s)??\s*([\w$%]+)\s*((?:\[\d*\])*)\s*(?:=(.*))?",
    re.S,
)


class Variable(NamedTuple):
    space: str
    name: str
    width: int
    size: int  # 0 for dynamic shared memory
    align: int
    managed: bool
    initialiser: str


class Function(NamedTuple):
    entry: bool
    parameters: list[Variable]  # its result comes first
    max_threads: int
    statements: list[str]


class Source(NamedTuple):
    variables: list[Variable]
    functions: dict[str, Function]


def parse_variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text.strip())
    if not match:
        raise lacks(f"the declaration `{text.strip()}`") if text.lstrip().startswith(".") else Refused("INVALID_PTX")
    space, attributes, bits, name, lengths, initialiser = match.groups()
    width = int(bits) // 8
    count = math.prod(int(length or 0) for length in re.findall(r"\[(\d*)\]", lengths))
    align = re.search(r"\.align\s+(\d+)", attributes)
    managed = ".managed" in attributes
    return Variable(space, name, width, width * count, int(align[1]) if align else width, managed, initialiser or "")


def _body(text: str, position: int) -> tuple[list[str], int]:
    statements, depth = [], 1
    while depth:
        match = _STATEMENT.match(text, position)
        if not match:
            raise Refused("INVALID_PTX")
        statements.append(" ".join(match[1].rstrip(";").split()))
        depth += {"{": 1, "}": -1}.get(match[1], 0)
        position = match.end()
    return statements[:-1], position


@functools.lru_cache(maxsize=32)
def parse(text: str) -> Source:
    text = _NOISE.sub("", text).rstrip()
    header = _HEADER.match(text)
    if not header:
        raise Refused("INVALID_PTX" if ".version" in text else "INVALID_IMAGE")
    require(int(header[1]) <= 9, "UNSUPPORTED_PTX_VERSION")
    require(int(header[2]) <= 75, "INVALID_PTX")
    source, position = Source([], {}), header.end()
    while position < len(text):
        if match := _FUNCTION.match(text, position):
            kind, result, name, parameters, directives, opener = match.groups("")
            position = match.end()
            if opener == "{":
                statements, position = _body(text, position)
                bound = re.search(r"\.maxntid([\d,\s]+)", directives)
                most = math.prod(map(int, bound[1].split(","))) if bound else 0
                signature = [parse_variable(each) for each in f"{result},{parameters}".split(",") if each.strip()]
                source.functions[name] = Function(kind == "entry", signature, most, statements)
        else:
            end = text.find(";", position)
            require(end > 0, "INVALID_PTX")
            source.variables.append(parse_variable(text[position:end]))
            position = end + 1
    return source


def literal(text: str, width: int) -> int | None:
    """The bits of a number, for an operand of `width` bytes."""
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]+", text) and len(text) - 2 == 2 * width:
        return int(text[2:], 16)
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0|[1-9]\d*)U?", text):
        return int(text.rstrip("U"), 0) % (1 << 8 * width)
    return None


def initial_bytes(variable: Variable, regions: dict[str, Region]) -> bytes:
    data = bytearray()
    for item in re.findall(r"[^{},\s]+", variable.initialiser):
        value = literal(item, variable.width)
        if value is None:
            # A pointer, perhaps one byte of it: 0xFF00(generic(table)+4). A function's address stays null.
            match = re.fullmatch(r"(?:(0x\w+)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?\)?", item)
            if not match:
                raise lacks(f"the initialiser `{item}`")
            mask, base = int(match[1] or "-1", 16), regions[match[2]].base if match[2] in regions else 0
            value = ((base + int(match[3] or 0)) & mask) // (mask & -mask)
        data += value.to_bytes(variable.width, "little")
    return bytes(data.ljust(variable.size, b"\0"))
