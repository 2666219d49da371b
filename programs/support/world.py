"""Live objects, made on demand, with which a driver function can be called from its row in the API table alone."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Data, Gpu, Skip, Wrong
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.routes import UNWRITTEN
from gpuvet.oracles.data import Array
from gpuvet.programs.support import kinds, nodes
from gpuvet.programs.support.arguments import ARGUMENTS, MANAGED_PTX, NEEDS, RELEASES, SIZE
from gpuvet.programs.support.lanes import delay
from gpuvet.programs.support.structs import filled

Outputs = dict[str, Any]
_UNTOUCHED = 0x3C


def supplier(function: str, parameter: table.Parameter) -> Any:
    """Its row in ARGUMENTS. None for a pointer or a handle that has none."""
    name, kind = parameter.name, parameter.type
    found = ARGUMENTS.get(f"{function}.{name}", f"{function}.{kind.name}", name, kind.name)
    is_number = kind.kind in ("signed", "unsigned", "enum") and (parameter.returned or not parameter.stars)
    return 0 if found is None and is_number else found


class World:
    """Its program's .cu must have step.cuh and `counter`. All that it makes is released when the case ends."""

    def __init__(self, gpu: Gpu, data: Data) -> None:
        self.gpu, self.data = gpu, data
        self.version = min(gpu.door.driver.version, table.CUDA_VERSION)
        self.door = gpu.via("cuGetProcAddress_v2", self.version)  # the newest of each function that the driver has
        self.cu = self.door.cu
        self._made: dict[str, Any] = {}

    def require(self, function: str) -> None:
        if table.since(function) > self.version:
            raise Skip(f"{function} needs a driver for CUDA {table.cuda(table.since(function))}")
        if (attribute := NEEDS.get(function)) and not self.gpu.attribute(attribute):
            raise Skip(f"{function} needs CU_DEVICE_ATTRIBUTE_{attribute}")

    def arguments(self, abi: table.Abi, given: Outputs) -> list[Any]:
        return [given[p.name] if p.name in given else self._argument(abi.function, p) for p in abi.inputs]

    def _argument(self, function: str, parameter: table.Parameter) -> Any:
        value = supplier(function, parameter)
        return self.made(value) if isinstance(value, str) else value(self) if callable(value) else value

    def call(self, function: str, **given: Any) -> Outputs:
        """`given` has the arguments that are not the usual ones."""
        self.require(function)
        abi = self.door.route.abi(function)
        return self.own(self.door, abi, self.door.entry(function).checked(*self.arguments(abi, given)))

    def own(self, door: Door, abi: table.Abi, reply: Any) -> Outputs:
        """Names the outputs of a call that succeeded. What it made will be released by the same route."""
        outputs = dict(zip([p.name for p in abi.outputs], reply if type(reply) is tuple else [reply], strict=False))
        if (release := RELEASES.get(abi.function)) and (made := next(iter(outputs.values()))) is not None:
            if int(made) == UNWRITTEN or not int(made):
                raise Wrong(f"{abi.symbol} returned success and left {abi.outputs[0].name} null or unwritten")
            if release == "close":
                self.gpu.defer(os.close, made)
            else:
                ending = door.route.abi(release)
                name = next((p for p in ending.inputs if p.type == abi.outputs[0].type), ending.inputs[0]).name
                self.gpu.defer(door.entry(release).checked, *self.arguments(ending, {name: made}))
        return outputs

    def made(self, function: str, **given: Any) -> Any:
        """Its first output. With the usual arguments it is called only once."""
        if function in self._made and not given:
            return self._made[function]
        made = next(iter(self.call(function, **given).values()))
        return made if given else self._made.setdefault(function, made)

    def forget_graph(self) -> None:
        """The next call that needs a graph gets a new one."""
        self._made = {key: value for key, value in self._made.items() if not key.startswith("cuGraph")}
        for name in ("graph", "allocation_node"):
            vars(self).pop(name, None)

    def changed_by(self, work: Callable[[], object], into_array: bool) -> dict[str, bytes]:
        """The targets that some work changes. It must keep its order in `stream`."""
        host, target, stream = self.host, self.target, self.stream
        array = self.made("cuArrayCreate") if into_array else None
        if int(stream) == driver.CU_STREAM_PER_THREAD:  # so that work on any other stream would come too soon
            self.gpu.kernels.gpuvet_stall.grid(1, 1, stream=stream)(delay(self.gpu, 15))
        self.cu.cuMemsetD8Async(target, _UNTOUCHED, SIZE, stream)
        self.cu.cuMemcpyDtoHAsync(host["target"], target, SIZE, stream)
        if into_array:
            self.cu.cuMemcpyHtoAAsync(array, 0, host["blank"], SIZE, stream)
        work()
        if into_array:
            self.cu.cuMemcpyAtoHAsync(host["read"], array, 0, SIZE, stream)
        else:
            self.cu.cuMemcpyDtoHAsync(host["read"], target, SIZE, stream)
        self.cu.cuStreamSynchronize(stream)
        places = {"the array" if into_array else "device memory": host["read"], "host memory": host["target"]}
        return {place: values.tobytes() for place, values in places.items() if (values != _UNTOUCHED).any()}

    def kernel_node(self, key: int) -> Any:
        step = self.gpu.kernels.step
        return nodes.kernel_node(self.gpu, step, (1, 1, 1), (32, 1, 1), self.target, self.source, key, 32)

    @cached_property
    def stream(self) -> Any:
        """It blocks, so the calls that take no stream keep their order with it."""
        return self.made("cuStreamCreate")

    @cached_property
    def source(self) -> Buffer:
        return self._settled(self.gpu.upload(self.data.bits("x", SIZE, np.uint8)))

    @cached_property
    def target(self) -> Buffer:
        return self._settled(self.gpu.alloc(SIZE, np.uint8))

    @cached_property
    def host(self) -> dict[str, Array]:
        names = ("target", "source", "blank", "passed", "read")
        host = dict(zip(names, self.gpu.pinned((len(names), SIZE), np.uint8), strict=True))
        host["source"][:], host["blank"][:] = self.data.bits("x", SIZE, np.uint8), _UNTOUCHED
        host["passed"][:] = 1  # as a word, it is more than any wait is for
        return host

    @cached_property
    def source_array(self) -> Any:
        array = self.call("cuArrayCreate")["pHandle"]
        self.cu.cuMemcpyHtoA(array, 0, self.host["source"], SIZE)
        return self._settled(array)

    @cached_property
    def mapped(self) -> int:
        return kinds.Block(self.gpu, "virtual", SIZE).ptr

    @cached_property
    def shared_pool(self) -> Any:
        pool = self.made("cuMemPoolCreate", poolProps=filled(kinds.pool_properties(self.gpu), handleTypes=kinds.FD))
        self.call("cuMemPoolExportToShareableHandle", pool=pool)  # until then its pointers cannot be exported
        return pool

    @cached_property
    def managed_library(self) -> Any:
        return self.made("cuLibraryLoadData", code=MANAGED_PTX)

    @cached_property
    def events(self) -> list[Any]:
        events = [self.gpu.event(), self.gpu.event()]
        for event in events:
            self.cu.cuEventRecord(event, self.stream)
        return self._settled(events)

    @cached_property
    def kernel_arguments(self) -> Any:
        return self.gpu.kernels.step.arguments(self.target, self.source, 1, 32)

    @cached_property
    def graph(self) -> list[Any]:
        """The graph, then its chain of nodes: a fill, a kernel and an empty one."""
        graph = nodes.new_graph(self.gpu)
        chain = nodes.add_chain(self.gpu, graph, [nodes.fill_node(self.target.ptr, 5, 64), self.kernel_node(1)])
        return [graph, *chain, self.cu.cuGraphAddEmptyNode(graph, chain[1:], 1)]

    @cached_property
    def allocation_node(self) -> tuple[Any, int]:
        return nodes.add_allocation(self.gpu, self.graph[0], SIZE)

    def _settled(self, made: Any) -> Any:
        self.gpu.sync()
        return made
