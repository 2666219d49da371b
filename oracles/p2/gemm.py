from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected


def matrices(data: Data, size: str) -> tuple[Array, Array]:
    """Small whole numbers, so that every partial sum is exact in fp32, in any order."""
    m, n, k = map(int, size.split("x"))
    return data.floats("a", (m, k), 100), data.floats("b", (k, n), 100)


def run(data: Data, shared: str, size: str) -> Iterator[Expected]:
    a, b = matrices(data, size)
    # Adding zero turns -0 into the +0 that a sum which starts from zero gives.
    yield Expected("product", (a.astype(np.float64) @ b.astype(np.float64) + 0.0).astype(np.float32), size=size)


def reduce(data: Data, n: int, block: int) -> Iterator[Expected]:
    padded = np.concatenate([data.bits("x", n), np.zeros(-n % block, np.uint32)])
    yield Expected("block_sums", padded.reshape(-1, block).sum(axis=1, dtype=np.uint32), n=n)
