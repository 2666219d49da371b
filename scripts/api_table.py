"""Prints the table of the driver API, from the headers in the installed CUDA wheels. It needs a C compiler.

python scripts/api_table.py > guest_runner/api/table.json
"""

import json
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from api_directions import direction, length
from cuda import pathfinder
from pycparser import c_ast, c_parser

INCLUDE = Path(pathfinder.find_nvidia_header_directory("cudart"))
_POINTER = re.compile(r"\*\s*PFN_(cu\w+?)_v(\d+)(_pt..)?\)\s*\(([^;]*)\);")
_PARAMETER = re.compile(r"(const )?([\w ]+?) ?(\**) ?(\w+)")
# Handles that are numbers in C, where every other is a pointer to a struct with no members.
_NUMBERED = {"CUtexObject", "CUsurfObject", "CUmemGenericAllocationHandle"}
_LIBC = "typedef unsigned long size_t; typedef unsigned uint32_t; typedef unsigned long uint64_t;"


def compiler(source: str, *options: str) -> str:
    command = ["cc", f"-I{INCLUDE}", "-w", "-xc", "-", *options]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def preprocessed(*options: str) -> str:
    """cuda.h alone: libc's headers and the compiler's extensions are more than the parser reads."""
    header = re.sub(r"#include <.*>", "", (INCLUDE / "cuda.h").read_text())
    return compiler(_LIBC + header, "-E", "-P", "-D__attribute__(x)=", "-D_Alignas(x)=", *options)


class Types:
    """Each type that the table names: its kind, its size, and a struct's members."""

    def __init__(self) -> None:
        unit = c_parser.CParser().parse(preprocessed("-D__CUDA_API_VERSION_INTERNAL")).ext
        self._defined = {node.name: node.type for node in unit if isinstance(node, c_ast.Typedef)}
        records = [getattr(node.type, "type", node.type) for node in unit if not isinstance(node, c_ast.FuncDef)]
        self._tagged = {node.name: node for node in records if getattr(node, "decls", None)}
        self._named: set[str] = set()

    def name(self, written: str) -> str:
        """CUdeviceptr for CUdeviceptr_v2, which it stands for today. An older version keeps its suffix."""
        plain = re.sub(r"_v\d$", "", written)
        current = getattr(getattr(self._defined.get(plain), "type", None), "names", None)
        self._named.add(name := plain if current == [written] else written)
        return name

    def table(self) -> dict[str, Any]:
        types: dict[str, Any] = {}
        while waiting := sorted(self._named - types.keys()):
            types |= {name: self._describe(name) for name in waiting}
        return _measured(dict(sorted(types.items())))

    def _describe(self, name: str) -> dict[str, Any]:
        if name == "CUdeviceptr" or name in _NUMBERED:
            return {"kind": "handle" if name in _NUMBERED else "address"}
        if name not in self._defined:
            kind = "foreign" if re.match("[A-Z]", name) else "signed" if name in ("int", "char") else "unsigned"
            return {"kind": name if name in ("void", "float") else kind}
        node = self._defined[name]
        if isinstance(node, c_ast.PtrDecl):
            return {"kind": "callback" if isinstance(node.type, c_ast.FuncDecl) else "handle"}
        if isinstance(node.type, c_ast.IdentifierType):
            return self._describe(" ".join(node.type.names))
        if isinstance(node.type, c_ast.Enum):
            return {"kind": "enum"}
        record = node.type if node.type.decls else self._tagged[node.type.name]
        return {"kind": "struct", "members": list(self._members(record, ""))}

    def _members(self, record: Any, prefix: str) -> Iterator[list[str]]:
        """[name, type], with nested structs spelled out. A union or an array has the type "bytes"."""
        if isinstance(record, c_ast.Union):
            yield [prefix.rstrip("."), "bytes"]
            return
        for member in record.decls:
            node, stars = member.type, ""
            while isinstance(node, c_ast.PtrDecl):
                node, stars = node.type, stars + "*"
            if not member.name:  # a union with no name goes by its first member's
                yield [prefix + node.decls[0].name, "bytes"]
            elif isinstance(node, c_ast.ArrayDecl) or member.bitsize:
                yield [prefix + member.name, "bytes"]
            elif isinstance(node.type, c_ast.IdentifierType):
                yield [prefix + member.name, self.name(" ".join(node.type.names)) + stars]
            elif stars:
                yield [prefix + member.name, self.name("void") + stars]
            else:
                yield from self._members(node.type, f"{prefix}{member.name}.")


def _measured(types: dict[str, Any]) -> dict[str, Any]:
    """Adds sizes and offsets, as the C compiler gives them. Types of graphics libraries have none."""
    sized = {name: entry for name, entry in types.items() if entry["kind"] not in ("void", "foreign")}
    questions = []
    for name, entry in sized.items():
        questions.append(f"sizeof({name})")
        questions += [f"offsetof({name}, {member})" if member else "0ul" for member, _ in entry.get("members", ())]
    body = "".join(f'printf("%zu ", {question});' for question in questions)
    with tempfile.TemporaryDirectory() as folder:
        source = f"#include <stddef.h>\n#include <stdio.h>\n#include <cuda.h>\nint main() {{ {body} }}"
        compiler(source, "-D__CUDA_API_VERSION_INTERNAL", "-o", f"{folder}/measure")
        answers = map(int, subprocess.check_output([f"{folder}/measure"]).split())
    for entry in sized.values():
        entry["size"] = next(answers)
        if "members" in entry:
            entry["members"] = [f"{next(answers)} {kind} {member}" for member, kind in entry.pop("members")]
    return types


def parameters(function: str, written: str, types: Types) -> Iterator[str]:
    for text in (" ".join(part.split()) for part in written.split(",") if part.strip() != "void"):
        found = _PARAMETER.fullmatch(text)
        assert found, text
        const, base, stars, name = found.groups()
        count = length(function, name) if stars else ""
        way = direction(function, name, base, len(stars), bool(const))
        yield f"{way} {const or ''}{types.name(base)} {stars}{name}{f'[{count}]' if count else ''}"


def functions(types: Types) -> dict[str, Any]:
    """The Nth version of a function is exported with the suffix _vN, and so is its Nth per-thread variant."""
    versions: dict[tuple[str, bool], dict[int, tuple[str, str]]] = defaultdict(dict)
    for header in sorted(INCLUDE.glob("cuda*Typedefs.h")):
        for name, since, ending, written in _POINTER.findall(header.read_text().replace("CUDAAPI", "")):
            versions[name, bool(ending)][int(since)] = ending, written
    deprecated = re.findall(r"__CUDA_DEPRECATED\s+CUresult\s+CUDAAPI\s+(\w+)", (INCLUDE / "cuda.h").read_text())
    declared = set(re.findall(r"CUresult\s+(cu\w+)\s*\(", preprocessed("-D__CUDA_API_VERSION_INTERNAL")))
    table = {}
    for name in sorted({name for name, _ in versions}):
        abis = []
        for number, (since, (_, written)) in enumerate(sorted(versions[name, False].items()), 1):
            symbol = f"{name}_v{number}" if number > 1 else name
            assert (symbol in declared) == (name in declared), symbol
            abis.append({"symbol": symbol, "since": since, "parameters": list(parameters(name, written, types))})
        # Per-thread streams came after some first versions, so these pair up from the newest.
        for abi, (since, (ending, _)) in zip(abis[::-1], sorted(versions[name, True].items())[::-1], strict=False):
            abi["per_thread"] = [abi["symbol"] + ending, since]
            assert (abi["symbol"] + ending in declared) == (name in declared), abi
        table[name] = {"in_cuda_h": name in declared, "deprecated": name in deprecated, "abis": abis}
    assert declared <= {symbol for entry in table.values() for symbol in _symbols(entry)}
    return table


def _symbols(entry: dict[str, Any]) -> list[str]:
    return [symbol for abi in entry["abis"] for symbol in (abi["symbol"], *abi.get("per_thread", ())[:1])]


def table() -> dict[str, Any]:
    macros = preprocessed("-dM")
    renamed = re.findall(r"#define (cu[A-Z]\w+) (?:__CUDA_API_PT..\()?(cu\w+)", macros)
    types = Types()
    return {
        "cuda": int(re.findall(r"#define CUDA_VERSION (\d+)", macros)[0]),
        "functions": functions(types),
        "renamed": dict(sorted(renamed)),
        "types": types.table(),
    }


def text(whole: dict[str, Any]) -> str:
    """JSON with one entry a line, for grep and diff."""
    parts = [f'"cuda": {whole.pop("cuda")}']
    for title, entries in whole.items():
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        parts.append(f'"{title}": {{\n{lines}\n}}')
    return "{\n" + ",\n".join(parts) + "\n}"


if __name__ == "__main__":
    print(text(table()))
