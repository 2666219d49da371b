"""Instantiating and updating: the flags, and what is reported when either is refused."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.contract import graph_executables as oracle
from gpuvet.oracles.ordering.models import N
from gpuvet.programs.support import nodes
from gpuvet.programs.support.lanes import Lane, pinned_copy
from gpuvet.programs.support.nodes import GRAPHS, add, add_chain, instantiate, new_graph, newest, replay, step_node
from gpuvet.programs.support.pages import host_array


def _outcome(results: Any, at: int, node: Any, known: dict[str, Any]) -> str:
    """The result at an address, which may hold anything, and the node that goes with it."""
    number = int(host_array(at, 1, np.uint32)[0])
    name = next((each.name for each in results if each == number), str(number))
    for prefix in ("CUDA_GRAPH_INSTANTIATE_", "CU_GRAPH_EXEC_UPDATE_", "ERROR_"):
        name = name.removeprefix(prefix)
    return f"{name}:{nodes.spell(known, [node])}"


def _with_params(gpu: Gpu, graph: Any, flags: int, stream: Any, known: dict[str, Any]) -> tuple[str, Any]:
    params = driver.CUDA_GRAPH_INSTANTIATE_PARAMS()
    host_array(params.getPtr(), 4, np.uint64)[:] = flags, int(stream), 99, 99  # the last two are outputs
    status, (executable,) = gpu.door.attempt("cuGraphInstantiateWithParams", graph, params)
    if status == "CUDA_SUCCESS":
        gpu.defer(gpu.cu.cuGraphExecDestroy, executable)
    return _outcome(driver.CUgraphInstantiateResult, params.getPtr() + 24, params.hErrNode_out, known), executable


@program(oracle=oracle.instantiated, cases={"by": ["priority"]}, needs=GRAPHS)
@program(oracle=oracle.instantiated, cases={"by": ["flags"]}, needs=GRAPHS, covers=["cuGraphInstantiate"])
@program(
    oracle=oracle.instantiated,
    cases={"by": ["params"]},
    needs=GRAPHS,
    covers=["cuGraphInstantiateWithParams", "cuGraphExecGetFlags"],
)
def instantiated(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """With each flag, an executable reports its flags and runs once for each launch. An upload runs nothing."""
    x, lane, graph = pinned_copy(gpu, data.bits("x", N)), Lane(gpu), new_graph(gpu)
    add(gpu, graph, step_node(gpu, x, 1, N))
    for flags in oracle.FLAGS[by]:
        if by == "params":
            outcome, executable = _with_params(gpu, graph, flags, lane.stream, {})
            yield outcome
        else:
            executable = instantiate(gpu, graph, flags)
        gpu.cu.cuGraphUpload(executable, lane.stream)
        replay(lane, executable)
        yield from (x.copy(), int(gpu.cu.cuGraphExecGetFlags(executable)))


@program(oracle=oracle.not_instantiated, needs=[*GRAPHS, "edge_data"])
def not_instantiated(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A graph that cannot be instantiated is refused with the reason, and the node at fault."""
    x, graph = gpu.pinned(N), new_graph(gpu)
    made = {"a": add(gpu, graph, step_node(gpu, x, 1, N))}
    yield gpu.code.cuGraphInstantiate(graph, oracle.DEVICE_LAUNCH | oracle.AUTO_FREE)
    made["b"] = add(gpu, graph, nodes.host_node(x.ctypes.data), [made["a"]])
    yield _with_params(gpu, graph, oracle.DEVICE_LAUNCH, 0, made)[0]
    newest(gpu).cu.cuGraphAddDependencies(graph, [made["b"]], [made["a"]], None, 1)
    yield _with_params(gpu, graph, 0, 0, made)[0]


@program(oracle=oracle.updates, needs=[*GRAPHS, "cooperative"], covers=["cuGraphExecUpdate"])
def updates(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An update that is not allowed says why and where, and the executable can still be updated."""
    x = gpu.upload(data.bits("x", N))

    def build(key: int, change: str = "") -> tuple[Any, dict[str, Any]]:
        graph, step = new_graph(gpu), step_node(gpu, x, key, N)
        fill = nodes.fill_node(x.ptr, key, 3, height=2 + (change == "taller_fill"), pitch=N)
        made = add_chain(gpu, graph, [step, step if change == "other_type" else fill])
        made.append(add(gpu, graph, step, made[::-1] if change == "extra_edge" else made[1:]))
        if change == "extra_node":
            add(gpu, graph, step, made[2:])
        if change == "cooperative":
            (value := driver.CUkernelNodeAttrValue()).cooperative = 1
            gpu.cu.cuGraphKernelNodeSetAttribute(
                made[2], driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, value
            )
        return graph, dict(zip("abc", made, strict=True))

    executable = instantiate(gpu, build(1)[0])
    for change in oracle.UPDATES:
        graph, made = build(2, change)
        status, (info,) = newest(gpu).attempt("cuGraphExecUpdate", executable, graph)
        yield from (status, _outcome(driver.CUgraphExecUpdateResult, info.getPtr(), info.errorNode, made))
    info = gpu.cu.cuGraphExecUpdate(executable, build(3)[0])
    yield _outcome(driver.CUgraphExecUpdateResult, info.getPtr(), info.errorNode, {})
    replay(Lane(gpu, "null"), executable)
    yield gpu.download(x)
