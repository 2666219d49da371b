"""Kernel parameters arrive whole: every width and alignment, structs, many at once, and the full 4 KiB."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import params as oracle


@program(oracle=oracle.scalars, cases={"kernel": oracle.SCALARS}, level="smoke")
def scalars(gpu: Gpu, data: Data, kernel: str) -> Iterator[Any]:
    """Every scalar type; an order that forces padding; 256 arguments."""
    values = oracle.values(data, kernel)
    out = gpu.alloc(len(values), np.uint64)
    gpu.kernels.by_name[kernel].grid(1, 1)(*values, out)
    yield gpu.download(out)


@program(oracle=oracle.structs, level="smoke")
def structs(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Nested, padded and 16-byte-aligned structs by value, between single bytes."""
    before, after = data.bits("bytes", 2, np.uint8)
    outer, vector = data.bits("outer", 1, oracle.OUTER).tobytes(), data.bits("vector", 4).tobytes()
    out = gpu.alloc(14, np.uint64)
    gpu.kernels.structs.grid(1, 1)(before, outer, after, vector, out)
    yield gpu.download(out)


@program(oracle=oracle.block, cases={"size": [264, 1032, 4096]}, level="smoke")
def block(gpu: Gpu, data: Data, size: int) -> Iterator[Any]:
    """One struct that, with a pointer, takes `size` bytes."""
    out = gpu.alloc(size - 8, np.uint8)
    gpu.kernels.by_name[f"block{size}"].cover(out.size)(out, data.bits("block", out.size, np.uint8).tobytes())
    yield gpu.download(out)


@program(oracle=oracle.captured, level="smoke")
def captured(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A launch keeps the values that it was given, though the caller reuses their memory at once."""
    out, store = gpu.alloc(oracle.CAPTURES, np.uint64), gpu.kernels.store
    arguments = np.zeros(2, np.uint64)
    pointers = np.array([arguments[i:].ctypes.data for i in range(2)], np.uint64)
    gpu.stall(calls=oracle.CAPTURES)
    for index, value in enumerate(data.bits("values", oracle.CAPTURES, np.uint64)):
        arguments[0], arguments[1] = out[index:].ptr, value
        gpu.cu.cuLaunchKernel(store.handle, 1, 1, 1, 1, 1, 1, 0, 0, pointers, 0)
    arguments[1] = 0
    yield gpu.download(out)
