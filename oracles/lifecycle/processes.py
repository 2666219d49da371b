from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.lifecycle.contexts import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step


def abandoned(data: Data, by: str) -> Iterator[Expected]:
    yield Expected("next_process", step(data.bits("next", N), 9))


def in_turn(data: Data, processes: int) -> Iterator[Expected]:
    for turn in range(processes):
        yield Expected("result", step(data.bits("x", N), turn), process=turn + 1)


def shared(data: Data) -> Iterator[Expected]:
    x, y = data.bits("x", (2, N))
    yield Expected("imported_first", x)
    yield Expected("imported_second", y)
    yield Expected("imported_after_the_event", step(y, 1, 2))
    yield Expected("reopened_after_closing", step(y, 1, 2))
    yield Expected("first_after_the_kill", x)
    yield Expected("second_after_the_kill", step(y, 1, 2, 3))


def reclaimed(data: Data, by: str) -> Iterator[Expected]:
    yield Expected("leak", "none")
