from collections.abc import Iterator
from typing import NamedTuple

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected


class Chain(NamedTuple):
    ptx: str  # from the inputs to `r`, which are all 32-bit registers. It declares any others
    inputs: dict[str, int]
    right: int  # signed


CHAINS = {
    "neg_max": Chain(".reg .s32 t, a; neg.s32 t, v; max.s32 a, v, t; max.s32 r, a, w;", {"v": -13, "w": 6}, 13),
}


def result(data: Data, chain: str) -> Iterator[Expected]:
    yield Expected("r", CHAINS[chain].right, **CHAINS[chain].inputs)
