"""A script as one C file that needs only cuda.h and libcuda. The table says how each call is written."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from gpuvet.diagnose.folding import folded
from gpuvet.diagnose.script import SUCCESS, Step
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.table import Abi, Parameter, Type

MARK = "// Here it fails:"
_INLINE = 48  # bytes of data that stay in their statement
_WIDTH = 112
_TEXT = re.compile(rb"[\t\n -~]+\0?")
_NOT_READY = "CUDA_ERROR_NOT_READY"


class Source(NamedTuple):
    text: str
    symbols: list[str]  # of libcuda, that it calls
    calls: int  # of the script's own


def source(
    steps: Sequence[Step], comments: Sequence[str], last: Step | None = None, defines: dict[str, int] | None = None
) -> Source:
    """`last` is the step at which it is known to fail."""
    writer, at = _Writer(steps), steps.index(last) if last else len(steps)
    body = folded([line for step in steps[:at] for line in writer.statements(step)])
    body += [MARK] * bool(last) + [line for step in steps[at:] for line in writer.statements(step)]
    template = Path(__file__).with_name("reproducer.c.j2").read_text()
    text = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        # A backslash, or ??/, would join the next line to the comment.
        comments=[re.sub(r"[^ -~]|[\\?]", " ", comment) for comment in comments],
        code="\n".join([*body, *writer.threads]),
        body=[part for line in body for part in _wrapped(line)],
        defines={"HANG_SECONDS": 30} | (defines or {}),
        variables=writer.variables,
        prototypes=writer.prototypes.values(),
        threads=writer.threads,
        data=[(name, len(data), list(_literal(data))) for data, name in writer.data.items()],
    )
    waits = ["cuStreamSynchronize", "cuCtxSynchronize"] * any(step.waited for step in steps)
    symbols = {step.symbol for step in steps if step.symbol and not step.via} | {*waits}
    symbols |= {"cuCtxSetCurrent"} if writer.threads else set()
    return Source(text, sorted(symbols), sum(bool(step.symbol) for step in steps))


class _Writer:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._used = {name for step in steps for name in (*step.uses, step.stream if step.waited else "")}
        self.variables: dict[str, str] = {}  # with their types
        self.prototypes: dict[str, str] = {}
        self.data: dict[bytes, str] = {}
        self.threads: dict[str, str] = {}  # each one's statement, and its function
        self._context = ""

    def statements(self, step: Step) -> list[str]:
        if not step.symbol:
            return [getattr(self, "_" + step.function)(step, **step.args) + ";"]
        statement = self._call(step)
        if step.function == "cuCtxSetCurrent":
            self._context = statement
        if step.thread:
            name = self.threads.setdefault(f"{self._context} {statement}", f"thread{len(self.threads) + 1}")
            statement = f"in_new_thread({name});"
        stream = step.stream if isinstance(step.stream, str) or not step.stream else f"(CUstream){step.stream}"
        members = [
            (name, key.partition(".")[2]) for key, name in step.made.items() if "." in key and name in self._used
        ]
        taken = [f"{name} = {name}_in->{member};" for name, member in members]
        return [statement, *taken, *[f"WAIT({stream});"] * step.waited]

    def _pages(self, step: Step, size: int, offset: int) -> str:
        self.variables[step.made["pages"]] = "CUdeviceptr "
        return f"{step.made['pages']} = new_pages({size}, {offset})"

    def _drop(self, step: Step, at: str, size: int) -> str:
        return f"munmap(HOST({at}), {size})"

    def _put(self, step: Step, at: str, size: int, **content: Any) -> str:
        ((how, what),) = content.items()
        if how in ("byte", "key"):
            return f"{'memset' if how == 'byte' else 'write_pattern'}(HOST({_spaced(at)}), {what:#x}, {size})"
        return f"memcpy(HOST({_spaced(at)}), {f'HOST({what})' if how == 'from' else self._bytes(what)}, {size})"

    def _check(self, step: Step, at: str, size: int, data: Any) -> str:
        return f"CHECK({_spaced(at)}, {size}, {self._bytes(data, text=False)})"

    def _answer(self, step: Step, formula: str, allowed: list[int | str]) -> str:
        if allowed == [1] and re.search("[<=>]", formula):
            return f"HOLDS({formula})"
        name = formula if formula.isidentifier() else f"({formula})"
        return f"ANSWER({name}, {' || '.join(f'{name} == {one}' for one in allowed)})"

    def _call(self, step: Step) -> str:
        abi = table.symbol_named(step.symbol)
        assert abi
        call = f"{self._callee(step, abi)}({', '.join(self._argument(step, p) for p in abi.parameters)})"
        if step.allowed:
            return f"EXPECT({call}, {' || '.join(f'status == {one}' for one in step.allowed)});"
        if step.kind == "wait" and "Query" in step.function and step.status != _NOT_READY:
            return f"POLL({call});"
        return f"{'TRY' if step.status not in (SUCCESS, '') else 'CU'}({call});"

    def _callee(self, step: Step, abi: Abi) -> str:
        types = ", ".join(_spelled(p.type, p.stars, p.const).strip() for p in abi.parameters) or "void"
        if step.via:
            return f"((CUresult (*)({types})){step.via})"
        declared = table.declared(step.function)
        if declared and declared.symbol == step.symbol:
            return step.function
        self.prototypes[step.symbol] = f'CUresult as_{step.symbol}({types}) __asm__("{step.symbol}");'
        return f"as_{step.symbol}"

    def _argument(self, step: Step, parameter: Parameter) -> str:
        kind, stars = parameter.type, parameter.stars
        name, memory = step.made.get(parameter.name), kind.kind == "address" or parameter.name == "pp"
        if parameter.name in step.args:
            given = self._value(kind, stars, step.args[parameter.name])
            if (member := step.made.get(f"{parameter.name}.dptr")) in self._used:
                self.variables |= {member: "CUdeviceptr ", f"{member}_in": _spelled(kind, stars)}
                return f"{member}_in = {given}"
            if name in self._used:  # the call reads it, and then writes it
                self.variables[name] = _spelled(kind, stars - 1)
                return f"({name} = *{given}, &{name})"
            return given
        if name in self._used:
            untyped = kind.kind == "void" and stars == 1
            self.variables[name] = "CUdeviceptr " if memory else "uint64_t " if untyped else _spelled(kind, stars - 1)
            return f"(void **)&{name}" if parameter.name == "pp" else f"&{name}"
        length = step.args.get(parameter.length)
        if length and stars == 2 and kind.kind == "void":
            return f"(void *[]){{{', '.join(['ROOM'] * length)}}}"
        if stars == 1 and length in (0, [0]):
            return "NULL"
        small = kind.kind not in ("void", "struct") and not parameter.length
        return f"&({_spelled(kind, stars - 1, parameter.const).strip()}){{0}}" if small else "ROOM"

    def _value(self, kind: Type, stars: int, value: Any) -> str:
        if isinstance(value, list) and value and kind.kind == "void":
            items = ", ".join(self._untyped(item, stars) for item in value)
            return f"({'void *' if stars == 2 else 'uint64_t'}[]){{{items}}}"
        if isinstance(value, list):
            return self._array(kind, stars - 1, value) if value else "NULL"
        if isinstance(value, dict) and "libc" in value:
            return f"({kind.name})(void (*)(void)){value['libc']}"
        if isinstance(value, dict):
            return (
                self._bytes(value, text=kind.name == "char") if "hex" in value else "*" + self._array(kind, 0, [value])
            )
        if isinstance(value, str) and kind.kind == "handle" and not stars:  # a CUkernel may stand for a CUfunction
            return value if self.variables.get(value) == _spelled(kind, 0) else f"({kind.name}){value}"
        if isinstance(value, str):
            return f"HOST({_spaced(value)})" if stars else _spaced(value)
        if stars or (kind.kind in ("handle", "callback") and value and "Object" not in kind.name):
            return f"({_spelled(kind, stars).strip()}){value:#x}" if value else "NULL"
        return repr(value) if isinstance(value, float) else _number(value)

    def _untyped(self, value: Any, stars: int) -> str:
        """An item behind a void pointer: a kernel's parameter, or an option's value."""
        if not isinstance(value, dict):
            return f"{'(void *)' * (stars == 2)}{self._word(value)}"
        if "word" in value:
            return f"ARG({self._word(value['word']).removeprefix('(uint64_t)')})"
        if "key" in value:
            return f"write_pattern((unsigned char[{value['size']}]){{0}}, {value['key']:#x}, {value['size']})"
        if "hex" in value:
            return f"(void *){self._bytes(value, text=False)}"
        return f"(uint64_t[]){{{', '.join(map(self._word, value['words']))}}}"

    def _word(self, value: int | str) -> str:
        if isinstance(value, int):
            return _number(value)
        return _spaced(value) if self.variables.get(value.partition("+")[0]) == "CUdeviceptr " else f"(uint64_t){value}"

    def _array(self, kind: Type, stars: int, items: list[Any]) -> str:
        spelled = _spelled(kind, stars).strip()
        if kind.kind != "struct" or stars:
            return f"({spelled}[]){{{', '.join(self._value(kind, stars, item) for item in items)}}}"
        listed = ", ".join(f"{{{', '.join(self._members(kind, item)) or 0}}}" for item in items)
        made = f"&({spelled}){listed}" if len(items) == 1 else f"({spelled}[]){{{listed}}}"
        patches = [
            f"{index * kind.size + int(name[1:].partition(':')[0])}, {name.partition(':')[2]}, {self._word(value)}"
            for index, item in enumerate(items)
            for name, value in item.items()
            if name.startswith("@")
        ]
        return f"UNION({spelled}, ({made}), {', '.join(patches)})" if patches else made

    def _members(self, kind: Type, values: dict[str, Any], prefix: str = "") -> Iterator[str]:
        for name, _, _, part, stars in kind.members:
            if part.kind == "struct" and not stars:
                yield from self._members(part, values, f"{prefix}{name}.")
            elif prefix + name in values:
                yield f".{prefix}{name} = {self._value(part, stars, values[prefix + name])}"

    def _bytes(self, value: dict[str, str], text: bool = False) -> str:
        data = bytes.fromhex(value["hex"])
        if len(data) > (1024 if text else _INLINE):
            return self.data.setdefault(data, f"data{len(self.data) + 1}")
        return _quoted(data) if text else '"' + "".join(f"\\x{byte:02x}" for byte in data) + '"'


def _spelled(kind: Type, stars: int, const: bool = False) -> str:
    return f"{'const ' * const}{kind.name} {'*' * stars}"


def _spaced(value: str) -> str:
    return value.replace("+", " + ")


def _number(value: int) -> str:
    return str(value) if value < 1 << 31 else hex(value)


def _quoted(data: bytes) -> str:
    escapes = {ord("\n"): r"\n", ord("\t"): r"\t", **{ord(sign): "\\" + sign for sign in '"\\?'}}
    return (
        '"' + "".join(escapes.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in data) + '"'
    )


def _literal(data: bytes) -> Iterator[str]:
    if _TEXT.fullmatch(data) and b".version" in data:
        yield from map(_quoted, data.rstrip(b"\0").splitlines(keepends=True))
    else:
        yield from ('"\\x' + data[at : at + 28].hex(" ").replace(" ", "\\x") + '"' for at in range(0, len(data), 28))


def _wrapped(line: str) -> Iterator[str]:
    """Broken after a comma. Text in quotes is left whole."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    while len(line) > _WIDTH and (cut := line.rfind(", ", len(indent), _WIDTH)) > 0 and '"' not in line[:cut]:
        yield line[: cut + 1]
        line = indent + line[cut + 2 :]
    yield line
