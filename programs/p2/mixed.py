"""Copies, fills, kernels and atomics in one pipeline across three streams, with one wait at its end."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import mixed as oracle
from gpuvet.oracles.p2.mixed import BINS, PADDING


@program(oracle=oracle.run, cases={"n": [1, 1000, 100_001], "rounds": [1, 4]}, level="smoke")
def run(gpu: Gpu, data: Data, n: int, rounds: int) -> Iterator[Any]:
    total, cu, kernels = n + PADDING, gpu.cu, gpu.kernels
    x, snapshot, counts, totals = gpu.alloc(total), gpu.alloc(total), gpu.alloc(BINS), gpu.alloc(2, np.uint64)
    source, results = gpu.pinned(n), [gpu.pinned(total), gpu.pinned(BINS), gpu.pinned(2, np.uint64)]
    source[:] = data.bits("x", n)
    copying, stepping, counting, event = gpu.stream(), gpu.stream(), gpu.stream(), gpu.event()
    gpu.sync()

    def order(first: Any, then: Any) -> None:
        cu.cuEventRecord(event, first)
        cu.cuStreamWaitEvent(then, event, 0)

    gpu.stall(copying, calls=12 + 7 * rounds)
    cu.cuMemcpyHtoDAsync(x, source, source.nbytes, copying)
    cu.cuMemsetD32Async(x[n:], int(data.bits("fill", 1)[0]), PADDING, copying)
    cu.cuMemsetD16Async(counts, 0, 2 * BINS, counting)
    cu.cuMemsetD8Async(totals, 0, totals.nbytes, stepping)
    order(copying, stepping)
    for round in range(rounds):
        kernels.step.cover(total, stream=stepping)(x, x, round, total)
        order(counting, stepping)  # the last round's count is done with the snapshot
        cu.cuMemcpyDtoDAsync(snapshot, x, x.nbytes, stepping)
        order(stepping, counting)
        kernels.histogram.cover(total, BINS, stream=counting)(counts, snapshot, total)
    kernels.summarise.cover(total, stream=stepping)(totals, x, total)
    order(stepping, copying)
    order(counting, copying)
    for result, buffer in zip(results, (x, counts, totals), strict=True):
        cu.cuMemcpyDtoHAsync(result, buffer, buffer.nbytes, copying)
    cu.cuStreamSynchronize(copying)
    yield from [result.copy() for result in results]
