"""Each kind of node is added, read and changed, by its own calls and by the general ones."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Data, Gpu, Skip, program
from gpuvet.oracles.contract import graph_nodes as oracle
from gpuvet.oracles.contract.graph_nodes import TYPES, WORDS
from gpuvet.oracles.data import Array
from gpuvet.programs.support import images, nodes
from gpuvet.programs.support.boxes import Side, copy_3d
from gpuvet.programs.support.lanes import Lane, delay, pinned_copy
from gpuvet.programs.support.nodes import GRAPHS, add, instantiate, new_graph, step_node
from gpuvet.programs.support.pages import host_array


class Kind(NamedTuple):
    name: str  # in the names of its own calls
    member: str  # of CUgraphNodeParams
    size: int  # of its parameters, which are one handle if this is 8
    noun: str = "Params"

    @property
    def calls(self) -> dict[str, str]:
        get, change = ("GetGraph" if self.member == "graph" else f"Get{self.noun}"), f"{self.name}NodeSet{self.noun}"
        calls = {"add": f"cuGraphAdd{self.name}Node", "get": f"cuGraph{self.name}Node{get}"}
        calls |= {"set": f"cuGraph{change}", "set_executable": f"cuGraphExec{change}"}
        return {verb: name for verb, name in calls.items() if name != "cuGraphChildGraphNodeSetParams"}  # none such


KINDS = {
    "KERNEL": Kind("Kernel", "kernel", 72),
    "MEMSET": Kind("Memset", "memset", 40),
    "MEMCPY": Kind("Memcpy", "memcpy", 200),
    "HOST": Kind("Host", "host", 16),
    "GRAPH": Kind("ChildGraph", "graph", 8),
    "BATCH_MEM_OP": Kind("BatchMemOp", "memOp", 32),
    "EVENT_RECORD": Kind("EventRecord", "eventRecord", 8, "Event"),
    "WAIT_EVENT": Kind("EventWait", "eventWait", 8, "Event"),
}
GENERAL = {"add": "cuGraphAddNode", "set": "cuGraphNodeSetParams", "set_executable": "cuGraphExecNodeSetParams"}
_NEEDS = {"library_kernel": ["libraries"], "batch": ["stream_values"]}
_NOT_COMPARED = {"getPtr", "kernelParams", "extra", "paramArray", "func", "kern"}  # using them shows if they are right
_PACKING = {"survey": "PBQHI", "slow_step": "PIQQ"}
_WRITE_VALUE = {4: 2, 8: 5}  # CU_STREAM_MEM_OP_WRITE_VALUE_32 and _64


class Bench:
    """Graphs with one node of a kind between a slow step and a quick one."""

    def __init__(self, gpu: Gpu, data: Data, kind: str, calls: str) -> None:
        self.gpu, self.kind, self.row, self.general = gpu, kind, KINDS[TYPES[kind]], calls == "general"
        self.start, self.lane, self.outside = pinned_copy(gpu, data.bits("x", WORDS)), Lane(gpu), Lane(gpu)
        self.x: Buffer | Array = gpu.pinned(WORDS) if kind == "host" else gpu.alloc(WORDS)
        self.at, self.result = self.x.ptr if isinstance(self.x, Buffer) else self.x.ctypes.data, gpu.pinned(WORDS)
        self.events = [gpu.event() for _ in range(3)]
        gpu.sync()
        if kind == "library_kernel":
            self.library = images.library(gpu, gpu.image.code)

    @contextmanager
    def setting(self, index: int) -> Iterator[Any]:
        """A node's parameters. What they point to is then spoiled, since the call must have copied it."""
        gpu, at = self.gpu, self.at
        with ExitStack() as after:
            if self.kind == "fill":
                yield nodes.fill_node(at + oracle.FILLS[index][0], *oracle.FILLS[index][1:])
            elif self.kind == "copy":
                *sides, extent = oracle.COPIES[index]
                to, source = (Side("device", at + start, *rest) for start, *rest in sides)
                yield copy_3d(to, source, *extent)
            elif self.kind == "host":
                yield nodes.host_node(at + 40 * index)
            elif self.kind == "child":
                after.callback(gpu.cu.cuGraphDestroy, graph := gpu.cu.cuGraphCreate(0))
                nodes.add_chain(gpu, graph, [step_node(gpu, at, key + index, WORDS) for key in (10, 20)])
                yield graph
            elif self.kind == "batch":
                rows = [(_WRITE_VALUE[size], at + start, value, 0, 0, 0) for start, size, value in oracle.WRITES[index]]
                writes, params = np.array(rows, np.uint64), driver.CUDA_BATCH_MEM_OP_NODE_PARAMS()
                host_array(params.getPtr(), 3, np.uint64)[:] = int(gpu.context), len(rows), writes.ctypes.data
                after.callback(writes.fill, 0)
                yield params
            else:
                yield self._kernel(index, after) if self.row.member == "kernel" else self.events[index]

    def _kernel(self, index: int, after: ExitStack) -> Any:
        name, grid, block, shared, args = oracle.KERNELS[index]
        params = nodes.kernel_node(self.gpu, self.gpu.kernels.by_name[name], grid, block, self.at, *args)
        codes, params.sharedMemBytes, params.ctx = _PACKING[name], shared, self.gpu.context
        packed = np.frombuffer(bytearray(struct.pack(codes, self.at, *args)), np.uint8)
        offsets = [struct.calcsize(codes[: at + 1]) - struct.calcsize(code) for at, code in enumerate(codes)]
        pointers = np.array([packed.ctypes.data + offset for offset in offsets], np.uint64)
        extra = np.array([1, packed.ctypes.data, 2, 0, 0, packed.size], np.uint64)  # the buffer, its size, the end
        extra[3] = extra[5:].ctypes.data
        params.kernelParams, params.extra = (0, extra.ctypes.data) if index == 1 else (pointers.ctypes.data, 0)
        for array in (packed, pointers, extra):
            after.callback(array.fill, 0)
        if self.kind == "library_kernel":
            params.func, params.kern = 0, self.gpu.cu.cuLibraryGetKernel(self.library, name.encode())
        return params

    def call(self, verb: str, params: Any, *first: Any) -> Any:
        gpu, row = self.gpu, self.row
        if not self.general and verb in row.calls:
            context = [gpu.context] if row.name in ("Memset", "Memcpy") and verb != "set" else []
            count = [len(first[-1])] if verb == "add" else []
            return getattr(gpu.cu, row.calls[verb])(*first, *count, params, *context)
        node = nodes.general_node(TYPES[self.kind])
        member = getattr(node, row.member)
        ctypes.memmove(getattr(member, "copyParams", member).getPtr(), params.getPtr(), row.size)
        if row.name in ("Memset", "Memcpy"):
            setattr(member, "ctx" if row.name == "Memset" else "copyCtx", gpu.context)
        if verb == "add":
            return nodes.add_general(gpu, first[0], node, first[1])
        return getattr(gpu.cu, GENERAL[verb])(*first, node)

    def change(self, verb: str, index: int, *first: Any) -> None:
        with self.setting(index) as params:
            self.call(verb, params, *first)

    def build(self, params: Any) -> tuple[Any, Any]:
        """The graph and its node. Beyond an event node, run() has another stream take the step."""
        gpu, graph = self.gpu, new_graph(self.gpu)
        before = [] if self.kind == "wait" else [add(gpu, graph, step_node(gpu, self.at, 1, WORDS, delay(gpu, 15)))]
        node = self.call("add", params, graph, before)
        if self.kind != "record":
            add(gpu, graph, step_node(gpu, self.at, 2, WORDS), [node])
        return graph, node

    def run(self, executable: Any, index: int, meanwhile: Callable[[], object] = tuple) -> Any:
        gpu, event = self.gpu, self.events[index]
        first, last = (self.outside if self.kind == kind else self.lane for kind in ("wait", "record"))
        gpu.cu.cuMemcpyAsync(self.at, self.start, 4 * WORDS, first.stream)
        if self.kind == "wait":
            self.outside.late_step(self.x, 1, calls=15)
            self.outside.record(event)
        gpu.cu.cuGraphLaunch(executable, self.lane.stream)
        if self.kind == "record":
            gpu.cu.cuStreamWaitEvent(self.outside.stream, event, 0)
            self.outside.step(self.x, 2)
        meanwhile()
        gpu.cu.cuMemcpyAsync(self.result, self.at, 4 * WORDS, last.stream)
        gpu.sync()
        return self.result.copy()

    def read_back(self, node: Any, index: int) -> Iterator[Any]:
        got = getattr(self.gpu.cu, self.row.calls["get"])(node)
        with self.setting(index) as given:
            pairs = {"event": (got, given)} if self.row.noun == "Event" else {}
            for name in {name for name in dir(given) if not name.startswith("_")} - _NOT_COMPARED:
                if "MemoryType" not in name:  # the bindings raise for a zero
                    pairs[name] = getattr(got, name), getattr(given, name)
            yield "+".join(f"{name}:{int(a)}" for name, (a, b) in sorted(pairs.items()) if int(a) != int(b)) or "none"
        if self.kind == "child":  # which cannot be the child of a second node
            got = nodes.owned(self.gpu, self.gpu.cu.cuGraphClone(got))
        yield self.run(instantiate(self.gpu, self.build(got)[0]), index)


def _proven(case: dict[str, Any]) -> list[str]:
    if case["calls"] == "general":
        return [*GENERAL.values(), "cuGraphNodeGetType"] if case["kind"] == "fill" else []
    return [] if case["kind"] == "library_kernel" else list(KINDS[TYPES[case["kind"]]].calls.values())


@program(
    oracle=oracle.kinds,
    cases={"kind": TYPES, "calls": ["own", "general"]},
    needs=lambda case: [*GRAPHS, *_NEEDS.get(case["kind"], [])],
    covers=_proven,
)
def kinds(gpu: Gpu, data: Data, kind: str, calls: str) -> Iterator[Any]:
    """A node does what it was given, and reads back so. A change reaches the one graph or executable that it names."""
    bench = Bench(gpu, data, kind, calls)
    with bench.setting(0) as params:
        graph, node = bench.build(params)
    yield gpu.cu.cuGraphNodeGetType(node).name
    first, clone = instantiate(gpu, graph), nodes.owned(gpu, gpu.cu.cuGraphClone(graph))
    yield bench.run(first, 0)
    yield from bench.read_back(node, 0)
    bench.change("set", 1, node)
    yield bench.run(second := instantiate(gpu, graph), 1)
    yield bench.run(first, 0, meanwhile=lambda: bench.change("set_executable", 2, first, node))
    yield bench.run(first, 2)
    yield bench.run(second, 1)
    yield from bench.read_back(node, 1)
    gpu.cu.cuGraphExecUpdate(first, clone)
    yield bench.run(first, 0)


@program(
    oracle=oracle.siblings,
    cases={"kind": ["kernel", "fill", "copy", "host", "child", "batch"], "calls": ["own", "general"]},
    needs=lambda case: [*GRAPHS, *_NEEDS.get(case["kind"], [])],
)
def siblings(gpu: Gpu, data: Data, kind: str, calls: str) -> Iterator[Any]:
    """Nodes of one kind in one graph each keep their own parameters, also where they share a function."""
    bench, graph, before = Bench(gpu, data, kind, calls), new_graph(gpu), list[Any]()
    for index in range(3):
        with bench.setting(index) as params:
            before = [bench.call("add", params, graph, before)]
    yield bench.run(instantiate(gpu, graph), 0)


@program(
    oracle=oracle.attributes,
    cases={"name": oracle.ATTRIBUTES},
    needs=lambda case: [*GRAPHS, oracle.ATTRIBUTES[case["name"]][1]],
    covers=["cuGraphKernelNodeSetAttribute", "cuGraphKernelNodeGetAttribute", "cuGraphKernelNodeCopyAttributes"],
)
def attributes(gpu: Gpu, data: Data, name: str) -> Iterator[Any]:
    """A kernel node's attribute reads back, is copied and cloned, and leaves other nodes alone."""
    if name == "MEM_SYNC_DOMAIN_MAP" and gpu.attribute("MEM_SYNC_DOMAIN_COUNT") < 2:
        raise Skip("the device has one memory synchronisation domain")
    sizes, graph, words = pinned_copy(gpu, np.zeros(3, np.uint32)), new_graph(gpu), oracle.ATTRIBUTES[name][0]
    kernel, cu = gpu.kernels.cluster_size, nodes.newest(gpu).cu
    made = [add(gpu, graph, nodes.kernel_node(gpu, kernel, (4, 2, 3), (1, 1, 1), sizes[at:])) for at in range(3)]
    which, value = getattr(driver.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}"), driver.CUkernelNodeAttrValue()

    def read(node: Any) -> Any:
        got = gpu.cu.cuGraphKernelNodeGetAttribute(node, getattr(driver.CUkernelNodeAttrID, which.name))
        return host_array(got.getPtr(), len(words), np.int32).copy()

    default = read(made[2])
    host_array(value.getPtr(), len(words), np.int32)[:] = words
    cu.cuGraphKernelNodeSetAttribute(made[0], which, value)
    yield read(made[0])
    gpu.cu.cuGraphKernelNodeCopyAttributes(made[1], made[0])
    yield read(made[1])
    yield read(gpu.cu.cuGraphNodeFindInClone(made[0], nodes.owned(gpu, gpu.cu.cuGraphClone(graph))))
    yield read(made[2]) - default
    nodes.replay(Lane(gpu), instantiate(gpu, graph))
    if name == "CLUSTER_DIMENSION":
        yield sizes
