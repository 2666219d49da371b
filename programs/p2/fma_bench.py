"""Chains of fp32 fused multiply-adds: exact results, and the rate as a metric."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import fma_bench as oracle
from gpuvet.oracles.p2.fma_bench import BLOCK, CHAINS

UNROLLED = 128  # rounds come in multiples of this
MOST_ROUNDS = 1 << 19


@program(oracle=oracle.run, cases=[{"blocks": 1, "rounds": 128}, {"blocks": 33, "rounds": 1024}], level="smoke")
def run(gpu: Gpu, data: Data, blocks: int, rounds: int) -> Iterator[Any]:
    """Each sum counts every FMA that went into it."""
    start, addend = map(gpu.upload, oracle.inputs(data))
    sums = gpu.alloc(blocks * BLOCK, np.float32)
    gpu.kernels.chains.grid(blocks, BLOCK)(sums, start, addend, 1.0, rounds)
    yield gpu.download(sums)


@program(oracle=oracle.fused, cases={"n": [4099]}, level="smoke")
def fused(gpu: Gpu, data: Data, n: int) -> Iterator[Any]:
    """An FMA rounds once."""
    out = gpu.alloc(n, np.float32)
    gpu.kernels.fused.cover(n)(out, *map(gpu.upload, oracle.factors(data, n)), n)
    yield gpu.download(out)


@program(oracle=oracle.throughput, level="smoke")
def throughput(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The rate with every multiprocessor full, from launches of some milliseconds whose results are checked."""
    start, addend = oracle.inputs(data)
    blocks = gpu.attribute("MULTIPROCESSOR_COUNT") * (gpu.attribute("MAX_THREADS_PER_MULTIPROCESSOR") // BLOCK)
    sums, inputs = gpu.alloc((blocks, BLOCK), np.float32), (gpu.upload(start), gpu.upload(addend))
    launch, begin, end = gpu.kernels.chains.grid(blocks, BLOCK), gpu.event(), gpu.event()

    def seconds(rounds: int) -> float:
        gpu.cu.cuEventRecord(begin, 0)
        launch(sums, *inputs, 1.0, rounds)
        gpu.cu.cuEventRecord(end, 0)
        gpu.cu.cuEventSynchronize(end)
        return max(gpu.cu.cuEventElapsedTime(begin, end) / 1000, 1e-9)

    # By the host's clock too, so that a device whose events lie is not given ever more work.
    rounds = UNROLLED
    while rounds < MOST_ROUNDS:
        started = time.perf_counter()
        if seconds(rounds) > 0.003 or time.perf_counter() - started > 0.05:
            break
        rounds *= 2
    work = 2 * CHAINS * rounds * sums.size
    gpu.metric("fma_fp32", [work / seconds(rounds) / 1e12 for _ in range(5)], "TFLOP/s")
    left = gpu.download(sums) - CHAINS * rounds * addend
    yield left.min(axis=0)
    yield left.max(axis=0)
