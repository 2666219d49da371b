from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.graphs.pipeline import CHANGEABLE, NODES, WORDS, combined, piped, recipe
from gpuvet.oracles.launches.launch import THREADS, surveyed
from gpuvet.oracles.ordering.models import N, trail, word
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

REPLAYS = {"flags": 260, "params": 2}
VOLUME, SOURCE = (6, 9, 256), (4, 8, 192)  # layers, rows, bytes
BOX, FROM, TO = (2, 5, 101), (1, 2, 3), (3, 1, 7)
ELEMENTS, FILL_WIDTH = (1, 2, 4), 37
BYTE = 0x5A
SWITCHABLE = ("kernel", "fill", "copy")
EVENTS_REPLACED = (False, False, True)
ALLOCATED = (4 * N, (3 << 20) + 4)


def pipeline(data: Data, made_by: str) -> Iterator[Expected]:
    yield Expected("cuGraphGetNodes", 6)
    yield Expected("cuGraphGetRootNodes", 1)
    yield Expected("cuGraphGetEdges", 5)
    for node, kind in enumerate(("MEMCPY", "KERNEL", "MEMSET", "MEMCPY", "MEMCPY", "HOST")):
        yield Expected("cuGraphNodeGetType", f"CU_GRAPH_NODE_TYPE_{kind}", node=node)
    yield Expected("replayed", piped(data.bits("x", WORDS), *[recipe(data)] * REPLAYS[made_by]))


def dependencies(data: Data, edges: str) -> Iterator[Expected]:
    yield Expected("nodes", combined(data, combined(data, data.bits("x", NODES))), edges=edges)


def long_chain(data: Data, length: int) -> Iterator[Expected]:
    yield Expected("chain", trail(word(data), range(length))[-1:], length=length)


def _box(corner: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(corner, BOX, strict=True))


def shaped_nodes(data: Data) -> Iterator[Expected]:
    yield Expected("kernel_node", surveyed(data, data.bits("x", THREADS)))
    volume = data.bits("volume", VOLUME, np.uint8)
    for layer, element in enumerate(ELEMENTS):
        volume = volume.copy()
        volume.view(f"u{element}")[layer, 1:-1, 1 : 1 + FILL_WIDTH] = word(data) % 256**element
        yield Expected("fill_node", volume, element=element)
    volume = volume.copy()
    volume[_box(TO)] = data.bits("source", SOURCE, np.uint8)[_box(FROM)]
    yield Expected("copy_node", volume)


def large_nodes(data: Data, size: int) -> Iterator[Expected]:
    yield Expected("copy_nodes", data.bits("x", size, np.uint8))
    yield Expected("bytes_not_filled", 0)


def update(data: Data, route: str) -> Iterator[Expected]:
    x, before = data.bits("x", WORDS), recipe(data)
    for kind in CHANGEABLE:
        after = replace(before, **{kind: getattr(recipe(data, second=True), kind)})
        x, before = piped(x, before, after), after
        yield Expected("old_then_new", x, route=route, node=kind)


def many_updates(data: Data, route: str, times: int) -> Iterator[Expected]:
    yield Expected("updated", trail(word(data), range(1, times + 1))[-1:], route=route)


def disabled(data: Data) -> Iterator[Expected]:
    x = data.bits("x", (4, N))
    for row, kind in enumerate(SWITCHABLE):
        for enabled in (0, 1):
            result = np.stack([step(x[0], 1), np.full(N, word(data), np.uint32), x[3], x[3]])
            if not enabled:
                result[row] = x[row]
            yield Expected("cuGraphNodeGetEnabled", enabled, node=kind)
            yield Expected("replayed", result, node=kind, enabled=enabled)


def clone(data: Data) -> Iterator[Expected]:
    x, first, second = data.bits("x", WORDS), recipe(data), recipe(data, second=True)
    yield Expected("clone", x := piped(x, first))
    yield Expected("changed_clone", x := piped(x, second))
    yield Expected("clone_without_host_node", x := piped(x, second, host=False))
    yield Expected("original", piped(x, first))


def children(data: Data) -> Iterator[Expected]:
    x, first, second = data.bits("x", WORDS), recipe(data), recipe(data, second=True)
    yield Expected("with_children", x := step(piped(step(x, 1), first, first), 2))
    yield Expected("with_a_child_replaced", step(piped(step(x, 1), first, second), 2))


def event_nodes(data: Data) -> Iterator[Expected]:
    x = data.bits("x", N)
    for launch, replaced in enumerate(EVENTS_REPLACED):
        x = step(x, 1, 2)
        yield Expected("ordered", x, launch=launch, replaced=replaced)


def memory_nodes(data: Data, freed_by: str) -> Iterator[Expected]:
    x = data.bits("x", (2, N))
    for launch in range(2):
        x = step(x, 1)
        yield Expected("through_graph_memory", x, launch=launch)
        if freed_by == "host" or (freed_by == "relaunch" and launch):
            yield Expected("kept_after_the_graph", x[1], launch=launch)
            yield Expected("is_accounted_for", True, launch=launch)
    yield Expected("bytes_reserved_after_trim", 0)
