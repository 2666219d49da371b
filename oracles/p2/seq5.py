from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected


def run(data: Data, n: int) -> Iterator[Expected]:
    a, b = data.floats("a", n), data.floats("b", n)
    states = [a + b, 2 * a + b, 2 * a + 2 * b, 4 * a + 4 * b, 4 * a + 4 * b + 1]
    for step, c in enumerate(states, 1):
        yield Expected("seq", c, step=step, n=n)
    yield Expected("inputs", np.concatenate([a, b]), n=n)
