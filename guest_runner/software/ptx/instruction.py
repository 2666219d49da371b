"""One instruction's text, and the means to turn its operands into readers and writers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..memory import Array
from ..status import lacks
from .parser import literal
from .threads import Threads

Type = np.dtype[Any]
Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]
Action = Callable[[Threads], None]

TYPES: dict[str, Type] = {
    f"{letter}{8 * size}": np.dtype(f"{kind}{size}")
    for letter, kind in zip("busf", "uuif", strict=True)
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}
TYPES["pred"] = np.dtype(bool)
PRED, U32, S32, U64 = (TYPES[name] for name in ("pred", "u32", "s32", "u64"))
_SPECIAL = re.compile(r"%(n?(tid|ctaid)\.[xyz]|laneid|warpid|clock|clock64|globaltimer|dynamic_smem_size)")


def unsigned(kind: Type) -> Type:
    return TYPES[f"u{8 * kind.itemsize}"]


@dataclass
class Symbol:
    space: str  # "reg", "label", or where the variable lives
    key: str = ""  # of a register or label: unique in the kernel
    size: int = 0
    address: int = 0


class Instruction:
    def __init__(self, text: str, scope: Mapping[str, Symbol], in_entry: bool) -> None:
        guard = re.match(r"@\s*(\S+) ", text)
        self.guard = guard[1] if guard else ""
        self.opcode, _, operands = text[guard.end() if guard else 0 :].partition(" ")
        self.operands: list[str] = re.findall(r"\{[^}]*\}|\([^)]*\)|[^,]+", operands.replace(" ", ""))
        self.name, *suffixes = self.opcode.split(".")
        self.types = [TYPES[suffix] for suffix in suffixes if suffix in TYPES]
        self.modifiers = [suffix for suffix in suffixes if suffix not in TYPES]
        self.suffixes = set(suffixes)
        self.taken: set[str] = set()
        self.scope, self.in_entry = scope, in_entry

    def take(self, *options: str) -> str:
        """Consumes a modifier. One that nothing consumes makes the instruction a skip, never a guess."""
        for modifier in self.modifiers:
            if modifier in options:
                self.taken.add(modifier)
                return modifier
        return ""

    def support(self, condition: object) -> None:
        if not condition:
            raise lacks(f"the instruction {self.opcode}")

    def symbol(self, name: str) -> Symbol:
        if name not in self.scope:
            raise lacks(f"the operand {name} of {self.opcode}")
        return self.scope[name]

    def elements(self, position: int) -> list[str]:
        return re.findall(r"[^{}(),|]+", self.operands[position])

    def reader(self, operand: str, kind: Type) -> Reader:
        if operand.startswith("!"):
            positive = self.reader(operand[1:], kind)
            return lambda threads: ~positive(threads)
        if _SPECIAL.fullmatch(operand):
            return lambda threads: threads.special(operand).astype(kind)
        bits = literal("32" if operand == "WARP_SZ" else operand, kind.itemsize)
        if bits is None:
            name, _, offset = operand.partition("+")
            symbol = self.symbol(name)
            if symbol.space == "reg":
                return _register_reader(symbol, kind)
            bits = (symbol.address + int(offset or 0)) % (1 << 8 * kind.itemsize)
        constant = np.array([bits != 0]) if kind == PRED else np.array([bits], unsigned(kind)).view(kind)
        return lambda threads: constant

    def writer(self, operand: str, kind: Type) -> Writer:
        if operand == "_":
            return lambda threads, value: None
        symbol = self.symbol(operand)
        key = symbol.key
        if symbol.size == kind.itemsize:
            return lambda threads, value: threads.set(key, value)
        narrow, wide = (kind if kind.kind == "i" else unsigned(kind)), TYPES[f"u{8 * symbol.size}"]
        return lambda threads, value: threads.set(key, value.view(narrow).astype(wide))

    def compute(self, function: Callable[..., Array], result: Type, *inputs: Type) -> Action:
        """The usual shape: the first operand becomes a function of the others."""
        self.support(len(self.operands) == len(inputs) + 1)
        write = self.writer(self.operands[0], result)
        readers = [self.reader(operand, kind) for operand, kind in zip(self.operands[1:], inputs, strict=True)]
        return lambda threads: write(threads, function(*[read(threads) for read in readers]))


def _register_reader(register: Symbol, kind: Type) -> Reader:
    key, unset = register.key, np.zeros(1, f"u{register.size}")
    if register.size == kind.itemsize:
        return lambda threads: threads.pick(threads.registers.get(key, unset)).view(kind)
    whole, narrow = _register_reader(register, unset.dtype), unsigned(kind)
    return lambda threads: whole(threads).astype(narrow).view(kind)
