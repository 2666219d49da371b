"""Conditional nodes, whose bodies run as a value on the device decides."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.contract import graph_conditions as oracle
from gpuvet.oracles.ordering.models import N
from gpuvet.programs.support import nodes
from gpuvet.programs.support.lanes import Lane, delay, pinned_copy
from gpuvet.programs.support.nodes import GRAPHS, add, step_node
from gpuvet.programs.support.pages import host_array

ONE = (1, 1, 1)
_TYPES = {"if": 0, "if_else": 0, "while": 1, "switch": 2}  # CU_GRAPH_COND_TYPE_
_ASSIGN_DEFAULT, _RELAXED = 1, 2


def _add_conditional(gpu: Gpu, graph: Any, node: str, handle: int, after: list[Any]) -> tuple[Any, list[int]]:
    """The node and its bodies."""
    params, size = nodes.general_node("CONDITIONAL"), oracle.BODIES[node]
    words = host_array(params.conditional.getPtr(), 4, np.uint64)  # the handle; type and size; bodies; context
    words[:] = handle, _TYPES[node] | size << 32, 0, int(gpu.context)
    made = nodes.add_general(gpu, graph, params, after)
    if not words[2]:
        raise Wrong("cuGraphAddNode gave a conditional node no bodies: phGraph_out is null")
    return made, host_array(int(words[2]), size, np.uint64).tolist()


@program(
    oracle=oracle.run,
    cases=[{"node": node, "value_from": source, "body": "built"} for node in _TYPES for source in ("kernel", "default")]
    + [{"node": "if", "value_from": "kernel", "body": body} for body in ("captured", "nested")],
    needs=lambda case: [*GRAPHS, "conditional_nodes" if case["node"] in ("if", "while") else "else_and_switch_nodes"],
    covers=lambda case: ["cuGraphConditionalHandleCreate"] if case["node"] == "if" else [],
)
def run(gpu: Gpu, data: Data, node: str, value_from: str, body: str) -> Iterator[Any]:
    """Each launch runs the bodies that its own value picks, between the nodes before and after."""
    x, lane, graph = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), nodes.new_graph(gpu)
    value, rounds, cu = gpu.pinned(1), gpu.pinned(1), nodes.newest(gpu).cu
    default = (oracle.DEFAULT, _ASSIGN_DEFAULT) if value_from == "default" else (0, 0)
    handle = int(cu.cuGraphConditionalHandleCreate(graph, gpu.context, *default))
    before = [step_node(gpu, x, 1, N, delay(gpu, 3))]
    if value_from == "kernel":
        before.append(nodes.kernel_node(gpu, gpu.kernels.decide, ONE, ONE, handle, value))
    made, bodies = _add_conditional(gpu, graph, node, handle, nodes.add_chain(gpu, graph, before)[-1:])
    add(gpu, graph, step_node(gpu, x, 2, N), [made])
    if body == "nested":
        always = int(cu.cuGraphConditionalHandleCreate(bodies[0], gpu.context, 1, _ASSIGN_DEFAULT))
        bodies = _add_conditional(gpu, bodies[0], "if", always, [])[1]
    for index, inner in enumerate(bodies):
        if body == "captured":
            launch = lane.stepper(x, 10 + index)
            cu.cuStreamBeginCaptureToGraph(lane.stream, inner, None, None, 0, _RELAXED)
            launch()
            cu.cuStreamEndCapture(lane.stream)
        else:
            add(gpu, inner, step_node(gpu, x, 10 + index, N, 20_000))
    if node == "while":
        add(gpu, bodies[0], nodes.kernel_node(gpu, gpu.kernels.count_round, ONE, ONE, handle, rounds, value))
        if (count := gpu.cu.cuGraphGetNodes(bodies[0])[-1]) != 2:
            raise Wrong(f"a loop's body has {count} nodes, not 2. It is not launched, since it might never end")
    executable = nodes.instantiate(gpu, graph)
    for each in oracle.VALUES if value_from == "kernel" else [oracle.DEFAULT] * 2:
        value[0], rounds[0] = each, 0
        nodes.replay(lane, executable)
        yield x.copy()
