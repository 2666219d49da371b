from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

TURNS = ("first", "after_freeing")
ORDERS = ("in_turn", "at_once", "at_once", "at_once")


def reported(data: Data) -> Iterator[Expected]:
    for by in ("cuDeviceTotalMem", "cuMemGetInfo"):
        yield Expected("misreported", "none", by=by)
    yield Expected("too_much_free", "none")


def given(data: Data) -> Iterator[Expected]:
    for turn in TURNS:
        yield Expected("too_little", "none", turn=turn)
        yield Expected("contents", "intact", turn=turn)


def refused(data: Data, kind: str) -> Iterator[Expected]:
    yield Expected("too_much", "none")
    yield Expected("too_little", "none")


def two_processes(data: Data, kind: str) -> Iterator[Expected]:
    for round, order in enumerate(ORDERS):
        yield Expected("too_much_between_them", "none", round=round, asking=order)
        if order == "in_turn":  # at once, each may be refused for what the other holds for a moment
            yield Expected("too_little_between_them", "none")
