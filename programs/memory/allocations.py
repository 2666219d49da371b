"""Allocating: accounting, running out and recovering, what a pointer's attributes say, and a scrub of free memory."""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, Skip, program
from gpuvet.oracles.copies.plans import noise, round_up
from gpuvet.oracles.data import Array
from gpuvet.oracles.memory import allocations as oracle
from gpuvet.oracles.memory.allocations import EDGE, QUERIED, SAMPLED
from gpuvet.programs.memory import scrubbing
from gpuvet.programs.memory.accounts import misaccounted
from gpuvet.programs.support import kinds, pattern
from gpuvet.programs.support.kinds import ROW, Block, ask, pointer_attribute
from gpuvet.programs.support.leaks import leak
from gpuvet.programs.support.relations import must

# What each kind's case proves, of the calls that make and free it.
_COUNTED = {
    "virtual": ["cuMemRelease"],
    "array": ["cuArrayDestroy"],
    "mipmap": ["cuMipmappedArrayDestroy"],
}
_KNOWN = {
    "device": ["cuMemFree", "cuPointerGetAttribute", "cuPointerGetAttributes"],
    "managed": ["cuMemAllocManaged"],
    "pinned": ["cuMemAllocHost", "cuMemFreeHost"],
    "registered": ["cuMemHostRegister", "cuMemHostUnregister"],
}


def _kinds(*names: str, **more: int) -> list[dict[str, Any]]:
    return [{"kind": name, **more} for name in names]


def _still_works(gpu: Gpu, data: Data) -> Array:
    block = Block(gpu, "device", SAMPLED)
    pattern.fill(gpu, block.ptr, SAMPLED, data.key("after"))
    return pattern.sample(gpu, data, block.ptr, SAMPLED)


@program(oracle=oracle.totals, covers=["cuMemGetInfo"])
def totals(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Free memory is no more than the total, and the total no more than the device has."""
    (free, total), installed = gpu.cu.cuMemGetInfo(), gpu.cu.cuDeviceTotalMem(gpu.device)
    sound = must(free > 0, free <= total, total <= installed)
    yield "none" if sound else f"{free} free of {total}, and cuDeviceTotalMem gives {installed}"


@program(
    oracle=oracle.accounting,
    cases=_kinds("device", "pitched", "pool", "own_pool", "virtual", "array", "mipmap", mib=64),
    needs=kinds.needs(),
    covers=lambda case: _COUNTED.get(case["kind"], []),
)
@program(oracle=oracle.accounting, cases=_kinds("device", mib=4100), needs=kinds.needs())
def accounting(gpu: Gpu, data: Data, kind: str, mib: int) -> Iterator[Any]:
    """Free memory falls by about the size of an allocation, and comes back when it is freed."""
    gpu.require_memory(mib << 20)
    yield misaccounted(gpu, mib << 20, lambda: Block(gpu, kind, mib << 20).free)


@program(oracle=oracle.leaks, cases=_kinds("pitched", "virtual", "array"), needs=kinds.needs())
def leaks(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """Rounds of allocating and freeing, in sizes above and below a page, lose no memory."""

    def cycle() -> None:
        for block in [Block(gpu, kind, nbytes) for nbytes in (1 << 19, 1 << 19, 3 << 19, 5 << 19) * 2]:
            block.free()

    yield leak(gpu, cycle, kind)


@program(oracle=oracle.sizes, cases=_kinds("device", "pool", "pinned", "managed"), needs=kinds.needs())
def sizes(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """Allocations about the sizes of pages are aligned, lie apart, and keep their first and last bytes."""
    blocks = [Block(gpu, kind, size) for size in oracle.SIZES]
    ordered = sorted(blocks, key=lambda block: block.ptr)
    misplaced = [block for block in blocks if block.ptr % (16 if block.on_host else 256)]
    misplaced += [low for low, high in pairwise(ordered) if low.ptr + low.nbytes > high.ptr]
    yield f"{misplaced[0].nbytes} bytes at {misplaced[0].ptr:#x} are unaligned or overlap" if misplaced else "none"
    ends = []
    for block in blocks:
        spans = [(0, block.nbytes)] if block.nbytes <= 2 * EDGE else [(0, EDGE), (block.nbytes - EDGE, EDGE)]
        ends.append([Block(gpu, kind, length, at=block.ptr + start) for start, length in spans])
        values = noise(data, min(block.nbytes, 2 * EDGE), str(block.nbytes))
        for end, part in zip(ends[-1], np.split(values, len(spans)), strict=True):
            end.write(part)
    for parts in ends:
        yield np.concatenate([end.read() for end in parts])


@program(oracle=oracle.far_end, cases=_kinds("pool", "virtual", mib=4100), needs=kinds.needs())
def far_end(gpu: Gpu, data: Data, kind: str, mib: int) -> Iterator[Any]:
    """An allocation of more than 2^32 bytes is there to its end."""
    block = Block(gpu, kind, mib << 20)
    end = Block(gpu, kind, EDGE, at=block.ptr + block.nbytes - EDGE)
    end.write(noise(data, EDGE))
    yield end.read()


@program(oracle=oracle.crowd, cases={"count": [5100]}, covers=["cuMemGetAddressRange"])
@program(oracle=oracle.crowd, cases={"count": [66_000]}, level="full")
def crowd(gpu: Gpu, data: Data, count: int) -> Iterator[Any]:
    """Thousands of allocations that are live at once lie apart; the driver knows each until it is freed."""
    gpu.require_memory(2048 * count)
    live = [(gpu.cu.cuMemAlloc(size), size) for size in data.ints("size", count, 1, 2000).tolist()]
    clashes = [high for (low, size), (high, _) in pairwise([(0, 1), *sorted(live)]) if low + size > high]
    yield f"cuMemAlloc gave {clashes[0]:#x}, which is null or in use" if clashes else "none"
    faults = []
    for turn, index in enumerate(np.argsort(data.bits("order", count)).tolist(), 1):
        ptr, size = live[index]
        found = gpu.cu.cuMemGetAddressRange(ptr + size - 1) if turn % 16 == 0 else (ptr, size)
        if not must(found[0] == ptr, found[1] == size):
            faults.append(f"cuMemGetAddressRange gives {found} for the {size} bytes at {ptr}")
        gpu.cu.cuMemFree(ptr)
        if gpu.code.cuMemGetAddressRange(ptr) == "CUDA_SUCCESS":
            faults.append(f"{ptr:#x} is still allocated after cuMemFree number {turn}")
    yield faults[0] if faults else "none"


@program(oracle=oracle.too_much, cases={"call": ["cuMemAlloc", "cuMemAllocPitch"]})
# A driver may take all that is free before it refuses this one.
@program(oracle=oracle.too_much, cases={"call": ["cuMemCreate"]}, needs=["virtual_memory"], level="full")
def too_much(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """A request for more than the device has is refused, harms no live buffer, and leaves the context working."""
    kept = gpu.upload(noise(data, 4096))
    # Cut to 32 bits, this would be a modest request.
    beyond = round_up(gpu.cu.cuDeviceTotalMem(gpu.device) % (1 << 47) + 1, 1 << 32) + (1 << 25)
    for nbytes in (beyond, 1 << 48, 1 << 63):
        if call == "cuMemCreate":
            yield gpu.code.cuMemCreate(nbytes, kinds.physical_properties(gpu), 0)
        elif call == "cuMemAllocPitch":
            yield gpu.code.cuMemAllocPitch(256 * ROW, nbytes // (256 * ROW), 4)
        else:
            yield gpu.code.cuMemAlloc(nbytes)
    yield gpu.download(kept)
    yield _still_works(gpu, data)


@program(oracle=oracle.exhaustion, level="full", needs=["all_memory"])
def exhaustion(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Allocating until memory runs out ends in the right code, all that was given is real, and freeing recovers."""
    free, total = gpu.cu.cuMemGetInfo()
    if gpu.software or gpu.memory_budget() < free * 8 // 10:
        raise Skip("needs all of the free memory of a GPU, which --memory may not limit")
    gpu.kernels.pattern_fill.grid(1, 1)(0, 0, 0)  # whatever a first launch allocates is allocated now
    spare = Block(gpu, "device", 8 << 20)
    chunks, status = scrubbing.take(gpu, total + (1 << 30))
    yield status
    spare.free()  # room for the verifier's reports
    scrubbing.fill_all(gpu, data, chunks, 0)
    yield scrubbing.verify_all(gpu, data, chunks, 0)[0]
    scrubbing.give_back(gpu, chunks)
    yield _still_works(gpu, data)


@program(
    oracle=oracle.attributes,
    cases=_kinds("device", "pitched", "pool", "virtual", "managed", "pinned", "registered"),
    needs=kinds.needs("unified_addressing"),
    covers=lambda case: _KNOWN.get(case["kind"], []),
)
def attributes(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """The first, an inner and the last byte of an allocation have its kind's attributes, until it is freed."""
    other, block = Block(gpu, kind, QUERIED), Block(gpu, kind, QUERIED)
    on_device = int(gpu.cu.cuMemHostGetDevicePointer(block.ptr, 0)) if block.on_host else block.ptr
    asked = ["MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL", "RANGE_START_ADDR", "RANGE_SIZE", "BUFFER_ID"]
    identities = {ask(gpu, "BUFFER_ID", other.ptr)}
    for ptr in (block.ptr + offset for offset in oracle.PLACES):
        memory_type, managed, ordinal, start, size, identity = singly = [ask(gpu, name, ptr) for name in asked]
        identities.add(identity)
        must(memory_type == (1 if block.on_host else 2))  # which C can ask, unlike the name
        yield {1: "HOST", 2: "DEVICE"}.get(memory_type, memory_type)
        yield managed != 0
        yield "this_device" if ordinal == int(gpu.device) else ordinal
        holds = any(start <= base and base + QUERIED <= start + size for base in (block.ptr, on_device))
        yield "holds_the_allocation" if holds else f"{size} bytes at {start:#x} for {ptr:#x}"
        status, outputs = gpu.door.attempt("cuPointerGetAttribute", pointer_attribute("HOST_POINTER"), ptr)
        yield int(outputs[0]) - block.ptr if status == "CUDA_SUCCESS" else status
        yield ask(gpu, "DEVICE_POINTER", ptr) - on_device
        together = list(map(int, gpu.cu.cuPointerGetAttributes(len(asked), list(map(pointer_attribute, asked)), ptr)))
        yield "agrees" if together == singly else f"{together} for {asked}, which one by one are {singly}"
    yield len(identities)
    if kind != "pool":  # a pool may keep what is freed mapped
        block.free()
        yield gpu.code.cuPointerGetAttribute(pointer_attribute("MEMORY_TYPE"), block.ptr)


@program(oracle=oracle.ownership, needs=["unified_addressing"])
def ownership(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An allocation names its context and keeps an attribute that is set; pageable memory is unknown to the driver."""
    block, pageable = Block(gpu, "device", QUERIED), Block(gpu, "pageable", QUERIED)
    context = ask(gpu, "CONTEXT", block.ptr)
    yield "this_context" if context == int(gpu.context) else hex(context)
    for value in (1, 0):
        gpu.cu.cuPointerSetAttribute(value, pointer_attribute("SYNC_MEMOPS"), block.ptr)
        yield ask(gpu, "SYNC_MEMOPS", block.ptr) != 0
    yield gpu.code.cuPointerGetAttribute(pointer_attribute("MEMORY_TYPE"), pageable.ptr)
    yield int(gpu.cu.cuPointerGetAttributes(1, [pointer_attribute("MEMORY_TYPE")], pageable.ptr)[0])


@program(oracle=oracle.alloc_free)
def alloc_free(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Measures allocating and freeing 4 MiB."""
    times = []
    for _ in range(36):
        start = time.perf_counter()
        gpu.cu.cuMemFree(gpu.cu.cuMemAlloc(4 << 20))
        times.append(1e6 * (time.perf_counter() - start))
    yield _still_works(gpu, data)
    gpu.metric("alloc_free", times[4:], "us")


@program(oracle=oracle.scrub, timeout=600)
def scrub(gpu: Gpu, data: Data) -> Iterator[Any]:
    """All the memory that the run may take holds two patterns in turn; a planted error proves the verifier."""
    budget = gpu.memory_budget()
    if budget < SAMPLED:
        raise Skip(f"needs {SAMPLED >> 20} MiB; --memory and free memory allow less")
    chunks, _ = scrubbing.take(gpu, min(budget, 4 * SAMPLED) if gpu.software else budget)
    fills, verifies = [], []
    for turn in range(2):
        fills += scrubbing.fill_all(gpu, data, chunks, turn)
        verdict, measured = scrubbing.verify_all(gpu, data, chunks, turn)
        verifies += measured
        yield verdict
    yield scrubbing.sample_all(gpu, data, chunks, 1)
    yield pattern.sample(gpu, data, next(iter(chunks)), SAMPLED)
    yield scrubbing.find_planted(gpu, data, chunks, 1)
    gpu.metric("scrubbed", sum(chunks.values()) / 2**20, "MiB")
    gpu.metric("scrub_fill", fills, "GB/s")
    gpu.metric("scrub_verify", verifies, "GB/s")
