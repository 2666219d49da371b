"""Order within and between streams: events, the legacy stream's implicit waits, host functions and memory values."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.ordering import streams as oracle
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

_VALUES = [*HARDWARE, "stream_values"]
_BATCH = 200  # host functions queued before a wait; a full queue would block the thread that they need


@program(oracle=oracle.event_wait, cases={"on": ["ordinary"]}, needs=PINNED, covers=["cuStreamWaitEvent"])
@program(oracle=oracle.event_wait, cases={"on": ["all"]}, needs=SPECIAL_STREAMS)
def event_wait(gpu: Gpu, data: Data, on: str) -> Iterator[Any]:
    """Each kind of stream waits for an event from each kind."""
    x = pinned_copy(gpu, data.bits("x", N))
    producers, consumers = ([Lane(gpu, kind) for kind in STREAMS[on]] for _ in range(2))
    event = gpu.event(NO_TIMING)
    for producer in producers:
        for consumer in consumers:
            producer.late_step(x, 1, calls=6)
            consumer.follow(producer, event)
            consumer.step(x, 2)
            consumer.sync()
            yield x.copy()


@program(oracle=oracle.held_back, cases={"by": ["stream", "event", "timed_event", "blocking_event"]}, needs=PINNED)
@program(oracle=oracle.held_back, cases={"by": ["legacy_first", "legacy_second", "legacy_between"]}, needs=PINNED)
@program(oracle=oracle.held_back, cases={"by": ["per_thread_first", "per_thread_second"]}, needs=HARDWARE)
@program(oracle=oracle.held_back, cases={"by": ["priority_first", "priority_second"]}, needs=SPECIAL_STREAMS)
@program(oracle=oracle.held_back, cases={"by": ["context_wait"]}, needs=HARDWARE, covers=["cuCtxWaitEvent"])
def held_back(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """A kernel, copy, fill or host function waits for a slow kernel, by stream order, an event or the legacy rule."""
    first, second = (Lane(gpu, kind) for kind in oracle.PAIRS.get(by, ("non_blocking", "non_blocking")))
    second = first if by == "stream" else second
    event = gpu.event({"timed_event": 0, "blocking_event": BLOCKING_SYNC}.get(by, NO_TIMING))
    x, other, host = gpu.alloc(N), gpu.alloc(N), gpu.pinned(N)
    for work in oracle.WORK:
        host[:] = data.bits("host", N)
        gpu.cu.cuMemcpyHtoD(x, data.bits("x", N), x.nbytes)
        gpu.sync()
        first.late_step(host if work == "host_function" else x, 1)
        if by.endswith("event"):
            second.follow(first, event)
        elif by == "legacy_between":
            gpu.cu.cuMemsetD32Async(other, 0, N, 0)
        elif by == "context_wait":
            first.record(event)
            gpu.cu.cuCtxWaitEvent(gpu.context, event)
        _queue(second, work, x, other, host)
        gpu.sync()
        yield host.copy() if work in ("download", "host_function") else gpu.download(other if work == "copy" else x)


def _queue(lane: Lane, work: str, x: Any, other: Any, host: Any) -> None:
    if work == "kernel":
        lane.step(x, 2)
    elif work == "upload":
        lane.cu.cuMemcpyHtoDAsync(x, host, x.nbytes, lane.stream)
    elif work == "download":
        lane.cu.cuMemcpyDtoHAsync(host, x, x.nbytes, lane.stream)
    elif work == "copy":
        lane.cu.cuMemcpyDtoDAsync(other, x, x.nbytes, lane.stream)
    elif work == "fill":
        lane.cu.cuMemsetD32Async(x, oracle.FILL, N, lane.stream)
    else:
        lane.host_step(host)


@program(oracle=oracle.relay, cases=[{"streams": 3, "events": 70, "hops": 330}], needs=PINNED)
@program(
    oracle=oracle.relay,
    cases=[{"streams": 2, "events": 1, "hops": 5100}, {"streams": 260, "events": 1100, "hops": 1100}],
    needs=HARDWARE,
)
@program(oracle=oracle.relay, cases=[{"streams": 1100, "events": 66_000, "hops": 66_000}], needs=HARDWARE, level="full")
def relay(gpu: Gpu, data: Data, streams: int, events: int, hops: int) -> Iterator[Any]:
    """A word passes from stream to stream through events, and the host waits only at the end."""
    x = pinned_copy(gpu, np.array([word(data)], np.uint32))
    lanes, batons = [Lane(gpu) for _ in range(streams)], [gpu.event(NO_TIMING) for _ in range(events)]
    launches = [lane.stepper(x, key, short_delay(gpu)) for key, lane in enumerate(lanes)]

    @functools.cache
    def calls(runner: int, baton: int) -> list[Callable[[], int]]:
        giver, taker = lanes[runner], lanes[(runner + 1) % streams]
        record = giver.prepare("cuEventRecord", batons[baton], giver.stream)
        return [launches[runner], record, taker.prepare("cuStreamWaitEvent", taker.stream, batons[baton], 0)]

    for hop in range(hops):
        for call in calls(hop % streams, hop % events):
            call()
    lanes[hops % streams].sync()
    yield x.copy()


@program(oracle=oracle.gather, cases={"streams": [40]}, needs=PINNED)
def gather(gpu: Gpu, data: Data, streams: int) -> Iterator[Any]:
    """One stream waits for many at once, and many wait for one event."""
    x, hub, event = pinned_copy(gpu, data.bits("x", streams)), Lane(gpu), gpu.event(NO_TIMING)
    lanes = [Lane(gpu) for _ in range(streams)]
    for late in (0, streams - 1):
        for index, lane in enumerate(lanes):
            lane.stepper(x[index : index + 1], 1, delay(gpu, 2 * streams) if index == late else 0)()
            hub.follow(lane, event)
        hub.late_step(x, 2, calls=2 * streams)
        hub.record(event)
        for index, lane in enumerate(lanes):
            gpu.cu.cuStreamWaitEvent(lane.stream, event, 0)
            lane.step(x[index : index + 1], 3)
        gpu.sync()
        yield x.copy()


@program(oracle=oracle.destroyed, needs=PINNED, covers=["cuStreamDestroy", "cuEventDestroy"])
def destroyed(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Work still runs, and a wait still holds, after its stream and its event are destroyed."""
    x, consumer, step = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), gpu.kernels.slow_step
    stream, event = gpu.cu.cuStreamCreate(1), gpu.cu.cuEventCreate(0)
    step.cover(N, stream=stream)(x, 1, N, delay(gpu, 30))
    step.cover(N, stream=stream)(x, 2, N, 0)
    gpu.cu.cuEventRecord(event, stream)
    gpu.cu.cuStreamWaitEvent(consumer.stream, event, 0)
    gpu.cu.cuEventDestroy(event)
    gpu.cu.cuStreamDestroy(stream)
    consumer.step(x, 3)
    consumer.sync()
    yield x.copy()


@program(
    oracle=oracle.properties,
    needs=SPECIAL_STREAMS,
    covers=[f"cuStream{verb}" for verb in ("Create", "CreateWithPriority", "GetFlags", "GetPriority", "GetCtx")],
)
def properties(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A stream keeps its flags, its context and its priority, which is clamped to the reported range."""
    least, greatest = gpu.cu.cuCtxGetStreamPriorityRange()
    yield greatest < least
    for flags in (0, 1):
        yield int(gpu.cu.cuStreamGetFlags(gpu.stream(flags)))
        for asked, kept in ((least, least), (greatest, greatest), (least + 1, least), (greatest - 1, greatest)):
            stream = gpu.cu.cuStreamCreateWithPriority(flags, asked)
            gpu.defer(gpu.cu.cuStreamDestroy, stream)
            yield gpu.cu.cuStreamGetPriority(stream) - kept
        yield int(gpu.cu.cuStreamGetFlags(stream))
        yield int(gpu.cu.cuStreamGetCtx(stream)) == int(gpu.context)


@program(oracle=oracle.calls_in_order, cases={"how": ["host_function"], "calls": [300]})
@program(oracle=oracle.calls_in_order, cases={"how": ["host_function"], "calls": [5100]}, needs=HARDWARE)
@program(oracle=oracle.calls_in_order, cases={"how": ["callback"], "calls": [1100]}, needs=HARDWARE)
@program(oracle=oracle.calls_in_order, cases={"how": ["callback"], "calls": [4200]}, needs=HARDWARE, level="full")
def calls_in_order(gpu: Gpu, data: Data, how: str, calls: int) -> Iterator[Any]:
    """Many host functions or callbacks run once each, in order, with the 64-bit value that each was given."""
    seen: list[int] = []
    lane = Lane(gpu)
    call = lane.caller(how, seen.append)
    for index, value in enumerate(data.bits("values", calls, np.uint64).tolist(), 1):
        call(value)
        if index % _BATCH == 0:
            lane.sync()
    lane.sync()
    yield np.array(seen, np.uint64)


@program(oracle=oracle.turns, cases={"rounds": [70]}, needs=PINNED)
@program(oracle=oracle.turns, cases={"rounds": [4200]}, needs=HARDWARE, level="full")
def turns(gpu: Gpu, data: Data, rounds: int) -> Iterator[Any]:
    """Kernels and host functions take turns on the same words."""
    lane, x = Lane(gpu), pinned_copy(gpu, data.bits("x", 2))
    launch = lane.stepper(x, 1, delay(gpu, 1))
    for index in range(1, rounds + 1):
        launch()
        lane.host_step(x)
        if index % _BATCH == 0:
            lane.sync()
    lane.sync()
    yield x.copy()


def _value_call(lane: Lane, verb: str, bits: int, batched: bool, address: int, value: int, flags: int) -> None:
    """cuStreamWriteValue or cuStreamWaitValue, or the same through cuStreamBatchMemOp."""
    if not batched:
        getattr(lane.cu, f"cuStream{verb.title()}Value{bits}")(lane.stream, address, value, flags)
        return
    operation = driver.CUstreamBatchMemOpParams()
    fields = getattr(operation, f"{verb}Value")
    fields.operation = getattr(driver.CUstreamBatchMemOpType, f"CU_STREAM_MEM_OP_{verb.upper()}_VALUE_{bits}")
    fields.address, fields.flags = address, flags
    setattr(fields, "value64" if bits == 64 else "value", value)
    lane.gpu.cu.cuStreamBatchMemOp(lane.handle, 1, [operation], 0)


@program(
    oracle=oracle.write_value,
    cases={"bits": [32, 64]},
    needs=_VALUES,
    covers=lambda case: [f"cuStreamWriteValue{case['bits']}", "cuStreamBatchMemOp"],
)
def write_value(gpu: Gpu, data: Data, bits: int) -> Iterator[Any]:
    """A stream writes a value of just that width, after the kernel before it and before the kernel after it."""
    x = gpu.upload(data.bits("x", N))
    gpu.sync()
    for kind, batched in oracle.VALUE_ROUTES:
        lane = Lane(gpu, kind)
        lane.late_step(x, 1)
        for index, value in enumerate(oracle.written(data, bits, kind, batched).tolist()):
            _value_call(lane, "write", bits, batched, x.ptr + (2 * index + 1) * bits // 8, value, 0)
        lane.step(x, 2)
        lane.sync()
        yield gpu.download(x)


@program(
    oracle=oracle.wait_value,
    cases={"test": ["GEQ", "EQ", "AND"], "bits": [32, 64]},
    needs=_VALUES,
    covers=lambda case: [f"cuStreamWaitValue{case['bits']}"],
)
@program(oracle=oracle.wait_value, cases={"test": ["NOR"], "bits": [32, 64]}, needs=[*_VALUES, "stream_wait_nor"])
def wait_value(gpu: Gpu, data: Data, test: str, bits: int) -> Iterator[Any]:
    """A stream waits until a word passes the test, starting from a value that the other tests would let through."""
    x, flag, producer = pinned_copy(gpu, data.bits("x", N)), gpu.pinned(1, f"u{bits // 8}"), Lane(gpu)
    closed, awaited, opened = oracle.gate(test, bits)
    flags = int(getattr(driver.CUstreamWaitValue_flags, f"CU_STREAM_WAIT_VALUE_{test}"))
    for kind, batched in oracle.VALUE_ROUTES:
        flag[0], consumer = closed, Lane(gpu, kind)
        # The write is queued first, so that a driver that runs streams one after the other cannot deadlock.
        producer.late_step(x, 1, calls=20)
        _value_call(producer, "write", bits, False, flag.ctypes.data, opened, 0)
        _value_call(consumer, "wait", bits, batched, flag.ctypes.data, awaited, flags)
        consumer.step(x, 2)
        producer.sync()
        written, flag[0] = int(flag[0]), opened  # a lost write must not leave the consumer waiting
        yield written
        waiter(consumer, "stream_query")()
        yield x.copy()
