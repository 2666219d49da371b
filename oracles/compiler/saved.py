"""The text of a saved kernel: plain PTX, with its inputs and results in comments. Reading it takes no model."""

import re
from collections.abc import Iterable

import numpy as np

from gpuvet.oracles.compiler.inputs import LANES
from gpuvet.oracles.compiler.kernel import ENTRY, Kernel, Register, mask
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.fuzz.saved import Malformed

FORMAT = 1
HEADER = "// gpuvet-ptx"
_LINKED = "// linked"
_LINKED_LINE = re.compile(r"\s*//\s*linked\s*", re.IGNORECASE)
# However it is spaced: taken for a comment, such a line would shift the slots, and the driver would be blamed.
_VALUES = re.compile(r"\s*//\s*(in|out)\s+([^\s=]*)\s*=(.*)", re.IGNORECASE)


def text(kernel: Kernel, comments: Iterable[str] = ()) -> str:
    lines = [f"{HEADER} {FORMAT}", *(f"// # {re.sub('[^ -~]', ' ', comment)}" for comment in comments)]
    lines += [_LINKED] * kernel.linked
    for way, registers in (("in", kernel.inputs), ("out", kernel.outputs)):
        for name, bits, unsaid in registers:
            words = ("?" if unsaid[at] else hex(one) for at, one in enumerate(bits.tolist()))
            lines.append(f"// {way} {name} = {' '.join(words)}")
    return "\n".join([*lines, kernel.ptx])


def parse(content: str) -> Kernel:
    first, *lines = content.split("\n")
    if not (header := re.fullmatch(rf"{HEADER} ([0-9]{{1,9}})\s*", first)):
        raise Malformed(f"it is not a saved kernel, which begins with `{HEADER} {FORMAT}`")
    if int(header[1]) != FORMAT:
        raise Malformed(f"it has format {header[1]}, from another gpuvet; this one reads {FORMAT}")
    registers: dict[str, list[Register]] = {"in": [], "out": []}
    threads, code = 0, list[str]()
    for number, line in enumerate(lines, 2):
        if found := _VALUES.fullmatch(line):
            way = found[1].lower()
            registers[way].append(register := _register(number, way, found[2], found[3].split()))
            if register.bits.size != (threads := threads or register.bits.size):
                raise Malformed(f"line {number} has values for {register.bits.size} threads, and others for {threads}")
        elif not line.lstrip().startswith("//"):
            if not re.fullmatch(r"[ -~\t\r]*", line):
                raise Malformed(f"line {number} holds a character that is not printable ASCII")
            code.append(line)
    if all(np.all(output.open) for output in registers["out"]):
        raise Malformed("it expects no value, so it could never fail")
    if not any(f".entry {ENTRY}(" in line for line in code):
        raise Malformed(f"it has no kernel {ENTRY}")
    return Kernel("\n".join(code), registers["in"], registers["out"], any(map(_LINKED_LINE.fullmatch, lines)))


def _register(number: int, way: str, name: str, words: list[str]) -> Register:
    if not re.fullmatch(r"[phrd][0-9]{1,9}", name):
        raise Malformed(f"line {number}: a register's name is p, h, r or d and a number, not {name[:50]}")
    if not 0 < len(words) <= LANES or (len(words) > BLOCK and len(words) % BLOCK):
        raise Malformed(f"line {number} must have 1 to {BLOCK} values, or a multiple of that up to {LANES}")
    for word in words:
        if (way, word) != ("out", "?") and not (re.fullmatch(r"0x[0-9a-fA-F]+", word) and int(word, 16) <= mask(name)):
            raise Malformed(f"line {number}: {word[:50]} is no hexadecimal value that fits {name}")
    bits = np.array([0 if word == "?" else int(word, 16) for word in words], np.uint64)
    return Register(name, bits, np.array(words) == "?")
