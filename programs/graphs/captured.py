"""Graphs made by stream capture, and what launching a graph promises."""

import time
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.graphs import captured as oracle
from gpuvet.oracles.graphs.pipeline import NODES, parents, recipe
from gpuvet.oracles.launches.launch import COOPERATIVE_ENTRIES, ENTRIES, THREADS
from gpuvet.oracles.ordering.models import STREAMS, N
from gpuvet.programs.support import entries
from gpuvet.programs.support.lanes import NO_TIMING, Lane, delay, pinned_copy, waiter
from gpuvet.programs.support.nodes import GRAPHS, Pipeline, instantiate, owned, replay

_EXTERNAL = 1  # CU_EVENT_RECORD_EXTERNAL and CU_EVENT_WAIT_EXTERNAL


def _mode(name: str) -> Any:
    return getattr(driver.CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{name.upper()}")


def _begin(lane: Lane, mode: str = "global") -> None:
    _ = lane.gpu.kernels, lane.gpu.call_seconds  # both call the driver in ways that a capture forbids
    lane.cu.cuStreamBeginCapture(lane.stream, _mode(mode))


def _end(lane: Lane) -> Any:
    return owned(lane.gpu, lane.gpu.cu.cuStreamEndCapture(lane.handle))


def _status(lane: Lane) -> str:
    return lane.gpu.cu.cuStreamIsCapturing(lane.handle).name.removeprefix("CU_STREAM_CAPTURE_STATUS_")


def _two_steps(lane: Lane, x: Any, nanoseconds: int) -> Any:
    _begin(lane)
    lane.stepper(x, 1, nanoseconds)()
    lane.step(x, 2)
    return _end(lane)


@program(
    oracle=oracle.pipeline,
    cases={"stream": ["non_blocking"], "mode": ["global", "relaxed"]},
    needs=GRAPHS,
    covers=["cuStreamBeginCapture", "cuStreamEndCapture", "cuStreamIsCapturing", "cuGraphUpload"],
)
@program(oracle=oracle.pipeline, cases={"stream": ["blocking", "ptsz"], "mode": ["thread_local"]}, needs=GRAPHS)
def pipeline(gpu: Gpu, data: Data, stream: str, mode: str) -> Iterator[Any]:
    """Captured copies, kernel, fill and host function do nothing until the graph is launched, then run each time."""
    work, lane = Pipeline(gpu, data), Lane(gpu, stream)
    _begin(lane, mode)
    work.queue(lane, recipe(data))
    yield _status(lane)
    graph = _end(lane)
    yield _status(lane)
    executable = instantiate(gpu, graph)
    gpu.cu.cuGraphUpload(executable, lane.handle)
    gpu.sync()
    yield work.host.copy()
    yield gpu.download(work.device)
    for times in oracle.REPLAYS:
        replay(lane, executable, times)
        yield work.host.copy()


@program(oracle=oracle.entry_points, cases={"cooperative": [False]}, needs=GRAPHS)
@program(oracle=oracle.entry_points, cases={"cooperative": [True]}, needs=[*GRAPHS, "cooperative"])
def entry_points(gpu: Gpu, data: Data, cooperative: bool) -> Iterator[Any]:
    """A launch through any entry point is captured, with its arguments and shape, and not run."""
    x = gpu.upload(data.bits("x", THREADS))
    gpu.sync()
    for kind in oracle.ENTRY_STREAMS:
        lane = Lane(gpu, kind)
        for entry in COOPERATIVE_ENTRIES if cooperative else ENTRIES:
            _begin(lane)
            entries.survey(lane, entry, data, x)
            replay(lane, instantiate(gpu, _end(lane)), 2)
            yield gpu.download(x)


@program(oracle=oracle.forks, cases={"streams": [2, 7]}, needs=GRAPHS)
def forks(gpu: Gpu, data: Data, streams: int) -> Iterator[Any]:
    """A capture that forks and joins through events keeps every dependency."""
    x, lanes = gpu.upload(data.bits("x", NODES)), [Lane(gpu) for _ in range(streams)]
    done, link = [gpu.event(NO_TIMING) for _ in range(NODES)], gpu.event(NO_TIMING)
    gpu.sync()
    _begin(lanes[0])
    for lane in lanes[1:]:
        lane.follow(lanes[0], link)
    for node, earlier in enumerate(parents(data)):
        lane = lanes[node % streams]
        for parent in earlier:
            gpu.cu.cuStreamWaitEvent(lane.stream, done[parent], 0)
        mask = sum(1 << parent for parent in earlier)
        gpu.kernels.combine.grid(1, 1, stream=lane.stream)(x.ptr, node, mask, 20_000 * (1 + node % streams))
        lane.record(done[node])
    for lane in lanes[1:]:
        lanes[0].follow(lane, link)
    executable = instantiate(gpu, _end(lanes[0]))
    for _ in range(2):
        replay(lanes[0], executable)
        yield gpu.download(x)


@program(oracle=oracle.replays, cases={"times": [5100]}, needs=GRAPHS)
@program(oracle=oracle.replays, cases={"times": [66_000]}, needs=GRAPHS, level="full")
def replays(gpu: Gpu, data: Data, times: int) -> Iterator[Any]:
    """Thousands of launches of one graph each run once, and are timed."""
    lane, x = Lane(gpu), gpu.upload(data.bits("x", 1))
    gpu.sync()
    executable, samples = instantiate(gpu, _two_steps(lane, x, 0)), []
    launch = lane.prepare("cuGraphLaunch", executable, lane.stream)
    for _ in range(times // oracle.TIMED):
        start = time.perf_counter()
        for _ in range(oracle.TIMED):
            launch()
        samples.append(1e6 * (time.perf_counter() - start) / oracle.TIMED)
    lane.sync()
    gpu.metric("graph_launch", samples[1:], "us")  # the first is the warm-up
    yield gpu.download(x)


@program(oracle=oracle.long_capture, cases={"length": [1100]}, needs=GRAPHS)
def long_capture(gpu: Gpu, data: Data, length: int) -> Iterator[Any]:
    """No launch of a long capture is lost or repeated."""
    lane, x = Lane(gpu), gpu.upload(data.bits("x", 1))
    gpu.sync()
    _begin(lane)
    launch = lane.stepper(x, 1)
    for _ in range(length):
        launch()
    replay(lane, instantiate(gpu, _end(lane)))
    yield gpu.download(x)


@program(oracle=oracle.in_stream, needs=[*GRAPHS, "stream_priorities"], covers=["cuGraphLaunch"])
def in_stream(gpu: Gpu, data: Data) -> Iterator[Any]:
    """On every kind of stream a graph runs after the work before it, and before the work after it."""
    x = pinned_copy(gpu, data.bits("x", N))
    executable = instantiate(gpu, _two_steps(Lane(gpu), x, delay(gpu, 5)))
    for kind in STREAMS["all"]:
        lane = Lane(gpu, kind)
        lane.late_step(x, 0, calls=20)
        lane.cu.cuGraphLaunch(executable, lane.stream)
        lane.step(x, 3)
        lane.sync()
        yield x.copy()


@program(oracle=oracle.awaited, needs=GRAPHS)
def awaited(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Every wait covers a graph; launches of one graph on two streams do not overlap; destroying it stops neither."""
    x, lane, other = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), Lane(gpu)
    executable = gpu.cu.cuGraphInstantiate(_two_steps(lane, x, delay(gpu, 10)), 0)
    for wait in oracle.WAITS:
        done = waiter(lane, wait)
        gpu.cu.cuGraphLaunch(executable, lane.stream)
        done()
        yield x.copy()
    for each in (lane, other):
        gpu.cu.cuGraphLaunch(executable, each.stream)
    gpu.cu.cuGraphExecDestroy(executable)
    gpu.sync()
    yield x.copy()


@program(oracle=oracle.recaptured, needs=GRAPHS)
def recaptured(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A second capture with other settings updates the whole executable; one of another shape is refused."""
    work, lane, graphs = Pipeline(gpu, data), Lane(gpu), []
    for second in (False, True):
        _begin(lane)
        work.queue(lane, recipe(data, second))
        graphs.append(_end(lane))
    executable = instantiate(gpu, graphs[0])
    for graph in (graphs[1], graphs[0]):
        gpu.cu.cuGraphExecUpdate(executable, graph)
        replay(lane, executable)
        yield work.host.copy()
    yield gpu.code.cuGraphExecUpdate(executable, _two_steps(lane, work.device, 0))
    replay(lane, executable)
    yield work.host.copy()


@program(oracle=oracle.external_events, needs=GRAPHS, covers=["cuEventRecordWithFlags"])
def external_events(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Events captured as external order each launch of the graph against streams outside it."""
    x, lane, before, after = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), Lane(gpu), Lane(gpu)
    ready, done = gpu.event(), gpu.event()
    _begin(lane)
    gpu.cu.cuStreamWaitEvent(lane.stream, ready, _EXTERNAL)
    lane.late_step(x, 2)
    gpu.cu.cuEventRecordWithFlags(done, lane.stream, _EXTERNAL)
    executable = instantiate(gpu, _end(lane))
    for _ in range(2):
        before.late_step(x, 1, calls=30)
        before.record(ready)
        gpu.cu.cuGraphLaunch(executable, lane.stream)
        gpu.cu.cuStreamWaitEvent(after.stream, done, 0)
        after.step(x, 3)
        after.sync()
        yield x.copy()


@program(oracle=oracle.allocation, needs=[*GRAPHS, "pools"])
def allocation(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A captured cuMemAllocAsync and cuMemFreeAsync give each launch memory to work in."""
    x, lane = pinned_copy(gpu, data.bits("x", N)), Lane(gpu)
    gpu.defer(gpu.cu.cuDeviceGraphMemTrim, gpu.device)
    _begin(lane)
    scratch = gpu.cu.cuMemAllocAsync(x.nbytes, lane.stream)
    gpu.cu.cuMemcpyHtoDAsync(scratch, x, x.nbytes, lane.stream)
    gpu.kernels.slow_step.cover(N, stream=lane.stream)(scratch, 1, N, 0)
    gpu.cu.cuMemcpyDtoHAsync(x, scratch, x.nbytes, lane.stream)
    gpu.cu.cuMemFreeAsync(scratch, lane.stream)
    replay(lane, instantiate(gpu, _end(lane)), 3)
    yield x.copy()


@program(oracle=oracle.beside_capture, needs=GRAPHS)
def beside_capture(gpu: Gpu, data: Data) -> Iterator[Any]:
    """While a non-blocking stream is captured, the legacy stream and others run their work and stay out of it."""
    x, lane = pinned_copy(gpu, data.bits("x", N)), Lane(gpu)
    others = [Lane(gpu, kind) for kind in ("null", "blocking")]
    _begin(lane, "relaxed")
    lane.step(x, 3)
    lane.host_step(x)  # through the bindings, which is safe for a graph that is launched only once
    for key, other in enumerate(others, 1):
        other.step(x, key)
        other.sync()
        yield _status(other)
    graph = _end(lane)
    yield x.copy()
    replay(lane, instantiate(gpu, graph))
    yield x.copy()


@program(oracle=oracle.spoiled, cases={"by": oracle.SPOILERS}, needs=GRAPHS)
def spoiled(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """A call that a capture forbids is refused; the capture gives no graph and runs nothing; the stream recovers."""
    x, lane, fork, event = pinned_copy(gpu, data.bits("x", N)), Lane(gpu, "blocking"), Lane(gpu), gpu.event()
    _begin(lane)
    lane.step(x, 1)
    if by == "synchronise":
        yield gpu.code.cuStreamSynchronize(lane.stream)
    elif by == "legacy_stream":
        yield gpu.kernels.slow_step.attempt(1, N, x, 3, N, 0)
    else:
        fork.follow(lane, event)
        fork.step(x, 3)
    yield gpu.code.cuStreamEndCapture(lane.stream)
    yield _status(lane)
    lane.step(x, 2)
    gpu.sync()
    yield x.copy()
