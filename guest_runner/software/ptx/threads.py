"""The state of a batch of whole blocks: registers, shared and local memory, and which lanes are active."""

import itertools
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..memory import POISON, Array, Memory, Region, round_up
from ..status import Fault
from ..streams import Footprint
from .shared_races import SharedWatch

CLOCK_STEP = 25_000_000  # nanoseconds that pass on each reading, so that timed loops end at once
_clock = itertools.count(CLOCK_STEP, CLOCK_STEP)
# A generic address is global, or lies in one of these windows, above anything that the host maps.
WINDOWS = {"shared": 0x18 << 56, "local": 0x28 << 56, "param": 0x38 << 56}
_WINDOW_NAMES = {base >> 60: name for name, base in WINDOWS.items()}


class Launch(NamedTuple):
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    sizes: dict[str, int]  # bytes of each window, and of the dynamic part of shared memory
    parameters: bytearray
    memory: Memory


class Window(Region):
    """Memory of which each lane sees its holder's copy, so `shift` has an element for each lane."""

    def __init__(self, kind: str, size: int, holders: Array) -> None:
        self.kind, self.size, self.base, self.end = kind, size, WINDOWS[kind], WINDOWS[kind] + size
        self.pages = np.full((holders[-1] + 1) * round_up(size, 16), POISON, np.uint8)
        self.shift = holders * round_up(size, 16) - self.base


def _coordinate(index: Any, shape: tuple[int, ...], axis: int) -> Any:
    return index // math.prod(shape[:axis]) % shape[axis]


class Threads:
    """A value is an array with one element for each active lane, or a single element that all of them share."""

    def __init__(self, launch: Launch, first_block: int, blocks: int, footprint: Footprint | None) -> None:
        self.launch, self.first_block, self.blocks, self.footprint = launch, first_block, blocks, footprint
        self.block_size = math.prod(launch.block)
        self.active = self.all = np.arange(blocks * self.block_size)
        self.registers: dict[object, Array] = {}
        self.unaliased: set[object] = set()  # registers that may be changed in place
        self.windows: dict[str, Window] = {}
        self.watch: SharedWatch | None = None
        self.fenced = False

    @cached_property
    def block(self) -> Array:
        return np.arange(self.blocks).repeat(self.block_size)

    @cached_property
    def thread(self) -> Array:
        return self.all - self.block * self.block_size

    @cached_property
    def warp(self) -> Array:
        return self.block * 32 + (self.thread >> 5)

    def region_near(self, address: int) -> Region | None:
        if not (name := _WINDOW_NAMES.get(address >> 60)):
            return self.launch.memory.below(address)
        if name not in self.windows:
            holders = self.block if name == "shared" else self.all if name == "local" else self.all[:1]
            self.windows[name] = Window(name, self.launch.sizes[name], holders)
            if name == "param":
                self.windows[name].pages[: len(self.launch.parameters)] = self.launch.parameters
        return self.windows[name]

    def activate(self, lanes: Array) -> None:
        if lanes.size == self.all.size:
            self.unaliased.clear()
            lanes = self.all
        self.active = lanes

    def pick(self, values: Array) -> Array:
        """From a value for every lane of the batch, one for the active lanes."""
        return values if self.active is self.all or values.size == 1 else values[self.active]

    def spread(self, value: Array) -> Array:
        return value if value.size == self.active.size else value.repeat(self.active.size)

    def get(self, register: Any) -> Array:
        value = self.registers.get(register)
        return np.zeros(1, f"u{register.size}") if value is None else self.pick(value)

    def set(self, register: object, value: Array) -> None:
        if self.active is self.all or (value.size == 1 and register not in self.registers):
            self.registers[register] = value
            return
        if register not in self.unaliased:
            own = np.zeros(self.all.size, value.dtype)
            if register in self.registers:
                own[:] = self.registers[register].view(value.dtype)
            self.registers[register] = own
            self.unaliased.add(register)
        self.registers[register].view(value.dtype)[self.active] = value

    def special(self, name: str) -> Array:
        kind, _, letter = name.partition(".")
        if kind in ("%laneid", "%warpid"):
            return self.pick(self.thread) & 31 if kind == "%laneid" else self.pick(self.thread) >> 5
        if not letter:
            return np.array([self.launch.sizes["dynamic"] if kind == "%dynamic_smem_size" else next(_clock)])
        shape, axis = self.launch.block if kind.endswith("tid") else self.launch.grid, "xyz".index(letter)
        if kind.startswith("%n") or shape[axis] == 1:
            return np.array([shape[axis] if kind.startswith("%n") else 0])
        if kind == "%tid":
            return self.pick(_coordinate(self.all[None, : self.block_size], shape, axis).repeat(self.blocks, 0).ravel())
        value = _coordinate(np.arange(self.blocks) + self.first_block, shape, axis)
        return value if value.size == 1 else self.pick(value.repeat(self.block_size))

    def fault(self, code: str, lane: int, what: str) -> Fault:
        block = tuple(_coordinate(self.first_block + int(self.block[lane]), self.launch.grid, n) for n in range(3))
        thread = tuple(_coordinate(int(self.thread[lane]), self.launch.block, n) for n in range(3))
        return Fault(code, f"kernel {self.launch.name}, block {block}, thread {thread}: {what}")
