"""What graphs own: user objects, memory and children."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.contract import graph_resources as oracle
from gpuvet.oracles.data import Array
from gpuvet.oracles.ordering.models import N
from gpuvet.programs.support import nodes
from gpuvet.programs.support.lanes import Lane, libc_function, pinned_copy
from gpuvet.programs.support.nodes import GRAPHS, add, add_chain, instantiate, new_graph, newest, replay, step_node
from gpuvet.programs.support.pages import host_array

_NO_DESTRUCTOR_SYNC = _MOVE = 1
_COUNTERS = {each.name.removeprefix("CU_GRAPH_MEM_ATTR_"): each for each in driver.CUgraphMem_attribute}
_kept: list[Array] = []  # for the life of the process, since a faulty driver may run a destructor at any time


def _user_object(gpu: Gpu, words: Array, references: int) -> Any:
    """Its destructor steps the words."""
    return newest(gpu).cu.cuUserObjectCreate(words, libc_function("nrand48"), references, _NO_DESTRUCTOR_SYNC)


def _wait_for(done: Callable[[], object]) -> object:
    deadline = time.monotonic() + 2
    while not done() and time.monotonic() < deadline:
        time.sleep(1e-4)
    return done()


def _let_destructors_run(gpu: Gpu) -> None:
    """They share one thread, so one that was due has had its turn when a later one has run."""
    _kept.append(words := np.zeros(2, np.uint32))
    gpu.cu.cuUserObjectRelease(_user_object(gpu, words, 1), 1)
    if not _wait_for(words.any):
        raise Wrong("2 s after cuUserObjectRelease dropped a user object's last reference, its destructor has not run")


_USER_OBJECT_CALLS = {
    "counted": ["cuUserObjectCreate", "cuUserObjectRetain", "cuUserObjectRelease"],
    "retained_by_graph": ["cuGraphRetainUserObject", "cuGraphReleaseUserObject"],
    "in_executable": ["cuGraphDestroy", "cuGraphExecDestroy"],
}


@program(
    oracle=oracle.user_objects,
    cases={"life": oracle.LIFETIMES},
    needs=GRAPHS,
    covers=lambda case: _USER_OBJECT_CALLS.get(case["life"], []),
)
def user_objects(gpu: Gpu, data: Data, life: str) -> Iterator[Any]:
    """A user object's destructor runs once, when the last reference goes, whoever held it."""
    cu, graphs, held = gpu.cu, [gpu.cu.cuGraphCreate(0)], dict[str, Any]()
    _kept.append(x := data.bits("x", N).copy())
    if life == "in_flight":  # the destructor must wait for the kernel, which works on the same words
        x = pinned_copy(gpu, x)
        add(gpu, graphs[0], step_node(gpu, x, 1, N, 3 * 10**6))
    actions: dict[str, Callable[..., object]] = {
        "create": lambda count: held.update(object=_user_object(gpu, x, count)),
        "retain": lambda count: cu.cuUserObjectRetain(held["object"], count),
        "release": lambda count: cu.cuUserObjectRelease(held["object"], count),
        "graph_retain": lambda count: cu.cuGraphRetainUserObject(graphs[0], held["object"], count, 0),
        "move": lambda count: cu.cuGraphRetainUserObject(graphs[0], held["object"], count, _MOVE),
        "graph_release": lambda count: cu.cuGraphReleaseUserObject(graphs[0], held["object"], count),
        "clone": lambda: graphs.append(cu.cuGraphClone(graphs[0])),
        "create_parent": lambda: graphs.append(cu.cuGraphCreate(0)),
        "nest": lambda: cu.cuGraphAddChildGraphNode(graphs[1], None, 0, graphs[0]),
        "instantiate": lambda: held.update(executable=cu.cuGraphInstantiate(graphs[0], 0)),
        "destroy_graph": lambda: cu.cuGraphDestroy(graphs.pop(0)),
        "destroy_executable": lambda: cu.cuGraphExecDestroy(held["executable"]),
        "launch_and_destroy": lambda: (cu.cuGraphLaunch(held["executable"], 0), actions["destroy_executable"]()),
    }
    start, steps = x.copy(), [each.split(":") for each in oracle.LIFETIMES[life].split()]
    for at, (action, *count) in enumerate(steps, 1):
        actions[action](*map(int, count))
        gpu.sync()
        if at == len(steps):
            wanted = oracle.destroyed(start, life)
            _wait_for(lambda: np.array_equal(x, wanted))  # noqa: B023
        _let_destructors_run(gpu)
        yield x.copy()
    for graph in graphs:
        cu.cuGraphDestroy(graph)


def _counters_over(gpu: Gpu, nbytes: int) -> str:
    ask = gpu.cu.cuDeviceGetGraphMemAttribute
    return "+".join(name for name, which in _COUNTERS.items() if nbytes <= int(ask(gpu.device, which)))


_MEMORY_CALLS = ["cuGraphAddMemAllocNode", "cuGraphMemAllocNodeGetParams", "cuGraphAddMemFreeNode"]
_MEMORY_CALLS += ["cuGraphMemFreeNodeGetParams", "cuDeviceGraphMemTrim"]
_MEMORY_CALLS += ["cuDeviceGetGraphMemAttribute", "cuDeviceSetGraphMemAttribute"]


@program(oracle=oracle.memory, cases={"calls": ["own"]}, needs=[*GRAPHS, "pools"], covers=_MEMORY_CALLS)
@program(oracle=oracle.memory, cases={"calls": ["general"]}, needs=[*GRAPHS, "pools"])
def memory(gpu: Gpu, data: Data, calls: str) -> Iterator[Any]:
    """One graph allocates and another frees. The nodes read back, and the counters follow."""
    x, lane, first, second = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), new_graph(gpu), new_graph(gpu)
    if calls == "own":
        allocating, address = nodes.add_allocation(gpu, first, oracle.ALLOCATED)
    else:
        nodes.allocation_node(gpu, (params := nodes.general_node("MEM_ALLOC")).alloc, oracle.ALLOCATED)
        allocating, address = nodes.add_general(gpu, first, params), int(params.alloc.dptr)
    end = address + oracle.ALLOCATED - x.nbytes
    upload, download = (
        nodes.copy_node(end, x.ctypes.data, 4 * N, "src"),
        nodes.copy_node(x.ctypes.data, end, 4 * N, "dst"),
    )
    add_chain(gpu, first, [upload, step_node(gpu, end, 1, N), download], [allocating])
    last = add_chain(gpu, second, [step_node(gpu, end, 2, N), download])[-1:]
    if calls == "own":
        freeing = gpu.cu.cuGraphAddMemFreeNode(second, last, 1, address)
    else:
        (params := nodes.general_node("MEM_FREE")).free.dptr = address
        freeing = nodes.add_general(gpu, second, params, last)
    got, freed = gpu.cu.cuGraphMemAllocNodeGetParams(allocating), gpu.cu.cuGraphMemFreeNodeGetParams(freeing)
    kind, _, place, device = host_array(got.poolProps.getPtr(), 4, np.int32).tolist()
    yield np.array([got.bytesize, kind, place, device - int(gpu.device), int(got.dptr) - address, freed - address])
    executables = [gpu.cu.cuGraphInstantiate(graph, 0) for graph in (first, second)]
    replay(lane, executables[0])
    yield x.copy()
    yield gpu.code.cuGraphLaunch(executables[0], lane.stream)
    yield _counters_over(gpu, oracle.ALLOCATED)
    for index in (1, 0, 1):
        replay(lane, executables[index])
    yield x.copy()
    for executable in executables:
        gpu.cu.cuGraphExecDestroy(executable)
    gpu.cu.cuDeviceGraphMemTrim(gpu.device)
    yield _counters_over(gpu, 1)
    for name in ("USED_MEM_HIGH", "RESERVED_MEM_HIGH"):
        gpu.cu.cuDeviceSetGraphMemAttribute(gpu.device, _COUNTERS[name], driver.cuuint64_t(0))
        yield _counters_over(gpu, 1)


@program(oracle=oracle.memory_rules, needs=[*GRAPHS, "pools"])
def memory_rules(gpu: Gpu, data: Data) -> Iterator[Any]:
    """What a graph with an allocation node forbids is refused."""
    graph = new_graph(gpu)
    node, address = nodes.add_allocation(gpu, graph, 4 * N)
    freeing = gpu.cu.cuGraphAddMemFreeNode(graph, [node], 1, address)
    instantiate(gpu, graph)
    yield from (
        gpu.code.cuGraphClone(graph),
        gpu.code.cuGraphInstantiate(graph, 0),
        gpu.code.cuGraphDestroyNode(freeing),
    )
    yield gpu.code.cuGraphAddChildGraphNode(new_graph(gpu), None, 0, graph)
    yield from (gpu.code.cuGraphAddMemFreeNode(graph, [freeing], 1, at) for at in (address, gpu.alloc(N).ptr))


@program(oracle=oracle.children, cases={"owned": ["cloned"]}, needs=GRAPHS)
@program(oracle=oracle.children, cases={"owned": ["moved"]}, needs=[*GRAPHS, "moved_child_graphs"])
def children(gpu: Gpu, data: Data, owned: str) -> Iterator[Any]:
    """A child node's graph can be changed in place. One that is moved in, and not cloned, may allocate."""
    x, parent, child = pinned_copy(gpu, data.bits("x", N)), new_graph(gpu), gpu.cu.cuGraphCreate(0)
    inner = add(gpu, child, step_node(gpu, x, 1, N, 10**5))
    if owned == "moved":
        gpu.defer(gpu.cu.cuDeviceGraphMemTrim, gpu.device)
        allocating, address = nodes.add_allocation(gpu, child, 4 * N)
        gpu.cu.cuGraphAddMemFreeNode(child, [add(gpu, child, nodes.fill_node(address, 0, N), [allocating])], 1, address)
        params = nodes.general_node("GRAPH")
        host_array(params.graph.getPtr(), 2, np.uint64)[:] = int(child), _MOVE
        embedded = gpu.cu.cuGraphChildGraphNodeGetGraph(nodes.add_general(gpu, parent, params))
    else:
        node = gpu.cu.cuGraphAddChildGraphNode(parent, None, 0, nodes.owned(gpu, child))
        embedded = gpu.cu.cuGraphChildGraphNodeGetGraph(node)
        inner = gpu.cu.cuGraphGetNodes(embedded, 1)[0][0]
    add(gpu, embedded, step_node(gpu, x, 2, N), [inner])
    replay(Lane(gpu), instantiate(gpu, parent))
    yield x
