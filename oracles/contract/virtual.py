from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 1024
EXPORTED = 1 << 16  # bytes; a multiple of every host's page


def backing(data: Data, memory: str) -> Iterator[Expected]:
    yield Expected("changed_in_the_properties", "none")
    yield Expected("MEMORY_TYPE", 1 if memory == "host" else 2)
    yield Expected("ALLOWED_HANDLE_TYPES", int(memory == "shareable"))
    yield Expected("contents", step(data.bits("x", N), 0))


def neighbours(data: Data, count: int) -> Iterator[Expected]:
    yield Expected("across_each_seam", step(data.bits("x", (count - 1, 2)), 0))
    yield Expected("misplaced", "none")
    yield Expected("after_the_odd_ones_are_gone", step(data.bits("x", (count - 1, 2)), 0)[::2, 0].copy())
    yield Expected("mapping_where_nothing_is_reserved", "refused")


def dma_buf(data: Data, kind: str) -> Iterator[Expected]:
    yield Expected("size_of_the_file", EXPORTED)
