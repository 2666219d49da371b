"""The state of a batch of whole blocks: registers, shared and local memory, and which lanes are active."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..memory import POISON, Array, Memory, round_up
from ..status import Fault
from ..stream_races import Footprint
from .shared_races import SharedWatch

CLOCK_STEP = 25_000_000  # nanoseconds that pass on each reading, so that timed loops end at once
_clock = itertools.count(CLOCK_STEP, CLOCK_STEP)


@dataclass
class Launch:
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    sizes: dict[str, int]  # bytes of param, shared and local memory
    parameters: bytearray
    memory: Memory
    printed: bytearray = field(default_factory=bytearray)


def _coordinate(index: Array, shape: tuple[int, ...], axis: int) -> Array:
    if shape[axis] == 1:
        return np.zeros(1, np.int64)
    return index // math.prod(shape[:axis]) % shape[axis]


class Threads:
    """A value is an array with one element for each active lane, or a single element that all of them share."""

    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch, self.first_block, self.blocks = launch, first_block, blocks
        self.block_size = math.prod(launch.block)
        self.count = blocks * self.block_size
        self.all = np.arange(self.count)
        self.active = self.all
        self.live = np.ones(self.count, bool)
        self.registers: dict[str, Array] = {}
        self.unaliased: set[str] = set()  # registers that may be changed in place
        self.footprint: Footprint | None = None
        self.watch: SharedWatch | None = None
        self.fenced = False

    @cached_property
    def block(self) -> Array:
        return np.repeat(np.arange(self.blocks), self.block_size)

    @cached_property
    def thread(self) -> Array:
        return self.all - self.block * self.block_size

    @cached_property
    def warp(self) -> Array:
        return self.block * 32 + (self.thread >> 5)

    @cached_property
    def shared(self) -> tuple[Array, Array]:
        """The bytes, and where each lane's part of them starts."""
        stride = round_up(self.launch.sizes["shared"], 16)
        return np.full(self.blocks * stride, POISON, np.uint8), self.block * stride

    @cached_property
    def local(self) -> tuple[Array, Array]:
        stride = round_up(self.launch.sizes["local"], 16)
        return np.full(self.count * stride, POISON, np.uint8), self.all * stride

    @cached_property
    def param(self) -> tuple[Array, Array]:
        return np.frombuffer(self.launch.parameters, np.uint8), np.zeros(1, np.int64)

    def activate(self, lanes: Array) -> None:
        if lanes.size == self.count:
            self.unaliased.clear()
            lanes = self.all
        self.active = lanes

    def pick(self, values: Array) -> Array:
        """From a value for every lane of the batch, one for the active lanes."""
        return values if self.active is self.all or values.size == 1 else values[self.active]

    def spread(self, value: Array) -> Array:
        return value if value.size == self.active.size else value.repeat(self.active.size)

    def set(self, name: str, value: Array) -> None:
        if self.active is self.all or (value.size == 1 and name not in self.registers):
            self.registers[name] = value
            return
        if name not in self.unaliased:
            own = np.zeros(self.count, value.dtype)
            if name in self.registers:
                own[:] = self.registers[name].view(value.dtype)
            self.registers[name] = own
            self.unaliased.add(name)
        self.registers[name].view(value.dtype)[self.active] = value

    def special(self, name: str) -> Array:
        kind, _, letter = name.partition(".")
        axis = "xyz".find(letter)
        if kind in ("%clock", "%clock64", "%globaltimer"):
            return np.array([next(_clock)])
        if kind in ("%ntid", "%nctaid"):
            return np.array([(self.launch.block if kind == "%ntid" else self.launch.grid)[axis]])
        if kind == "%dynamic_smem_size":
            return np.array([self.launch.sizes["dynamic"]])
        if kind == "%ctaid":
            value = _coordinate(np.arange(self.blocks) + self.first_block, self.launch.grid, axis)
            return self.pick(value if value.size == 1 else value.repeat(self.block_size))
        if kind == "%tid":
            value = _coordinate(self.all[: self.block_size], self.launch.block, axis)
            return self.pick(value if value.size == 1 else value[self.thread])
        return self.pick(self.thread) & 31 if kind == "%laneid" else self.pick(self.thread) >> 5

    def fault(self, code: str, lane: int, what: str) -> Fault:
        def place(index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(index // math.prod(shape[:axis]) % shape[axis] for axis in range(3))

        block, thread = divmod(int(lane), self.block_size)
        where = f"block {place(self.first_block + block, self.launch.grid)}, thread {place(thread, self.launch.block)}"
        return Fault(code, f"kernel {self.launch.name}, {where}: {what}")
