from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.pattern import WINDOW, pattern
from gpuvet.oracles.results import Expected

PIECES = 3
PROTECTIONS = ("NONE", "READWRITE", "READ", "NONE", "READWRITE")
ALIGNMENTS = (0, 1 << 25, 1 << 30)


def _holds(data: Data, label: str, **fields: object) -> Iterator[Expected]:
    yield Expected("seen_by_a_kernel", "intact", **fields)
    yield Expected("seen_by_a_copy", pattern(data.key(label), 0, WINDOW), **fields)


def pieces(data: Data) -> Iterator[Expected]:
    yield from _holds(data, "whole")
    yield Expected("copied_across_the_seams", "intact")
    for piece in range(PIECES):
        yield Expected("reordered", "intact", piece=piece)


def alias(data: Data, via: str) -> Iterator[Expected]:
    yield from _holds(data, "first", written_at="first")
    yield from _holds(data, "second", written_at="second")
    yield from _holds(data, "second", first_is="gone")


def remap(data: Data, rounds: int) -> Iterator[Expected]:
    yield Expected("stale_mapping", "none", rounds=rounds)
    yield from _holds(data, f"piece {(rounds - 1) % PIECES}")


def released(data: Data) -> Iterator[Expected]:
    yield from _holds(data, "kept")
    yield from _holds(data, "other")


def queries(data: Data) -> Iterator[Expected]:
    for alignment in ALIGNMENTS:
        yield Expected("bad_reservation", "none", alignment=alignment)
    yield Expected("recommended_granularity", "a_multiple_of_the_minimum")
    yield Expected("properties", "as_created")
    for piece in range(2):
        yield Expected("retained_handle", "the_one_mapped", piece=piece)


def access(data: Data) -> Iterator[Expected]:
    for protection in PROTECTIONS:
        yield Expected("access", f"CU_MEM_ACCESS_FLAGS_PROT_{protection}")
        yield Expected("access_next_door", "CU_MEM_ACCESS_FLAGS_PROT_READWRITE")
    yield from _holds(data, "kept")


def refusals(data: Data) -> Iterator[Expected]:
    for call in ("create_odd_size", "map_over_a_mapping", "map_unaligned", "map_past_the_handle", "retain_unmapped"):
        yield Expected(call, "refused")
    yield from _holds(data, "kept")


def forbidden(data: Data, how: str) -> Iterator[Expected]:
    yield from _holds(data, "kept")
    yield Expected("forbidden_access", "CUDA_ERROR_ILLEGAL_ADDRESS")
