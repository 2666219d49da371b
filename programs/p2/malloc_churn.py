"""Thousands of seeded allocations and frees. Live buffers keep their contents and never overlap."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.p2 import malloc_churn as oracle
from gpuvet.programs.support.leaks import leak

CHURNS = [{"count": 2000, "largest": 1 << 16}, {"count": 300, "largest": 1 << 23}]


@program(oracle=oracle.run, cases=CHURNS, level="smoke")
def run(gpu: Gpu, data: Data, count: int, largest: int) -> Iterator[Any]:
    """Each buffer is aligned, lies apart from all that are live, and still holds its fill when it is freed."""
    gpu.require_memory(oracle.SLOTS * largest // 4)
    intact = gpu.upload(np.zeros(count, np.uint32))
    inspect = gpu.kernels.count_intact.grid(1, oracle.SAMPLES)
    live: dict[int, tuple[int, int, int, int]] = {}  # slot: pointer, size, fill byte, number

    def free(slot: int) -> None:
        pointer, size, byte, number = live.pop(slot)
        inspect(intact.ptr + 4 * number, pointer, size, byte)
        gpu.sync()
        gpu.cu.cuMemFree(pointer)

    misplaced = "none"
    for number, (slot, size, byte) in enumerate(oracle.plan(data, count, largest)):
        if slot in live:
            free(slot)
        pointer = gpu.cu.cuMemAlloc(size)
        overlaps = [hex(at) for at, length, _, _ in live.values() if at < pointer + size and pointer < at + length]
        if overlaps or pointer % 256 or not pointer:
            fault = f"overlaps the live buffer at {overlaps[0]}" if overlaps else "is null or not aligned to 256"
            misplaced = f"cuMemAlloc({size}) number {number + 1} gave {pointer:#x}, which {fault}"
            break
        gpu.cu.cuMemsetD8(pointer, byte, size)
        live[slot] = pointer, size, byte, number
    yield misplaced

    ends = []
    for _, (pointer, size, _, _) in sorted(live.items()):
        length = min(size, oracle.ENDS)
        for start in (pointer, pointer + size - length):
            ends.append(poisoned(length))
            gpu.cu.cuMemcpyDtoH(ends[-1], start, length)
    yield np.concatenate(ends)
    for slot in list(live):
        free(slot)
    yield gpu.download(intact)


@program(oracle=oracle.comes_back, cases={"size": [100_000, 3 << 20]}, level="smoke")
def comes_back(gpu: Gpu, data: Data, size: int) -> Iterator[Any]:
    """Free memory does not shrink from one round of allocating and freeing to the next."""
    gpu.require_memory(16 * size)

    def cycle() -> None:
        for _ in range(4):
            for pointer in [gpu.cu.cuMemAlloc(size) for _ in range(16)]:
                gpu.cu.cuMemFree(pointer)

    yield leak(gpu, cycle)
