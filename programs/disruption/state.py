"""The state that a disruption must keep. Each of PARTS builds its own, yields once, and then yields what it finds."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu
from gpuvet.oracles.data import Array
from gpuvet.oracles.disruption.survival import FEW, IMAGE, IN_GRAPH, QUEUED, WORDS
from gpuvet.oracles.pattern import WINDOW
from gpuvet.programs.support import arrays, descriptors, nodes, pattern
from gpuvet.programs.support.kinds import Block, peek
from gpuvet.programs.support.lanes import Lane

_MIB = 1 << 20


class Memory:
    """Words of one kind, which a kernel wrote last."""

    def __init__(self, gpu: Gpu, kind: str) -> None:
        self._gpu, self._kind = gpu, kind
        if kind == "global":
            self._block = Block(gpu, "device", 4 * WORDS, _variable(gpu, "global_words"))
        elif kind == "graph_memory":
            self._block = Block(gpu, "device", 4 * WORDS, _from_graph(gpu, 4 * WORDS))
        else:
            self._block = Block(gpu, kind, 4 * WORDS)
        self.on_device = self._block.ptr
        if kind in ("combined", "registered"):
            self.on_device = int(gpu.cu.cuMemHostGetDevicePointer(self._block.ptr, 0))

    def fill(self, words: Array, key: int) -> None:
        self._gpu.sync()  # some devices forbid the host to touch managed memory while any kernel runs
        self._block.write(words.view(np.uint8))
        if self._kind == "global":  # by name, as the module's own code finds it
            self._gpu.kernels.step_global.cover(WORDS)(key)
        else:
            self._gpu.kernels.step.cover(WORDS)(self.on_device, self.on_device, key, WORDS)
        self._gpu.sync()

    def words(self) -> Array:
        self._gpu.sync()
        return self._block.read().view(np.uint32)


def _variable(gpu: Gpu, name: str) -> int:
    return int(gpu.cu.cuModuleGetGlobal(gpu.kernels.handle, name.encode())[0])


def _from_graph(gpu: Gpu, nbytes: int) -> int:
    graph = nodes.new_graph(gpu)
    address = nodes.add_allocation(gpu, graph, nbytes)[1]
    nodes.replay(Lane(gpu), nodes.instantiate(gpu, graph))
    gpu.defer(gpu.cu.cuMemFree, address)
    return address


def _bulk(gpu: Gpu, data: Data) -> Iterator[Any]:
    gpu.require_memory(_MIB)
    nbytes = _MIB if gpu.software else max(_MIB, gpu.memory_budget() * 7 // 8 // _MIB * _MIB)
    block = Block(gpu, "device", nbytes)
    pattern.fill(gpu, block.ptr, nbytes, data.key("bulk"))
    gpu.metric("bulk_memory", nbytes / _MIB, "MiB")
    yield None
    yield pattern.verify(gpu, block.ptr, nbytes, data.key("bulk"))
    yield peek(gpu, block.ptr, WINDOW)


def _constants(gpu: Gpu, data: Data) -> Iterator[Any]:
    gpu.cu.cuMemcpyHtoD(_variable(gpu, "constants"), data.bits("constants", FEW), 4 * FEW)
    yield None
    gpu.kernels.read_constants.cover(FEW)(out := gpu.alloc(FEW))
    yield gpu.download(out)


def _array(gpu: Gpu, data: Data) -> Iterator[Any]:
    array = arrays.put(gpu, arrays.new_array(gpu, IMAGE), texels := IMAGE.texels(data, "array"))
    yield None
    yield arrays.get(gpu, array, texels)


def _mipmap(gpu: Gpu, data: Data) -> Iterator[Any]:
    mipmap = arrays.new_mipmap(gpu, IMAGE._replace(width=2 * IMAGE.width, height=2 * IMAGE.height), 2)
    arrays.put(gpu, gpu.cu.cuMipmappedArrayGetLevel(mipmap, 1), texels := IMAGE.texels(data, "mipmap"))
    yield None
    yield arrays.get(gpu, gpu.cu.cuMipmappedArrayGetLevel(mipmap, 1), texels)


def _texture(gpu: Gpu, data: Data) -> Iterator[Any]:
    room = gpu.alloc(2 * FEW)
    words = room[-room.ptr % (4 * FEW) // 4 :][:FEW]  # aligned
    gpu.cu.cuMemcpyHtoD(words, data.bits("texture", FEW), words.nbytes)
    texture = descriptors.texture(gpu, descriptors.linear_resource(words), flags=driver.CU_TRSF_READ_AS_INTEGER)
    gpu.defer(gpu.cu.cuTexObjectDestroy, texture)
    yield None
    gpu.kernels.read_texture.cover(FEW)(out := gpu.alloc(FEW), texture)
    yield gpu.download(out)


def _graph(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Launched before and after, and then instantiated anew."""
    x, lane, graph = gpu.upload(data.bits("graph", FEW)), Lane(gpu), nodes.new_graph(gpu)
    nodes.add_chain(gpu, graph, [nodes.step_node(gpu, x, key, FEW) for key in IN_GRAPH])
    gpu.sync()
    nodes.replay(lane, executable := nodes.instantiate(gpu, graph))
    yield None
    nodes.replay(lane, executable)
    nodes.replay(lane, nodes.instantiate(gpu, graph))
    yield gpu.download(x)


def _events(gpu: Gpu, data: Data) -> Iterator[Any]:
    start, end, lane = gpu.event(), gpu.event(), Lane(gpu)
    lane.record(start)
    gpu.stall(lane.stream)
    lane.record(end)
    lane.sync()
    before = gpu.cu.cuEventElapsedTime(start, end)
    yield None
    yield gpu.code.cuEventQuery(end)
    yield gpu.cu.cuEventElapsedTime(start, end) - before


def _queued(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Steps on two streams that an event joins, which nothing has waited for. It is built last."""
    x, first, second = gpu.upload(data.bits("queued", FEW)), Lane(gpu), Lane(gpu)
    gpu.sync()
    gpu.stall(first.stream, calls=10**6)  # its longest
    first.step(x, QUEUED[0])
    second.follow(first, gpu.event())
    second.step(x, QUEUED[1])
    yield None
    first.follow(second, gpu.event())
    first.step(x, QUEUED[2])
    first.sync()
    yield gpu.download(x)


PARTS: dict[str, Callable[[Gpu, Data], Iterator[Any]]] = {
    "bulk": _bulk,
    "constants": _constants,
    "array": _array,
    "mipmap": _mipmap,
    "texture": _texture,
    "graph": _graph,
    "events": _events,
    "queued": _queued,
}
