"""Virtual memory: each kind of backing, many mappings side by side, and exporting a range as a dma-buf."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.contract import virtual as oracle
from gpuvet.oracles.contract.virtual import EXPORTED, N
from gpuvet.oracles.copies.plans import round_up
from gpuvet.programs.support import kinds
from gpuvet.programs.support.kinds import Block, ask, peek
from gpuvet.programs.support.pages import host_array
from gpuvet.programs.support.structs import changed

_BACKINGS = {"shareable": "shareable_fd", "compressible": "compression", "host": "host_virtual_memory"}


@program(
    oracle=oracle.backing, cases={"memory": _BACKINGS}, needs=lambda case: ["virtual_memory", _BACKINGS[case["memory"]]]
)
def backing(gpu: Gpu, data: Data, memory: str) -> Iterator[Any]:
    """Memory that is shareable, compressible or on the host keeps its properties, and a kernel can use it."""
    wanted, access = kinds.physical_properties(gpu), [kinds.access(gpu)]
    if memory == "shareable":
        wanted.requestedHandleTypes = kinds.FD
    elif memory == "compressible":
        wanted.allocFlags.compressionType = 1
    else:
        access.append(kinds.access(gpu))
        for location in wanted.location, access[1].location:
            kinds.locate_on_host(gpu, location)
    page = kinds.granularity(gpu, wanted)
    gpu.defer(gpu.cu.cuMemAddressFree, ptr := gpu.cu.cuMemAddressReserve(page, page, 0, 0), page)
    gpu.defer(gpu.cu.cuMemRelease, handle := gpu.cu.cuMemCreate(page, wanted, 0))
    gpu.cu.cuMemMap(ptr, page, 0, handle, 0)
    gpu.defer(gpu.cu.cuMemUnmap, ptr, page)
    gpu.cu.cuMemSetAccess(ptr, page, access, len(access))
    got = gpu.cu.cuMemGetAllocationPropertiesFromHandle(handle)
    wanted.allocFlags.compressionType &= got.allocFlags.compressionType  # compression is only a hint
    yield changed(wanted, got)
    yield ask(gpu, "MEMORY_TYPE", ptr + N)
    yield ask(gpu, "ALLOWED_HANDLE_TYPES", ptr + N)
    gpu.kernels.step.cover(N)(last := ptr + page - 4 * N, gpu.upload(data.bits("x", N)), 0, N)
    gpu.sync()
    yield (host_array(last, 4 * N).copy() if memory == "host" else peek(gpu, last, 4 * N)).view(np.uint32)


@program(oracle=oracle.neighbours, cases={"count": [9]}, needs=["virtual_memory"], covers=["cuMemAddressFree"])
@program(oracle=oracle.neighbours, cases={"count": [1101]}, needs=["virtual_memory"], level="full")
def neighbours(gpu: Gpu, data: Data, count: int) -> Iterator[Any]:
    """Mappings that touch act as one range and know their own; one call unmaps several, and spares the rest."""
    page, x = kinds.granularity(gpu), gpu.upload(data.bits("x", (count - 1, 2)))
    gpu.require_memory(count * page)
    start = gpu.cu.cuMemAddressReserve(size := count * page, 0, 0, 0)
    places = range(start, start + size, page)
    handles = [gpu.cu.cuMemCreate(page, kinds.physical_properties(gpu), 0) for _ in places]
    for place, handle in zip(places, handles, strict=True):
        gpu.defer(gpu.cu.cuMemRelease, handle)
        gpu.cu.cuMemMap(place, page, 0, handle, 0)
    kinds.set_access(gpu, start, size)
    for index, seam in enumerate(places[1:]):
        gpu.kernels.step.cover(2)(seam - 4, x[2 * index :], 0, 2)
    yield np.stack([peek(gpu, seam - 4, 8).view(np.uint32) for seam in places[1:]])
    wrong = []
    for place in places:
        for byte in place, place + page - 1:
            got = *gpu.cu.cuMemGetAddressRange(byte), ask(gpu, "RANGE_START_ADDR", byte), ask(gpu, "RANGE_SIZE", byte)
            if got != (place, page, start, size):
                wrong.append(f"{byte:#x} has the mapping and reservation {got}, not {place, page, start, size}")
    yield wrong[0] if wrong else "none"
    for place in places[1::2]:
        gpu.cu.cuMemUnmap(place, page)
    yield np.concatenate([peek(gpu, seam - 4, 4).view(np.uint32) for seam in places[1::2]])
    for place, handle in zip(places[1::2], handles[1::2], strict=True):
        gpu.cu.cuMemMap(place, page, 0, handle, 0)
    gpu.cu.cuMemUnmap(start, size)
    gpu.cu.cuMemAddressFree(start, size)
    yield "accepted" if gpu.code.cuMemMap(start, page, 0, handles[0], 0) == "CUDA_SUCCESS" else "refused"


@program(
    oracle=oracle.dma_buf,
    cases={"kind": ["device", "virtual"]},
    needs=kinds.needs("dma_buf"),
    covers=["cuMemGetHandleForAddressRange"],
)
def dma_buf(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """An inner range of device memory becomes a new file of that size."""
    start = round_up(Block(gpu, kind, 3 * EXPORTED).ptr + 1, EXPORTED)
    as_file = driver.CUmemRangeHandleType.CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
    fd = int(gpu.cu.cuMemGetHandleForAddressRange(start, EXPORTED, as_file, 0))
    try:
        size = os.lseek(fd, 0, os.SEEK_END) if "dmabuf" in Path(f"/proc/self/fd/{fd}").readlink().name else None
    except OSError:
        size = None
    if size is None:
        raise Wrong(f"cuMemGetHandleForAddressRange gave {fd}, which is no dma-buf")
    os.close(fd)
    yield size
