from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected

CHAINS = 8
BLOCK = 256


def inputs(data: Data) -> tuple[Array, Array]:
    """Where each chain of a block's threads starts, and what each FMA adds. Sums stay exact up to 2^19 rounds."""
    return data.floats("start", (BLOCK, CHAINS)), data.ints("addend", BLOCK, 1, 4, np.float32)


def run(data: Data, blocks: int, rounds: int) -> Iterator[Expected]:
    start, addend = inputs(data)
    yield Expected("sums", np.tile(start.sum(axis=1) + CHAINS * rounds * addend, blocks), rounds=rounds)


def factors(data: Data, n: int) -> tuple[Array, Array, Array]:
    """Products of up to 48 bits, less their own rounding: only a fused multiply-add leaves anything."""
    a, b = (data.ints(label, n, 1 << 20, 1 << 24, np.float32) for label in "ab")
    return a, b, -(a * b)


def fused(data: Data, n: int) -> Iterator[Expected]:
    a, b, c = (x.astype(np.float64) for x in factors(data, n))
    yield Expected("remainders", (a * b + c).astype(np.float32), n=n)


def throughput(data: Data) -> Iterator[Expected]:
    for bound in ("least", "greatest"):
        yield Expected("sums_less_the_rounds", inputs(data)[0].sum(axis=1) + 0.0, over_all_blocks=bound)
