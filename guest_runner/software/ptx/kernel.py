"""Lays out a kernel's variables, inlines its calls, and decodes its instructions into steps."""

import re
from collections import ChainMap
from dataclasses import dataclass
from functools import cached_property

from ..memory import round_up
from ..status import lacks
from . import access, atomics, collectives, floats, integers, moves, system_calls
from .instruction import PRED, U32, Action, Instruction, Reader, Symbol
from .parser import Function, Source, Variable, parse_variable

BUILDERS = access.BUILDERS | atomics.BUILDERS | collectives.BUILDERS | moves.BUILDERS | system_calls.BUILDERS
EXIT = -1
Scope = ChainMap[str, Symbol]


@dataclass
class Step:
    action: Action | None = None
    target: int | None = None  # a branch; the lanes for which `condition` holds take it
    condition: Reader | None = None
    meeting: str = ""  # what must gather before the action: "block", "warp", or "exchange" for a warp at this very step
    members: Reader | None = None


@dataclass
class Code:
    steps: list[Step]
    locks: bool  # threads may spin on each other
    fenced: bool  # it orders memory by its own protocol, which the race checks cannot follow
    warp_synchronous: bool
    shared_cell: int  # the narrowest access that may reach shared memory


class Kernel:
    def __init__(self, name: str, source: Source, addresses: dict[str, int]) -> None:
        self.name, self._source = name, source
        function = source.functions[name]
        self.max_threads = function.max_threads
        self.sizes = {"param": 0, "shared": 0, "local": 0}
        self._instructions: list[Instruction] = []
        self._labels: dict[str, int] = {}
        self._scopes = 0
        self._dynamic = Symbol("shared")
        self._module = {name: Symbol("global", address=address) for name, address in addresses.items()}
        self._shared = {variable.name: variable for variable in source.variables if variable.space == "shared"}
        scope = {variable.name: self._place(variable, "param") for variable in function.parameters}
        self.parameters = [(symbol.address, symbol.size) for symbol in scope.values()]
        self._inline(function, scope, (name,))
        self._dynamic.address = round_up(self.sizes["shared"], 16)

    def launch_sizes(self, dynamic: int) -> dict[str, int]:
        shared = self._dynamic.address + dynamic if dynamic else self.sizes["shared"]
        return self.sizes | {"shared": shared, "dynamic": dynamic}

    def _place(self, variable: Variable, space: str) -> Symbol:
        address = round_up(self.sizes[space], variable.align)
        self.sizes[space] = address + variable.size
        return Symbol(space, size=variable.size, address=address)

    def _declare(self, statement: str, scope: Scope) -> None:
        if match := re.fullmatch(r"\.reg ?\.(?:pred|[busf](\d+)(x2)?) ?(.*)", statement):
            size = int(match[1] or 8) // (4 if match[2] else 8)
            for name, count in re.findall(r"([\w%$]+)(?:<(\d+)>)?", match[3]):
                for each in [f"{name}{index}" for index in range(int(count))] if count else [name]:
                    scope[each] = Symbol("reg", f"{each}@{self._scopes}", size)
        elif not statement.startswith((".callprototype", ".branchtargets")):
            variable = parse_variable(statement)
            # The arguments of a call are private to the thread, like its local memory.
            scope[variable.name] = self._place(variable, "shared" if variable.space == "shared" else "local")

    def _inline(self, function: Function, arguments: dict[str, Symbol], callers: tuple[str, ...]) -> None:
        self._scopes += 1
        end = Symbol("label", f"return@{self._scopes}")
        scope: Scope = ChainMap({"return": end}, arguments, self._module)
        for statement in function.statements:
            if statement == "{":
                self._scopes += 1
                scope = scope.new_child()
            elif statement == "}":
                scope = scope.parents
            elif statement.endswith(":"):
                label = statement.rstrip(": ")
                scope[label] = Symbol("label", f"{label}@{len(self._labels)}")
                self._labels[scope[label].key] = len(self._instructions)
            elif statement.startswith("."):
                self._declare(statement, scope)
            else:
                self._add(Instruction(statement, scope, function.entry), callers)
        self._labels[end.key] = len(self._instructions)

    def _add(self, instruction: Instruction, callers: tuple[str, ...]) -> None:
        # A module's shared variables take room only in the kernels that use them.
        for name in re.findall(r"[\w$]+", " ".join(instruction.operands)) if self._shared else ():
            if variable := self._shared.pop(name, None):
                self._module[name] = self._place(variable, "shared") if variable.size else self._dynamic
        if instruction.name == "call" and not instruction.guard:
            name, names = system_calls.call_parts(instruction)
            if (callee := self._source.functions.get(name)) and name not in callers:
                formals = callee.results + callee.parameters
                arguments = {each.name: instruction.symbol(actual) for each, actual in zip(formals, names, strict=True)}
                self._inline(callee, arguments, (*callers, name))
                return
        self._instructions.append(instruction)

    @cached_property
    def code(self) -> Code:
        instructions = self._instructions
        starts = [0]  # any guarded instruction but a branch becomes two steps: a branch around it, and itself
        for each in instructions:
            starts.append(starts[-1] + (2 if each.guard and each.name not in ("bra", "ret", "exit") else 1))
        steps: list[Step] = []
        for each in instructions:
            steps += self._decode(each, starts, len(steps))
            each.support(each.taken.issuperset(each.modifiers))
        steps.append(Step(target=EXIT))
        for step in reversed(steps):  # lanes that branch to the end leave at once
            if step.target is not None and steps[step.target].target == EXIT and not steps[step.target].condition:
                step.target = EXIT

        names = {each.name for each in instructions}
        suffixes = set().union(*(each.suffixes for each in instructions))
        signals = names & {"atom", "red"} or suffixes & {"volatile", "relaxed"}
        fenced = (signals and names & {"membar", "fence"}) or suffixes & {"acquire", "release", "acq_rel"}
        elsewhere = {"global", "local", "param", "const"}
        near = [
            each for each in instructions if each.name in ("ld", "st", "atom", "red") and not each.suffixes & elsewhere
        ]
        return Code(
            steps,
            locks=bool(suffixes & {"cas", "exch"}),
            fenced=bool(fenced),
            warp_synchronous=any(step.members for step in steps),
            shared_cell=min((each.types[0].itemsize for each in near), default=8),
        )

    def _decode(self, instruction: Instruction, starts: list[int], position: int) -> list[Step]:
        name, guard = instruction.name, instruction.guard
        if name in ("bra", "ret", "exit"):
            instruction.take("uni")
            label = instruction.symbol(instruction.operands[0] if name == "bra" else "return")
            target = EXIT if name == "exit" else starts[self._labels[label.key]]
            return [Step(target=target, condition=instruction.reader(guard, PRED) if guard else None)]
        build = BUILDERS.get(name)
        if not build and instruction.types:
            build = (floats if instruction.types[0].kind == "f" else integers).BUILDERS.get(name)
        if not build:
            raise lacks(f"the instruction {instruction.opcode}")
        step = Step(build(instruction), meeting=collectives.meeting(instruction))
        if step.meeting in ("warp", "exchange"):
            step.members = instruction.reader(instruction.operands[-1], U32)
        if guard:
            return [Step(target=position + 2, condition=instruction.reader(f"!{guard}", PRED)), step]
        return [step]
