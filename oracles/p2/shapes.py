from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected


def dims(text: str) -> tuple[int, ...]:
    """(37, 21, 1) from "37x21"."""
    return (*map(int, text.split("x")), 1, 1)[:3]


def grid_for(extent: str, block: str) -> tuple[int, ...]:
    return tuple(-(-whole // part) for whole, part in zip(dims(extent), dims(block), strict=True))


def run(data: Data, extent: str, block: str) -> Iterator[Expected]:
    size, threads, blocks = dims(extent), dims(block), grid_for(extent, block)
    x, y, z = np.indices(size[::-1], np.uint32)[::-1]
    places = list(zip((x, y, z), threads, strict=True))
    seen = [*(at % width for at, width in places), *(at // width for at, width in places)]
    yield Expected("coordinates", np.stack(seen, axis=-1) ^ data.bits("key", 1))
    yield Expected("runs", np.ones(size[::-1], np.uint32))
    yield Expected("dimensions", np.array([*threads, *blocks], np.uint32))
    yield Expected("threads_past_the_edge", int(np.prod(threads) * np.prod(blocks) - np.prod(size)))
