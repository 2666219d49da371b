"""A form is an instruction with its modifiers and types, or the few that it takes to see one's effect."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuvet.oracles.compiler.values import NAME, Type, typed
from gpuvet.oracles.data import Array

OLDEST = 70  # sm_70. Forms that older GPUs have too count as its
T = TypeVar("T")


class Open(NamedTuple):
    """What a model gives if the manual leaves its result open in some lanes."""

    result: Any
    where: Array


@dataclass(eq=False)
class Form:
    name: str  # the instruction, and after a + whatever else tells it from others
    signature: str  # "results = operands": types, or t and s for the name's first two, and w for one twice as wide as t
    model: Callable[..., Any]  # of the form and its operands
    sm: int
    # $0 is the first result, and the operands follow. $t is the name's first type, and $last its last word.
    code: str = "$op $all;"
    error: Mapping[str, float] | None = None  # what the manual allows an approximate form, as Within takes it
    together: bool = False  # every thread of a block must reach it, and a result depends on the others
    version: str = "8.0"  # of PTX. Every driver for CUDA 12 reads this one

    @cached_property
    def words(self) -> list[str]:
        return re.split(r"[.+]", self.name)

    @cached_property
    def types(self) -> list[Type]:
        return [typed(word) for word in self.words if NAME.fullmatch(word)]

    @cached_property
    def outs(self) -> list[Type]:
        return self._typed(self.signature.partition("=")[0])

    @cached_property
    def ins(self) -> list[Type]:
        return self._typed(self.signature.partition("=")[2])

    @cached_property
    def template(self) -> str:
        """For str.format, with the results and operands."""
        everything = ", ".join(f"${at}" for at in range(len(self.outs) + len(self.ins)))
        code = self.code.replace("$op", self.name.partition("+")[0]).replace("$all", everything)
        code = code.replace("$last", self.words[-1]).replace("$t", self.types[0].name if self.types else "")
        return re.sub(r"\$(\d)", r"{\1}", code.replace("{", "{{").replace("}", "}}"))

    @cached_property
    def single(self) -> bool:
        """Whether it is one plain instruction, which can take a guard."""
        return self.code.count(";") == 1 and "call" not in self  # ptxas 13.0 crashes on some guarded calls

    def __contains__(self, word: str) -> bool:
        return word in self.words

    def takes_constants(self, kind: Type) -> bool:
        """Whether an operand of that type can be written as a number."""
        halves = any(one.elements == 2 or (one.is_float and one.bits < 32) for one in [kind, *self.types])
        return self.single and not halves and "unpack" not in self

    def pick(self, table: Mapping[str, T], default: T | None = None) -> T:
        """The entry for the first of its words that has one."""
        found = next((table[word] for word in self.words if word in table), default)
        assert found is not None
        return found

    def evaluate(self, operands: Sequence[Array]) -> tuple[Sequence[Array], Array | None]:
        """From the operands' bits to the results' values, and the lanes in which those are open, if any can be."""
        with np.errstate(all="ignore"):
            result = self.model(self, *map(Type.decode, self.ins, operands))
        result, where = result if isinstance(result, Open) else (result, None)
        where = where[0] | where[1] if where is not None and where.ndim == 2 else where
        return result if len(self.outs) > 1 else [result], where

    def _typed(self, words: str) -> list[Type]:
        named = dict(zip("ts", self.types, strict=False))
        if "w" in words:
            named["w"] = typed(f"{named['t'].name[0]}{2 * named['t'].bits}")
        return [named.get(word) or typed(word) for word in words.split()]


def names(pattern: str) -> Iterator[str]:
    """`add.|sat.s32 sub.u32|s32` stands for add.s32, add.sat.s32, sub.u32 and sub.s32."""
    for one in pattern.split():
        for parts in itertools.product(*(part.split("|") for part in re.split(r"([.+])", one))):
            yield re.sub(r"\.+(?=[.+]|$)", "", "".join(parts))


def rows(pattern: str, signature: str, model: Callable[..., Any], sm: int = OLDEST, **rest: Any) -> list[Form]:
    return [Form(name, signature, model, sm, **rest) for name in names(pattern)]


def lanewise(function: Callable[..., Any]) -> Callable[..., Array]:
    """A model from a function of the form and one lane's operands."""
    return lambda form, *operands: np.frompyfunc(lambda *one: function(form, *one), len(operands), 1)(*operands)
