from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

PLANTED = 5  # 16-byte words, at each end of what is searched


def residue(data: Data, by: str) -> Iterator[Expected]:
    yield Expected("neighbours_pattern", "intact")
    yield Expected("words_of_it_in_fresh_memory", 0)
    yield Expected("planted_words_found", 2 * PLANTED)
