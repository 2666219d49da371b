from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.graphs.pipeline import NODES, WORDS, combined, piped, recipe
from gpuvet.oracles.launches.launch import COOPERATIVE_ENTRIES, ENTRIES, THREADS, surveyed
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.oracles.ordering.models import STREAMS, N, host_step, trail
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

REPLAYS = (1, 3)
ENTRY_STREAMS = ("non_blocking", "ptsz")
TIMED = 50
WAITS = ("context", "stream", "event", "stream_query", "event_query")
SPOILERS = {
    "synchronise": "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
    "legacy_stream": "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
    "unjoined_fork": "",
}


def pipeline(data: Data, stream: str, mode: str) -> Iterator[Expected]:
    x = data.bits("x", WORDS)
    yield Expected("cuStreamIsCapturing", "ACTIVE", when="during")
    yield Expected("cuStreamIsCapturing", "NONE", when="after")
    yield Expected("host_before_launch", x)
    yield Expected("device_before_launch", np.full(4 * WORDS, DEVICE_POISON, np.uint8).view(np.uint32))
    for times in REPLAYS:
        x = piped(x, *[recipe(data)] * times)
        yield Expected("replayed", x, times=times)


def entry_points(data: Data, cooperative: bool) -> Iterator[Expected]:
    x = data.bits("x", THREADS)
    for kind in ENTRY_STREAMS:
        for entry in COOPERATIVE_ENTRIES if cooperative else ENTRIES:
            x = surveyed(data, surveyed(data, x))
            yield Expected("replayed_twice", x, stream=kind, entry=entry)


def forks(data: Data, streams: int) -> Iterator[Expected]:
    x = data.bits("x", NODES)
    for launch in range(2):
        x = combined(data, x)
        yield Expected("nodes", x, launch=launch)


def replays(data: Data, times: int) -> Iterator[Expected]:
    yield Expected("replayed", trail(int(data.bits("x", 1)[0]), [1, 2] * times)[-1:], times=times)


def long_capture(data: Data, length: int) -> Iterator[Expected]:
    yield Expected("replayed", trail(int(data.bits("x", 1)[0]), [1] * length)[-1:], length=length)


def in_stream(data: Data) -> Iterator[Expected]:
    x = data.bits("x", N)
    for kind in STREAMS["all"]:
        x = step(x, 0, 1, 2, 3)
        yield Expected("between_kernels", x, stream=kind)


def awaited(data: Data) -> Iterator[Expected]:
    x = data.bits("x", N)
    for wait in WAITS:
        x = step(x, 1, 2)
        yield Expected("after_wait", x, wait=wait)
    yield Expected("on_two_streams_then_destroyed", step(x, 1, 2, 1, 2))


def recaptured(data: Data) -> Iterator[Expected]:
    x, first, second = data.bits("x", WORDS), recipe(data), recipe(data, second=True)
    yield Expected("updated", piped(x, second))
    yield Expected("updated_back", piped(x, second, first))
    yield Expected("cuGraphExecUpdate", "CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE")
    yield Expected("after_refusal", piped(x, second, first, first))


def external_events(data: Data) -> Iterator[Expected]:
    for launch in range(2):
        yield Expected("ordered", step(data.bits("x", N), *[1, 2, 3] * (launch + 1)), launch=launch)


def allocation(data: Data) -> Iterator[Expected]:
    yield Expected("replayed", step(data.bits("x", N), 1, 1, 1))


def beside_capture(data: Data) -> Iterator[Expected]:
    for kind in ("null", "blocking"):
        yield Expected("cuStreamIsCapturing", "NONE", stream=kind)
    yield Expected("before_launch", step(data.bits("x", N), 1, 2))
    yield Expected("after_launch", host_step(step(data.bits("x", N), 1, 2, 3)))


def spoiled(data: Data, by: str) -> Iterator[Expected]:
    if SPOILERS[by]:
        yield Expected(by, SPOILERS[by])
    yield Expected("cuStreamEndCapture", f"CUDA_ERROR_STREAM_CAPTURE_{'INVALIDATED' if SPOILERS[by] else 'UNJOINED'}")
    yield Expected("cuStreamIsCapturing", "NONE")
    yield Expected("only_the_later_kernel_ran", step(data.bits("x", N), 2))
