"""Allocations that leak, overlap or go stale, and wrong answers about them."""

import ctypes
from typing import Any

from cuda.bindings import driver

from ..api.values import number
from .fault import GIB, KIB, MIB, Call, Reply, altered, fault
from .launches import STREAM

_MOST_LEAKED = 4 * GIB


def _leak(call: Call, size: int) -> Reply | None:
    leaked = call.state.get("bytes", 0) + size
    if leaked > _MOST_LEAKED:
        return None
    reply = call.succeed()
    call.state["bytes"] = leaked
    return reply


@fault("cuMemFree", accounting=True)
def large_free_leaks(call: Call, pointer: Any) -> Reply | None:
    """Freeing more than 2 MiB gives nothing back."""
    block = call.ledger.block(pointer)
    return _leak(call, block.size) if block.kind == "device" and block.size > 2 * MIB else None


@fault("cuMemFreeAsync", needs="pools", accounting=True)
def pooled_free_leaks(call: Call, pointer: Any, stream: Any) -> Reply | None:
    """cuMemFreeAsync does not give memory back to its pool."""
    block = call.ledger.block(pointer)
    return _leak(call, block.size) if block.kind == "pooled" and not call.ledger.capturing else None


@fault("cuMemGetInfo", silent=False, accounting=True)
def free_memory_is_constant(call: Call) -> Reply | None:
    """cuMemGetInfo keeps giving its first answer."""
    if call.reply()[0]:
        return None
    first = call.state.setdefault("first", call.reply())
    return call.succeed(*first[1:]) if first != call.reply() else None


@fault("cuMemAlloc", history=True)
def allocation_handed_out_twice(call: Call, size: int) -> Reply | None:
    """Once 256 allocations are live, the next is given memory that one of them still holds."""
    if len(call.ledger.blocks) == 256:
        for block in list(call.ledger.blocks.values()):
            if block.kind == "device" and 0 < size <= block.size:
                return call.succeed(driver.CUdeviceptr(block.base))
    return None


@fault("cuMemAllocPitch")
def pitched_allocation_is_short(call: Call, width: int, rows: int, element: int) -> Reply | None:
    """A pitched allocation has room for all of its rows but the last."""
    return call.instead(width, rows - 1, element) if 1 < rows < 1 << 31 else None


@fault("cuMemAlloc", silent=False)
def out_of_memory_lingers(call: Call, size: int) -> Reply | None:
    """After one allocation is refused for lack of memory, so is the next."""
    if call.state.pop("refused", False) and size < GIB:
        return call.refuse("OUT_OF_MEMORY")
    call.state["refused"] = call.returned("OUT_OF_MEMORY")
    return None


@fault("cuMemMap cuMemRelease", needs="virtual_memory")
def remap_keeps_old_pages(call: Call, *args: Any) -> Reply | None:
    """An address that is unmapped and mapped to other memory still reaches the memory that it had."""
    if call.name == "cuMemRelease":
        for place in [place for place, handle in call.state.items() if number(handle) == number(args[0])]:
            del call.state[place]
        return None
    address, size, offset, handle, flags = args
    old = call.state.setdefault((number(address), size), handle)
    return call.instead(address, size, offset, old, flags) if number(old) != number(handle) else None


@fault("cuMemSetAccess", needs="virtual_memory")
def read_only_mapping_is_writable(call: Call, address: Any, size: int, access: Any, count: int) -> Reply | None:
    """A mapping that is made read-only can still be written."""
    flags = driver.CUmemAccess_flags
    if not access or access[0].flags != flags.CU_MEM_ACCESS_FLAGS_PROT_READ:
        return None
    return call.instead(address, size, [altered(access[0], flags=flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE)], 1)


@fault("cuMemHostGetDevicePointer", needs="mapped_host")
def mapped_pointer_loses_offset(call: Call, pointer: Any, flags: int) -> Reply | None:
    """The device's address for a place inside pinned memory is that of its start."""
    base = call.ledger.block(pointer).base
    return call.instead(base, flags) if base != number(pointer) else None


@fault("cuPointerGetAttribute")
def registered_memory_called_device(call: Call, attribute: Any, pointer: Any) -> Reply | None:
    """The memory type of registered host memory is given as device."""
    asked = attribute == driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    if asked and call.ledger.kind(pointer) == "registered":
        return call.succeed(int(driver.CUmemorytype.CU_MEMORYTYPE_DEVICE))
    return None


@fault("cuMemAdvise", needs="concurrent_managed")
def read_mostly_advice_sticks(call: Call, pointer: Any, size: int, advice: Any, where: Any) -> Reply | None:
    """CU_MEM_ADVISE_UNSET_READ_MOSTLY does nothing."""
    return call.succeed() if advice == driver.CUmem_advise.CU_MEM_ADVISE_UNSET_READ_MOSTLY else None


@fault("cuLaunchKernel", needs="managed")
def managed_tail_not_copied_back(call: Call, *args: Any) -> Reply | None:
    """What a kernel writes to the last 4 KiB of managed memory larger than 1 MiB never reaches the host."""
    newest = next(reversed(call.ledger.blocks.values()), None)
    if not newest or newest.kind != "managed" or newest.size <= MIB or call.ledger.capturing:
        return None
    real, tail = call.tamper(), newest.base + newest.size - 4 * KIB
    real.cuCtxSynchronize()
    before = ctypes.string_at(tail, 4 * KIB)
    call.reply()
    real.cuCtxSynchronize()
    if ctypes.string_at(tail, 4 * KIB) != before:
        call.fire()
        ctypes.memmove(tail, before, 4 * KIB)
    return None


@fault("cuLaunchKernel", canary=True)
def memory_unmapped_under_kernel(call: Call, *args: Any) -> Reply | None:
    """While a kernel runs, the first word of the newest allocation is paged out, and reads as zero."""
    newest = next(reversed(call.ledger.blocks.values()), None)
    if not newest or newest.kind != "device" or newest.size < 4 or number(args[STREAM]):
        return None
    real, word = call.fire(), ctypes.c_uint32()
    real.cuMemcpyDtoH(ctypes.addressof(word), newest.base, 4)
    real.cuMemsetD32(newest.base, 0, 1)
    call.reply()
    real.cuMemsetD32(newest.base, word.value, 1)
    return None


@fault("cuMemHostAlloc cuMemAllocHost", silent=False, history=True)
def pinned_table_fills_up(call: Call, size: int, *flags: Any) -> Reply | None:
    """A table has room for 256 live pinned allocations, and the next is refused."""
    live = sum(block.kind == "pinned" for block in call.ledger.blocks.values())
    return call.refuse("OUT_OF_MEMORY") if live >= 256 else None


@fault("cuMemAllocAsync", needs="pools", silent=False, history=True)
def pooled_frees_never_credited(call: Call, size: int, stream: Any) -> Reply | None:
    """Stream-ordered allocations are summed and their frees are not, so at the device's size they are refused."""
    total = call.backend.cuDeviceTotalMem(call.backend.cuCtxGetDevice()[1] or 0)[1]
    call.state["bytes"] = call.state.get("bytes", 0) + (size if size < total else 0)
    return call.refuse("OUT_OF_MEMORY") if size < total < call.state["bytes"] else None


@fault("cuMemAllocAsync", needs="pools", silent=False, history=True)
def pooled_slots_never_reused(call: Call, size: int, stream: Any) -> Reply | None:
    """Each stream-ordered allocation takes one of 16,384 slots that no free gives back, and then they are refused."""
    return call.refuse("OUT_OF_MEMORY") if call.n > 16_384 else None


@fault("cuMemGetInfo", needs="libcuda", silent=False, nulls=True)
def null_output_of_memory_info_crashes(call: Call) -> Reply | None:
    """cuMemGetInfo writes through both of its pointers, though one is null."""
    if call.null:
        call.crash()
    return None
