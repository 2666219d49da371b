"""Lays out a kernel's variables, inlines its calls, and decodes its instructions into steps."""

import re
from collections import ChainMap
from dataclasses import dataclass

from ..memory import Region, round_up
from . import access, collectives, floats, integers, printing
from .instruction import PRED, U32, Action, Instruction, Reader, Symbol
from .parser import Function, Source, Variable, parse_variable

ACCESSES = {"ld": access.load, "st": access.store, "atom": access.atomic, "red": access.atomic}
BUILDERS = ACCESSES | {"cvta": access.convert_address, "cvt": floats.build, "call": printing.call}
BUILDERS |= {"mov": integers.build, "selp": integers.build}
BRANCHES = ("bra", "ret", "exit")
EXIT = -1
Scope = ChainMap[str, Symbol]


@dataclass
class Step:
    action: Action | None = None
    meeting: str = ""  # what must gather before the action: "block", "warp", or "exchange" for a warp at this very step
    members: Reader | None = None
    target: int | None = None  # a branch; the lanes for which `condition` holds take it
    condition: Reader | None = None


class Kernel:
    def __init__(self, name: str, source: Source, regions: dict[str, Region]) -> None:
        function = source.functions[name]
        self.name, self.max_threads, self._source = name, function.max_threads, source
        self.sizes = {"param": 0, "shared": 0, "local": 0}
        self.dynamic = Symbol("shared")
        self.steps: list[Step] = []
        self._instructions: list[Instruction] = []
        self._module = {name: Symbol("global", address=region.base) for name, region in regions.items()}
        self._unplaced = {variable.name: variable for variable in source.variables if variable.space == "shared"}
        self.parameters = {variable.name: self._place(variable, "param") for variable in function.parameters}
        self._inline(function, self.parameters, (name,))
        self.dynamic.address = round_up(self.sizes["shared"], 16)

        words = {word for each in self._instructions for word in each.opcode.replace("bar.red", "bar").split(".")}
        self.locks = bool(words & {"cas", "exch"})  # threads may spin on each other
        self.warp_synchronous = bool(words & {"shfl", "vote", "warp"})
        # A fenced kernel orders memory by its own protocol, which the race checks cannot follow.
        signals = words & {"atom", "red", "volatile", "relaxed"} and words & {"membar", "fence"}
        self.fenced = bool(signals or words & {"acquire", "release", "acq_rel"})
        accesses = [each for each in self._instructions if each.name in ACCESSES and each.types]
        near = [each for each in accesses if {"global", "local", "param", "const"}.isdisjoint(each.suffixes)]
        self.shared_cell = min((each.types[0].itemsize for each in near), default=8)

    def _place(self, variable: Variable, space: str) -> Symbol:
        address = round_up(self.sizes[space], variable.align)
        self.sizes[space] = address + variable.size
        return Symbol(space, variable.size, address)

    def _inline(self, function: Function, arguments: dict[str, Symbol], callers: tuple[str, ...]) -> None:
        end = Symbol("label")
        scope: Scope = ChainMap({"return": end}, arguments, self._module)
        for statement in function.statements:
            if statement in ("{", "}"):
                scope = scope.new_child() if statement == "{" else scope.parents
            elif statement.endswith(":"):
                scope[statement.rstrip(": ")] = Symbol("label", address=len(self._instructions))
            elif match := re.fullmatch(r"\.reg ?\.(?:pred|[busf](\d+)(x2)?) ?(.*)", statement):
                for name, count in re.findall(r"([\w%$]+)(?:<(\d+)>)?", match[3]):
                    for each in [f"{name}{index}" for index in range(int(count))] if count else [name]:
                        scope[each] = Symbol("reg", int(match[1] or 8) // (4 if match[2] else 8))
            elif not statement.startswith("."):
                self._add(Instruction(statement, scope, function.entry), scope, callers)
            elif not statement.startswith((".callprototype", ".branchtargets")):
                variable = parse_variable(statement)
                # The arguments of a call are private to the thread, like its local memory.
                scope[variable.name] = self._place(variable, "shared" if variable.space == "shared" else "local")
        end.address = len(self._instructions)

    def _add(self, instruction: Instruction, scope: Scope, callers: tuple[str, ...]) -> None:
        # A module's shared variables take room only in the kernels that use them.
        for name in re.findall(r"[\w$]+", instruction.operand_text) if self._unplaced else ():
            if variable := self._unplaced.pop(name, None):
                self._module[name] = self._place(variable, "shared") if variable.size else self.dynamic
        over = Symbol("label")
        if instruction.guard and instruction.name not in BRANCHES:  # a guard is a branch around the instruction
            self._instructions.append(Instruction(f"@!{instruction.guard} bra .over", scope.new_child({".over": over})))
        name = instruction.callee
        if instruction.name == "call" and name in self._source.functions and name not in callers:
            callee = self._source.functions[name]
            actuals = [instruction.symbol(each) for each in instruction.operands if each != name]
            arguments = {formal.name: actual for formal, actual in zip(callee.parameters, actuals, strict=True)}
            self._inline(callee, arguments, (*callers, name))
        else:
            self._instructions.append(instruction)
        over.address = len(self._instructions)

    def decode(self) -> None:
        if not self.steps:
            self.steps = [*map(_decode, self._instructions), Step(target=EXIT)]
            for step in reversed(self.steps):  # lanes that branch to the end leave at once
                if step.target and self.steps[step.target].target == EXIT and not self.steps[step.target].condition:
                    step.target = EXIT


def _decode(instruction: Instruction) -> Step:
    name, guard, types = instruction.name, instruction.guard, instruction.types
    instruction.taken.clear()  # a launch that was skipped may be tried again
    if name in BRANCHES:
        label = instruction.symbol(instruction.operands[0] if name == "bra" else "return")
        condition = instruction.reader(guard, PRED) if guard else None
        return Step(target=EXIT if name == "exit" else label.address, condition=condition)
    if name in collectives.NAMES:
        action, meeting = collectives.build(instruction)
        members = instruction.reader(instruction.operands[-1], U32) if meeting in ("warp", "exchange") else None
        return Step(action, meeting, members)
    instruction.support(types or name == "call")
    build = BUILDERS.get(name) or (floats.build if types[0].kind == "f" else integers.build)
    step = Step(build(instruction))
    instruction.support(instruction.taken.issuperset(instruction.modifiers))
    return step
