"""Graphs built node by node: every kind of node, updates, clones and child graphs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.graphs import built as oracle
from gpuvet.oracles.graphs.pipeline import CHANGEABLE, NODES, parents, recipe
from gpuvet.oracles.launches import launch as survey
from gpuvet.oracles.ordering.models import N, word
from gpuvet.programs.support import nodes
from gpuvet.programs.support.lanes import Lane, delay, pinned_copy
from gpuvet.programs.support.nodes import GRAPHS, Pipeline, add, add_chain, instantiate, new_graph, replay, step_node

ONE = (1, 1, 1)
_FLAGS = driver.CUgraphInstantiate_flags


@program(oracle=oracle.pipeline, cases={"made_by": ["flags", "params"]}, needs=GRAPHS, covers=["cuGraphCreate"])
def pipeline(gpu: Gpu, data: Data, made_by: str) -> Iterator[Any]:
    """A graph of copy, kernel, fill and host nodes reports its nodes, and its executable outlives it."""
    work, lane, graph = Pipeline(gpu, data), Lane(gpu), gpu.cu.cuGraphCreate(0)
    made = work.build(graph, recipe(data))
    yield from (gpu.cu.cuGraphGetNodes(graph)[-1], gpu.cu.cuGraphGetRootNodes(graph)[-1])
    yield gpu.cu.cuGraphGetEdges(graph)[-1]
    yield from (gpu.cu.cuGraphNodeGetType(node).name for node in made.values())
    if made_by == "flags":
        executable = instantiate(gpu, graph)
    else:
        params = driver.CUDA_GRAPH_INSTANTIATE_PARAMS()
        params.flags, params.hUploadStream = int(_FLAGS.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD), lane.stream
        executable = gpu.cu.cuGraphInstantiateWithParams(graph, params)
        gpu.defer(gpu.cu.cuGraphExecDestroy, executable)
    gpu.cu.cuGraphDestroy(graph)
    replay(lane, executable, oracle.REPLAYS[made_by])
    yield work.host.copy()


@program(oracle=oracle.dependencies, cases={"edges": ["with_node", "added_later", "through_empty"]}, needs=GRAPHS)
def dependencies(gpu: Gpu, data: Data, edges: str) -> Iterator[Any]:
    """Every node of a seeded graph runs once, after all of its parents."""
    x, graph, family = gpu.upload(data.bits("x", NODES)), new_graph(gpu), parents(data)
    made: dict[int, Any] = {}
    # Children first where the edges come later, so that running nodes in the order of their creation is wrong.
    for node in reversed(range(NODES)) if edges == "added_later" else range(NODES):
        mask, after = sum(1 << parent for parent in family[node]), []
        if edges != "added_later":
            after = [made[parent] for parent in family[node]]
        if edges == "through_empty" and after:
            after = [gpu.cu.cuGraphAddEmptyNode(graph, after, len(after))]
        params = nodes.kernel_node(gpu, gpu.kernels.combine, ONE, ONE, x, node, mask, 20_000 * (1 + node % 3))
        made[node] = add(gpu, graph, params, after)
    if edges == "added_later":
        sources = [made[parent] for earlier in family for parent in earlier]
        targets = [made[node] for node, earlier in enumerate(family) for _ in earlier]
        edge_data = [None] if driver.CUDA_VERSION >= 13000 else []
        gpu.cu.cuGraphAddDependencies(graph, sources, targets, *edge_data, len(sources))
    replay(Lane(gpu, "null"), instantiate(gpu, graph), 2)
    yield gpu.download(x)


@program(oracle=oracle.long_chain, cases={"length": [1100]}, needs=GRAPHS)
@program(oracle=oracle.long_chain, cases={"length": [66_000]}, needs=GRAPHS, level="full")
def long_chain(gpu: Gpu, data: Data, length: int) -> Iterator[Any]:
    """No node of a long chain is lost, repeated or moved."""
    x, graph = gpu.upload(np.array([word(data)], np.uint32)), new_graph(gpu)
    add_chain(gpu, graph, [step_node(gpu, x, key, 1) for key in range(length)])
    replay(Lane(gpu, "null"), instantiate(gpu, graph))
    yield gpu.download(x)


@program(oracle=oracle.shaped_nodes, needs=GRAPHS)
def shaped_nodes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Kernel nodes keep their shape; pitched fills of each width and a 3D copy touch only their own bytes."""
    lane, (_, height, pitch) = Lane(gpu, "null"), oracle.VOLUME
    x, volume = gpu.upload(data.bits("x", survey.THREADS)), gpu.upload(data.bits("volume", oracle.VOLUME, np.uint8))
    source = gpu.upload(data.bits("source", oracle.SOURCE, np.uint8))
    kernel = nodes.kernel_node(gpu, gpu.kernels.survey, survey.GRID, survey.BLOCK, x, *survey.survey_arguments(data))
    kernel.sharedMemBytes = survey.SHARED
    chain = [kernel]
    for layer, element in enumerate(oracle.ELEMENTS):
        start, value = volume.ptr + (layer * height + 1) * pitch + element, word(data) % 256**element
        chain.append(nodes.fill_node(start, value, oracle.FILL_WIDTH, element, height - 2, pitch))
    copy = nodes.copy_node(volume.ptr, source.ptr, oracle.BOX[2])
    copy.Depth, copy.Height = oracle.BOX[:2]
    copy.srcHeight, copy.srcPitch, copy.dstHeight, copy.dstPitch = *oracle.SOURCE[1:], height, pitch
    copy.srcZ, copy.srcY, copy.srcXInBytes = oracle.FROM
    copy.dstZ, copy.dstY, copy.dstXInBytes = oracle.TO
    for params in [*chain, copy]:
        graph = new_graph(gpu)
        add(gpu, graph, params)
        replay(lane, instantiate(gpu, graph))
        yield gpu.download(x if params is kernel else volume)


@program(oracle=oracle.large_nodes, cases={"size": [65_537, 2_097_155]}, needs=GRAPHS)
def large_nodes(gpu: Gpu, data: Data, size: int) -> Iterator[Any]:
    """Copy and fill nodes move every byte of a large, odd size."""
    host, graph = pinned_copy(gpu, data.bits("x", size, np.uint8)), new_graph(gpu)
    first, second, result = gpu.alloc(size, np.uint8), gpu.alloc(size, np.uint8), gpu.pinned(size, np.uint8)
    chain = [
        nodes.copy_node(first.ptr, host.ctypes.data, size, host="src"),
        nodes.copy_node(second.ptr, first.ptr, size),
        nodes.copy_node(result.ctypes.data, second.ptr, size, host="dst"),
        nodes.fill_node(first.ptr, oracle.BYTE, size, element=1),
    ]
    add_chain(gpu, graph, chain)
    replay(Lane(gpu, "null"), instantiate(gpu, graph))
    yield result
    yield np.count_nonzero(gpu.download(first) != oracle.BYTE)


@program(oracle=oracle.update, cases={"route": ["node", "whole", "instantiate"]}, needs=GRAPHS)
def update(gpu: Gpu, data: Data, route: str) -> Iterator[Any]:
    """Changing a kernel, fill, copy or host node affects the next launch, and not the one that is still queued."""
    work, lane, graph, spare = Pipeline(gpu, data), Lane(gpu), new_graph(gpu), gpu.pinned(1)
    made, changed = work.build(graph, recipe(data)), work.nodes(recipe(data, second=True))
    executable = instantiate(gpu, graph)
    for kind in CHANGEABLE:
        if route != "node":
            nodes.set_in_graph(gpu, made[kind], changed[kind])  # which alone must not reach the executable
        lane.late_step(spare, 0, calls=20)
        gpu.cu.cuGraphLaunch(executable, lane.stream)
        if route == "node":
            nodes.set_in_executable(gpu, executable, made[kind], changed[kind])
        elif route == "whole":
            gpu.cu.cuGraphExecUpdate(executable, graph)
        else:
            executable = instantiate(gpu, graph)
        replay(lane, executable)
        yield work.host.copy()


@program(oracle=oracle.many_updates, cases={"route": ["node", "whole"], "times": [1100]}, needs=GRAPHS)
def many_updates(gpu: Gpu, data: Data, route: str, times: int) -> Iterator[Any]:
    """Updates and launches alternate with no wait, and each launch has the arguments of its own update."""
    lane, graph, x = Lane(gpu, "null"), new_graph(gpu), gpu.upload(np.array([word(data)], np.uint32))
    params, values = step_node(gpu, x, 0, 1), np.array([x.ptr, 0, 1, 0], np.uint64)
    node = add(gpu, graph, params)
    executable, table = instantiate(gpu, graph), np.array([values[at:].ctypes.data for at in range(4)], np.uint64)
    params.kernelParams = table.ctypes.data
    for key in range(1, times + 1):
        values[1] = key
        if route == "node":
            nodes.set_in_executable(gpu, executable, node, params)
        else:
            nodes.set_in_graph(gpu, node, params)
            gpu.cu.cuGraphExecUpdate(executable, graph)
        gpu.cu.cuGraphLaunch(executable, lane.stream)
    yield gpu.download(x)


@program(oracle=oracle.disabled, needs=GRAPHS, covers=["cuGraphNodeSetEnabled", "cuGraphNodeGetEnabled"])
def disabled(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A disabled kernel, fill or copy node does nothing until it is enabled again, and the other nodes still run."""
    lane, graph, start = Lane(gpu, "null"), new_graph(gpu), data.bits("x", (4, N))
    x = gpu.alloc(start.shape)
    # No edges: NVIDIA's driver 580 gives stale data to the node that follows a disabled fill.
    work = [step_node(gpu, x, 1, N), nodes.fill_node(x[N:].ptr, word(data), N)]
    work.append(nodes.copy_node(x[2 * N :].ptr, x[3 * N :].ptr, 4 * N))
    made = [add(gpu, graph, params) for params in work]
    executable = instantiate(gpu, graph)
    for node in made:
        for enabled in (0, 1):
            gpu.cu.cuMemcpyHtoD(x, start, x.nbytes)
            gpu.cu.cuGraphNodeSetEnabled(executable, node, enabled)
            yield gpu.cu.cuGraphNodeGetEnabled(executable, node)
            replay(lane, executable)
            yield gpu.download(x)


@program(oracle=oracle.clone, needs=GRAPHS, covers=["cuGraphClone", "cuGraphNodeFindInClone"])
def clone(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A clone does the same work; changing it, or destroying a node of it, leaves the original alone."""
    work, lane, graph = Pipeline(gpu, data), Lane(gpu), new_graph(gpu)
    made, copy = work.build(graph, recipe(data)), nodes.owned(gpu, gpu.cu.cuGraphClone(graph))
    replay(lane, instantiate(gpu, copy))
    yield work.host.copy()
    for kind, params in work.nodes(recipe(data, second=True)).items():
        nodes.set_in_graph(gpu, gpu.cu.cuGraphNodeFindInClone(made[kind], copy), params)
    replay(lane, instantiate(gpu, copy))
    yield work.host.copy()
    gpu.cu.cuGraphDestroyNode(gpu.cu.cuGraphNodeFindInClone(made["host"], copy))
    for each in (copy, graph):
        replay(lane, instantiate(gpu, each))
        yield work.host.copy()


@program(oracle=oracle.children, needs=GRAPHS)
def children(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Child graphs run whole between their neighbours, nest, are copies of what was given, and can be replaced."""
    work, lane, (inner, middle, outer) = Pipeline(gpu, data), Lane(gpu), (new_graph(gpu) for _ in range(3))
    made = work.build(inner, recipe(data))
    gpu.cu.cuGraphAddChildGraphNode(middle, None, 0, inner)
    first = add(gpu, outer, step_node(gpu, work.host, 1, work.host.size, delay(gpu, 10)))
    nested = gpu.cu.cuGraphAddChildGraphNode(outer, [first], 1, middle)
    direct = gpu.cu.cuGraphAddChildGraphNode(outer, [nested], 1, inner)
    add(gpu, outer, step_node(gpu, work.host, 2, work.host.size), [direct])
    for kind, params in work.nodes(recipe(data, second=True)).items():
        nodes.set_in_graph(gpu, made[kind], params)
    executable = instantiate(gpu, outer)
    replay(lane, executable)
    yield work.host.copy()
    gpu.cu.cuGraphExecChildGraphNodeSetParams(executable, direct, inner)
    replay(lane, executable)
    yield work.host.copy()


@program(oracle=oracle.event_nodes, needs=GRAPHS)
def event_nodes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A wait node holds the graph back and a record node holds the host back, also after their events are replaced."""
    x, lane, outside, graph = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), Lane(gpu), new_graph(gpu)
    ready, done = gpu.event(), gpu.event()
    wait = gpu.cu.cuGraphAddEventWaitNode(graph, None, 0, ready)
    kernel = add(gpu, graph, step_node(gpu, x, 2, N, delay(gpu, 10)), [wait])
    record = gpu.cu.cuGraphAddEventRecordNode(graph, [kernel], 1, done)
    executable = instantiate(gpu, graph)
    for replaced in oracle.EVENTS_REPLACED:
        if replaced:
            ready, done = gpu.event(), gpu.event()
            gpu.cu.cuGraphExecEventWaitNodeSetEvent(executable, wait, ready)
            gpu.cu.cuGraphExecEventRecordNodeSetEvent(executable, record, done)
        outside.late_step(x, 1, calls=30)
        outside.record(ready)
        gpu.cu.cuGraphLaunch(executable, lane.stream)
        gpu.cu.cuEventSynchronize(done)
        yield x.copy()


@program(oracle=oracle.memory_nodes, cases={"freed_by": ["node", "host", "relaunch"]}, needs=[*GRAPHS, "pools"])
def memory_nodes(gpu: Gpu, data: Data, freed_by: str) -> Iterator[Any]:
    """Allocation nodes give separate memory that lasts until it is freed, and trimming then returns all of it."""
    x, lane, graph = pinned_copy(gpu, data.bits("x", (2, N))), Lane(gpu), gpu.cu.cuGraphCreate(0)
    (first, low), (second, high) = (nodes.add_allocation(gpu, graph, size) for size in oracle.ALLOCATED)
    places = [low, high + oracle.ALLOCATED[1] - 4 * N]  # the start of one and the end of the other
    chain = [nodes.copy_node(at, row.ctypes.data, 4 * N, host="src") for at, row in zip(places, x, strict=True)]
    chain += [nodes.fill_node(high, 0, N), *(step_node(gpu, at, 1, N) for at in places)]
    chain += [nodes.copy_node(row.ctypes.data, at, 4 * N, host="dst") for at, row in zip(places, x, strict=True)]
    last = add_chain(gpu, graph, chain, [first, second])[-1]
    for address in (low, high) if freed_by == "node" else ():
        gpu.cu.cuGraphAddMemFreeNode(graph, [last], 1, address)
    automatic = int(_FLAGS.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
    executable = gpu.cu.cuGraphInstantiate(graph, automatic if freed_by == "relaunch" else 0)
    for last_launch in (False, True):
        replay(lane, executable)
        yield x.copy()
        if freed_by == "host" or (freed_by == "relaunch" and last_launch):
            kept = poisoned(N, np.uint32)
            gpu.cu.cuMemcpyDtoH(kept, places[1], kept.nbytes)
            yield kept
            yield nodes.graph_memory(gpu) >= sum(oracle.ALLOCATED)
            for address in (low, high):
                gpu.cu.cuMemFree(address)
    gpu.cu.cuGraphExecDestroy(executable)
    gpu.cu.cuGraphDestroy(graph)
    gpu.sync()
    gpu.cu.cuDeviceGraphMemTrim(gpu.device)
    yield nodes.graph_memory(gpu)
