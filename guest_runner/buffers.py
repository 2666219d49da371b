"""Typed ranges of memory, and the guard bytes around them."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuvet.guest_runner.errors import Wrong
from gpuvet.oracles.data import Array, Shape
from gpuvet.oracles.mismatch import HOST_POISON

GUARD = 256  # bytes on each side; keeps the alignment that the driver gave


@dataclass(frozen=True)
class Allocation:
    """`nbytes` between two guards. Each has its own guard byte, or a copy that overran would go unseen."""

    base: int
    nbytes: int
    guard_byte: int
    on_host: bool

    @property
    def end(self) -> int:
        return self.base + self.nbytes + 2 * GUARD

    def guards(self) -> dict[str, int]:
        return {"before": self.base, "after": self.base + GUARD + self.nbytes}

    def check(self, side: str, guard: Array) -> None:
        changed = np.flatnonzero(guard != self.guard_byte)
        if changed.size:
            offset = changed[0] + (self.nbytes if side == "after" else -GUARD)
            unread = " (the host's poison: the read did not arrive)" if np.all(guard == HOST_POISON) else ""
            raise Wrong(
                f"{changed.size} guard bytes changed {side} the {self.nbytes}-byte buffer at {self.base + GUARD:#x}: "
                f"offset {offset} holds {guard[changed[0]]:#04x}{unread}, not {self.guard_byte:#04x}"
            )


@dataclass(frozen=True)
class Buffer:
    """Device or managed memory. Pass it where a kernel or a driver call takes a pointer; slice it for a part."""

    ptr: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    allocation: Allocation

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, part: slice) -> "Buffer":
        start, stop, step = part.indices(self.size)
        if step != 1:
            raise ValueError("a slice of a buffer has no step")
        return Buffer(self.ptr + start * self.dtype.itemsize, (max(0, stop - start),), self.dtype, self.allocation)

    def host(self) -> Array:
        """The same bytes as an array. Only for managed memory."""
        if not self.allocation.on_host:
            raise TypeError("only managed memory can be read in place; use gpu.download()")
        return host_array(self.ptr, self.shape, self.dtype)


def dimensions(shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, shape)) if isinstance(shape, tuple) else (int(shape),)


def host_array(address: int, shape: Shape, dtype: DTypeLike = np.uint8) -> Array:
    """An array over host memory that something else owns."""
    nbytes = math.prod(dimensions(shape)) * np.dtype(dtype).itemsize
    memory: Any = (ctypes.c_char * nbytes).from_address(address)
    return np.frombuffer(memory, np.uint8).view(dtype).reshape(shape)


def poisoned(shape: Shape, dtype: DTypeLike = np.uint8) -> Array:
    """Pageable host memory for a download to land in."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = HOST_POISON
    return array
