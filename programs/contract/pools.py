"""Memory pools: long use, counters, the current pool of a location, pools on the host, and shared pools."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Skip, Wrong, program
from gpuvet.oracles.contract import pools as oracle
from gpuvet.oracles.contract.pools import N
from gpuvet.programs.support import kinds
from gpuvet.programs.support.kinds import FD
from gpuvet.programs.support.pages import host_array
from gpuvet.programs.support.pools import allocate, change, named, new_pool, read

POOLS = ["pools"]
_USES = [("default", "cuMemFreeAsync"), ("own", "cuMemFreeAsync"), ("own", "cuMemFree")]


def _uses(*counts: int) -> list[dict[str, Any]]:
    return [{"pool": pool, "free": free, "count": count} for (pool, free), count in zip(_USES, counts, strict=False)]


def _keeping_pool(gpu: Gpu) -> Any:
    """A pool that keeps its memory across a synchronisation."""
    change(gpu, pool := new_pool(gpu), "RELEASE_THRESHOLD", 1 << 40)
    return pool


@program(oracle=oracle.lifetime, cases=_uses(17_000, 4200), needs=POOLS)
@program(oracle=oracle.lifetime, cases=_uses(140_000, 70_000, 70_000), needs=POOLS, level="full")
def lifetime(gpu: Gpu, data: Data, pool: str, free: str, count: int) -> Iterator[Any]:
    """Thousands of allocations and frees, of several times the device's memory in all, leave the pool as it was."""
    nbytes = max(1 << 16, 4 * gpu.cu.cuDeviceTotalMem(gpu.device) // count)
    gpu.require_memory(2 * nbytes)
    x, out, stream = gpu.upload(data.bits("x", N)), gpu.alloc(N), gpu.stream()
    own = _keeping_pool(gpu) if pool == "own" else None
    gpu.sync()
    give_back, order = getattr(gpu.cu, free), [stream] if free == "cuMemFreeAsync" else []
    for turn in range(count):
        ptr = allocate(gpu, nbytes - turn % 7 * 1000, own, stream)
        if turn == count - 1:
            gpu.kernels.step.cover(N, stream=stream)(ptr, x, 0, N)
            gpu.kernels.step.cover(N, stream=stream)(out, ptr, 1, N)
        if not order:
            gpu.cu.cuStreamSynchronize(stream)
        give_back(ptr, *order)
    gpu.cu.cuStreamSynchronize(stream)
    yield gpu.download(out)
    if own is not None and order:
        yield read(gpu, own, "USED_MEM_CURRENT")


@program(oracle=oracle.freed_at_once, needs=POOLS)
def freed_at_once(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Pooled memory that is given to cuMemFree is no longer counted as used."""
    ptr = allocate(gpu, 1 << 20, pool := new_pool(gpu), 0)
    gpu.sync()
    gpu.cu.cuMemFree(ptr)
    gpu.sync()
    yield read(gpu, pool, "USED_MEM_CURRENT")


@program(oracle=oracle.freed_in_order, needs=POOLS, covers=["cuMemFreeAsync"])
def freed_in_order(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A free waits its turn in its own stream, though the default stream is idle and another wants the memory."""
    x, out, pool, stream = gpu.upload(data.bits("x", N)), gpu.alloc(N), _keeping_pool(gpu), gpu.stream()
    old = allocate(gpu, 4 * N, pool, stream)
    gpu.sync()
    gpu.kernels.step.cover(N, stream=stream)(old, x, 0, N)
    gpu.stall(stream)
    gpu.kernels.step.cover(N, stream=stream)(out, old, 1, N)
    gpu.cu.cuMemFreeAsync(old, stream)
    gpu.kernels.step.cover(N)(new := allocate(gpu, 4 * N, pool, 0), x, 2, N)
    gpu.cu.cuMemFreeAsync(new, 0)
    gpu.sync()
    yield gpu.download(out)
    yield read(gpu, pool, "USED_MEM_CURRENT")


@program(oracle=oracle.counters, needs=POOLS)
def counters(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each of two pools counts its own use at every step, and a high mark can only be reset."""
    pools, highs, faults = [_keeping_pool(gpu), _keeping_pool(gpu)], [0, 0], []
    live: list[dict[int, int]] = [{}, {}]  # each pool's sizes, by address
    for turn, (which, units) in enumerate(data.ints("steps", (60, 2), 0, 12).tolist()):
        if len(mine := live[which % 2]) > units // 3:
            gpu.cu.cuMemFreeAsync(mine.popitem()[0], 0)
        else:
            mine[allocate(gpu, units + 1 << 16, pools[which % 2], 0)] = units + 1 << 16
        gpu.sync()
        highs = [max(high, sum(sizes.values())) for high, sizes in zip(highs, live, strict=True)]
        for pool, sizes, high in zip(pools, live, highs, strict=True):
            got = [
                read(gpu, pool, f"{what}_MEM_{when}") for what in ("USED", "RESERVED") for when in ("CURRENT", "HIGH")
            ]
            if got[:2] != [sum(sizes.values()), high] or not got[0] <= got[2] <= got[3]:
                faults.append(
                    f"step {turn}: {got} used and reserved, for {sum(sizes.values())} live and {high} at most"
                )
    yield faults[0] if faults else "none"
    for ptr in (*live[0], *live[1]):
        gpu.cu.cuMemFreeAsync(ptr, 0)
    gpu.sync()
    gpu.cu.cuMemPoolTrimTo(pools[0], 0)
    for name in ("USED_MEM_HIGH", "RESERVED_MEM_HIGH"):
        yield gpu.code.cuMemPoolSetAttribute(pools[0], named(name), driver.cuuint64_t(1))
        change(gpu, pools[0], name, 0)
        yield read(gpu, pools[0], name)
    yield gpu.code.cuMemPoolDestroy(gpu.cu.cuDeviceGetDefaultMemPool(gpu.device))


@program(
    oracle=oracle.by_location, needs=POOLS, covers=["cuMemGetDefaultMemPool", "cuMemGetMemPool", "cuMemSetMemPool"]
)
def by_location(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A device has one current pool, whether it is named as a device or as a location."""
    default, first, second = gpu.cu.cuDeviceGetDefaultMemPool(gpu.device), new_pool(gpu), new_pool(gpu)
    names = {int(default): "default", int(first): "first", int(second): "second"}
    place = kinds.locate(gpu, driver.CUmemLocation()), driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    gpu.defer(gpu.sync)
    for pool in (None, first, second, default):
        if pool is second:
            gpu.cu.cuDeviceSetMemPool(gpu.device, pool)
        elif pool is not None:
            gpu.cu.cuMemSetMemPool(*place, pool)
        gpu.defer(gpu.cu.cuMemFreeAsync, ptr := allocate(gpu, 4 * N, None, 0), 0)
        source = gpu.cu.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, ptr)
        answers = gpu.cu.cuMemGetMemPool(*place), gpu.cu.cuDeviceGetMemPool(gpu.device), source
        yield "+".join(names.get(int(answer), "another") for answer in answers)
        yield names.get(int(gpu.cu.cuMemGetDefaultMemPool(*place)), "another")


@program(oracle=oracle.on_host, needs=["host_pools"], covers=["cuMemPoolSetAccess"])
def on_host(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A pool on the host is the host's alone until the device is given access, and then both use it in place."""
    properties, access = kinds.pool_properties(gpu), kinds.access(gpu)
    kinds.locate_on_host(gpu, properties.location)
    pool = new_pool(gpu, properties)
    gpu.defer(gpu.cu.cuMemFree, ptr := allocate(gpu, 4 * N, pool, 0))
    gpu.sync()
    yield kinds.access_name(gpu.cu.cuMemPoolGetAccess(pool, access.location))
    gpu.cu.cuMemPoolSetAccess(pool, [access], 1)
    yield (granted := kinds.access_name(gpu.cu.cuMemPoolGetAccess(pool, access.location)))
    (words := host_array(ptr, N, np.uint32))[:] = data.bits("x", N)
    if granted.endswith("READWRITE"):  # or the kernel would fault
        gpu.kernels.step.cover(N)(ptr, ptr, 0, N)
    gpu.sync()
    yield words.copy()


@program(
    oracle=oracle.shared,
    needs=["shared_pools"],
    covers=[
        "cuMemPoolExportToShareableHandle",
        "cuMemPoolImportFromShareableHandle",
        "cuMemPoolExportPointer",
        "cuMemPoolImportPointer",
    ],
)
def shared(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Neighbours in an exported pool are each reached through their import, which serves no new allocation."""
    if not gpu.attribute("MEMPOOL_SUPPORTED_HANDLE_TYPES") & int(FD):
        raise Skip("the device's pools cannot be shared through a file descriptor")
    properties = kinds.pool_properties(gpu)
    properties.handleTypes = FD
    pool, originals = new_pool(gpu, properties), []
    for values in data.bits("x", (3, N)):
        gpu.defer(gpu.cu.cuMemFree, ptr := allocate(gpu, 4 * N, pool, 0))
        gpu.cu.cuMemcpyHtoD(ptr, values, 4 * N)
        originals.append(ptr)
    gpu.sync()
    fd = int(gpu.cu.cuMemPoolExportToShareableHandle(pool, FD, 0))
    if fd < 3 or not Path(f"/proc/self/fd/{fd}").is_symlink():
        raise Wrong(f"cuMemPoolExportToShareableHandle gave {fd}, which is no new file of this process")
    gpu.defer(gpu.cu.cuMemPoolDestroy, imported := gpu.cu.cuMemPoolImportFromShareableHandle(fd, FD, 0))
    os.close(fd)
    for index, ptr in enumerate(originals):
        gpu.defer(
            gpu.cu.cuMemFree, alias := gpu.cu.cuMemPoolImportPointer(imported, gpu.cu.cuMemPoolExportPointer(ptr))
        )
        gpu.cu.cuMemGetAddressRange(alias)  # a kernel would fault on a pointer to nothing
        gpu.kernels.step.cover(N)(alias, alias, index, N)
    for ptr in originals:
        yield kinds.peek(gpu, ptr, 4 * N).view(np.uint32)
    private = new_pool(gpu)
    for status in (
        gpu.code.cuMemAllocFromPoolAsync(N, imported, 0),
        gpu.code.cuMemPoolExportToShareableHandle(private, FD, 0),
    ):
        yield "accepted" if status == "CUDA_SUCCESS" else "refused"
