"""The table as C: an export and a row for each symbol, as shim.h declares them."""

from collections.abc import Iterator

from cuda.bindings import driver

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.names import word_for
from gpuvet.guest_runner.api.table import Abi, Type
from gpuvet.shim.roles import ROLES, role

_SPARES = 2000  # for what dlsym and cuGetProcAddress hand out: each symbol by both, and more
_LARGEST_STRUCT = 512  # as in describe.c
_KINDS = {"signed": "SIGNED", "unsigned": "UNSIGNED", "enum": "ENUM", "handle": "HANDLE", "address": "ADDRESS"}


def roles_header() -> str:
    return f"typedef enum {{ {', '.join(ROLES)}, FIRST_ABOUT_MEMORY = ALLOCATE }} Role;\n"


def source() -> str:
    lists, abis = _Lists(), (abi for known in filter(None, map(table.function, table.FUNCTIONS)) for abi in known.abis)
    symbols = {
        variant[0]: f'"{abi.function}", {variant[1]}, {per_thread}, {role(abi.function)}, {lists.of(abi)}'
        for abi in abis
        for per_thread, variant in enumerate([(abi.symbol, abi.since), abi.per_thread])
        if variant
    }
    names, spares = sorted(symbols), [f"spare{at}" for at in range(_SPARES)]
    function = "{} int {}(PARAMETERS) {{ return enter(&{}[{}], ARGUMENTS); }}"
    rows = (f'{{"{name}", {symbols[name]}}}' for name in names)
    lines = [
        '#include "shim.h"',
        f"Entry linked[{len(names)}], found[{_SPARES}];",
        f"const int row_count = {len(names)}, spare_count = {_SPARES};",
        f"const Choice statuses[] = {_choices('CUresult')};",
        *(f"static const {kind} {name}[] = {items};" for (kind, items), name in lists.made.items()),
        "const Row rows[] = {\n" + ",\n".join(rows) + "};",
        *(function.format('__attribute__((visibility("default")))', n, "linked", at) for at, n in enumerate(names)),
        *(function.format("static", name, "found", at) for at, name in enumerate(spares)),
        f"const Function exports[] = {{{', '.join(names)}}}, spares[] = {{{', '.join(spares)}}};",
    ]
    return "\n".join(lines) + "\n"


def _choices(enum: str) -> str:
    known = getattr(driver, enum, ())
    return "{" + "".join(f'{{(int){int(choice)}, "{choice.name}"}}, ' for choice in known) + "{0, 0}}"


class _Lists:
    """Of fields and of choices. Those that are alike are made once."""

    def __init__(self) -> None:
        self.made: dict[tuple[str, str], str] = {}

    def of(self, abi: Abi) -> str:
        inputs, outputs = list[str](), list[str]()
        for at, parameter in enumerate(abi.parameters):
            name, kind, stars = parameter.name, parameter.type, parameter.stars
            if not stars and (kind.kind == "float" or kind.size > 8):
                break  # where those and the rest lie depends on the CPU
            if not parameter.returned:
                inputs += self._input(name, kind, stars, 8 * at, parameter.direction == "in")
            elif name == "pp":
                outputs.append(f'{{"pp", ADDRESS, {8 * at}, 8, 1, 0}}')
            elif stars == 1 and not parameter.length and kind.name != "char":
                outputs += self._plain(name, kind, 8 * at, indirect=True)
        return f"{self._fields(inputs)}, {self._fields(outputs)}"

    def _input(self, name: str, kind: Type, stars: int, at: int, readable: bool = False) -> Iterator[str]:
        if not stars:
            yield from self._plain(name, kind, at)
        elif stars == 1 and readable and kind.name in ("char", "CUuuid"):
            yield f'{{"{name}", {"TEXT" if kind.name == "char" else "UUID"}, {at}, {kind.size}, 1, 0}}'
        elif stars == 1 and readable and kind.kind == "struct" and kind.size <= _LARGEST_STRUCT:
            members = [each for each in kind.members if each.name.isidentifier() and "reserved" not in each.name]
            fields = [field for one in members for field in self._input(one.name, one.type, one.stars, one.offset)]
            yield f'{{"{name}", STRUCT, {at}, {kind.size}, 1, {self._fields(fields)}}}'
        else:
            yield f'{{"{name}", ADDRESS, {at}, 8, 0, 0}}'

    def _plain(self, name: str, kind: Type, at: int, indirect: bool = False) -> Iterator[str]:
        if kind.kind in _KINDS:
            # A CUkernel may stand for a CUfunction.
            word = f'"{word_for(kind.name.replace("CUkernel", "CUfunction"))}"' if kind.kind == "handle" else "0"
            about = self._list("Choice", _choices(kind.name)) if kind.kind == "enum" else word
            yield f'{{"{name}", {_KINDS[kind.kind]}, {at}, {kind.size}, {int(indirect)}, {about}}}'

    def _fields(self, fields: list[str]) -> str:
        return self._list("Field", "{" + ", ".join([*fields, "{0}"]) + "}")

    def _list(self, kind: str, items: str) -> str:
        return self.made.setdefault((kind, items), f"list{len(self.made)}")
