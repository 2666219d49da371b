"""A model of a graph's shape. Nodes are letters; an edge is two of them, then its data in hex."""

from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.ordering.models import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

NODES = "abcdef"  # e and f leave the data alone, so their edges may let the next node start early
DATA = {"plain": "", "launch_order": "02", "programmatic": "010001"}
REFUSED = ("existing_edge", "removing_no_edge", "edge_to_another_graph", "dependency_named_twice", "not_in_the_clone")


def edits(edge: str) -> list[tuple[str, list[str]]]:
    marked = DATA[edge]
    return [
        ("add", [f"ed{marked}"]),
        ("add", ["ab", "ac", "bd", "cd", "ad"]),
        ("create", [f"ef{marked}", "bf"]),
        ("remove", ["ab", "ac", "cd"]),
        ("remove", [f"ed{marked}"]),
        ("add", ["cb", "ba"]),
        ("add", [f"ec{marked}", f"fd{marked}"]),
        ("destroy", ["f"]),
    ]


def listed(data: Data, edge: str) -> Iterator[Expected]:
    nodes, edges = set(NODES[:-1]), set[str]()
    for at, (verb, items) in enumerate(edits(edge)):
        if verb == "destroy":
            nodes, edges = nodes - set(items), {each for each in edges if items[0] not in each[:2]}
        else:
            nodes, edges = nodes | {each[1] for each in items}, edges ^ set(items)
        lists = {("cuGraphGetNodes", ""): nodes, ("cuGraphGetRootNodes", ""): nodes - {each[1] for each in edges}}
        lists["cuGraphGetEdges", ""] = edges
        for node in "bde":
            lists["cuGraphNodeGetDependencies", node] = {each[0] + each[2:] for each in edges if each[1] == node}
            lists["cuGraphNodeGetDependentNodes", node] = {each[1:] for each in edges if each[0] == node}
        for (call, node), found in lists.items():
            spare = "__" if call == "cuGraphGetEdges" else "_"
            count = len(found)
            yield Expected(call, f"{count}:{count}:" + "+".join(sorted([*found, spare])), edit=at, of=node or "graph")
            if count > 1:
                yield Expected(f"{call}_with_room_for_one", found, edit=at, of=node or "graph")
    yield Expected("edges_without_their_data", "CUDA_ERROR_LOSSY_QUERY" if DATA[edge] else "CUDA_SUCCESS")
    yield Expected("edges_of_a_clone", "+".join(sorted(edges)))
    yield Expected("ran_in_order", step(data.bits("x", N), *map(NODES.index, "cbad")))


def mixed_data(data: Data) -> Iterator[Expected]:
    yield Expected("added_in_one_call", "ab+bc02")
    yield Expected("removed_with_other_data", "CUDA_ERROR_INVALID_VALUE")


def wide(data: Data, width: int) -> Iterator[Expected]:
    for name in ("nodes", "roots", "dependencies", "dependents"):
        yield Expected(f"distinct_{name}", width)
    yield Expected("edges", 2 * width)
    yield Expected("ran_in_order", step(data.bits("x", N), 1, 2))
    yield Expected("edges_after_removal", width)


def refused(data: Data) -> Iterator[Expected]:
    yield from (Expected(name, "CUDA_ERROR_INVALID_VALUE") for name in (*REFUSED, "parameters_of_another_type"))
    yield Expected("adding_and_removing_none", "ab")


def drawn(data: Data) -> Iterator[Expected]:
    yield Expected("arrows", 2)
    yield Expected("kernel_is_named", True)
    yield Expected("verbose_is_longer", True)
    yield Expected("unwritable_path", "CUDA_ERROR_OPERATING_SYSTEM")
