from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

BINS = 256
PADDING = 77  # words that a fill adds after the uploaded ones


def run(data: Data, n: int, rounds: int) -> Iterator[Expected]:
    x = np.concatenate([data.bits("x", n), np.repeat(data.bits("fill", 1), PADDING)])
    counts = np.zeros(BINS, np.uint32)
    for round in range(rounds):
        x = step(x, round)
        counts += np.bincount(x >> 24, minlength=BINS).astype(np.uint32)
    yield Expected("values", x, n=n)
    yield Expected("histogram", counts, rounds=rounds)
    yield Expected("sum_and_greatest", np.array([x.sum(dtype=np.uint64), x.max()], np.uint64))
