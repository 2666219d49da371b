"""Streams, async copies and events. Each producer is held back, so lost ordering gives wrong data every time."""

from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import streams as oracle
from gpuvet.oracles.p2.streams import PRODUCERS, N


def _after(gpu: Gpu, stream: Any, earlier: Any, event: Any) -> None:
    gpu.cu.cuEventRecord(event, earlier)
    gpu.cu.cuStreamWaitEvent(stream, event, 0)


@program(oracle=oracle.chain, cases={"streams": [1, 2, 8]}, level="smoke")
def chain(gpu: Gpu, data: Data, streams: int) -> Iterator[Any]:
    """An upload, one step on each stream in turn, and a download."""
    source, result, x, step = gpu.pinned(N), gpu.pinned(N), gpu.alloc(N), gpu.kernels.step
    source[:] = data.bits("x", N)
    line, events = [gpu.stream() for _ in range(streams)], [gpu.event() for _ in range(streams)]
    gpu.sync()
    gpu.stall(line[0], calls=3 * streams + 2)
    gpu.cu.cuMemcpyHtoDAsync(x, source, x.nbytes, line[0])
    for index, stream in enumerate(line):
        if index:
            _after(gpu, stream, line[index - 1], events[index])
        step.cover(N, stream=stream)(x, x, index, N)
    gpu.cu.cuMemcpyDtoHAsync(result, x, x.nbytes, line[-1])
    gpu.cu.cuStreamSynchronize(line[-1])
    yield result


@program(oracle=oracle.join, cases={"late": range(PRODUCERS)}, level="smoke")
def join(gpu: Gpu, data: Data, late: int) -> Iterator[Any]:
    """One stream waits for three, of which each in turn is the late one."""
    total = PRODUCERS * N
    source, result, x, step = gpu.pinned(total), gpu.pinned(total), gpu.alloc(total), gpu.kernels.step
    source[:] = data.bits("x", total)
    consumer, done = gpu.stream(), gpu.event()
    producers = [(gpu.stream(), gpu.event()) for _ in range(PRODUCERS)]
    gpu.sync()
    gpu.stall(producers[late][0])
    for index, (stream, event) in enumerate(producers):
        part = x[index * N : (index + 1) * N]
        gpu.cu.cuMemcpyHtoDAsync(part, source[index * N :], part.nbytes, stream)
        step.cover(N, stream=stream)(part, part, index, N)
        _after(gpu, consumer, stream, event)
    step.cover(total, stream=consumer)(x, x, PRODUCERS, total)
    gpu.cu.cuMemcpyDtoHAsync(result, x, x.nbytes, consumer)
    gpu.cu.cuEventRecord(done, consumer)
    gpu.cu.cuEventSynchronize(done)
    yield result


@program(oracle=oracle.ping_pong, cases={"rounds": [1, 6]}, level="smoke")
def ping_pong(gpu: Gpu, data: Data, rounds: int) -> Iterator[Any]:
    """Two streams take turns through one event, so each wait must hold to the record that came before it."""
    x, copy, result = gpu.upload(data.bits("x", N)), gpu.alloc(N), gpu.pinned(N)
    ours, theirs, event, step = gpu.stream(), gpu.stream(), gpu.event(), gpu.kernels.step
    gpu.sync()
    for turn in range(2 * rounds):
        gpu.stall(ours, calls=8)
        gpu.cu.cuMemcpyDtoDAsync(copy, x, x.nbytes, ours)
        step.cover(N, stream=ours)(x, copy, turn, N)
        _after(gpu, theirs, ours, event)
        ours, theirs = theirs, ours
    gpu.cu.cuMemcpyDtoHAsync(result, x, x.nbytes, ours)
    gpu.cu.cuStreamSynchronize(ours)
    yield result
