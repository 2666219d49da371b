"""Every kind of memory behind one type, so that a check can be run on each."""

import mmap
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import CallFailed, Gpu, Wrong, poisoned
from gpuvet.guest_runner.buffers import host_array
from gpuvet.oracles.copies.plans import round_up
from gpuvet.oracles.data import Array
from gpuvet.oracles.memory.allocations import OUT_OF_MEMORY
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.programs.support import pages
from gpuvet.programs.support.relations import as_int

PORTABLE, MAPPED, WRITE_COMBINED = 1, 2, 4  # flags of cuMemHostAlloc; cuMemHostRegister shares the first two
HOST_KINDS = ("pageable", "pinned", "combined", "registered")
FD = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
ROW = 4096  # bytes in a row of pitched memory
_NEEDS = {
    "registered": "host_register",
    "managed": "managed",
    "pool": "pools",
    "own_pool": "pools",
    "virtual": "virtual_memory",
    "array": "textures",
    "mipmap": "textures",
    "cuMemcpy": "unified_addressing",
    "per_thread": "libcuda",
    "ptsz": "libcuda",
}


def needs(*always: str) -> Callable[[Mapping[str, Any]], list[str]]:
    """For `needs=`: these features, and those behind the kinds and calls that a case's parameters name."""
    return lambda params: sorted({*always, *(_NEEDS[value] for value in params.values() if value in _NEEDS)})


class Block:
    """Bytes of one kind, until free() or the end of the case. It has no guards: leave margins within it.

    Given `at`, it only stands for memory, or an array's handle, that something else owns.
    One that is not `budgeted` is asked for whatever the run's memory rules allow.
    """

    def __init__(self, gpu: Gpu, kind: str, nbytes: int, at: int | None = None, budgeted: bool = True) -> None:
        self.gpu, self.kind, self.nbytes = gpu, kind, nbytes
        self.on_host = kind in HOST_KINDS
        self._undo = ExitStack()
        if at is None:
            if budgeted and not self.on_host:
                gpu.require_memory(nbytes)
            try:
                at = int(self._obtain())
            except CallFailed as error:
                if error.status == OUT_OF_MEMORY:  # the caller may go on, so the steps before it are undone
                    self.free()
                raise
            gpu.defer(self.free)
        if not at:
            raise Wrong(f"allocating {nbytes} bytes of {kind} memory returned success and a null pointer")
        self.ptr = at

    def free(self) -> None:
        self._undo.close()

    def host(self) -> Array:
        return host_array(self.ptr, self.nbytes)

    def write(self, values: Array) -> None:
        """Every stream sees the bytes once this returns."""
        if self.on_host or self.kind == "managed":
            self.host()[:] = values
        else:
            self.gpu.cu.cuMemcpyHtoD(self.ptr, values, self.nbytes)
            self.gpu.sync()

    def poison(self) -> None:
        if self.on_host or self.kind == "managed":
            self.host()[:] = DEVICE_POISON
        else:
            self.gpu.cu.cuMemsetD8(self.ptr, DEVICE_POISON, self.nbytes)
            self.gpu.sync()

    def read(self) -> Array:
        """Host memory is read as it stands, with no wait."""
        if self.on_host or self.kind == "managed":
            return self.host().copy()
        return peek(self.gpu, self.ptr, self.nbytes)

    def _obtain(self) -> int:
        cu, nbytes, undo = self.gpu.cu, self.nbytes, self._undo.callback
        match self.kind:
            case "device":
                undo(cu.cuMemFree, ptr := cu.cuMemAlloc(nbytes))
            case "pitched":
                undo(cu.cuMemFree, ptr := cu.cuMemAllocPitch(ROW, -(-nbytes // ROW), 4)[0])
            case "managed":
                undo(cu.cuMemFree, ptr := cu.cuMemAllocManaged(nbytes, 1))
            case "pinned":
                undo(cu.cuMemFreeHost, ptr := cu.cuMemAllocHost(nbytes))
            case "combined":
                undo(cu.cuMemFreeHost, ptr := cu.cuMemHostAlloc(nbytes, WRITE_COMBINED))
            case "pageable" | "registered":
                whole = round_up(nbytes, mmap.PAGESIZE)
                pages.renew(ptr := pages.reserve(self.gpu, whole), whole)
                if self.kind == "registered":
                    cu.cuMemHostRegister(ptr, whole, MAPPED)
                    undo(cu.cuMemHostUnregister, ptr)
            case "pool":
                undo(self.gpu.sync)
                undo(cu.cuMemFreeAsync, ptr := cu.cuMemAllocAsync(nbytes, 0), 0)
                self.gpu.sync()
            case "own_pool":
                undo(cu.cuMemPoolDestroy, pool := cu.cuMemPoolCreate(pool_properties(self.gpu)))
                undo(self.gpu.sync)
                undo(cu.cuMemFreeAsync, ptr := cu.cuMemAllocFromPoolAsync(nbytes, pool, 0), 0)
                self.gpu.sync()
            case "virtual":
                whole = round_up(nbytes, granularity(self.gpu))
                undo(cu.cuMemAddressFree, ptr := cu.cuMemAddressReserve(whole, 0, 0, 0), whole)
                undo(cu.cuMemRelease, handle := cu.cuMemCreate(whole, physical_properties(self.gpu), 0))
                cu.cuMemMap(ptr, whole, 0, handle, 0)
                undo(cu.cuMemUnmap, ptr, whole)
                set_access(self.gpu, ptr, whole)
            case "array" | "mipmap":  # these give a handle
                shape = driver.CUDA_ARRAY3D_DESCRIPTOR()
                shape.Format, shape.NumChannels = driver.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT32, 4
                shape.Width = 1024 if nbytes <= 1 << 28 else 16_384
                shape.Height = -(-nbytes // (16 * shape.Width))
                if self.kind == "array":
                    undo(cu.cuArrayDestroy, ptr := cu.cuArray3DCreate(shape))
                else:
                    undo(cu.cuMipmappedArrayDestroy, ptr := cu.cuMipmappedArrayCreate(shape, 2))
            case _:
                raise ValueError(f"there is no kind of memory called {self.kind}")
        return ptr


def locate(gpu: Gpu, location: Any) -> Any:
    """Points a CUmemLocation at the device."""
    location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    location.id = int(gpu.device)
    return location


def locate_on_host(gpu: Gpu, location: Any) -> None:
    """Points a CUmemLocation at the NUMA node that is nearest to the device."""
    location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
    location.id = max(0, gpu.attribute("HOST_NUMA_ID"))


def pool_properties(gpu: Gpu) -> Any:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    locate(gpu, properties.location)
    return properties


def physical_properties(gpu: Gpu) -> Any:
    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    locate(gpu, properties.location)
    return properties


def granularity(gpu: Gpu, properties: Any = None) -> int:
    least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    size = gpu.cu.cuMemGetAllocationGranularity(properties or physical_properties(gpu), least)
    if not 4096 <= size <= 1 << 30 or size.bit_count() != 1:
        raise Wrong(f"cuMemGetAllocationGranularity gave {size}, which is no size of a page")
    return size


def access(gpu: Gpu, protection: str = "READWRITE") -> Any:
    made = driver.CUmemAccessDesc()
    made.flags = getattr(driver.CUmemAccess_flags, f"CU_MEM_ACCESS_FLAGS_PROT_{protection}")
    locate(gpu, made.location)
    return made


def set_access(gpu: Gpu, ptr: int, nbytes: int, protection: str = "READWRITE") -> None:
    gpu.cu.cuMemSetAccess(ptr, nbytes, [access(gpu, protection)], 1)


def pointer_attribute(name: str) -> Any:
    return getattr(driver.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")


def ask(gpu: Gpu, attribute: str, ptr: int) -> int:
    return as_int(gpu.cu.cuPointerGetAttribute(pointer_attribute(attribute), ptr))


def peek(gpu: Gpu, ptr: int, count: int, dtype: Any = np.uint8) -> Array:
    values = poisoned(count, dtype)
    gpu.cu.cuMemcpyDtoH(values, ptr, values.nbytes)
    return values


def access_name(flags: Any) -> str:
    return {int(known): known.name for known in driver.CUmemAccess_flags}.get(int(flags), str(flags))
