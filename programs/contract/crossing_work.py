"""A crossing's memory, and its operation as a call, a captured graph or a node."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver

from gpuvet import Gpu
from gpuvet.oracles.contract.crossing_factors import LEGACY, OPERATIONS, Crossing
from gpuvet.oracles.contract.crossings import SHAPES, SIZE, Plan
from gpuvet.oracles.copies.plans import Box
from gpuvet.programs.support import nodes
from gpuvet.programs.support.boxes import Side, copy_2d, copy_3d
from gpuvet.programs.support.kinds import Block
from gpuvet.programs.support.lanes import BLOCK, Lane, libc_function


class Work:
    """Streams and memory are made when first asked for, and serve all the crossings of a case."""

    def __init__(self, gpu: Gpu, plan: Plan) -> None:
        self._gpu, self._plan = gpu, plan
        self.lane, self.block = functools.cache(self._lane), functools.cache(self._block)
        self._arguments, self._node = functools.cache(self._new_arguments), functools.cache(self._new_node)

    def prepare(self, crossing: Crossing, undo: ExitStack) -> Callable[[], object]:
        """A function that starts the operation. `undo` destroys its graph."""
        cu, lane = self._gpu.cu, self.lane(crossing.stream)
        if crossing.route in ("called", "synchronous"):
            return self._call(crossing, lane)
        if crossing.route == "built":
            undo.callback(cu.cuGraphDestroy, graph := cu.cuGraphCreate(0))
            nodes.add(self._gpu, graph, self._node(*crossing[:3]))
        else:
            # The legacy stream cannot capture, but a graph can be launched on it.
            origin = self.lane("blocking") if crossing.stream in LEGACY else lane
            undo.callback(cu.cuGraphDestroy, graph := _capture(origin, self._call(crossing, origin)))
        undo.callback(cu.cuGraphExecDestroy, executable := cu.cuGraphInstantiate(graph, 0))
        return lane.prepare("cuGraphLaunch", executable, lane.stream)

    def _lane(self, kind: str, role: str = "") -> Lane:
        """A `role` gives a second stream of the kind."""
        return Lane(self._gpu, kind)

    def _block(self, kind: str, place: int) -> Block:
        """`place` is 0 for the destination, and 1 for the source."""
        gpu = self._gpu
        if kind != "graph":
            return Block(gpu, kind, SIZE)
        gpu.defer(gpu.cu.cuDeviceGraphMemTrim, gpu.device)
        _, address = nodes.add_allocation(gpu, graph := nodes.new_graph(gpu), SIZE)
        nodes.replay(self.lane("non_blocking"), nodes.instantiate(gpu, graph))
        gpu.defer(gpu.cu.cuMemFree, address)
        return Block(gpu, kind, SIZE, address)

    def _call(self, crossing: Crossing, lane: Lane) -> Callable[[], object]:
        name, args = crossing.operation, self._arguments(*crossing[:3])
        if crossing.route == "synchronous":
            return lane.prepare(name.removesuffix("Async"), *args)
        at = {"cuLaunchHostFunc": 0, "cuLaunchKernel": 8}.get(name, len(args))
        return lane.prepare(name, *args[:at], lane.stream, *args[at:])

    def _ends(self, name: str, source: str, destination: str) -> list[tuple[Side, int]]:
        """For the destination and then any source: its description, and the address of its first byte."""
        ends = []
        for place, kind in enumerate((destination, source)):
            if kind != "none":
                block, box = self.block(kind, place), SHAPES[OPERATIONS[name].shape][place]
                mapped = kind == "registered" and name.startswith(("cuMemset", "cuLaunchKernel"))
                at = self._gpu.cu.cuMemHostGetDevicePointer(block.ptr, 0) if mapped else block.ptr
                memory = "unified" if name == "cuMemcpyAsync" else "host" if block.on_host else "device"
                ends.append((Side(memory, at + box.start, box.pitch, box.rows, box.x, box.y, box.z), at + box.first))
        return ends

    def _new_arguments(self, name: str, source: str, destination: str) -> tuple[Any, ...]:
        """All but the stream."""
        sides, firsts = zip(*self._ends(name, source, destination), strict=True)
        box, unit = SHAPES[OPERATIONS[name].shape].target, OPERATIONS[name].unit
        if unit:
            row = self._plan.value(unit), box.width // unit
            return (*firsts, box.pitch, *row, box.height) if box.pitch else (*firsts, *row)
        match name:
            case "cuLaunchHostFunc":
                return libc_function("nrand48"), *firsts
            case "cuLaunchKernel":
                node = self._node(name, source, destination)
                return node.func, node.gridDimX, 1, 1, BLOCK, 1, 1, 0, int(node.kernelParams), 0
            case "cuMemcpy2DAsync":
                return (copy_2d(sides[0], sides[1], box.width, box.height),)
            case "cuMemcpy3DAsync":
                return (self._node(name, source, destination),)
            case "cuMemcpyPeerAsync":
                return firsts[0], self._gpu.context, firsts[1], self._gpu.context, box.width
            case "cuMemcpyBatchAsync":
                return _batch(firsts, box.width)
            case "cuMemcpy3DBatchAsync":
                return 1, [_batched_volume(sides, firsts, box)], 0
        return *firsts, box.width

    def _new_node(self, name: str, source: str, destination: str) -> Any:
        sides, firsts = zip(*self._ends(name, source, destination), strict=True)
        gpu, box, unit = self._gpu, SHAPES[OPERATIONS[name].shape].target, OPERATIONS[name].unit
        if unit:
            return nodes.fill_node(firsts[0], self._plan.value(unit), box.width // unit, unit, box.height, box.pitch)
        if name == "cuLaunchHostFunc":
            return nodes.host_node(firsts[0])
        if name == "cuLaunchKernel":
            grid = (-(-box.width // BLOCK), 1, 1)
            return nodes.kernel_node(gpu, gpu.kernels.add, grid, (BLOCK, 1, 1), *firsts, box.width)
        return copy_3d(sides[0], sides[1], box.width, box.height, box.depth)


def _capture(lane: Lane, call: Callable[[], object]) -> Any:
    lane.cu.cuStreamBeginCapture(lane.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    with ExitStack() as refused:
        refused.callback(lane.code.cuStreamEndCapture, lane.stream)  # so that the other crossings can run
        call()
        refused.pop_all()
    return lane.cu.cuStreamEndCapture(lane.stream)


def _batch(firsts: tuple[int, ...], nbytes: int) -> tuple[Any, ...]:
    """One line, as two copies that touch."""
    attributes, cut = driver.CUmemcpyAttributes(), nbytes // 3
    attributes.srcAccessOrder = driver.CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    places = [[driver.CUdeviceptr(first), driver.CUdeviceptr(first + cut)] for first in firsts]
    return *places, [cut, nbytes - cut], 2, [attributes], [0], 1


def _batched_volume(sides: tuple[Side, ...], firsts: tuple[int, ...], box: Box) -> Any:
    copy = driver.CUDA_MEMCPY3D_BATCH_OP()
    copy.srcAccessOrder = driver.CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    copy.extent.width, copy.extent.height, copy.extent.depth = box.width, box.height, box.depth
    for operand, side, first in zip((copy.dst, copy.src), sides, firsts, strict=True):
        operand.type = driver.CUmemcpy3DOperandType.CU_MEMCPY_OPERAND_TYPE_POINTER
        operand.op.ptr.ptr, operand.op.ptr.rowLength, operand.op.ptr.layerHeight = first, side.pitch, side.rows
    return copy
