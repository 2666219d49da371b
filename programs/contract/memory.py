"""Allocations of every kind: their attributes, their neighbours, and long use of the allocator."""

import mmap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Skip, program
from gpuvet.oracles.contract import memory as oracle
from gpuvet.oracles.contract.memory import QUERIED, REGISTERED, WORDS, N
from gpuvet.programs.support import kinds, pages
from gpuvet.programs.support.kinds import MAPPED, Block, ask, pointer_attribute

_KINDS = ("device", "pitched", "pool", "own_pool", "virtual", "managed", "pinned", "combined", "registered")
# Those that cuda.h lists for cuPointerGetAttributes, less HOST_POINTER, which device memory lacks.
_TOGETHER = [
    *("CONTEXT", "MEMORY_TYPE", "DEVICE_POINTER", "SYNC_MEMOPS", "BUFFER_ID", "IS_MANAGED", "DEVICE_ORDINAL", "MAPPED"),
    *("RANGE_START_ADDR", "RANGE_SIZE", "IS_LEGACY_CUDA_IPC_CAPABLE", "ALLOWED_HANDLE_TYPES", "MEMPOOL_HANDLE"),
]
_ALONE = ["ACCESS_FLAGS", "IS_GPU_DIRECT_RDMA_CAPABLE", "MAPPING_BASE_ADDR", "MAPPING_SIZE", "MEMORY_BLOCK_ID"]
_MOST_ROUNDS = 5000


@program(oracle=oracle.attributes, cases={"kind": _KINDS}, needs=kinds.needs("unified_addressing", "libcuda"))
def attributes(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """Any byte of an allocation tells its range, mapping, access and owner; an id is never used again."""
    # The size is rounded up for these kinds, but by the program.
    unit = kinds.granularity(gpu) if kind == "virtual" else {"registered": mmap.PAGESIZE}.get(kind, 1)
    sizes = range(QUERIED, 2 * QUERIED) if kind == "pitched" else [-(-QUERIED // unit) * unit]
    Block(gpu, kind, QUERIED)  # so that the next one is not the first of its page
    block = Block(gpu, kind, QUERIED)
    by_pointer, backings = gpu.via("dlsym").cu, set()
    for ptr in (block.ptr + offset for offset in oracle.PLACES):
        # Through a pointer, since the bindings refuse the newer attributes.
        got = {name: int(by_pointer.cuPointerGetAttribute(pointer_attribute(name), ptr)) for name in _TOGETHER + _ALONE}
        yield from (got[name] for name in oracle.FIXED)
        backings.add(got["MEMORY_BLOCK_ID"])
        if kind not in ("pool", "own_pool", "virtual"):
            yield "this_context" if got["CONTEXT"] == int(gpu.context) else hex(got["CONTEXT"])
        yield bool(got["MEMPOOL_HANDLE"])
        bases = (ptr, got["DEVICE_POINTER"])  # host memory may have two addresses
        yield min((got["RANGE_START_ADDR"] - (base - ptr + block.ptr) for base in bases), key=abs)
        yield "as_allocated" if got["RANGE_SIZE"] in sizes else got["RANGE_SIZE"]
        start, size = got["MAPPING_BASE_ADDR"], got["MAPPING_SIZE"]
        yield "holds_the_pointer" if any(0 <= base - start < size for base in bases) else f"{size} at {start:#x}"
        capable, status = got["IS_LEGACY_CUDA_IPC_CAPABLE"], gpu.code.cuIpcGetMemHandle(block.ptr)
        yield f"1, but {status}" if capable and status != "CUDA_SUCCESS" else "as_cuIpcGetMemHandle_finds"
        together = gpu.cu.cuPointerGetAttributes(len(_TOGETHER), list(map(pointer_attribute, _TOGETHER)), ptr)
        yield "+".join(name for name, one in zip(_TOGETHER, together, strict=True) if int(one) != got[name]) or "none"
    yield len(backings)
    identities = set()
    for _ in range(4):
        identities.add(ask(gpu, "BUFFER_ID", block.ptr))
        block.free()
        block = Block(gpu, kind, QUERIED)
    yield len(identities)


@program(oracle=oracle.synchronous, needs=["unified_addressing", "libcuda"], covers=["cuPointerSetAttribute"])
def synchronous(gpu: Gpu, data: Data) -> Iterator[Any]:
    """SYNC_MEMOPS is set for the whole of an allocation, and for no other."""
    blocks, flag = [Block(gpu, "device", 2 << 20) for _ in range(2)], pointer_attribute("SYNC_MEMOPS")
    for value in (1, 0):
        gpu.via("dlsym").cu.cuPointerSetAttribute(value, flag, blocks[0].ptr)
        yield "".join(str(ask(gpu, "SYNC_MEMOPS", block.ptr + QUERIED)) for block in blocks)


@program(oracle=oracle.nulls_as_on_nvidia, needs=["pools"])
def nulls_as_on_nvidia(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Freeing null does nothing, and a pool serves zero bytes. Frameworks rely on both, though cuda.h is silent."""
    yield gpu.code.cuMemFree(0)
    yield gpu.code.cuMemFreeHost(0)
    yield gpu.code.cuMemFreeAsync(0, 0)
    yield gpu.code.cuMemFreeAsync(gpu.cu.cuMemAllocAsync(0, 0), 0)


def _crowds(**counts: int) -> list[dict[str, Any]]:
    return [{"kind": kind, "count": count} for kind, count in counts.items()]


_SMALL = ["libcuda", "unified_addressing", "mapped_host"]


@program(
    oracle=oracle.neighbours, cases=_crowds(device=300, pinned=300, managed=100, pool=1100), needs=kinds.needs(*_SMALL)
)
@program(
    oracle=oracle.neighbours,
    cases=_crowds(device=33_000, pinned=33_000, managed=4200, pool=66_000),
    needs=kinds.needs(*_SMALL),
    level="full",
)
def neighbours(gpu: Gpu, data: Data, kind: str, count: int) -> Iterator[Any]:
    """Small allocations that share pages lie apart, and keep every word while every other one is replaced."""
    allocate, arguments, free, order = {
        "device": (gpu.cu.cuMemAlloc, [], gpu.cu.cuMemFree, []),
        "pinned": (gpu.cu.cuMemAllocHost, [], gpu.cu.cuMemFreeHost, []),
        "managed": (gpu.cu.cuMemAllocManaged, [1], gpu.cu.cuMemFree, []),
        "pool": (gpu.cu.cuMemAllocAsync, [0], gpu.cu.cuMemFreeAsync, [0]),
    }[kind]
    gpu.require_memory(2048 * count)
    live: dict[int, tuple[int, int]] = {}  # by index: the address, and how many words
    gpu.defer(gpu.sync)
    gpu.defer(lambda: [free(ptr, *order) for ptr, _ in live.values()])
    for label, every in (("first", 1), ("second", 2)):
        new = range(0, count, every)
        for index in live.keys() & set(new):
            free(live.pop(index)[0], *order)
        # Sizes that are multiples of the alignment leave no gap between neighbours.
        for index, words in zip(new, data.ints(f"{label} size", len(new), 1, 5).tolist(), strict=True):
            live[index] = int(allocate(256 * words, *arguments)), 64 * words
        spans, marks = np.array([live[index] for index in range(count)], np.uint64), data.bits(label, count)
        found = gpu.alloc(count)
        gpu.kernels.mark_spans.cover(len(new))(gpu.upload(spans[::every]), gpu.upload(marks[::every]), len(new))
        gpu.kernels.read_spans.cover(count)(gpu.upload(spans), found, count)
        yield gpu.download(found)
    ordered = sorted(live.values())
    wrong = [high for (low, words), (high, _) in pairwise(ordered) if low + 4 * words > high]
    for ptr, words in ordered[:: max(1, count // 300)]:
        wrong += [ptr for byte in (ptr, ptr + 4 * words - 1) if ask(gpu, "RANGE_START_ADDR", byte) != ptr]
    yield f"the allocation at {wrong[0]:#x} overlaps a neighbour, or is taken for one" if wrong else "none"


@program(oracle=oracle.registrations, needs=["host_register", "mapped_host", "unified_addressing"])
def registrations(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Registered ranges that touch or share a page work side by side, and each outlives those before it."""
    part, whole = mmap.PAGESIZE // oracle.PARTS, Block(gpu, "pageable", oracle.PAGES * mmap.PAGESIZE)
    # The words that are used are each range's last, where it meets the next.
    ends = [whole.ptr + high * part - 4 * WORDS for _, high in REGISTERED]
    views, copies = [pages.host_array(end, WORDS, np.uint32) for end in ends], gpu.alloc((len(ends), WORDS))
    live: list[int] = []
    gpu.defer(lambda: [gpu.cu.cuMemHostUnregister(ptr) for ptr in live])
    for (low, high), view, values in zip(REGISTERED, views, data.bits("x", copies.shape), strict=True):
        view[:] = values
        gpu.cu.cuMemHostRegister(whole.ptr + low * part, (high - low) * part, MAPPED)
        live.append(whole.ptr + low * part)
    yield gpu.code.cuMemHostRegister(live[3] + 8, part, MAPPED)
    for gone in range(len(ends)):
        for end in ends[gone:]:
            mapped = gpu.cu.cuMemHostGetDevicePointer(end, 0)
            gpu.kernels.step.cover(WORDS)(mapped, mapped, gone, WORDS)
        gpu.sync()
        yield np.stack(views)
        for index, end in enumerate(ends):
            gpu.cu.cuMemcpyHtoD(copies[index * WORDS :], end, 4 * WORDS)
        yield gpu.download(copies)
        known = [
            gpu.code.cuPointerGetAttribute(pointer_attribute("MEMORY_TYPE"), end) == "CUDA_SUCCESS" for end in ends
        ]
        yield "".join(str(int(each)) for each in known)
        gpu.cu.cuMemHostUnregister(live.pop(0))


@program(oracle=oracle.read_only, needs=["read_only_register", "mapped_host", "unified_addressing"])
def read_only(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Memory that the host may only read can be registered as such, and a kernel reads it."""
    block, out = Block(gpu, "pageable", 4 * N), gpu.alloc(N)
    block.write(data.bits("x", N).view(np.uint8))
    pages.forbid_writes(block.ptr, block.nbytes)
    gpu.cu.cuMemHostRegister(block.ptr, block.nbytes, MAPPED | driver.CU_MEMHOSTREGISTER_READ_ONLY)
    gpu.defer(gpu.cu.cuMemHostUnregister, block.ptr)
    yield ask(gpu, "ACCESS_FLAGS", block.ptr)
    gpu.kernels.step.cover(N)(out, gpu.cu.cuMemHostGetDevicePointer(block.ptr, 0), 0, N)
    yield gpu.download(out)


@program(oracle=oracle.lifetime, cases={"kind": ["device"], "times": [1.25]}, needs=kinds.needs())
@program(
    oracle=oracle.lifetime,
    cases={"kind": ["device", "pitched", "virtual", "array", "mipmap"], "times": [4]},
    needs=kinds.needs(),
    level="full",
)
def lifetime(gpu: Gpu, data: Data, kind: str, times: float) -> Iterator[Any]:
    """Allocating and freeing, of more than the device's memory in all, is never refused."""
    left, most = times * gpu.cu.cuDeviceTotalMem(gpu.device), min(gpu.memory_budget() // 2, 4 << 30)
    if left > most * _MOST_ROUNDS:
        raise Skip(f"--memory and free memory allow too little to use {left / 2**20:.0f} MiB in {_MOST_ROUNDS} rounds")
    rounds = 0
    while left > 0:
        Block(gpu, kind, nbytes := most - most // 64 * (rounds % 8)).free()
        left, rounds = left - nbytes, rounds + 1
    yield gpu.download(gpu.upload(data.bits("x", N)))
