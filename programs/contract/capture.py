"""A capture in progress: what it reports, how it is steered, and what it forbids to which thread."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.contract import capture as oracle
from gpuvet.oracles.contract.capture import MODES
from gpuvet.oracles.ordering.models import N
from gpuvet.programs.support import nodes
from gpuvet.programs.support.lanes import Lane, pinned_copy
from gpuvet.programs.support.nodes import GRAPHS, edge_data, instantiate, newest, replay, spell, step_node
from gpuvet.programs.support.pages import host_array

CAPTURES = [*GRAPHS, "edge_data"]
_MODES = {name: driver.CUstreamCaptureMode(number) for number, name in enumerate(MODES)}
_ADD, _REPLACE, _LAUNCH_ORDER, _EXTERNAL = 0, 1, 2, 1
_SLOW = 200_000  # nanoseconds


def _state(status: Any) -> str:
    return getattr(status, "name", str(status)).removeprefix("CU_STREAM_CAPTURE_STATUS_")


def _end(gpu: Gpu, stream: Any) -> tuple[str, bool]:
    """Ends a capture, whatever has become of it. Gives the status, and whether a graph came with it."""
    status, (graph,) = newest(gpu).attempt("cuStreamEndCapture", stream)
    if status == "CUDA_SUCCESS" and int(graph):
        gpu.cu.cuGraphDestroy(graph)
    return status, bool(int(graph))


class Watcher:
    """Asks about a capture, and gives names to the handles that it sees."""

    def __init__(self, lane: Lane, **known: Any) -> None:
        self.door = lane.gpu.via("cuGetProcAddress_v2", per_thread=lane.door.route.per_thread)
        self.stream, self.known, self.ids = lane.stream, known, set[int]()

    def look(self, new: str = "", stream: Any = None) -> str:
        """The state, the graph, and what the next node will follow. `new` names the node that was just captured."""
        status, number, graph, after, marks, count = self.door.cu.cuStreamGetCaptureInfo(stream or self.stream)
        if _state(status) != "ACTIVE":
            return _state(status)
        self.ids.add(int(number))
        self.known.setdefault("g", graph)
        if new:
            self.known[new] = after[0] if after else 0
        miscounted = "" if count == len(after or ()) else f":count:{count}"
        return f"ACTIVE:{spell(self.known, [graph])}:{spell(self.known, after or (), marks or ())}{miscounted}"


@program(
    oracle=oracle.followed,
    cases={"stream": ["non_blocking", "ptsz"]},
    needs=CAPTURES,
    covers=["cuStreamGetCaptureInfo", "cuStreamUpdateCaptureDependencies"],
)
def followed(gpu: Gpu, data: Data, stream: str) -> Iterator[Any]:
    """A capture reports its graph and its last nodes through a fork and a join, and takes a node added by hand."""
    x, lane, fork, event = pinned_copy(gpu, data.bits("x", N)), Lane(gpu, stream), Lane(gpu), gpu.event()
    aside, watcher = gpu.pinned(N), Watcher(lane)
    cu, look, known, by_hand = watcher.door.cu, watcher.look, watcher.known, step_node(gpu, x, 4, N, _SLOW)
    yield look()
    lane.cu.cuStreamBeginCapture(lane.stream, _MODES["global"])
    yield look()
    lane.stepper(x, 1, _SLOW)()
    yield look("a")
    fork.follow(lane, event)
    yield look(stream=fork.stream)
    fork.step(aside, 2)
    look("b", fork.stream)
    lane.stepper(x, 3, _SLOW)()
    look("c")
    lane.follow(fork, event)
    yield look()
    known["d"] = nodes.add(gpu, known["g"], by_hand, [known["c"]])
    cu.cuStreamUpdateCaptureDependencies(lane.stream, [known["d"]], None, 1, _REPLACE)
    yield look()
    cu.cuStreamUpdateCaptureDependencies(lane.stream, [known["b"]], [edge_data(_LAUNCH_ORDER)], 1, _ADD)
    yield look()
    lane.step(x, 5)
    look("e")
    cu.cuStreamUpdateCaptureDependencies(lane.stream, None, None, 0, _REPLACE)
    yield look()
    graph = nodes.owned(gpu, cu.cuStreamEndCapture(lane.stream))
    yield from (look(), spell(known, [graph]), nodes.spell_edges(gpu, graph, known))
    replay(lane, instantiate(gpu, graph))
    yield from (x, len(watcher.ids))
    lane.cu.cuStreamBeginCapture(lane.stream, _MODES["global"])
    look()
    replay(lane, instantiate(gpu, nodes.owned(gpu, cu.cuStreamEndCapture(lane.stream))))  # a graph may be empty
    yield len(watcher.ids)


@program(oracle=oracle.into_graph, needs=CAPTURES, covers=["cuStreamBeginCaptureToGraph"])
def into_graph(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A capture into a graph goes on from the nodes that it is given. A captured launch can be read and changed."""
    x, lane, graph = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), nodes.new_graph(gpu)
    a, b = (nodes.add(gpu, graph, step_node(gpu, words, 1, N, _SLOW)) for words in (x, gpu.pinned(N)))
    watcher, marks = Watcher(lane, a=a, b=b, g=graph), [edge_data(), edge_data(_LAUNCH_ORDER)]
    watcher.door.cu.cuStreamBeginCaptureToGraph(lane.stream, graph, [a, b], marks, 2, _MODES["global"])
    yield watcher.look()
    lane.step(x, 3)
    watcher.look("c")
    yield spell(watcher.known, [gpu.cu.cuStreamEndCapture(lane.stream)])
    yield nodes.spell_edges(gpu, graph, watcher.known)
    replay(lane, instantiate(gpu, graph))
    yield x.copy()
    params, key = gpu.cu.cuGraphKernelNodeGetParams(watcher.known["c"]), np.array([4], np.uint32)
    if not params.kernelParams:
        raise Wrong("cuGraphKernelNodeGetParams gives no kernelParams for a launch that was captured with them")
    pointers = host_array(params.kernelParams, 4, np.uint64).copy()  # the others still point into the node
    pointers[1], params.kernelParams = key.ctypes.data, pointers.ctypes.data
    gpu.cu.cuGraphKernelNodeSetParams(watcher.known["c"], params)
    replay(lane, instantiate(gpu, graph))
    yield x


def _exchange(gpu: Gpu, mode: str) -> str:
    return MODES[int(gpu.cu.cuThreadExchangeStreamCaptureMode(_MODES[mode]))]


def _on_new_thread(gpu: Gpu, job: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as thread:
        thread.submit(gpu.cu.cuCtxSetCurrent, gpu.context).result()
        return thread.submit(job).result()


@program(
    oracle=oracle.modes,
    cases={"begun_by": ["begin", "begin_to_graph"], "caller": ["same_thread", "other_thread"]},
    needs=CAPTURES,
    covers=["cuThreadExchangeStreamCaptureMode"],
)
def modes(gpu: Gpu, data: Data, begun_by: str, caller: str) -> Iterator[Any]:
    """The capture's mode and the calling thread's decide together whether an allocation is allowed."""
    stream = gpu.stream()

    def allocate(mode: str) -> tuple[str, str]:
        before = _exchange(gpu, mode)
        status, (address,) = gpu.door.attempt("cuMemAlloc", 4 * N)
        if status == "CUDA_SUCCESS":
            gpu.defer(gpu.cu.cuMemFree, address)
        return f"{before}+{_exchange(gpu, 'global')}", status

    for capture, thread in oracle.PAIRS:
        if begun_by == "begin":
            gpu.cu.cuStreamBeginCapture(stream, _MODES[capture])
        else:  # the graph is destroyed with the capture
            newest(gpu).cu.cuStreamBeginCaptureToGraph(stream, gpu.cu.cuGraphCreate(0), None, None, 0, _MODES[capture])
        seen = allocate(thread) if caller == "same_thread" else _on_new_thread(gpu, partial(allocate, thread))
        state = _state(gpu.cu.cuStreamIsCapturing(stream))
        _end(gpu, stream)
        yield from (*seen, state)


@program(oracle=oracle.threads, needs=CAPTURES)
def threads(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each thread has a mode of its own, and only a relaxed capture may be ended by another."""
    _exchange(gpu, "relaxed")
    yield from (_on_new_thread(gpu, partial(_exchange, gpu, "thread_local")), _exchange(gpu, "global"))
    for mode in _MODES.values():
        gpu.cu.cuStreamBeginCapture(stream := gpu.stream(), mode)
        status = _on_new_thread(gpu, partial(_end, gpu, stream))[0]
        _end(gpu, stream)
        yield status


@program(oracle=oracle.intrusions, needs=CAPTURES)
def intrusions(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Even a relaxed capture refuses what conflicts with it. One that is spoiled says so, and gives no graph."""
    x, lane, other, code = gpu.pinned(N), Lane(gpu, "blocking"), Lane(gpu), newest(gpu).code
    inside, outside, relaxed = gpu.event(), gpu.event(), _MODES["relaxed"]
    calls: dict[str, Callable[[], str]] = {
        "query_legacy_capture": lambda: code.cuStreamIsCapturing(0),
        "legacy_capture_info": lambda: code.cuStreamGetCaptureInfo(0),
        "query_stream": lambda: code.cuStreamQuery(lane.stream),
        "synchronise_context": gpu.code.cuCtxSynchronize,
        "query_captured_event": lambda: code.cuEventQuery(inside),
        "synchronise_captured_event": lambda: code.cuEventSynchronize(inside),
        "wait_for_uncaptured_event": lambda: code.cuStreamWaitEvent(lane.stream, outside, 0),
        "wait_for_another_capture": lambda: code.cuStreamWaitEvent(lane.stream, outside, 0),
        "end_on_a_fork": lambda: code.cuStreamEndCapture(other.stream),
    }
    for name in oracle.INTRUSIONS:
        if name == "wait_for_another_capture":
            gpu.cu.cuStreamBeginCapture(other.stream, relaxed)
        other.step(x, 1)
        other.record(outside)
        gpu.cu.cuStreamBeginCapture(lane.stream, relaxed)
        lane.step(x, 2)
        lane.record(inside)
        if name == "end_on_a_fork":
            gpu.cu.cuStreamWaitEvent(other.stream, inside, 0)
        seen = calls[name](), _state(gpu.cu.cuStreamIsCapturing(lane.stream)), _end(gpu, lane.stream)[1]
        _end(gpu, other.stream)
        yield from seen


@program(oracle=oracle.misplaced, needs=CAPTURES)
def misplaced(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Calls that need a capture are refused without one. None begins on the legacy stream, or within another."""
    stream, code = gpu.stream(), newest(gpu).code
    yield code.cuStreamUpdateCaptureDependencies(stream, None, None, 0, _REPLACE)
    yield code.cuStreamBeginCapture(driver.CU_STREAM_LEGACY, _MODES["global"])
    yield from (code.cuStreamEndCapture(stream), code.cuEventRecordWithFlags(gpu.event(), stream, _EXTERNAL))
    gpu.cu.cuStreamBeginCapture(stream, _MODES["global"])
    yield code.cuStreamBeginCapture(stream, _MODES["global"])
    _end(gpu, stream)
