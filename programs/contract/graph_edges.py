"""A graph's shape: changing it, and every way to list it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.contract import graph_edges as oracle
from gpuvet.oracles.ordering.models import N
from gpuvet.programs.support import nodes
from gpuvet.programs.support.lanes import Lane, delay, pinned_copy
from gpuvet.programs.support.nodes import GRAPHS, add, instantiate, new_graph, newest, replay, spell, step_node

EDGES = [*GRAPHS, "edge_data"]
OF_GRAPH = ["cuGraphGetNodes", "cuGraphGetRootNodes", "cuGraphGetEdges"]
OF_NODE = ["cuGraphNodeGetDependencies", "cuGraphNodeGetDependentNodes"]


def _lists(gpu: Gpu, graph: Any, made: dict[str, Any]) -> Iterator[str]:
    """Each list's length, asked for alone and with room to spare, and its entries. Then with too little room."""
    for call, subject in [(call, graph) for call in OF_GRAPH] + [(c, made[node]) for node in "bde" for c in OF_NODE]:
        ask = getattr(newest(gpu).cu, call)
        count = ask(subject, 0)[-1]
        *columns, again = ask(subject, count + 1)
        if call not in OF_GRAPH[:2]:
            columns[-1][-1] = nodes.edge_data()  # the spare entry's data is not promised
        yield f"{count}:{again}:{spell(made, *columns)}"
        if count > 1:
            yield spell(made, *ask(subject, 1)[:-1])


@program(
    oracle=oracle.listed,
    cases={"edge": oracle.DATA},
    needs=lambda case: [*EDGES, "programmatic_edges"] if case["edge"] == "programmatic" else EDGES,
    covers=[*OF_GRAPH, *OF_NODE, "cuGraphAddDependencies", "cuGraphRemoveDependencies", "cuGraphDestroyNode"],
)
def listed(gpu: Gpu, data: Data, edge: str) -> Iterator[Any]:
    """Every list follows every change to the nodes and edges, with the edges' data, and the last shape is what runs."""
    x, graph, cu = pinned_copy(gpu, data.bits("x", N)), new_graph(gpu), newest(gpu).cu
    steps = {
        name: step_node(gpu, x if name < "e" else gpu.pinned(N), key, N, delay(gpu, 3))
        for key, name in enumerate(oracle.NODES)
    }
    made = {name: add(gpu, graph, steps[name]) for name in oracle.NODES[:-1]}
    for verb, items in oracle.edits(edge):
        sources, marks = [made[each[0]] for each in items], [nodes.edge_data(*bytes.fromhex(e[2:])[::2]) for e in items]
        if verb == "destroy":
            gpu.cu.cuGraphDestroyNode(made.pop(items[0]))
        elif verb == "create":
            params = nodes.general_node("KERNEL")
            for field in (
                "func",
                "kernelParams",
                *(f"{part}Dim{axis}" for part in ("grid", "block") for axis in "XYZ"),
            ):
                setattr(params.kernel, field, getattr(steps["f"], field))
            made["f"] = cu.cuGraphAddNode(graph, sources, marks, len(items), params)
        else:
            change = cu.cuGraphAddDependencies if verb == "add" else cu.cuGraphRemoveDependencies
            change(graph, sources, [made[each[1]] for each in items], marks, len(items))
        if edge == "plain":
            instantiate(gpu, graph)  # which may drop edges that others imply, but only from its own copy
        yield from _lists(gpu, graph, made)
    yield newest(gpu, "edgeData").code.cuGraphGetEdges(graph, 20)
    clone = nodes.owned(gpu, gpu.cu.cuGraphClone(graph))
    yield nodes.spell_edges(gpu, clone, {name: cu.cuGraphNodeFindInClone(node, clone) for name, node in made.items()})
    replay(Lane(gpu), instantiate(gpu, graph))
    yield x


@program(oracle=oracle.mixed_data, needs=EDGES)
def mixed_data(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Edges that are added in one call each get their own data, and are not removed under other data."""
    graph, step = new_graph(gpu), step_node(gpu, gpu.alloc(N), 1, N)
    a, b, c = (add(gpu, graph, step) for _ in range(3))
    newest(gpu).cu.cuGraphAddDependencies(graph, [a, b], [b, c], [nodes.edge_data(), nodes.edge_data(2)], 2)
    yield nodes.spell_edges(gpu, graph, {"a": a, "b": b, "c": c})
    yield newest(gpu).code.cuGraphRemoveDependencies(graph, [a], [b], [nodes.edge_data(2)], 1)


@program(oracle=oracle.wide, cases={"width": [1]}, needs=EDGES, covers=["cuGraphAddEmptyNode"])
@program(oracle=oracle.wide, cases={"width": [10_100]}, needs=EDGES)
@program(oracle=oracle.wide, cases={"width": [33_000]}, needs=EDGES, level="full")
def wide(gpu: Gpu, data: Data, width: int) -> Iterator[Any]:
    """So many empty nodes stand between two kernels, and each call takes or gives all of them at once."""
    x, graph, cu = pinned_copy(gpu, data.bits("x", N)), new_graph(gpu), newest(gpu).cu

    def handles(call: str, subject: Any) -> set[int]:
        return set(map(int, getattr(gpu.cu, call)(subject, width)[0]))

    known, add_empty = (
        gpu.cu.cuGraphAddEmptyNode(graph, None, 0),
        gpu.door.prepare("cuGraphAddEmptyNode", graph, None, 0),
    )
    for _ in range(width - 1):
        add_empty()
    middle = gpu.cu.cuGraphGetNodes(graph, width)[0]
    everything = set(map(int, middle)) - {0}
    yield len(everything | {int(known)})
    yield len(everything & handles("cuGraphGetRootNodes", graph))
    last, first = add(gpu, graph, step_node(gpu, x, 2, N), middle), add(gpu, graph, step_node(gpu, x, 1, N, 10**6))
    ends = np.full(width, int(first), np.uint64), np.array(sorted(everything), np.uint64)
    cu.cuGraphAddDependencies(graph, *ends, None, width)
    yield from (len(everything & handles(call, node)) for call, node in zip(OF_NODE, (last, first), strict=True))
    yield cu.cuGraphGetEdges(graph, 0)[-1]
    replay(Lane(gpu), instantiate(gpu, graph))
    yield x
    cu.cuGraphRemoveDependencies(graph, *ends, None, width)
    yield cu.cuGraphGetEdges(graph, 0)[-1]


@program(oracle=oracle.refused, needs=EDGES)
def refused(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Impossible edges and questions are refused, and leave the graph as it was."""
    graph, door, empty = new_graph(gpu), newest(gpu), gpu.cu.cuGraphAddEmptyNode
    a, stranger = empty(graph, None, 0), empty(new_graph(gpu), None, 0)
    clone = nodes.owned(gpu, gpu.cu.cuGraphClone(graph))
    b = empty(graph, [a], 1)
    yield door.code.cuGraphAddDependencies(graph, [a], [b], None, 1)
    yield door.code.cuGraphRemoveDependencies(graph, [b], [a], None, 1)
    yield door.code.cuGraphAddDependencies(graph, [a], [stranger], None, 1)
    yield door.code.cuGraphAddEmptyNode(graph, [a, a], 2)
    yield door.code.cuGraphNodeFindInClone(b, clone)
    yield door.code.cuGraphKernelNodeGetParams(a)
    door.cu.cuGraphAddDependencies(graph, [b], [a], None, 0)
    door.cu.cuGraphRemoveDependencies(graph, [a], [b], None, 0)
    yield nodes.spell_edges(gpu, graph, {"a": a, "b": b})


@program(oracle=oracle.drawn, needs=GRAPHS, covers=["cuGraphDebugDotPrint"])
def drawn(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The drawing of a graph arrives in the caller's file, with its edges and its kernels' names."""
    x, graph, texts = gpu.alloc(N), new_graph(gpu), []
    nodes.add_chain(gpu, graph, [step_node(gpu, x, key, N) for key in range(3)])
    with tempfile.TemporaryDirectory() as folder:
        for verbose in (0, 1):
            gpu.cu.cuGraphDebugDotPrint(graph, bytes(path := Path(folder, f"{verbose}.dot")), verbose)
            texts.append(path.read_bytes() if path.exists() else b"")
        yield from (texts[0].count(b"->"), b"slow_step" in texts[0], len(texts[1]) > len(texts[0]))
        yield gpu.code.cuGraphDebugDotPrint(graph, bytes(Path(folder, "absent", "graph.dot")), 0)
