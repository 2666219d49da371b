"""Device printf, launches that must be refused, and a fault that must stick to its process alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.p2 import printf_error as oracle
from gpuvet.oracles.p2.printf_error import BLOCK
from gpuvet.programs.support.printing import printed_lines


@program(oracle=oracle.printed, cases={"threads": [1, 300]}, level="smoke")
def printed(gpu: Gpu, data: Data, threads: int) -> Iterator[Any]:
    """Each thread's line is on this process's standard output, once, by the end of a synchronise."""
    values, report = gpu.upload(data.ints("values", threads, -(1 << 20), 1 << 20)), gpu.kernels.report
    launch = partial(report.cover(threads, 64), values, threads)
    lines = printed_lines(gpu, launch, b"gpuvet ", oracle.lines(data, threads))
    yield len(lines)
    yield b"\n".join(lines)


@program(oracle=oracle.refused, cases={"why": ["block", "empty_grid", "tall_grid", "shared"]}, level="smoke")
def refused(gpu: Gpu, data: Data, why: str) -> Iterator[Any]:
    """A launch past a limit returns CUDA_ERROR_INVALID_VALUE and runs nothing, and the context lives."""
    shapes: dict[str, tuple[Any, int, int]] = {
        "block": (1, gpu.attribute("MAX_THREADS_PER_BLOCK") + 1, 0),
        "empty_grid": (0, BLOCK, 0),
        "tall_grid": ((1, gpu.attribute("MAX_GRID_DIM_Y") + 1), BLOCK, 0),
        "shared": (1, BLOCK, 1 << 24),
    }
    grid, block, shared = shapes[why]
    out = gpu.alloc(BLOCK)
    yield gpu.kernels.count_from.attempt(grid, block, out, 0, BLOCK, shared=shared)
    yield gpu.code.cuCtxSynchronize()
    yield gpu.download(out).view(np.uint8)
    yield from next_process(gpu, data)


@program(oracle=oracle.illegal_address, level="smoke", faults=True)
def illegal_address(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A store to an unmapped address is reported, and every later call returns the same error."""
    out, kernel = gpu.alloc(BLOCK), gpu.kernels.count_from
    yield kernel.attempt(1, 1, 0x100, 0, 1)
    yield gpu.code.cuCtxSynchronize()
    yield gpu.code.cuCtxSynchronize()
    yield gpu.code.cuMemAlloc(4096)
    yield gpu.code.cuMemcpyDtoH(poisoned(4), out, 4)
    yield kernel.attempt(1, BLOCK, out, 0, BLOCK)


@program(oracle=oracle.healthy, level="smoke")
def next_process(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The process that follows the fault works."""
    out = gpu.alloc(BLOCK)
    gpu.kernels.count_from.grid(1, BLOCK)(out, data.bits("key", 1)[0], BLOCK)
    yield gpu.download(out)
