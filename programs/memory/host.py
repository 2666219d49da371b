"""Memory that the host can touch: mapped, registered, reused at the same address, and managed."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.copies.plans import difference, noise, round_up
from gpuvet.oracles.data import Array
from gpuvet.oracles.memory import host as oracle
from gpuvet.oracles.memory.host import MANAGED, N
from gpuvet.oracles.mismatch import HOST_POISON
from gpuvet.programs.support import kinds, pages
from gpuvet.programs.support.kinds import MAPPED, PORTABLE, WRITE_COMBINED, Block
from gpuvet.programs.support.pages import host_array
from gpuvet.programs.support.relations import as_int

REGISTERS = ["mapped_host", "host_register"]
SIZES = [1 << 16, (1 << 20) + (1 << 16)]


def _registered(gpu: Gpu, ptr: int, nbytes: int, flags: int) -> int:
    gpu.cu.cuMemHostRegister(ptr, nbytes, flags)
    gpu.defer(gpu.cu.cuMemHostUnregister, ptr)
    return ptr


@program(
    oracle=oracle.mapped,
    cases={"call": ["cuMemHostAlloc"], "flags": [MAPPED, MAPPED | PORTABLE, MAPPED | WRITE_COMBINED]},
    needs=["mapped_host"],
    covers=["cuMemHostGetDevicePointer"],
)
@program(
    oracle=oracle.mapped, cases={"call": ["cuMemHostRegister"], "flags": [MAPPED, MAPPED | PORTABLE]}, needs=REGISTERS
)
def mapped(gpu: Gpu, data: Data, call: str, flags: int) -> Iterator[Any]:
    """A kernel reads and writes host memory in place, and each side sees the other's latest with no copy."""
    nbytes, stream = round_up(8 * N, mmap.PAGESIZE), gpu.stream()
    if call == "cuMemHostAlloc":
        ptr = gpu.pinned(nbytes, np.uint8, flags).ctypes.data
    else:
        ptr = _registered(gpu, Block(gpu, "pageable", nbytes).ptr, nbytes, flags)
    source, result = host_array(ptr, (2, N), np.uint32)
    if not (on_device := gpu.cu.cuMemHostGetDevicePointer(ptr, 0)):
        raise Wrong("cuMemHostGetDevicePointer returned success and a null pointer")
    for turn in range(oracle.TURNS):
        source[:] = data.bits(f"x{turn}", N)
        gpu.kernels.step.cover(N, stream=stream)(on_device + 4 * N, on_device, turn, N)
        gpu.cu.cuStreamSynchronize(stream)
        yield result.copy()
    yield gpu.cu.cuMemHostGetDevicePointer(ptr + 4 * N, 0) - on_device


@program(oracle=oracle.flags_kept, needs=["mapped_host"], covers=["cuMemHostAlloc", "cuMemHostGetFlags"])
def flags_kept(gpu: Gpu, data: Data) -> Iterator[Any]:
    """cuMemHostGetFlags tells write-combined memory; with unified addressing, all is portable and mapped anyway."""
    for flags in range(8):
        ptr = gpu.cu.cuMemHostAlloc(4096, flags)
        gpu.defer(gpu.cu.cuMemFreeHost, ptr)
        yield bool(gpu.cu.cuMemHostGetFlags(ptr) & WRITE_COMBINED)


@program(oracle=oracle.unaligned, needs=["host_register"])
def unaligned(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A registered range that starts and ends within pages is copied from and to, and its neighbours are not."""
    block, x = Block(gpu, "pageable", 12 * N), gpu.alloc(N)
    block.write(data.bits("x", 3 * N).view(np.uint8))
    ptr = _registered(gpu, block.ptr + 4 * N, 4 * N, 0)
    gpu.cu.cuMemcpyHtoDAsync(x, ptr, 4 * N, 0)
    yield gpu.download(x)
    gpu.kernels.step.cover(N)(x, x, 0, N)
    gpu.cu.cuMemcpyDtoHAsync(ptr, x, 4 * N, 0)
    gpu.sync()
    yield block.read().view(np.uint32)


def _lives(gpu: Gpu, how: str, size: int) -> Iterator[int]:
    """Host memory for one turn after another: new pages each time, at the same address where that can be had."""
    ptr = pages.reserve(gpu, size)
    for turn in range(oracle.TURNS):
        if how == "pinned_again":
            block = Block(gpu, "pinned", size)
            yield block.ptr
            block.free()
            continue
        pages.renew(ptr, size)
        registered = how == "registered_again" or (how == "unregistered" and turn % 2 == 0)
        if registered:
            gpu.cu.cuMemHostRegister(ptr, size, MAPPED)
        yield ptr
        if registered:
            gpu.cu.cuMemHostUnregister(ptr)


@program(oracle=oracle.stale, cases={"how": ["remapped", "pinned_again"], "size": SIZES})
@program(oracle=oracle.stale, cases={"how": ["registered_again", "unregistered"], "size": SIZES}, needs=REGISTERS)
def stale(gpu: Gpu, data: Data, how: str, size: int) -> Iterator[Any]:
    """When other host pages take the address of some that are gone, copies use the new ones."""
    device, witness = Block(gpu, "device", size), Block(gpu, "pinned", size)
    for turn, ptr in enumerate(_lives(gpu, how, size)):
        host, values = host_array(ptr, size), oracle.generation(data, turn, size).view(np.uint8)
        host[:] = values
        gpu.cu.cuMemcpyHtoD(device.ptr, ptr, size)
        gpu.cu.cuMemcpyDtoH(witness.ptr, device.ptr, size)
        yield difference(values, witness.host())
        host[:] = HOST_POISON
        gpu.cu.cuMemcpyDtoH(ptr, device.ptr, size)
        yield difference(values, host)
        yield host[:4096].view(np.uint32)


@program(oracle=oracle.one_byte, cases={"kind": ["pageable", "pinned"], "size": [300_001]})
def one_byte(gpu: Gpu, data: Data, kind: str, size: int) -> Iterator[Any]:
    """The same copy made again is made in full, though just one byte of either side has changed."""
    host, device, at = Block(gpu, kind, size), Block(gpu, "device", size), data.key("at") % size
    host.write(values := noise(data, size))
    gpu.cu.cuMemcpyHtoD(device.ptr, host.ptr, size)
    values[at] ^= 1
    host.write(values)
    gpu.cu.cuMemcpyHtoD(device.ptr, host.ptr, size)
    yield difference(values, device.read())
    gpu.cu.cuMemsetD8(device.ptr + at, int(values[at]) ^ 2, 1)
    gpu.cu.cuMemcpyHtoD(device.ptr, host.ptr, size)
    yield difference(values, device.read())
    gpu.cu.cuMemcpyDtoH(host.ptr, device.ptr, size)
    values[at] ^= 4
    gpu.cu.cuMemsetD8(device.ptr + at, int(values[at]), 1)
    gpu.cu.cuMemcpyDtoH(host.ptr, device.ptr, size)
    yield difference(values, host.host())


def _location(gpu: Gpu, place: str) -> Any:
    """CUDA 12's calls take an ordinal, and CUDA 13's a CUmemLocation."""
    if driver.CUDA_VERSION < 13000:
        return -1 if place == oracle.CPU else gpu.device
    location = driver.CUmemLocation()
    location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST
    return location if place == oracle.CPU else kinds.locate(gpu, location)


def _range(gpu: Gpu, attribute: str, ptr: int, nbytes: int) -> Any:
    named = getattr(driver.CUmem_range_attribute, f"CU_MEM_RANGE_ATTRIBUTE_{attribute}")
    found = gpu.cu.cuMemRangeGetAttribute(4, named, ptr, nbytes)
    value = as_int(found[0] if isinstance(found, list) else found)  # ACCESSED_BY gives a list
    places = {-1: oracle.CPU, -2: oracle.NOWHERE, int(gpu.device): "device"}
    return value if attribute == "READ_MOSTLY" else places.get(value, value)


def _managed(gpu: Gpu, data: Data) -> Block:
    block = Block(gpu, "managed", 4 * MANAGED)
    block.write(data.bits("x", MANAGED).view(np.uint8))
    return block


def _turns(gpu: Gpu, block: Block, stream: Any = 0) -> Iterator[Array]:
    x = block.host().view(np.uint32)
    for turn in range(2):
        gpu.kernels.step.cover(MANAGED, stream=stream)(block.ptr, block.ptr, turn, MANAGED)
        gpu.cu.cuStreamSynchronize(stream)
        yield x
        x += np.uint32(1)


ADVICE = [
    ("READ_MOSTLY", "device"),
    ("PREFERRED_LOCATION", "device"),
    ("PREFERRED_LOCATION", "host"),
    ("ACCESSED_BY", "device"),
]


@program(
    oracle=oracle.advice,
    cases=[{"advice": a, "place": p} for a, p in ADVICE],
    needs=["concurrent_managed"],
    covers=["cuMemAdvise", "cuMemRangeGetAttribute"],
)
def advice(gpu: Gpu, data: Data, advice: str, place: str) -> Iterator[Any]:
    """Advice holds for the pages that it names until it is withdrawn, and each side still sees the other's writes."""
    block, half, location = _managed(gpu, data), 2 * MANAGED, _location(gpu, place)
    gpu.cu.cuMemAdvise(block.ptr + half, half, getattr(driver.CUmem_advise, f"CU_MEM_ADVISE_SET_{advice}"), location)
    for start, nbytes in ((half, half), (0, half), (0, 2 * half)):
        yield _range(gpu, advice, block.ptr + start, nbytes)
    yield from _turns(gpu, block)
    gpu.cu.cuMemAdvise(block.ptr + half, half, getattr(driver.CUmem_advise, f"CU_MEM_ADVISE_UNSET_{advice}"), location)
    yield _range(gpu, advice, block.ptr + half, half)


@program(oracle=oracle.prefetch, needs=["concurrent_managed"], covers=["cuMemPrefetchAsync"])
def prefetch(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Prefetches between kernels lose no write, and a range knows where it was last sent."""
    block, half, stream = _managed(gpu, data), 2 * MANAGED, gpu.stream()
    step = gpu.kernels.step.cover(MANAGED, stream=stream)

    def send(place: str, nbytes: int) -> None:
        flags = [0] if driver.CUDA_VERSION >= 13000 else []
        gpu.cu.cuMemPrefetchAsync(block.ptr, nbytes, _location(gpu, place), *flags, stream)

    yield _range(gpu, "LAST_PREFETCH_LOCATION", block.ptr, 2 * half)
    send("device", half)
    gpu.cu.cuStreamSynchronize(stream)
    for start in (0, half):
        yield _range(gpu, "LAST_PREFETCH_LOCATION", block.ptr + start, half)
    gpu.stall(stream)
    for turn in range(2):
        step(block.ptr, block.ptr, turn, MANAGED)
        send(oracle.CPU, 2 * half)
    gpu.cu.cuStreamSynchronize(stream)
    yield block.host().view(np.uint32)
    yield _range(gpu, "LAST_PREFETCH_LOCATION", block.ptr, 2 * half)


@program(oracle=oracle.attached, needs=["managed"], covers=["cuStreamAttachMemAsync"])
def attached(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Managed memory that starts as the host's and is then attached to one stream is shared with that stream."""
    flags, stream = driver.CUmemAttach_flags, gpu.stream()
    ptr = gpu.cu.cuMemAllocManaged(4 * MANAGED, int(flags.CU_MEM_ATTACH_HOST))
    gpu.defer(gpu.cu.cuMemFree, ptr)
    block = Block(gpu, "managed", 4 * MANAGED, at=ptr)
    block.write(data.bits("x", MANAGED).view(np.uint8))
    gpu.cu.cuStreamAttachMemAsync(stream, ptr, 0, int(flags.CU_MEM_ATTACH_SINGLE))
    yield from _turns(gpu, block, stream)
