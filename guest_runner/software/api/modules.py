"""Calls on modules and functions, and the launch."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cuda

from ..memory import Region, address_of, round_up
from ..ptx.kernel import Kernel
from ..ptx.parser import Source, initial_bytes, parse
from ..ptx.run import run
from ..ptx.threads import Launch
from ..status import lacks, require
from .device import ATTRIBUTES, MAX_BLOCK, MAX_GRID, driver_calls
from .streams import StreamCalls

MAX_THREADS, MAX_DYNAMIC = "MAX_THREADS_PER_BLOCK", "MAX_DYNAMIC_SHARED_SIZE_BYTES"


@dataclass(eq=False)
class Module:
    owner: object
    source: Source
    variables: dict[str, Region]
    functions: dict[str, int]


class Function:
    def __init__(self, owner: object, kernel: Kernel) -> None:
        self.owner, self.kernel, self.shared = owner, kernel, kernel.sizes["shared"]
        self.attributes = {  # all others are 0
            MAX_THREADS: kernel.max_threads or ATTRIBUTES[MAX_THREADS],
            MAX_DYNAMIC: ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK"] - self.shared,
            "SHARED_SIZE_BYTES": self.shared,
            "LOCAL_SIZE_BYTES": kernel.sizes["local"],
            "PTX_VERSION": 75,
            "BINARY_VERSION": 75,
        }

    def resident_blocks(self, threads: int, dynamic: int) -> int:
        if threads > self.attributes[MAX_THREADS] or dynamic > self.attributes[MAX_DYNAMIC]:
            return 0
        each = {"BLOCKS": 1, "THREADS": round_up(threads, 32), "SHARED_MEMORY": max(1, self.shared + dynamic)}
        return min(ATTRIBUTES[f"MAX_{what}_PER_MULTIPROCESSOR"] // amount for what, amount in each.items())


def _attribute_name(attribute: Any) -> str:
    return cuda.CUfunction_attribute(attribute).name.removeprefix("CU_FUNC_ATTRIBUTE_")


def _copy_parameters(kernel: Kernel, table: int) -> bytearray:
    require(table or not kernel.parameters)
    block = bytearray(kernel.sizes["param"])
    pointers = (ctypes.c_void_p * len(kernel.parameters)).from_address(table)
    for pointer, symbol in zip(pointers, kernel.parameters.values(), strict=True):
        require(pointer)
        block[symbol.address : symbol.address + symbol.size] = ctypes.string_at(pointer, symbol.size)
    return block


@driver_calls
class ModuleCalls(StreamCalls):
    def cuModuleLoadData(self, image: Any) -> Any:
        require(address_of(image))
        text = ctypes.string_at(address_of(image))
        if text.startswith((b"\x7fELF", b"\x50\xed\x55\xba")):
            raise lacks("cubins and fatbins: it runs PTX")
        module = Module(self._context(), parse(text.decode("latin-1")), {}, {})
        variables = [variable for variable in module.source.variables if variable.space != "shared"]
        for variable in variables:
            kind = "managed" if variable.managed else "variable"
            module.variables[variable.name] = self._memory.add(kind, variable.size, module)
        for variable in variables:
            module.variables[variable.name].data.data[: variable.size] = initial_bytes(variable, module.variables)
        return cuda.CUmodule(self._keep(module))

    def cuModuleUnload(self, handle: Any) -> None:
        module = self._get(handle, Module)
        self._finish(module.owner)
        self._memory.remove_all(module)
        for each in (int(handle), *module.functions.values()):
            del self._objects[each]

    def cuModuleGetFunction(self, handle: Any, symbol: bytes) -> Any:
        module, name = self._get(handle, Module), symbol.decode("latin-1")
        require(name in module.source.functions and module.source.functions[name].entry, "NOT_FOUND")
        if name not in module.functions:
            module.functions[name] = self._keep(Function(module.owner, Kernel(name, module.source, module.variables)))
        return cuda.CUfunction(module.functions[name])

    def cuModuleGetGlobal(self, handle: Any, symbol: bytes) -> tuple[Any, int]:
        region = self._get(handle, Module).variables.get(symbol.decode("latin-1"))
        require(region, "NOT_FOUND")
        return cuda.CUdeviceptr(region.base), region.size

    def cuFuncGetAttribute(self, attribute: Any, handle: Any) -> int:
        return self._get(handle, Function).attributes.get(_attribute_name(attribute), 0)

    def cuFuncSetAttribute(self, handle: Any, attribute: Any, value: int) -> None:
        function, name = self._get(handle, Function), _attribute_name(attribute)
        if name == MAX_DYNAMIC:
            require(0 <= value <= ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] - function.shared)
        elif name != "PREFERRED_SHARED_MEMORY_CARVEOUT":
            raise lacks(f"setting the function attribute {name}")
        function.attributes[name] = value

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, handle: Any, threads: int, dynamic: int) -> int:
        require(threads > 0)
        return self._get(handle, Function).resident_blocks(threads, dynamic)

    def cuOccupancyMaxPotentialBlockSize(self, handle: Any, sizer: Any, dynamic: int, limit: int) -> tuple[int, int]:
        if int(sizer or 0):
            raise lacks("occupancy with a shared-memory callback")
        require(limit >= 0)
        function = self._get(handle, Function)
        threads = min(function.attributes[MAX_THREADS], limit or ATTRIBUTES[MAX_THREADS])
        return function.resident_blocks(threads, dynamic) * ATTRIBUTES["MULTIPROCESSOR_COUNT"], threads

    def cuLaunchKernel(self, handle: Any, *arguments: Any) -> None:
        grid, block, (dynamic, stream_handle, table, extra) = arguments[:3], arguments[3:6], arguments[6:]
        function, stream = self._get(handle, Function), self._stream(stream_handle)
        require(function.owner is stream.owner, "INVALID_HANDLE")
        if extra or isinstance(table, tuple):
            raise lacks("launch parameters passed in `extra` or as a tuple")
        require(all(0 < size <= limit for size, limit in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)))
        require(math.prod(block) <= function.attributes[MAX_THREADS] and dynamic <= function.attributes[MAX_DYNAMIC])
        kernel = function.kernel
        kernel.decode()  # raises Skip now, not in whichever call comes to run the kernel
        shared = kernel.dynamic.address + dynamic if dynamic else function.shared
        sizes = kernel.sizes | {"shared": shared, "dynamic": dynamic}
        launch = Launch(kernel.name, grid, block, sizes, _copy_parameters(kernel, address_of(table)), self._memory)
        self._queue.submit(stream, f"kernel {kernel.name}", lambda footprint: run(kernel, launch, footprint))
