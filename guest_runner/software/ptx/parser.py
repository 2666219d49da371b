"""Splits PTX text into variables, functions and statements. Instructions are decoded later, a kernel at a time."""

import functools
import math
import re
import struct
from dataclasses import dataclass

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


@dataclass
class Variable:
    space: str
    name: str
    width: int
    size: int  # 0 for dynamic shared memory
    align: int
    managed: bool
    initialiser: str


@dataclass
class Function:
    entry: bool
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int
    statements: list[str]


@dataclass
class Source:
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


def _variables(text: str | None) -> list[Variable]:
    return [parse_variable(each) for each in (text or "").split(",") if each.strip()]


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
            kind, results, name, parameters, directives, opener = match.groups()
            position = match.end()
            if opener == "{":
                statements, position = _body(text, position)
                bound = re.search(r"\.maxntid([\d,\s]+)", directives)
                most = math.prod(map(int, bound[1].split(","))) if bound else 0
                signature = _variables(results), _variables(parameters)
                source.functions[name] = Function(kind == "entry", *signature, most, statements)
        else:
            end = text.find(";", position)
            require(end > 0, "INVALID_PTX")
            source.variables.append(parse_variable(text[position:end]))
            position = end + 1
    return source


def literal(text: str, width: int) -> int | None:
    """The bits of a number, for an operand of `width` bytes."""
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,16}", text):
        if len(text) - 2 == 2 * width:
            return int(text[2:], 16)
        (value,) = struct.unpack(">f" if len(text) == 10 else ">d", bytes.fromhex(text[2:]))
        return int.from_bytes(struct.pack(">f" if width == 4 else ">d", value), "big")
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0|[1-9]\d*)U?", text):
        return int(text.rstrip("U"), 0) % (1 << 8 * width)
    return None


def initial_bytes(variable: Variable, addresses: dict[str, int]) -> bytes:
    data = bytearray()
    for item in re.findall(r"[^{},\s]+", variable.initialiser):
        value = literal(item, variable.width)
        if value is None:
            # A pointer, perhaps one byte of it: 0xFF00(generic(table)+4). A function's address stays null.
            match = re.fullmatch(r"(?:(0x\w+)\()?(?:generic\()?([\w$]+)\)?(?:\+(\d+))?\)?", item)
            if not match:
                raise lacks(f"the initialiser `{item}`")
            mask = int(match[1], 16) if match[1] else -1
            value = ((addresses.get(match[2], 0) + int(match[3] or 0)) & mask) // (mask & -mask)
        data += value.to_bytes(variable.width, "little")
    return bytes(data.ljust(variable.size, b"\0"))
