from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

STALE, FRESH, UNTOUCHED, TOUCHED = 1, 2, 3, 4  # fixed, so that a symptom is the same for every seed


def disabled_order(data: Data, node: str) -> Iterator[Expected]:
    for enabled in (1, 0):
        yield Expected("first_node_wrote", FRESH, enabled=enabled)
        yield Expected("middle_node_left", TOUCHED if enabled else UNTOUCHED, enabled=enabled)
        yield Expected("last_node_read", FRESH, enabled=enabled)
    yield Expected("first_node_wrote_in_the_end", FRESH)
