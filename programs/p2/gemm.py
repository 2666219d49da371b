"""Shared memory and barriers: a tiled, bit-exact matrix product, and a tree reduction."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import gemm as oracle

SIZES = ["1x1x1", "64x64x64", "37x53x29", "100x3x257", "256x256x256"]


@program(oracle=oracle.run, cases={"shared": ["static", "dynamic"], "size": SIZES}, level="smoke")
def run(gpu: Gpu, data: Data, shared: str, size: str) -> Iterator[Any]:
    """Square and ragged products, with tiles in static and in dynamic shared memory."""
    a, b = oracle.matrices(data, size)
    (m, k), n = a.shape, b.shape[1]
    c = gpu.alloc((m, n), np.float32)
    tile, nbytes = (16, 0) if shared == "static" else (32, 2 * 32 * 32 * 4)
    launch = gpu.kernels.by_name[f"gemm_{shared}"].grid((-(-n // tile), -(-m // tile)), (tile, tile), nbytes)
    launch(c, gpu.upload(a), gpu.upload(b), m, n, k)
    yield gpu.download(c)


@program(oracle=oracle.reduce, cases={"n": [1, 100_003], "block": [64, 1024]}, level="smoke")
def reduce(gpu: Gpu, data: Data, n: int, block: int) -> Iterator[Any]:
    """Each block sums its elements, with a barrier between levels."""
    sums = gpu.alloc(-(-n // block))
    gpu.kernels.reduce.cover(n, block, shared=4 * block)(sums, gpu.upload(data.bits("x", n)), n)
    yield gpu.download(sums)
