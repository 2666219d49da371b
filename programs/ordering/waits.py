"""Every way for the host to wait, each proven by data that is stale if the wait returns early; and event times."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.ordering import waits as oracle
from gpuvet.oracles.ordering.models import STREAMS, N, word
from gpuvet.programs.support.lanes import (
    BLOCKING_SYNC,
    HARDWARE,
    NO_TIMING,
    PINNED,
    SPECIAL_STREAMS,
    Lane,
    delay,
    pinned_copy,
    short_delay,
    waiter,
)

_CLOCK_TOLERANCE = 0.1
_COVERED = {
    "context": ["cuCtxSynchronize"],
    "named_context": ["cuCtxSynchronize_v2"],
    "context_event": ["cuCtxRecordEvent"],
    "stream": ["cuStreamSynchronize"],
    "stream_query": ["cuStreamQuery"],
    "event": ["cuEventRecord", "cuEventSynchronize"],
    "event_query": ["cuEventQuery"],
}


@program(
    oracle=oracle.once,
    cases={"wait": [*oracle.WAITS, *oracle.RARE_WAITS], "on": ["ordinary"]},
    needs=PINNED,
    covers=lambda case: _COVERED.get(case["wait"], []),
)
@program(oracle=oracle.once, cases={"wait": oracle.WAITS, "on": ["special"]}, needs=SPECIAL_STREAMS)
def once(gpu: Gpu, data: Data, wait: str, on: str) -> Iterator[Any]:
    """A wait outlasts a slow kernel on default, blocking and non-blocking streams, or per-thread and priority ones."""
    x = pinned_copy(gpu, data.bits("x", N))
    for key, kind in enumerate(STREAMS[on]):
        lane = Lane(gpu, kind)
        done = waiter(lane, wait)
        lane.late_step(x, key)
        done()
        yield x.copy()


@program(oracle=oracle.last_work, cases={"work": ["download", "fill", "host_function"]}, needs=PINNED)
def last_work(gpu: Gpu, data: Data, work: str) -> Iterator[Any]:
    """Each wait also covers a copy, a fill or a host function that comes after the last kernel."""
    lane, source, landing = Lane(gpu), gpu.alloc(oracle.LANDING), gpu.pinned(oracle.LANDING)

    def fill_slowly(value: int) -> None:
        time.sleep(delay(gpu, 10) / 1e9)
        landing[-N:] = value

    call = lane.caller("host_function", fill_slowly)
    for wait in oracle.WAITS:
        value, done = word(data, wait), waiter(lane, wait)
        gpu.cu.cuMemsetD32(source, value, source.size)
        gpu.sync()
        lane.late_step(source[:1], 0)
        if work == "download":
            gpu.cu.cuMemcpyDtoHAsync(landing, source, source.nbytes, lane.stream)
        elif work == "fill":
            gpu.cu.cuMemsetD32Async(landing, value, landing.size, lane.stream)
        else:
            call(value)
        done()
        yield landing[-N:].copy()


@program(oracle=oracle.repeated, cases={"wait": oracle.WAITS, "rounds": [70]}, needs=PINNED)
@program(oracle=oracle.repeated, cases={"wait": ["context", "stream", "event"], "rounds": [5100]}, needs=HARDWARE)
@program(oracle=oracle.repeated, cases={"wait": oracle.WAITS, "rounds": [66_000]}, needs=HARDWARE, level="full")
def repeated(gpu: Gpu, data: Data, wait: str, rounds: int) -> Iterator[Any]:
    """Not one of many waits in a row returns early; the index of a wrong element is the round."""
    lane, x, seen = Lane(gpu), pinned_copy(gpu, np.array([word(data)], np.uint32)), poisoned(rounds, np.uint32)
    calls = 2 if "event" in wait else 1  # an event is recorded, then awaited
    launch, done = lane.stepper(x, 1, calls * short_delay(gpu)), waiter(lane, wait)
    for index in range(rounds):
        launch()
        done()
        seen[index] = x[0]
    yield seen


@program(oracle=oracle.polled, cases={"wait": ["stream_query", "event_query"]}, needs=HARDWARE)
def polled(gpu: Gpu, data: Data, wait: str) -> Iterator[Any]:
    """Not one of thousands of queries calls a running kernel finished."""
    lane, x = Lane(gpu), pinned_copy(gpu, data.bits("x", N))
    done = waiter(lane, wait)
    lane.stepper(x, 1, 12_000_000)()
    done()
    yield x.copy()


@program(oracle=oracle.whole_context, cases={"streams": [3, 70]}, needs=PINNED)
def whole_context(gpu: Gpu, data: Data, streams: int) -> Iterator[Any]:
    """cuCtxSynchronize waits for every stream, whichever of them is the late one."""
    x, lanes = pinned_copy(gpu, data.bits("x", streams)), [Lane(gpu) for _ in range(streams)]
    for late in oracle.late_ones(streams):
        for index, lane in enumerate(lanes):
            lane.stepper(x[index : index + 1], late, delay(gpu, streams + 10) if index == late else 0)()
        gpu.sync()
        yield x.copy()


@program(oracle=oracle.synchronous_copy, cases={"kind": ["null", "blocking"]}, needs=PINNED)
@program(oracle=oracle.synchronous_copy, cases={"kind": ["per_thread"]}, needs=HARDWARE)
def synchronous_copy(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """A copy or fill on the legacy stream comes after a blocking stream's kernel, and a download has landed."""
    lane, x, other = Lane(gpu, kind), gpu.upload(data.bits("x", N)), gpu.alloc(N)
    for landing in (poisoned(N, np.uint32), gpu.pinned(N)):
        lane.late_step(x, 1)
        gpu.cu.cuMemcpyDtoH(landing, x, x.nbytes)
        yield landing.copy()
    lane.late_step(x, 1)
    gpu.cu.cuMemcpyDtoD(other, x, x.nbytes)
    yield gpu.download(other)
    lane.late_step(x, 1)
    gpu.cu.cuMemcpyHtoD(x, data.bits("y", N), x.nbytes)
    gpu.sync()
    yield gpu.download(x)
    lane.late_step(x, 1)
    gpu.cu.cuMemsetD32(x, word(data), N)
    gpu.sync()
    yield gpu.download(x)


@program(oracle=oracle.legacy_waits, needs=PINNED)
def legacy_waits(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An event on the legacy stream comes after the work of a blocking stream."""
    x, blocking, legacy = pinned_copy(gpu, data.bits("x", N)), Lane(gpu, "blocking"), Lane(gpu, "null")
    for key, wait in enumerate(oracle.EVENT_WAITS):
        done = waiter(legacy, wait)
        blocking.late_step(x, key)
        done()
        yield x.copy()


@program(oracle=oracle.latest_record, needs=PINNED)
def latest_record(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An event that is recorded again, on another stream, stands for the later record alone."""
    x, first, second, event = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), Lane(gpu), gpu.event()
    second.late_step(x, 1)
    first.record(event)
    second.record(event)
    gpu.cu.cuEventSynchronize(event)
    yield x.copy()


@program(oracle=oracle.idle, needs=PINNED)
def idle(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A new event, an empty non-blocking stream and finished work count as done, though the legacy stream is busy."""
    x, lane, new, finished = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), gpu.event(), gpu.event()
    lane.record(finished)
    lane.sync()
    Lane(gpu, "null").late_step(x, 1, calls=30)
    yield from [gpu.code.cuStreamQuery(lane.stream), gpu.code.cuEventQuery(finished), gpu.code.cuEventQuery(new)]
    yield gpu.code.cuEventSynchronize(new)
    yield gpu.code.cuStreamWaitEvent(lane.stream, new, 0)


@program(
    oracle=oracle.called_back,
    cases={"how": ["host_function"], "on": ["ordinary"]},
    needs=PINNED,
    covers=["cuLaunchHostFunc"],
)
@program(
    oracle=oracle.called_back,
    cases={"how": ["callback"], "on": ["ordinary"]},
    needs=HARDWARE,
    covers=["cuStreamAddCallback"],
)
@program(
    oracle=oracle.called_back, cases={"how": ["host_function", "callback"], "on": ["special"]}, needs=SPECIAL_STREAMS
)
def called_back(gpu: Gpu, data: Data, how: str, on: str) -> Iterator[Any]:
    """A host function or callback runs once, after the kernel before it and before the kernel after it."""
    x = pinned_copy(gpu, data.bits("x", N))

    def add_slowly(amount: int) -> None:
        before = x.copy()
        time.sleep(delay(gpu, 10) / 1e9)
        x[:] = before + np.uint32(amount)

    for kind in STREAMS[on]:
        lane = Lane(gpu, kind)
        call = lane.caller(how, add_slowly)
        lane.late_step(x, 1)
        call(word(data, kind))
        lane.step(x, 2)
        lane.sync()
        yield x.copy()


def _within(milliseconds: float, least: float, most: float) -> str:
    least, most = 1000 * least, 1000 * most
    if least * (1 - _CLOCK_TOLERANCE) <= milliseconds <= most * (1 + _CLOCK_TOLERANCE):
        return oracle.IN_BOUNDS
    return f"cuEventElapsedTime gave {milliseconds:.6g} ms for what took between {least:.6g} and {most:.6g} ms"


@program(oracle=oracle.host_clock, cases={"kind": ["null", "non_blocking"], "ms": [4]}, covers=["cuEventElapsedTime"])
@program(oracle=oracle.host_clock, cases={"kind": ["non_blocking"], "ms": [4400]}, level="full")  # past 2^32 ns
def host_clock(gpu: Gpu, data: Data, kind: str, ms: int) -> Iterator[Any]:
    """The time between two events lies between what the host's clock shows inside and around them."""
    lane, start, end, pause = Lane(gpu, kind), gpu.event(), gpu.event(BLOCKING_SYNC), ms / 1000
    while True:
        before = time.perf_counter()
        lane.record(start)
        gpu.cu.cuEventSynchronize(start)
        began = time.perf_counter()
        time.sleep(pause)
        inside = time.perf_counter() - began
        lane.record(end)
        gpu.cu.cuEventSynchronize(end)
        around = time.perf_counter() - before
        verdict = _within(gpu.cu.cuEventElapsedTime(start, end), inside, around)
        # On a busy GPU the bounds lie far apart. A longer pause brings them close enough to show a factor of two.
        if verdict != oracle.IN_BOUNDS or around < 1.4 * inside or pause > 0.5:
            break
        pause *= 4
    yield verdict


@program(oracle=oracle.kernel_time, cases={"asked": [4200]}, needs=["libcuda"])
def kernel_time(gpu: Gpu, data: Data, asked: int) -> Iterator[Any]:
    """Events are stamped when the stream reaches them; their times add up, and stay the same however often asked."""
    lane, x, events, seconds = Lane(gpu), gpu.alloc(1), [gpu.event() for _ in range(3)], 0.002
    launch, elapsed = lane.stepper(x, 0, int(seconds * 1e9)), gpu.cu.cuEventElapsedTime
    gpu.sync()
    before = time.perf_counter()
    lane.record(events[0])
    for event in events[1:]:
        launch()
        lane.record(event)
    lane.sync()
    around = time.perf_counter() - before
    first, second = elapsed(*events[:2]), elapsed(*events[1:])
    yield _within(first, seconds, around - seconds)
    yield _within(second, seconds, around - seconds)
    yield _within(elapsed(events[0], events[2]), (first + second) / 1000, (first + second) / 1000)
    yield sum(elapsed(events[0], events[1]) != first for _ in range(asked))


@program(oracle=oracle.no_time, needs=PINNED)
def no_time(gpu: Gpu, data: Data) -> Iterator[Any]:
    """There is no time for an event that is unrecorded, untimed or not yet reached."""
    lane, x = Lane(gpu), pinned_copy(gpu, data.bits("x", 1))
    start, end, untimed = gpu.event(), gpu.event(), gpu.event(NO_TIMING)
    lane.record(start)
    lane.record(untimed)
    lane.sync()
    yield gpu.code.cuEventElapsedTime(start, end)
    yield gpu.code.cuEventElapsedTime(start, untimed)
    before = int(x[0])
    lane.late_step(x, 1, calls=30)
    lane.record(end)
    status = gpu.code.cuEventElapsedTime(start, end)
    # A launch may block until it is done, and then success is the truth.
    yield "CUDA_ERROR_NOT_READY" if status == "CUDA_SUCCESS" and x[0] != before else status
