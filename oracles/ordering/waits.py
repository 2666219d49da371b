from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.ordering.models import STREAMS, N, trail, word
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

EVENT_WAITS = ("event", "blocking_event", "untimed_event", "event_query")
WAITS = ("context", "stream", "stream_query", *EVENT_WAITS)
RARE_WAITS = ("flagged_event", "context_event", "named_context")
LANDING = 1 << 19  # words: enough that a copy takes longer than the host needs to look at its end
IN_BOUNDS = "in_bounds"


def once(data: Data, wait: str, on: str) -> Iterator[Expected]:
    x = data.bits("x", N)
    for key, kind in enumerate(STREAMS[on]):
        x = step(x, key)
        yield Expected("after_wait", x, wait=wait, stream=kind)


def last_work(data: Data, work: str) -> Iterator[Expected]:
    for wait in WAITS:
        yield Expected(work, np.full(N, word(data, wait), np.uint32), wait=wait)


def repeated(data: Data, wait: str, rounds: int) -> Iterator[Expected]:
    yield Expected("after_each_wait", trail(word(data), [1] * rounds), wait=wait)


def polled(data: Data, wait: str) -> Iterator[Expected]:
    yield Expected("after_wait", step(data.bits("x", N), 1), wait=wait)


def late_ones(streams: int) -> list[int]:
    return [0, streams // 2, streams - 1]


def whole_context(data: Data, streams: int) -> Iterator[Expected]:
    x = data.bits("x", streams)
    for late in late_ones(streams):
        x = step(x, late)
        yield Expected("after_cuCtxSynchronize", x, late=late)


def synchronous_copy(data: Data, kind: str) -> Iterator[Expected]:
    x = data.bits("x", N)
    yield Expected("cuMemcpyDtoH", step(x, 1), to="pageable")
    yield Expected("cuMemcpyDtoH", step(x, 1, 1), to="pinned")
    yield Expected("cuMemcpyDtoD", step(x, 1, 1, 1))
    yield Expected("cuMemcpyHtoD", data.bits("y", N))
    yield Expected("cuMemsetD32", np.full(N, word(data), np.uint32))


def legacy_waits(data: Data) -> Iterator[Expected]:
    for key, wait in enumerate(EVENT_WAITS):
        yield Expected("after_wait", step(data.bits("x", N), *range(key + 1)), wait=wait)


def latest_record(data: Data) -> Iterator[Expected]:
    yield Expected("after_cuEventSynchronize", step(data.bits("x", N), 1))


def idle(data: Data) -> Iterator[Expected]:
    yield Expected("cuStreamQuery", "CUDA_SUCCESS")
    yield Expected("cuEventQuery", "CUDA_SUCCESS", event="finished")
    for call in ("cuEventQuery", "cuEventSynchronize", "cuStreamWaitEvent"):
        yield Expected(call, "CUDA_SUCCESS", event="new")


def called_back(data: Data, how: str, on: str) -> Iterator[Expected]:
    x = data.bits("x", N)
    for kind in STREAMS[on]:
        x = step(step(x, 1) + np.uint32(word(data, kind)), 2)
        yield Expected(how, x, stream=kind)


def host_clock(data: Data, kind: str, ms: int) -> Iterator[Expected]:
    yield Expected("elapsed", IN_BOUNDS)


def kernel_time(data: Data, asked: int) -> Iterator[Expected]:
    for span in ("first_kernel", "second_kernel", "both"):
        yield Expected("elapsed", IN_BOUNDS, span=span)
    yield Expected("answers_that_differ", 0, asked=asked)


def no_time(data: Data) -> Iterator[Expected]:
    yield Expected("cuEventElapsedTime", "CUDA_ERROR_INVALID_HANDLE", end="unrecorded")
    yield Expected("cuEventElapsedTime", "CUDA_ERROR_INVALID_HANDLE", end="untimed")
    yield Expected("cuEventElapsedTime", "CUDA_ERROR_NOT_READY", end="pending")
