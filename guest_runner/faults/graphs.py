"""Graphs that lose a node, an edge, an update or a replay."""

import ctypes
from typing import Any

from cuda.bindings import driver

from ..api.values import number
from .fault import MIB, Call, Reply, altered, fault


@fault("cuGraphLaunch", needs="graphs", history=True)
def graph_256th_replay_lost(call: Call, graph: Any, stream: Any) -> Reply | None:
    """Every 256th launch of a graph is lost."""
    return call.succeed() if call.n % 256 == 0 else None


@fault("cuGraphAddKernelNode", needs="graphs")
def graph_join_keeps_one_edge(call: Call, graph: Any, after: Any, count: int, parameters: Any) -> Reply | None:
    """A kernel node waits for the first of its dependencies alone."""
    return call.instead(graph, after[:1], 1, parameters) if count > 1 else None


@fault("cuGraphExecKernelNodeSetParams", needs="graphs", silent=False)
def graph_node_update_lost(call: Call, *args: Any) -> Reply | None:
    """New parameters for a kernel node of an instantiated graph are not applied."""
    return call.succeed()


@fault("cuGraphNodeSetEnabled", needs="graphs")
def disabled_node_still_runs(call: Call, instance: Any, node: Any, enabled: int) -> Reply | None:
    """A node is never disabled."""
    return None if enabled else call.succeed()


@fault("cuGraphExecUpdate", needs="graphs", silent=False)
def graph_update_lost(call: Call, instance: Any, graph: Any) -> Reply | None:
    """cuGraphExecUpdate is a stub that reports success."""
    return call.succeed(driver.CUgraphExecUpdateResultInfo())


@fault("cuGraphAddMemsetNode", needs="graphs")
def graph_fill_has_one_row(call: Call, graph: Any, after: Any, count: int, fill: Any, context: Any) -> Reply | None:
    """A fill node writes its first row alone."""
    return call.instead(graph, after, count, altered(fill, height=1), context) if fill and fill.height > 1 else None


@fault("cuLaunchHostFunc", needs="graphs")
def captured_host_function_lost(call: Call, stream: Any, function: Any, data: Any) -> Reply | None:
    """A host function is left out of the graph that is being captured."""
    return call.succeed() if call.ledger.capturing else None


@fault("cuMemcpyHtoDAsync", needs="graphs")
def captured_upload_is_frozen(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """A captured upload replays the bytes that its source held at capture."""
    if not (call.ledger.capturing and call.ledger.kind(src) == "pinned" and 0 < size <= MIB):
        return None
    call.fire()
    frozen = call.state[call.n] = ctypes.string_at(number(src), size)
    return call.instead(dst, number(frozen), size, stream)


@fault("cuGraphAddMemFreeNode", needs="graphs pools", silent=False)
def graph_free_node_is_empty(call: Call, graph: Any, after: Any, count: int, pointer: Any) -> Reply | None:
    """A free node frees nothing."""
    return call.fire().cuGraphAddEmptyNode(graph, after, count)
