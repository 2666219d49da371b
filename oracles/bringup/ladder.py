from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected


def init(data: Data) -> Iterator[Expected]:
    yield Expected("has_a_device", True)
    yield Expected("has_memory", True)


def context(data: Data) -> Iterator[Expected]:
    yield Expected("is_current", True)
    yield Expected("is_on_the_device", True)


def allocate(data: Data) -> Iterator[Expected]:
    yield Expected("not_null", True)
    yield Expected("apart", True)


def copy(data: Data) -> Iterator[Expected]:
    yield Expected("round_trip", data.bits("x", 1024))
    yield Expected("fill", np.full(4096, data.key("byte") % 128, np.uint8))


def load(data: Data) -> Iterator[Expected]:
    yield Expected("functions_differ", True)


def launch(data: Data) -> Iterator[Expected]:
    yield Expected("mark", np.arange(64, dtype=np.uint32) ^ data.bits("key", 1))
