from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.ordering.models import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

KINDS = ("null", "legacy", "per_thread", "blocking", "non_blocking")
EVENT_FLAGS = (0, 1, 2, 3, 6, 7)  # of blocking, untimed and interprocess, the last only with the second
BATCH = 255  # the most operations in one call


def attribute(data: Data, name: str) -> Iterator[Expected]:
    yield Expected("launched_under_it", step(data.bits("x", N), 1))
    yield Expected("launched_under_the_copy", step(data.bits("x", N), 1, 2))


def handles(data: Data) -> Iterator[Expected]:
    for kind in KINDS:
        yield Expected("cuStreamGetFlags", int(kind == "non_blocking"), stream=kind)
        yield Expected("cuStreamGetPriority", 0, stream=kind)
        yield Expected("cuStreamQuery", "CUDA_SUCCESS", stream=kind)


def identities(data: Data) -> Iterator[Expected]:
    """Each stream as the place of the first that has its id."""
    yield Expected("null+legacy+per_thread+blocking+non_blocking", "0+0+2+3+4")
    yield Expected("the_same_from_another_thread", "0+0+7+3+4")


def many(data: Data, made: int, live: int) -> Iterator[Expected]:
    yield Expected("different_ids", made)
    yield Expected("flags", data.ints("flags", made, 0, 2, np.uint32))
    yield Expected("written", data.bits("words", made))


def callback_stream(data: Data) -> Iterator[Expected]:
    yield Expected("stream_given_to_each_callback", "+".join(KINDS))


def batch(data: Data, count: int) -> Iterator[Expected]:
    words = data.bits("x", N)
    for place, value in zip(data.ints("places", count, 0, N), data.bits("values", count), strict=True):
        words[place] = value
    yield Expected("written_in_order", words)


def event_flags(data: Data) -> Iterator[Expected]:
    for count, flags in enumerate(EVENT_FLAGS, 1):
        yield Expected("time_before_any_record", "CUDA_ERROR_INVALID_HANDLE", flags=flags)
        yield Expected("after_the_wait", step(data.bits("x", N), *EVENT_FLAGS[:count]), flags=flags)
        yield Expected("time", "CUDA_ERROR_INVALID_HANDLE" if flags & 2 else "CUDA_SUCCESS", flags=flags)


def recorded_again(data: Data) -> Iterator[Expected]:
    yield Expected("after_the_earlier_record", step(data.bits("x", N), 1, 2))


def many_events(data: Data, events: int) -> Iterator[Expected]:
    yield Expected("different_handles", events)
    yield Expected("times_that_run_backwards", 0)
