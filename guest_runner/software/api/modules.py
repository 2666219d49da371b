"""Calls on modules and functions, and the launch."""

import ctypes
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cuda.bindings import driver as cuda

from ..memory import Region, round_up
from ..ptx.kernel import Kernel
from ..ptx.parser import Source, initial_bytes, parse
from ..ptx.run import run
from ..ptx.threads import Launch
from ..status import lacks, require
from .device import ATTRIBUTES, call
from .streams import StreamUser

GRID_LIMITS = [ATTRIBUTES[f"MAX_GRID_DIM_{axis}"] for axis in "XYZ"]
BLOCK_LIMITS = [ATTRIBUTES[f"MAX_BLOCK_DIM_{axis}"] for axis in "XYZ"]
DYNAMIC_SHARED = "MAX_DYNAMIC_SHARED_SIZE_BYTES"


@dataclass(eq=False)
class Module:
    owner: object
    source: Source
    variables: dict[str, Region] = field(default_factory=dict)
    functions: dict[str, int] = field(default_factory=dict)


@dataclass(eq=False)
class Function:
    owner: object
    kernel: Kernel

    @cached_property
    def attributes(self) -> dict[str, int]:  # all others are 0
        return {
            "MAX_THREADS_PER_BLOCK": self.kernel.max_threads or ATTRIBUTES["MAX_THREADS_PER_BLOCK"],
            "SHARED_SIZE_BYTES": self.kernel.sizes["shared"],
            "LOCAL_SIZE_BYTES": self.kernel.sizes["local"],
            DYNAMIC_SHARED: ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK"] - self.kernel.sizes["shared"],
            "PTX_VERSION": 75,
            "BINARY_VERSION": 75,
        }

    def resident_blocks(self, threads: int, dynamic: int) -> int:
        if threads > self.attributes["MAX_THREADS_PER_BLOCK"] or dynamic > self.attributes[DYNAMIC_SHARED]:
            return 0
        return min(
            ATTRIBUTES["MAX_BLOCKS_PER_MULTIPROCESSOR"],
            ATTRIBUTES["MAX_THREADS_PER_MULTIPROCESSOR"] // round_up(threads, 32),
            ATTRIBUTES["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"] // max(1, self.kernel.sizes["shared"] + dynamic),
        )


def _attribute_name(attribute: Any) -> str:
    return cuda.CUfunction_attribute(attribute).name.removeprefix("CU_FUNC_ATTRIBUTE_")


def _copy_parameters(kernel: Kernel, table: int) -> bytearray:
    require(table or not kernel.parameters)
    block = bytearray(round_up(kernel.sizes["param"], 16))
    pointers = (ctypes.c_void_p * len(kernel.parameters)).from_address(table)
    for pointer, (offset, size) in zip(pointers, kernel.parameters, strict=True):
        require(pointer)
        block[offset : offset + size] = ctypes.string_at(pointer, size)
    return block


class ModuleCalls(StreamUser):
    @call(1)
    def cuModuleLoadData(self, image: Any) -> Any:
        text = ctypes.string_at(image) if isinstance(image, int) else bytes(image).partition(b"\0")[0]
        if text.startswith((b"\x7fELF", b"\x50\xed\x55\xba")):
            raise lacks("cubins and fatbins: it runs PTX")
        module = Module(self._context(), parse(text.decode("latin-1")))
        variables = [variable for variable in module.source.variables if variable.space != "shared"]
        for variable in variables:
            kind = "managed" if variable.managed else "variable"
            module.variables[variable.name] = self._memory.add(kind, variable.size, module)
        addresses = {name: region.base for name, region in module.variables.items()}
        for variable in variables:
            module.variables[variable.name].data.data[: variable.size] = initial_bytes(variable, addresses)
        return cuda.CUmodule(self._keep(module))

    @call()
    def cuModuleUnload(self, handle: Any) -> None:
        module = self._get(handle, Module)
        self._finish(module.owner)
        self._memory.remove_all(module)
        for each in (int(handle), *module.functions.values()):
            del self._objects[each]

    @call(1)
    def cuModuleGetFunction(self, handle: Any, symbol: bytes) -> Any:
        module, name = self._get(handle, Module), symbol.decode("latin-1")
        require(name in module.source.functions and module.source.functions[name].entry, "NOT_FOUND")
        if name not in module.functions:
            addresses = {name: region.base for name, region in module.variables.items()}
            module.functions[name] = self._keep(Function(module.owner, Kernel(name, module.source, addresses)))
        return cuda.CUfunction(module.functions[name])

    @call(2)
    def cuModuleGetGlobal(self, handle: Any, symbol: bytes) -> tuple[Any, int]:
        region = self._get(handle, Module).variables.get(symbol.decode("latin-1"))
        require(region, "NOT_FOUND")
        return cuda.CUdeviceptr(region.base), region.size

    @call(1)
    def cuFuncGetAttribute(self, attribute: Any, handle: Any) -> int:
        return self._get(handle, Function).attributes.get(_attribute_name(attribute), 0)

    @call()
    def cuFuncSetAttribute(self, handle: Any, attribute: Any, value: int) -> None:
        function, name = self._get(handle, Function), _attribute_name(attribute)
        if name == DYNAMIC_SHARED:
            require(0 <= value <= ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] - function.kernel.sizes["shared"])
        elif name != "PREFERRED_SHARED_MEMORY_CARVEOUT":
            raise lacks(f"setting the function attribute {name}")
        function.attributes[name] = value

    @call(1)
    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, handle: Any, threads: int, dynamic: int) -> int:
        require(threads > 0)
        return self._get(handle, Function).resident_blocks(threads, dynamic)

    @call(2)
    def cuOccupancyMaxPotentialBlockSize(self, handle: Any, sizer: Any, dynamic: int, limit: int) -> tuple[int, int]:
        if int(sizer or 0):
            raise lacks("occupancy with a shared-memory callback")
        require(limit >= 0)
        function = self._get(handle, Function)
        most = function.attributes["MAX_THREADS_PER_BLOCK"]
        threads = min(most, limit or most)
        return function.resident_blocks(threads, dynamic) * ATTRIBUTES["MULTIPROCESSOR_COUNT"], threads

    @call()
    def cuLaunchKernel(self, handle: Any, *arguments: Any) -> None:
        grid, block, (dynamic, stream_handle, table, extra) = arguments[:3], arguments[3:6], arguments[6:]
        function, stream = self._get(handle, Function), self._stream(stream_handle)
        require(function.owner is stream.owner, "INVALID_HANDLE")
        if extra:
            raise lacks("launch parameters passed in `extra`")
        require(all(0 < size <= limit for size, limit in zip(grid + block, GRID_LIMITS + BLOCK_LIMITS, strict=True)))
        require(math.prod(block) <= function.attributes["MAX_THREADS_PER_BLOCK"])
        require(dynamic <= function.attributes[DYNAMIC_SHARED])
        kernel = function.kernel
        code = kernel.code  # raises Skip now, not in whichever call comes to run the kernel
        sizes = kernel.launch_sizes(dynamic)
        launch = Launch(kernel.name, grid, block, sizes, _copy_parameters(kernel, int(table or 0)), self._memory)
        self._queue.submit(stream, f"kernel {kernel.name}", lambda footprint: run(code, launch, footprint))
