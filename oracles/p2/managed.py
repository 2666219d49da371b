from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

TURNS = 3
HOST_STRIDE = 1500  # words; the host's turn touches some pages and not others


def run(data: Data, n: int) -> Iterator[Expected]:
    x = data.bits("x", n)
    for turn in range(TURNS):
        x = step(x, turn)
        yield Expected("after_the_device", x, turn=turn, n=n)
        x[turn::HOST_STRIDE] += np.uint32(1)


def copies(data: Data, n: int) -> Iterator[Expected]:
    x = data.bits("x", n)
    yield Expected("host_write_then_copy", x, n=n)
    yield Expected("copy_then_host_read", step(x, 0), n=n)
    yield Expected("fill_then_host_read", np.repeat(data.bits("fill", 1), n), n=n)
