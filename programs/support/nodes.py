"""Building and running graphs, and the pipeline that has a node of every common kind."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.kernels import Kernel
from gpuvet.oracles.graphs.pipeline import COPIED, FILLED, WORDS, Recipe
from gpuvet.programs.support.boxes import Side, copy_3d
from gpuvet.programs.support.kinds import locate
from gpuvet.programs.support.lanes import BLOCK, PINNED, Lane, by_pointer, delay, libc_function, pinned_copy
from gpuvet.programs.support.relations import as_int

GRAPHS = ["graphs", *PINNED]
_NAMES = {
    driver.CUDA_KERNEL_NODE_PARAMS: "Kernel",
    driver.CUDA_MEMSET_NODE_PARAMS: "Memset",
    driver.CUDA_MEMCPY3D: "Memcpy",
    driver.CUDA_HOST_NODE_PARAMS: "Host",
}
_TAKE_CONTEXT = ("Memset", "Memcpy")


def new_graph(gpu: Gpu) -> Any:
    return owned(gpu, gpu.cu.cuGraphCreate(0))


def owned(gpu: Gpu, graph: Any) -> Any:
    gpu.defer(gpu.cu.cuGraphDestroy, graph)
    return graph


def instantiate(gpu: Gpu, graph: Any, flags: int = 0) -> Any:
    executable = gpu.cu.cuGraphInstantiate(graph, flags)
    gpu.defer(gpu.cu.cuGraphExecDestroy, executable)
    return executable


def replay(lane: Lane, executable: Any, times: int = 1) -> None:
    for _ in range(times):
        lane.cu.cuGraphLaunch(executable, lane.stream)
    lane.sync()


def add(gpu: Gpu, graph: Any, params: Any, after: Sequence[Any] = ()) -> Any:
    name = _NAMES[type(params)]
    context = [gpu.context] if name in _TAKE_CONTEXT else []
    return getattr(gpu.cu, f"cuGraphAdd{name}Node")(graph, list(after) or None, len(after), params, *context)


def add_chain(gpu: Gpu, graph: Any, chain: Sequence[Any], after: Sequence[Any] = ()) -> list[Any]:
    made: list[Any] = []
    for params in chain:
        made.append(add(gpu, graph, params, made[-1:] or after))
    return made


def set_in_graph(gpu: Gpu, node: Any, params: Any) -> None:
    getattr(gpu.cu, f"cuGraph{_NAMES[type(params)]}NodeSetParams")(node, params)


def set_in_executable(gpu: Gpu, executable: Any, node: Any, params: Any) -> None:
    name = _NAMES[type(params)]
    context = [gpu.context] if name in _TAKE_CONTEXT else []
    getattr(gpu.cu, f"cuGraphExec{name}NodeSetParams")(executable, node, params, *context)


def kernel_node(gpu: Gpu, kernel: Kernel, grid: Sequence[int], block: Sequence[int], *args: Any) -> Any:
    params, arguments = driver.CUDA_KERNEL_NODE_PARAMS(), kernel.arguments(*args)
    gpu.defer(id, arguments)  # keeps them alive, since the parameters only point to them
    params.func, params.kernelParams = kernel.handle, arguments.address
    params.gridDimX, params.gridDimY, params.gridDimZ = grid
    params.blockDimX, params.blockDimY, params.blockDimZ = block
    return params


def step_node(gpu: Gpu, x: Any, key: int, words: int, nanoseconds: int = 0) -> Any:
    grid = (-(-words // BLOCK), 1, 1)
    return kernel_node(gpu, gpu.kernels.slow_step, grid, (BLOCK, 1, 1), x, key, words, nanoseconds)


def fill_node(address: int, value: int, width: int, element: int = 4, height: int = 1, pitch: int = 0) -> Any:
    params = driver.CUDA_MEMSET_NODE_PARAMS()
    params.dst, params.value, params.elementSize = address, value, element
    params.width, params.height, params.pitch = width, height, pitch
    return params


def copy_node(destination: int, source: int, nbytes: int, host: str = "") -> Any:
    """`host` names the side that is host memory: "src" or "dst"."""
    dst, src = ("host" if side == host else "device" for side in ("dst", "src"))
    return copy_3d(Side(dst, destination), Side(src, source), nbytes)


def host_node(address: int) -> Any:
    params = driver.CUDA_HOST_NODE_PARAMS()
    # Written in place: the bindings' own setters vary between versions in what they accept.
    (ctypes.c_void_p * 2).from_address(params.getPtr())[:] = [libc_function("nrand48"), address]
    return params


def allocation_node(gpu: Gpu, params: Any, nbytes: int) -> Any:
    params.bytesize = nbytes
    params.poolProps.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    locate(gpu, params.poolProps.location)
    return params


def add_allocation(gpu: Gpu, graph: Any, nbytes: int) -> tuple[Any, int]:
    """The node, and the address that it will give."""
    params = allocation_node(gpu, driver.CUDA_MEM_ALLOC_NODE_PARAMS(), nbytes)
    node = gpu.cu.cuGraphAddMemAllocNode(graph, None, 0, params)
    return node, int(params.dptr)


def graph_memory(gpu: Gpu) -> int:
    """The bytes that this process holds for allocation nodes."""
    reserved = driver.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
    return as_int(gpu.cu.cuDeviceGetGraphMemAttribute(gpu.device, reserved))


def newest(gpu: Gpu, *null: str) -> Door:
    """The calls that take edge data, whichever bindings are installed. Outputs come back after an error too."""
    return gpu.via("cuGetProcAddress_v2", null=null, or_else=True)


def general_node(kind: str) -> Any:
    params = driver.CUgraphNodeParams()
    params.type = getattr(driver.CUgraphNodeType, f"CU_GRAPH_NODE_TYPE_{kind}")
    return params


def add_general(gpu: Gpu, graph: Any, params: Any, after: Sequence[Any] = ()) -> Any:
    return newest(gpu).cu.cuGraphAddNode(graph, list(after), None, len(after), params)


def edge_data(port: int = 0, kind: int = 0) -> Any:
    data = driver.CUgraphEdgeData()
    data.from_port, data.type = port, kind
    return data


def spell(known: Mapping[str, Any], *columns: Iterable[Any]) -> str:
    """Rows of handles by their names, sorted: "a+b", or "ab+ac" for edges. Edge data that is not zero is in hex."""
    names = {int(handle): name for name, handle in known.items()} | {0: "_"}

    def word(item: Any) -> str:
        if isinstance(item, driver.CUgraphEdgeData):
            return ctypes.string_at(item.getPtr(), 8).rstrip(b"\0").hex()
        return names.get(int(item or 0), "(unknown)")

    return "+".join(sorted("".join(map(word, row)) for row in zip(*columns, strict=False)))


def spell_edges(gpu: Gpu, graph: Any, known: Mapping[str, Any]) -> str:
    ask = newest(gpu).cu.cuGraphGetEdges
    return spell(known, *ask(graph, ask(graph, 0)[-1])[:-1])


class Pipeline:
    """The memory that oracles.graphs.pipeline.piped() models. `host` holds the input and receives the output."""

    def __init__(self, gpu: Gpu, data: Data) -> None:
        self.gpu = gpu
        self.host = pinned_copy(gpu, data.bits("x", WORDS))
        self.device = gpu.alloc(WORDS)
        self.linger = delay(gpu, 3)
        gpu.sync()

    def nodes(self, recipe: Recipe) -> dict[str, Any]:
        x, host, (value, first) = self.device, self.host.ctypes.data, recipe.fill
        return {
            "upload": copy_node(x.ptr, host, x.nbytes, host="src"),
            "kernel": step_node(self.gpu, x, *recipe.kernel, self.linger),
            "fill": fill_node(x[first:].ptr, value, FILLED),
            "copy": copy_node(x[-COPIED:].ptr, x[recipe.copy :].ptr, 4 * COPIED),
            "download": copy_node(host, x.ptr, x.nbytes, host="dst"),
            "host": host_node(host + 4 * recipe.host),
        }

    def build(self, graph: Any, recipe: Recipe) -> dict[str, Any]:
        """Adds the nodes, and gives their handles."""
        nodes = self.nodes(recipe)
        return dict(zip(nodes, add_chain(self.gpu, graph, list(nodes.values())), strict=True))

    def queue(self, lane: Lane, recipe: Recipe) -> None:
        """The same work as calls on a stream."""
        x, (key, words), (value, first) = self.device, recipe.kernel, recipe.fill
        lane.cu.cuMemcpyHtoDAsync(x, self.host, x.nbytes, lane.stream)
        lane.stepper(x[:words], key, self.linger)()
        lane.cu.cuMemsetD32Async(x[first:], value, FILLED, lane.stream)
        lane.cu.cuMemcpyDtoDAsync(x[-COPIED:], x[recipe.copy :], 4 * COPIED, lane.stream)
        lane.cu.cuMemcpyDtoHAsync(self.host, x, x.nbytes, lane.stream)
        # Not through the bindings, which free what they wrap a host function in after its first call.
        cu = by_pointer(self.gpu, lane.door.route.per_thread).cu
        cu.cuLaunchHostFunc(lane.stream, libc_function("nrand48"), self.host[recipe.host :])
