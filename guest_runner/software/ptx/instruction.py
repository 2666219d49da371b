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
Action = Callable[[Threads], object]

TYPES: dict[str, Type] = {f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)}
TYPES |= {f"{name}{8 * size}": np.dtype(f"{kind}{size}") for name, kind in ("bu", "uu", "si") for size in (1, 2, 4, 8)}
PRED = TYPES["pred"] = np.dtype(bool)
U32, U64, S64 = TYPES["u32"], TYPES["u64"], TYPES["s64"]
ORDERS = {"volatile", "relaxed", "acquire", "release", "acq_rel"}
# These change nothing in how it runs: memory is always coherent and has no caches, and the rest are the defaults.
IMMATERIAL = ORDERS | {"weak", "sc", "cta", "gl", "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"}
IMMATERIAL |= {"uni", "sync", "aligned", "v2", "v4", "rn", "approx", "full"}
_SPECIAL = re.compile(r"%(n?(tid|ctaid)\.[xyz]|laneid|warpid|clock|clock64|globaltimer|dynamic_smem_size)")


def unsigned(kind: Type) -> Type:
    return TYPES[f"u{8 * kind.itemsize}"]


@dataclass(eq=False)
class Symbol:
    space: str  # "reg", "label", or where the variable lives
    size: int = 0
    address: int = 0


class Instruction:
    def __init__(self, text: str, scope: Mapping[str, Symbol], in_entry: bool = False) -> None:
        self.guard, _, text = text[1:].lstrip().partition(" ") if text.startswith("@") else ("", "", text)
        self.opcode, _, self.operand_text = text.partition(" ")
        self.operands: list[str] = re.findall(r"[^{}(),|]+", self.operand_text.replace(" ", ""))
        self.callee = re.sub(r"\([^)]*\)|,", " ", self.operand_text).strip().partition(" ")[0]  # if it is a call
        self.name, *self.suffixes = self.opcode.split(".")
        self.types = [TYPES[suffix] for suffix in self.suffixes if suffix in TYPES]
        self.modifiers = [suffix for suffix in self.suffixes if suffix not in TYPES and suffix not in IMMATERIAL]
        self.taken: set[str] = set()  # a modifier that nothing takes makes the instruction a skip, never a guess
        self.scope, self.in_entry = scope, in_entry

    def take(self, *options: str) -> str:
        modifier = next((modifier for modifier in self.modifiers if modifier in options), "")
        self.taken.add(modifier)
        return modifier

    def look_up(self, table: Mapping[str, Any]) -> Any:
        """The row for its name and the modifiers that are left, such as `mul.wide`."""
        form = ".".join([self.name, *(modifier for modifier in self.modifiers if modifier not in self.taken)])
        self.support(form in table)
        self.taken.update(self.modifiers)
        return table[form]

    def support(self, condition: object) -> None:
        if not condition:
            raise lacks(f"the instruction {self.opcode}")

    def symbol(self, name: str) -> Symbol:
        if name not in self.scope:
            raise lacks(f"the operand {name} of {self.opcode}")
        return self.scope[name]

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
            if symbol.space == "reg" and symbol.size == kind.itemsize:
                return lambda threads: threads.get(symbol).view(kind)
            if symbol.space == "reg":  # its low bytes
                return lambda threads: threads.get(symbol).view(f"u{symbol.size}").astype(unsigned(kind)).view(kind)
            bits = (symbol.address + int(offset or 0)) % (1 << 8 * kind.itemsize)
        constant = np.array([bits != 0]) if kind == PRED else np.array([bits], unsigned(kind)).view(kind)
        return lambda threads: constant

    def writer(self, operand: str, kind: Type) -> Callable[[Threads, Array], None]:
        if operand == "_":
            return lambda threads, value: None
        symbol = self.symbol(operand)
        if symbol.size == kind.itemsize:
            return lambda threads, value: threads.set(symbol, value)
        narrow = kind if kind.kind == "i" else unsigned(kind)
        return lambda threads, value: threads.set(symbol, value.view(narrow).astype(f"u{symbol.size}"))

    def compute(self, function: Callable[..., Any], signature: str) -> Action:
        """The usual shape: the first operands become `function(threads, *the others)`.

        A signature such as `p=tt` has a letter for each operand: t is the instruction's type, w twice as wide,
        s its second type, u 32 bits unsigned, and p a predicate. Several results come as a tuple.
        """
        kinds = {"u": U32, "p": PRED, **dict(zip("ts", self.types, strict=False))}
        if "t" in kinds:
            kinds["w"] = TYPES[f"{'s' if kinds['t'].kind == 'i' else 'u'}{min(64, 16 * kinds['t'].itemsize)}"]
        letters, results = signature.replace("=", ""), signature.index("=")
        self.support(len(self.operands) == len(letters) and set(letters) <= set(kinds))
        typed = [(operand, kinds[letter]) for operand, letter in zip(self.operands, letters, strict=True)]
        writers = [self.writer(*each) for each in typed[:results]]
        readers = [self.reader(*each) for each in typed[results:]]

        def action(threads: Threads) -> None:
            values = function(threads, *[read(threads) for read in readers])
            if results == 1:
                return writers[0](threads, values)
            for write, value in zip(writers, values, strict=True):
                write(threads, value)

        return action
