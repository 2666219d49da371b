"""Making a memory pool, reading and changing its attributes, and allocating from it."""

from typing import Any

from cuda.bindings import driver

from gpuvet import Gpu, Wrong
from gpuvet.programs.support import kinds
from gpuvet.programs.support.relations import as_int


def new_pool(gpu: Gpu, properties: Any = None) -> Any:
    pool = gpu.cu.cuMemPoolCreate(properties or kinds.pool_properties(gpu))
    gpu.defer(gpu.cu.cuMemPoolDestroy, pool)
    return pool


def named(attribute: str) -> Any:
    return getattr(driver.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{attribute}")


def read(gpu: Gpu, pool: Any, attribute: str) -> int:
    return as_int(gpu.cu.cuMemPoolGetAttribute(pool, named(attribute)))


def change(gpu: Gpu, pool: Any, attribute: str, value: int) -> None:
    gpu.cu.cuMemPoolSetAttribute(pool, named(attribute), value if "REUSE" in attribute else driver.cuuint64_t(value))


def allocate(gpu: Gpu, nbytes: int, pool: Any, stream: Any) -> int:
    """From the device's current pool if none is given."""
    ptr = (
        gpu.cu.cuMemAllocAsync(nbytes, stream) if pool is None else gpu.cu.cuMemAllocFromPoolAsync(nbytes, pool, stream)
    )
    if not ptr:
        raise Wrong(f"allocating {nbytes} bytes from a pool returned success and a null pointer")
    return ptr
