"""The memory that the device can reach. Every address is a real address of this process."""

import bisect
import ctypes
import mmap
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .status import require

Array = NDArray[Any]

CAPACITY = 1 << 30
POISON = 0xCD
GAP = 1 << 16  # belongs to nothing and follows each allocation, so that an overrun faults
ON_DEVICE = ("device", "variable")  # the other kinds are "pinned", "registered" and "managed"


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def host_bytes(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


def address_of(pointer: Any) -> int:
    """As in the bindings, a pointer is None, a number, or any buffer."""
    if pointer is None or hasattr(pointer, "__int__"):
        return int(pointer or 0)
    return np.frombuffer(pointer, np.uint8).ctypes.data


class Region:
    """One allocation. Given a base, it is the caller's own memory. An address plus `shift` is an index of `data`."""

    def __init__(self, kind: str, size: int, owner: object, base: int = 0) -> None:
        self.kind, self.size, self.owner = kind, size, owner
        if base:
            self.pages = host_bytes(base & ~15, round_up(size + base % 16, 16))
        else:
            self.pages = np.frombuffer(mmap.mmap(-1, round_up(size, 16) + GAP, mmap.MAP_PRIVATE), np.uint8)
        self.shift: Array = np.array([-self.pages.ctypes.data])  # data[0] is aligned for the widest access
        self.base: int = base or self.pages.ctypes.data
        self.end = self.base + size
        if kind in ("pinned", "managed"):
            self.pages[:size] = POISON

    @cached_property
    def data(self) -> Array:
        if self.kind == "device":  # poisoned on first use, so memory that nothing touches costs nothing
            self.pages[: self.size] = POISON
        return self.pages

    def __str__(self) -> str:
        return f"the {self.size} bytes of {self.kind} memory at {self.base:#x}"


class Memory:
    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}
        self.bases: list[int] = []
        self.free = CAPACITY

    def add(self, kind: str, size: int, owner: object, base: int = 0) -> Region:
        require(size <= (self.free if kind in ON_DEVICE else CAPACITY), "OUT_OF_MEMORY")
        region = Region(kind, size, owner, base)
        self.regions[region.base] = region
        bisect.insort(self.bases, region.base)
        if kind in ON_DEVICE:
            self.free -= round_up(size, 256)
        return region

    def remove(self, region: Region) -> None:
        del self.regions[region.base]
        del self.bases[bisect.bisect_left(self.bases, region.base)]
        if region.kind in ON_DEVICE:
            self.free += round_up(region.size, 256)

    def remove_all(self, owner: object) -> None:
        for region in [region for region in self.regions.values() if region.owner is owner]:
            self.remove(region)

    def below(self, address: int) -> Region | None:
        """The last region that starts at or before the address."""
        place = bisect.bisect_right(self.bases, address)
        return self.regions[self.bases[place - 1]] if place else None

    def find(self, address: int) -> Region | None:
        region = self.below(address)
        return region if region and address < region.end else None
