"""What the driver says of the device, a context and a kernel agrees with itself and with what then happens."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Kernel, program
from gpuvet.oracles.lifecycle.queries import consistent
from gpuvet.programs.support.relations import ascending, same

# On every device, each of these is at most the next.
_ASCENDING: list[tuple[int | str, ...]] = [
    (32, "WARP_SIZE", 32),
    (1, "MULTIPROCESSOR_COUNT", 1 << 16),
    (64, "MAX_BLOCK_DIM_Z", "MAX_BLOCK_DIM_Y", "MAX_BLOCK_DIM_X", "MAX_THREADS_PER_BLOCK"),
    (1024, "MAX_THREADS_PER_BLOCK", "MAX_THREADS_PER_MULTIPROCESSOR", "MAX_REGISTERS_PER_MULTIPROCESSOR"),
    (65535, "MAX_GRID_DIM_Z", "MAX_GRID_DIM_Y", "MAX_GRID_DIM_X"),
    (48 << 10, "MAX_SHARED_MEMORY_PER_BLOCK", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
    ("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
    (32 << 10, "MAX_REGISTERS_PER_BLOCK", "MAX_REGISTERS_PER_MULTIPROCESSOR"),
    (1, "MAX_BLOCKS_PER_MULTIPROCESSOR", "MAX_THREADS_PER_MULTIPROCESSOR"),
    (64 << 10, "TOTAL_CONSTANT_MEMORY"),
    (0, "CONCURRENT_MANAGED_ACCESS", "MANAGED_MEMORY", "UNIFIED_ADDRESSING", 1),
]
_DYNAMIC = "MAX_DYNAMIC_SHARED_SIZE_BYTES"


def _named(attribute: str) -> Any:
    return getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")


def _of(gpu: Gpu, kernel: Kernel, attribute: str) -> int:
    return gpu.cu.cuFuncGetAttribute(_named(attribute), kernel.handle)


def _ran(gpu: Gpu, kernel: Kernel, block: int = 1, shared: int = 0) -> int:
    out = gpu.alloc(1)
    kernel.grid(1, block, shared)(out)
    return int(gpu.download(out)[0])


@program(oracle=consistent, covers=["cuDeviceGetAttribute"])
def attributes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The device's limits are in proportion, and stay the same over thousands of queries."""
    first = {term: gpu.attribute(term) for chain in _ASCENDING for term in chain if isinstance(term, str)}
    for chain in _ASCENDING:
        ascending(*((term, first[term]) if isinstance(term, str) else term for term in chain))
    same("WARP_SIZE", first["WARP_SIZE"], "a kernel's warpSize", _ran(gpu, gpu.kernels.light))
    for name in [*first] * (4200 // len(first)):
        same(f"cuDeviceGetAttribute({name})", gpu.attribute(name), "its first answer", first[name])
    yield "hold"


@program(oracle=consistent)
def memory(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A context's total memory is at most the device's and stays the same, and what is held is not free."""
    before, held = gpu.cu.cuMemGetInfo()[1], gpu.alloc(4 << 20, np.uint8).nbytes
    free, total = gpu.cu.cuMemGetInfo()
    same("cuMemGetInfo's total", total, "its total before an allocation", before)
    ascending(("cuMemGetInfo's total", total), ("cuDeviceTotalMem", gpu.cu.cuDeviceTotalMem(gpu.device)))
    ascending(("cuMemGetInfo's free", free), ("the total less what this case holds", total - held))
    yield "hold"


@program(oracle=consistent, covers=["cuDeviceGetUuid"])
def identity(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The device has a name, which a short buffer cuts, and a UUID, which stays."""
    name, short = (gpu.cu.cuDeviceGetName(length, gpu.device).partition(b"\0")[0] for length in (256, 4))
    ascending(1, ("the length of cuDeviceGetName", len(name)), 255)
    same("cuDeviceGetName in 4 bytes", short[:3], "the start of the name", name[:3])
    uuid, again = (bytes(gpu.cu.cuDeviceGetUuid(gpu.device).bytes) for _ in range(2))
    same("cuDeviceGetUuid", again, "its first answer", uuid)
    ascending(1, ("the number of set bytes in cuDeviceGetUuid", sum(map(bool, uuid))))
    yield "hold"


@program(oracle=consistent, covers=["cuDeviceGetPCIBusId"])
def bus(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The PCI address agrees with the attributes, and leads back to the device."""
    address = gpu.cu.cuDeviceGetPCIBusId(32, gpu.device).partition(b"\0")[0]
    parts = tuple(gpu.attribute(f"PCI_{part}_ID") for part in ("DOMAIN", "BUS", "DEVICE"))
    wanted = (b"%x:%02x:%02x" % parts).lstrip(b"0")
    same("cuDeviceGetPCIBusId", address.lower().partition(b".")[0].lstrip(b"0"), "that of the attributes", wanted)
    found = gpu.cu.cuDeviceGetPCIBusId(32, gpu.cu.cuDeviceGetByPCIBusId(address)).partition(b"\0")[0]
    same("the address of cuDeviceGetByPCIBusId's device", found, "the one asked for", address)
    yield "hold"


@program(oracle=consistent)
def functions(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel's attributes are those of its source, and its largest block runs."""
    kernels, bounded = gpu.kernels, gpu.kernels.bounded
    same("SHARED_SIZE_BYTES", _of(gpu, kernels.with_shared, "SHARED_SIZE_BYTES"), "the kernel's array", 6000)
    same("SHARED_SIZE_BYTES", _of(gpu, kernels.light, "SHARED_SIZE_BYTES"), "the kernel's use", 0)
    ascending(400, ("LOCAL_SIZE_BYTES", _of(gpu, kernels.with_local, "LOCAL_SIZE_BYTES")), 4096)
    same("MAX_THREADS_PER_BLOCK", _of(gpu, bounded, "MAX_THREADS_PER_BLOCK"), "the launch bound", 96)
    same("a kernel's blockDim", _ran(gpu, bounded, 96), "its launch", 96)
    most = _of(gpu, kernels.light, "MAX_THREADS_PER_BLOCK")
    same("a small kernel's MAX_THREADS_PER_BLOCK", most, "the device's", gpu.attribute("MAX_THREADS_PER_BLOCK"))
    yield "hold"


@program(oracle=consistent, needs=["libcuda"])
def machine_code(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel uses registers that exist, and was made for this device."""
    light, major = gpu.kernels.light, gpu.attribute("COMPUTE_CAPABILITY_MAJOR")
    ascending(1, ("NUM_REGS", _of(gpu, light, "NUM_REGS")), 64)
    same("the major BINARY_VERSION", _of(gpu, light, "BINARY_VERSION") // 10, "the device's", major)
    same("cuFuncGetModule", int(gpu.cu.cuFuncGetModule(light.handle)), "the module", int(gpu.kernels.handle))
    yield "hold"


@program(oracle=consistent)
def dynamic_shared(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel's limit on dynamic shared memory reads back as set, holds for launches, and is that kernel's alone."""
    kernel, other = gpu.kernels.dynamic_size, _of(gpu, gpu.kernels.light, _DYNAMIC)
    gpu.defer(gpu.cu.cuFuncSetAttribute, kernel.handle, _named(_DYNAMIC), _of(gpu, kernel, _DYNAMIC))
    for limit in (gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), 1024):
        gpu.cu.cuFuncSetAttribute(kernel.handle, _named(_DYNAMIC), limit)
        same(_DYNAMIC, _of(gpu, kernel, _DYNAMIC), "what was set", limit)
        same(f"another kernel's {_DYNAMIC}", _of(gpu, gpu.kernels.light, _DYNAMIC), "its earlier value", other)
        same("a kernel's dynamic shared size", _ran(gpu, kernel, shared=limit), "its launch's", limit)
        refusal = kernel.attempt(1, 1, gpu.alloc(1), shared=limit + 1)
        same(f"a launch with {limit + 1} shared bytes", refusal, "one past the limit", "CUDA_ERROR_INVALID_VALUE")
    yield "hold"


@program(oracle=consistent, cases={"limited_by": ["threads", "shared"]})
def occupancy(gpu: Gpu, data: Data, limited_by: str) -> Iterator[Any]:
    """As many blocks are said to be resident as the device's own limits allow."""
    light, resident = gpu.kernels.light.handle, gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
    threads, blocks, shared = (
        gpu.attribute(f"MAX_{what}_PER_MULTIPROCESSOR") for what in ("THREADS", "BLOCKS", "SHARED_MEMORY")
    )
    if limited_by == "threads":
        for size in (1, 32, 33, 128, 256, 512, 1024):
            fit = min(blocks, threads // (32 * -(-size // 32)))
            same(f"the occupancy of {size} threads", resident(light, size, 0), "what fits", fit)
        for limit in (0, 128):
            grid, size = gpu.cu.cuOccupancyMaxPotentialBlockSize(light, 0, 0, limit)
            ascending(1, ("cuOccupancyMaxPotentialBlockSize's block", size), limit or 1024)
            full = resident(light, size, 0) * gpu.attribute("MULTIPROCESSOR_COUNT")
            same("cuOccupancyMaxPotentialBlockSize's grid", grid, "what fills the device", full)
    else:
        for size in (8 << 10, 20_000, 48 << 10):
            least = min(blocks, shared // (size + 2048))  # a driver reserves and rounds a little for each block
            ascending(least, (f"the occupancy with {size} shared bytes", resident(light, 32, size)), shared // size)
    yield "hold"


@program(oracle=consistent, needs=["cooperative"])
def multiprocessors(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A cooperative launch of as many blocks as occupancy allows covers as many multiprocessors as are reported."""
    where, count = gpu.kernels.where, gpu.attribute("MULTIPROCESSOR_COUNT")
    each = gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(where.handle, 1024, 0)
    ascending(1, ("the blocks that are said to fill the device", each * count), 1 << 20)
    out = gpu.alloc(each * count)
    arguments = where.arguments(out)
    gpu.cu.cuLaunchCooperativeKernel(where.handle, out.size, 1, 1, 1024, 1, 1, 0, 0, arguments.address)
    same("the number of multiprocessors that ran", np.unique(gpu.download(out)).size, "MULTIPROCESSOR_COUNT", count)
    yield "hold"


@program(oracle=consistent, covers=["cuCtxGetLimit", "cuCtxSetLimit"])
def stack_limit(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The stack limit reads back as set, rounded up at most, and kernels run under it."""
    limit = driver.CUlimit.CU_LIMIT_STACK_SIZE
    first = gpu.cu.cuCtxGetLimit(limit)
    gpu.defer(gpu.cu.cuCtxSetLimit, limit, first)
    for size in (1280, 512):  # small, since every thread that can be resident gets one
        gpu.cu.cuCtxSetLimit(limit, size)
        ascending(size, ("cuCtxGetLimit(STACK_SIZE)", gpu.cu.cuCtxGetLimit(limit)), max(2 * size, first))
        same("a kernel's blockDim", _ran(gpu, gpu.kernels.bounded, 64), "its launch", 64)
    yield "hold"


@program(oracle=consistent)
def preferences(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel's preferred share of shared memory reads back as set."""
    light, carveout = gpu.kernels.light, "PREFERRED_SHARED_MEMORY_CARVEOUT"
    for percent in (0, 100, -1):  # the last is the default
        gpu.cu.cuFuncSetAttribute(light.handle, _named(carveout), percent)
        same(carveout, _of(gpu, light, carveout), "what was set", percent)
    yield "hold"
