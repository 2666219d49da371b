from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 16_384
PRODUCERS = 3


def chain(data: Data, streams: int) -> Iterator[Expected]:
    yield Expected("chain", step(data.bits("x", N), *range(streams)), streams=streams)


def join(data: Data, late: int) -> Iterator[Expected]:
    parts = [step(part, index) for index, part in enumerate(data.bits("x", (PRODUCERS, N)))]
    yield Expected("join", step(np.concatenate(parts), PRODUCERS), late=late)


def ping_pong(data: Data, rounds: int) -> Iterator[Expected]:
    yield Expected("ping_pong", step(data.bits("x", N), *range(2 * rounds)), rounds=rounds)
