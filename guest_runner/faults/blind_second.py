"""A second round of bugs from public trackers, imitated by someone who had not seen the suite."""

import ctypes
import os
import re
import struct
import threading
from typing import Any

from cuda.bindings import driver

from .fault import MIB, Call, Reply, altered, fault
from .imitation import LOADERS, numeric, ptx_of, spoil, spoil_load, stream_of

_INSTANTIATIONS = "cuGraphInstantiate cuGraphInstantiateWithParams"
_LAUNCHES = "cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel"
_WAITS = "cuStreamSynchronize cuStreamQuery cuEventSynchronize cuEventQuery cuCtxSynchronize cuCtxSynchronize_v2"
_COPIES = (
    "cuMemcpy cuMemcpyAsync cuMemcpyDtoH cuMemcpyHtoD cuMemcpyHtoDAsync cuMemcpy2D cuMemcpy2DAsync cuMemcpy3D "
    "cuMemcpy3DAsync"
)
_TEARDOWNS = "cuStreamDestroy cuCtxDestroy cuDevicePrimaryCtxRelease cuDevicePrimaryCtxReset"
_GPU_WAITS = (
    "cuStreamWaitValue32 cuStreamWaitValue64 cuStreamWriteValue32 cuStreamWriteValue64 cuStreamBatchMemOp "
    "cuGraphConditionalHandleCreate"
)
_PAGE_LOCKED = ("pinned", "registered")
_HOST, _UNIFIED = 1, 4  # of CUmemorytype
_FAT_BINARY, _COMPRESSED = 0xBA55ED50, 0x2000 | 0x8000
_NAME = re.compile(rb"[%$\w]+")
_LABEL = re.compile(rb"([%$\w]+):(?!:)")
_JUMP = re.compile(rb"@!?([%$\w]+)\s+bra(?:\.uni)?\s+([%$\w]+)")
_ASSIGNMENT = re.compile(rb"\b[a-z]\w*\.[\w.:]+\s+(\{[^}]*\}|[%$\w|]+)\s*,([^;]*);")
_FUNCTION = re.compile(rb"(?=\.(?:entry|func)\b)")

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_Span = ctypes.c_size_t * 2
_read_memory = getattr(ctypes.CDLL(None), "process_vm_readv", None)
_held = threading.Lock()


def _field(owner: Any, name: str) -> int:
    """-1 for a member that is missing, or that holds a number which its enum lacks."""
    try:
        return numeric(getattr(owner, name))
    except (AttributeError, ValueError):
        return -1


def _peek(address: int, size: int) -> bytes:
    """Host memory, read by the kernel so that a bad address does no harm. Empty unless all of it can be read."""
    if not (_read_memory and 0 < address < 1 << 62 and 0 < size <= MIB):
        return b""
    room, one = ctypes.create_string_buffer(size), ctypes.c_ulong(1)
    got = _read_memory(os.getpid(), _Span(ctypes.addressof(room), size), one, _Span(address, size), one, None)
    return room.raw if got == size else b""


def _launched(call: Call, args: tuple[Any, ...]) -> tuple[int, int]:
    """The function and the stream of a launch."""
    if call.name == "cuLaunchKernelEx":
        return numeric(args[1]), stream_of(call, _field(args[0], "hStream"))
    return numeric(args[0]), stream_of(call, args[8])


def _is_capturing(call: Call, stream: int) -> bool:
    code, state = call.backend.cuStreamIsCapturing(stream)
    return bool(code) or numeric(state) != 0


def _node_types(call: Call, graph: Any) -> set[int]:
    """Empty for a graph too large to look through cheaply."""
    code, _, total = call.backend.cuGraphGetNodes(graph, 0)
    if code or not 0 < total <= 256:
        return set()
    nodes = call.backend.cuGraphGetNodes(graph, total)[1] or ()
    return {numeric(call.backend.cuGraphNodeGetType(node)[1]) for node in nodes}


def _steering(function: bytes) -> set[bytes]:
    """The registers of a PTX function from which the condition of a backward branch is computed."""
    labels = {found[1]: found.start() for found in reversed(list(_LABEL.finditer(function)))}
    jumps = list(_JUMP.finditer(function))
    loops = [
        (labels[found[1]], found.end())
        for found in re.finditer(rb"\bbra(?:\.uni)?\s+([%$\w]+)", function)
        if labels.get(found[1], len(function)) < found.start()
    ]
    # A branch that leaves a loop steers it as much as the one that closes it.
    open_ = [
        jump[1]
        for jump in jumps
        if any(top <= jump.start() < end and not top < labels.get(jump[2], -1) < end for top, end in loops)
    ]
    sources: dict[bytes, list[bytes]] = {}
    for found in _ASSIGNMENT.finditer(function) if open_ else ():
        for target in _NAME.findall(found[1]):
            sources.setdefault(target, []).extend(_NAME.findall(found[2]))
    seen: set[bytes] = set()
    while open_:
        if (register := open_.pop()) not in seen:
            seen.add(register)
            open_ += sources.get(register, [])
    return seen


def _mistranslate(call: Call, image: Any, options: tuple[Any, ...], opcode: bytes, wrong: bytes) -> Reply | None:
    """Loads PTX with one opcode replaced, wherever its result does not steer a loop."""
    text, pattern = ptx_of(image), re.compile(opcode + rb"(?=\s+(?P<target>[%$\w]+))")
    if b"cudaGraphSetConditional" in text or not pattern.search(text):
        return None
    lines = []
    for function in _FUNCTION.split(text):
        steering = _steering(function) if pattern.search(function) else set()
        for line in function.splitlines(keepends=True):
            spared = b"%fuel" in line or any(found["target"] in steering for found in pattern.finditer(line))
            lines.append(line if spared else pattern.sub(wrong, line))
    changed = b"".join(lines)
    return None if changed == text else call.instead(changed, *options)


def _deliver(call: Call, start: int = 0, end: int = 1 << 64) -> None:
    """Writes the withheld downloads that touch a range, unless their memory has since been put to other use."""
    with _held:
        for address in [at for at, (old, _) in call.state.items() if at < end and start < at + len(old)]:
            old, new = call.state.pop(address)
            if _peek(address, len(old)) == old:
                ctypes.memmove(address, new, len(new))


# https://github.com/ROCm/clr/commit/7a1e818c8
@fault("cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned", needs="libcuda", silent=False)
def copy_2d_needs_both_pitches(call: Call, copy: Any, *stream: Any) -> Reply | None:
    """A 2D copy fails if the pitch of a side that is linear memory is left at zero."""
    if _field(copy, "WidthInBytes") <= 0 or _field(copy, "Height") <= 0:
        return None
    array = int(driver.CUmemorytype.CU_MEMORYTYPE_ARRAY)
    unset = any(_field(copy, f"{s}Pitch") == 0 and _field(copy, f"{s}MemoryType") != array for s in ("src", "dst"))
    return spoil(call, "INVALID_VALUE") if unset else None


# https://github.com/ROCm/clr/commit/68554e155
@fault("cuMemcpy2DAsync", needs="libcuda")
def upload_2d_reads_from_start_of_pinned(call: Call, copy: Any, stream: Any) -> Reply | None:
    """An asynchronous 2D copy from a place inside page-locked memory reads from the start of that memory."""
    if not isinstance(copy, driver.CUDA_MEMCPY2D) or _field(copy, "srcMemoryType") != _HOST:
        return None
    block = call.ledger.block(address := _field(copy, "srcHost"))
    if block.kind not in _PAGE_LOCKED or address == block.base or copy.WidthInBytes * copy.Height <= 8:
        return None
    return call.instead(altered(copy, srcHost=block.base), stream)


# https://github.com/ROCm/clr/commit/9c04e21b6
@fault("cuMemcpy3D cuMemcpy3DAsync", needs="libcuda")
def unified_copy_3d_counts_offset_twice(call: Call, copy: Any, *stream: Any) -> Reply | None:
    """A 3D copy that is given a unified address inside a device allocation moves on by its offset a second time."""
    if not isinstance(copy, driver.CUDA_MEMCPY3D) or copy.WidthInBytes * copy.Height * copy.Depth <= 8:
        return None
    moved = {}
    for side in ("src", "dst"):
        block = call.ledger.block(address := _field(copy, f"{side}Device"))
        if _field(copy, f"{side}MemoryType") != _UNIFIED or block.kind != "device" or address == block.base:
            continue
        x, y, z, pitch, rows = (_field(copy, side + name) for name in ("XInBytes", "Y", "Z", "Pitch", "Height"))
        last_row = (z + copy.Depth - 1) * (rows or y + copy.Height) + y + copy.Height - 1
        span = last_row * (pitch or x + copy.WidthInBytes) + x + copy.WidthInBytes
        if 2 * (address - block.base) + span <= block.size:
            moved[f"{side}Device"] = 2 * address - block.base
    return call.instead(altered(copy, **moved), *stream) if moved else None


# https://github.com/lupinemachines/lupine/pull/631
@fault(f"cuMemcpyDtoHAsync {_WAITS} {_COPIES} {_TEARDOWNS}", needs="libcuda")
def pageable_download_arrives_at_next_wait(call: Call, *args: Any) -> Reply | None:
    """An asynchronous download to pageable memory has not arrived when it returns, but only at the next wait."""
    if call.name != "cuMemcpyDtoHAsync":
        _deliver(call)
        return None
    address, size = numeric(args[0]), numeric(args[2])
    _deliver(call, address, address + size)
    if address <= 0 or not 0 < size <= MIB or call.ledger.kind(address) or call.ledger.capturing:
        return None
    if len(call.state) >= 16 or not call.tamper().cuMemHostGetFlags(address)[0]:
        return None
    old = _peek(address, size)
    if old and not call.reply()[0] and (new := _peek(address, size)) not in (b"", old):
        call.fire()
        with _held:
            call.state[address] = old, new
            ctypes.memmove(address, old, size)
    return None


# https://github.com/oneapi-src/unified-runtime/pull/1395
@fault("cuMemsetD2D8 cuMemsetD2D8Async", needs="libcuda", silent=False)
def fill_2d_of_pinned_memory_fails(call: Call, pointer: Any, *rest: Any) -> Reply | None:
    """A 2D byte fill fails when its target is pinned host memory."""
    return spoil(call, "INVALID_VALUE") if call.ledger.kind(numeric(pointer)) == "pinned" else None


# https://github.com/CHIP-SPV/chipStar/commit/469a1642
@fault("cuMemsetD8", needs="libcuda")
def fill_of_pageable_memory_accepted(call: Call, pointer: Any, value: Any, count: Any) -> Reply | None:
    """A byte fill of ordinary host memory, which the device cannot reach, reports success."""
    if call.ledger.kind(numeric(pointer)) or not call.returned("INVALID_VALUE"):
        return None
    return call.succeed() if _peek(numeric(pointer), 1) else None


# https://github.com/iree-org/iree/issues/13984
@fault("cuGraphAddMemsetNode", needs="libcuda", silent=False)
def fill_node_rejects_pooled_memory(
    call: Call, graph: Any, after: Any, count: Any, fill: Any, ctx: Any
) -> Reply | None:
    """A fill node cannot be added for stream-ordered memory that was allocated outside the graph."""
    if call.ledger.capturing or call.ledger.kind(_field(fill, "dst")) != "pooled" or call.reply()[0]:
        return None
    call.fire().cuGraphDestroyNode(call.reply()[1])
    return call.refuse("INVALID_VALUE")


# https://github.com/lupinemachines/lupine/commit/b19db3f
@fault(_LAUNCHES, needs="libcuda", silent=False, history=True)
def parameter_layout_outlives_module(call: Call, *args: Any) -> Reply | None:
    """A launch fails if its kernel got the handle of an unloaded one that had other parameters."""
    function = _launched(call, args)[0]
    if not (name := call.ledger.names.get(function)) or not isinstance(name, bytes) or not name.isascii():
        return None
    if not (sizes := call.ledger.parameter_sizes(function)):
        return None
    return None if call.state.setdefault(function, sizes) == sizes else call.refuse("INVALID_VALUE")


# https://github.com/lupinemachines/lupine/pull/488
@fault("cuKernelSetAttribute", needs="libcuda")
def bad_kernel_attribute_accepted(call: Call, attribute: Any, value: Any, kernel: Any, device: Any) -> Reply | None:
    """Setting an attribute of a library's kernel reports success even when the value is refused."""
    return call.succeed() if call.returned("INVALID_VALUE") or call.returned("INVALID_HANDLE") else None


# https://github.com/lupinemachines/lupine/pull/749
@fault(
    "cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags "
    f"cuModuleUnload cuLibraryUnload {_TEARDOWNS}",
    needs="libcuda",
)
def occupancy_answer_goes_stale(call: Call, *args: Any) -> Reply | None:
    """A question about occupancy keeps its first answer after the kernel's shared memory limit is changed."""
    if not call.name.startswith("cuOccupancy"):
        if call.name != "cuStreamDestroy":
            call.state.clear()
        return None
    if call.reply()[0]:
        return None
    first = call.state.setdefault(tuple(map(numeric, args)), call.reply()[1])
    return None if first == call.reply()[1] else call.succeed(first)


# https://github.com/ROCm/clr/commit/1444f850a
@fault("cuStreamAddCallback", needs="libcuda")
def callback_does_not_hold_its_stream(call: Call, stream: Any, callback: Any, data: Any, flags: Any) -> Reply | None:
    """A stream's callback waits for the work before it, but the work after it does not wait for the callback."""
    is_function = hasattr(callback, "restype")
    address = (ctypes.cast(callback, ctypes.c_void_p).value or 0) if is_function else numeric(callback)
    handle, given, word = stream_of(call, stream), numeric(stream), numeric(data)
    if min(address - 1, given, word) < 0 or numeric(flags) or call.ledger.capturing or len(call.state) >= 4096:
        return None
    real = call.tamper()
    code, event = real.cuEventCreate(2)  # untimed
    if code:
        return None
    code, side = real.cuStreamCreate(1)  # non-blocking
    moved = False
    if not code:
        relay = _Callback(lambda _, result, __: _Callback(address)(given, result, word))
        call.state[call.n] = relay, callback, data
        moved = not (
            real.cuEventRecord(event, handle)[0]
            or real.cuStreamWaitEvent(side, event, 0)[0]
            or real.cuStreamAddCallback(side, ctypes.cast(relay, ctypes.c_void_p).value, 0, 0)[0]
        )
        real.cuStreamDestroy(side)
    real.cuEventDestroy(event)
    return call.succeed() if moved else None


# https://github.com/CHIP-SPV/chipStar/issues/1523
@fault(f"cuStreamBeginCapture cuStreamEndCapture cuEventRecord cuStreamWaitEvent {_GPU_WAITS}", needs="libcuda")
def capture_does_not_follow_fork(call: Call, *args: Any) -> Reply | None:
    """A stream that waits for a captured event stays out of the capture, so its work runs at once and only then."""
    state = call.state
    if call.name == "cuStreamBeginCapture":
        if not call.reply()[0] and not state:
            state.update(origin=stream_of(call, args[0]), captured=set(), strays={}, loose=set())
        return None
    if not state:
        return None
    origin, captured, strays, loose = (state.get(key) for key in ("origin", "captured", "strays", "loose"))
    if origin is None or captured is None or strays is None or loose is None:  # another thread has just ended it
        return None
    if call.name == "cuStreamEndCapture":
        if stream_of(call, args[0]) == origin:
            state.clear()
    elif call.name == "cuEventRecord":
        event, stream = numeric(args[0]), stream_of(call, args[1])
        captured.discard(event)
        loose.discard(event)
        if stream == origin or stream in strays:
            (captured if stream == origin else loose).add(event)
    elif call.name == "cuStreamWaitEvent":
        stream, event = stream_of(call, args[0]), numeric(args[1])
        if stream == origin and event in loose:
            return call.succeed()
        if stream > 2 and stream != origin and event in captured and not numeric(args[2]):
            if _is_capturing(call, stream):
                return None
            reply = call.succeed()
            strays[stream] = event
            return reply
    else:  # waits on the GPU and loop conditions must stay in the graph, so the fork is made after all
        for stream, event in strays.items():
            call.fire().cuStreamWaitEvent(stream, event, 0)
        state.clear()
    return None


# https://github.com/CHIP-SPV/chipStar/issues/1498
@fault("cuGraphExecKernelNodeSetParams cuGraphExecMemsetNodeSetParams cuGraphConditionalHandleCreate", needs="libcuda")
def executable_update_changes_source_graph(call: Call, *args: Any) -> Reply | None:
    """New parameters for a node of an instantiated graph are also written to the graph that it was made from."""
    if call.name == "cuGraphConditionalHandleCreate":
        call.case_state["loops"] = True  # whose bound this could change
    elif not call.case_state and not call.reply()[0]:
        node, params = args[1:3]
        if isinstance(params, driver.CUDA_MEMSET_NODE_PARAMS):
            call.fire().cuGraphMemsetNodeSetParams(node, params)
        elif isinstance(params, driver.CUDA_KERNEL_NODE_PARAMS):
            call.fire().cuGraphKernelNodeSetParams(node, params)
    return None


# https://github.com/CHIP-SPV/chipStar/pull/1528
@fault(_INSTANTIATIONS, needs="libcuda")
def instantiation_prunes_callers_edges(call: Call, graph: Any, *rest: Any) -> Reply | None:
    """Making a graph ready to run removes from the caller's own graph the edges that other paths imply."""
    if call.reply()[0] or (counted := call.backend.cuGraphGetEdges(graph, 0))[0] or not 3 <= counted[-1] <= 256:
        return None
    code, tails, heads, *more = call.backend.cuGraphGetEdges(graph, counted[-1])
    if code or any(_field(data, "type") or _field(data, "from_port") for data in (more[0] if more[1:] else ())):
        return None
    after: dict[int, set[int]] = {}
    for tail, head in zip(tails, heads, strict=False):
        after.setdefault(numeric(tail), set()).add(numeric(head))
    for tail, direct in after.items():
        further: set[int] = set()
        open_ = list(direct)
        while open_:
            found = after.get(open_.pop(), set()) - further
            further |= found
            open_ += found
        for head in direct & further:
            ends = [driver.CUgraphNode(tail)], [driver.CUgraphNode(head)]
            data = ([driver.CUgraphEdgeData()],) if more[1:] else ()
            call.fire().cuGraphRemoveDependencies(graph, *ends, *data, 1)
    return None


# https://github.com/CHIP-SPV/chipStar/issues/1494
@fault(f"{_INSTANTIATIONS} cuGraphLaunch", needs="libcuda", silent=False)
def graph_with_child_cannot_launch(call: Call, what: Any, *rest: Any) -> Reply | None:
    """A graph that holds a child graph can be instantiated, but launching it fails."""
    if call.name == "cuGraphLaunch":
        return spoil(call, "UNKNOWN") if call.state.get(numeric(what)) else None
    if not call.reply()[0]:
        child = int(driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_GRAPH)
        call.state[numeric(call.reply()[1])] = child in _node_types(call, what)
    return None


# https://github.com/ROCm/clr/commit/925c742d4
@fault("cuThreadExchangeStreamCaptureMode", needs="libcuda", silent=False)
def capture_mode_needs_a_capture(call: Call, mode: Any) -> Reply | None:
    """A thread cannot exchange its capture mode unless a capture is under way."""
    return None if call.ledger.capturing or not 0 <= numeric(mode) <= 2 else call.refuse("INVALID_VALUE")


# https://github.com/ROCm/clr/commit/3e6b4a528
@fault("cuMemPoolSetAttribute", needs="libcuda", silent=False)
def reserved_high_mark_reset_fails(call: Call, pool: Any, attribute: Any, value: Any) -> Reply | None:
    """Resetting a pool's high mark of reserved memory takes effect, but reports an error."""
    wanted = int(driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
    return spoil(call, "INVALID_VALUE") if numeric(attribute) == wanted else None


# https://github.com/ROCm/clr/commit/7aba1cf4c
@fault("cuMemGetAddressRange", needs="libcuda", nulls=True)
def address_range_has_no_size(call: Call, pointer: Any) -> Reply | None:
    """The range of a device allocation has the right base and a size of zero."""
    if call.ledger.kind(numeric(pointer)) != "device" or call.reply()[0] or not call.reply()[2]:
        return None
    return call.succeed(call.reply()[1], 0)


# https://github.com/ROCm/clr/commit/8f7acbdad
@fault("cuPointerGetAttribute cuPointerGetAttributes", needs="libcuda")
def sync_memops_always_reads_true(call: Call, *args: Any) -> Reply | None:
    """Every allocation says that its memory operations are synchronous, whatever was set."""
    many = call.name == "cuPointerGetAttributes"
    asked = args[1] if many else [args[0]]
    wanted = int(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
    if not isinstance(asked, (list, tuple)) or wanted not in map(numeric, asked):
        return None
    if not call.ledger.kind(numeric(args[-1])) or call.reply()[0]:
        return None
    values, changed = list(call.reply()[1] or ()) if many else [call.reply()[1]], False
    for at, (attribute, value) in enumerate(zip(asked, values, strict=False)):
        if numeric(attribute) == wanted and issubclass(type(value), int) and not value:
            values[at], changed = type(value)(1), True
            if hasattr(value, "width"):
                values[at].width = value.width
    return call.succeed(values if many else values[0]) if changed else None


# https://github.com/google/gvisor/pull/10610
@fault("cuMemUnmap", needs="libcuda", silent=False)
def unmapping_fails(call: Call, pointer: Any, size: Any) -> Reply | None:
    """Unmapping memory from a reserved range fails, because the sandbox does not pass the request on."""
    return spoil(call, "INVALID_VALUE")


# https://github.com/ROCm/clr/commit/2aed4cf40
@fault("cuCtxGetLimit", needs="libcuda")
def heap_limit_is_whole_device(call: Call, limit: Any) -> Reply | None:
    """The size of the kernels' heap is given as all of the device's memory, whatever was set."""
    if numeric(limit) != int(driver.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE) or call.reply()[0]:
        return None
    code, device = call.backend.cuCtxGetDevice()
    if code or (total := call.backend.cuDeviceTotalMem(device))[0]:
        return None
    return call.succeed(total[1])


# https://github.com/tkestack/vcuda-controller/pull/32
@fault("cuGetProcAddress", needs="libcuda", silent=False, nulls=True, history=True)
def allocator_lookup_gives_first_version(call: Call, symbol: Any, version: Any, flags: Any) -> Reply | None:
    """Looking up cuMemAlloc gives its 32-bit first version, which no present context accepts."""
    if not isinstance(symbol, bytes) or symbol != b"cuMemAlloc" or numeric(version) < 3020 or call.reply()[0]:
        return None
    return call.instead(symbol, 2000, flags)


# https://github.com/grgalex/nvshare/pull/14
@fault("cuGetProcAddress", needs="libcuda", silent=False, nulls=True)
def lookup_without_status_crashes(call: Call, symbol: Any, version: Any, flags: Any) -> Reply | None:
    """cuGetProcAddress writes through its optional status pointer even when that is null."""
    if len(call.abi.outputs) == 2 and call.abi.outputs[1].name in call.null and not call.reply()[0]:
        call.crash()
    return None


# https://github.com/lupinemachines/lupine/commit/d99f0a7
@fault("cuGetProcAddress", needs="libcuda")
def old_lookup_succeeds_for_missing_symbol(call: Call, symbol: Any, version: Any, flags: Any) -> Reply | None:
    """The CUDA 11 form of cuGetProcAddress reports success, with a null pointer, for a name that it does not know."""
    return call.succeed(0) if len(call.abi.outputs) == 1 and call.returned("NOT_FOUND") else None


# https://github.com/lupinemachines/lupine/commit/91fefd4
@fault("cuCtxGetCurrent cuProfilerStart cuProfilerStop", needs="libcuda")
def local_answers_precede_init(call: Call) -> Reply | None:
    """Calls that the client answers by itself succeed before cuInit."""
    if not call.returned("NOT_INITIALIZED"):
        return None
    return call.succeed(*[driver.CUcontext(0)] * len(call.abi.outputs))


# https://github.com/RWTH-ACS/cricket/commit/bde6500
@fault(f"{LOADERS} cuModuleLoadFatBinary", needs="libcuda", silent=False)
def compressed_fat_binary_not_decoded(call: Call, image: Any, *options: Any) -> Reply | None:
    """A fat binary does not load if the machine code in it is compressed."""
    if not (head := _peek(start := numeric(image), 16)):
        return None
    magic, _, skip, size = struct.unpack("<IHHQ", head)
    at, compressed = start + skip, False
    for _ in range(64 if magic == _FAT_BINARY else 0):
        if at >= start + skip + size or not (entry := _peek(at, 48)):
            break
        kind, header, payload, flags = struct.unpack("<H2xIQ24xQ", entry)
        compressed |= kind == 2 and bool(flags & _COMPRESSED)  # the kind of a cubin
        at += header + payload
    return spoil_load(call, "INVALID_IMAGE") if compressed else None


# https://github.com/CHIP-SPV/chipStar/commit/844edd73
@fault(
    f"cuModuleGetFunction cuModuleUnload cuMemFree {_LAUNCHES} {_TEARDOWNS} "
    "cuStreamSynchronize cuCtxSynchronize cuCtxSynchronize_v2",
    needs="libcuda",
    silent=False,
    history=True,
)
def unload_under_running_kernel_crashes(call: Call, *args: Any) -> Reply | None:
    """After a module is unloaded while its kernel is still in flight, the next free or wait crashes."""
    state = call.state
    if call.name == "cuModuleGetFunction":
        if not call.reply()[0]:
            state[numeric(call.reply()[1])] = numeric(args[0])
    elif "Launch" in call.name:
        function, stream = _launched(call, args)
        state["last"] = None if call.reply()[0] else (state.get(function), stream)
    elif call.name == "cuModuleUnload":
        module, stream = state.get("last") or (None, 0)
        if module == numeric(args[0]) and stream > 0 and not call.ledger.capturing:
            state["last"] = None
            busy = call.tamper().cuStreamQuery(stream)[0] == driver.CUresult.CUDA_ERROR_NOT_READY
            if busy and not call.reply()[0]:
                state["dangling"] = True
    else:
        state["last"] = None
        if state.get("dangling") and (call.name == "cuMemFree" or "Synchronize" in call.name):
            call.reply()  # so that the process does not die with that work on the GPU
            call.crash()
    return None


# https://github.com/gpgpu-sim/gpgpu-sim_distribution/issues/343
@fault(LOADERS, needs="libcuda")
def integer_to_float_ignores_round_to_zero(call: Call, image: Any, *options: Any) -> Reply | None:
    """In code loaded as PTX, a signed integer that should become a float by rounding to zero goes to the nearest."""
    return _mistranslate(call, image, options, rb"\bcvt\.rz\.f32\.s32", b"cvt.rn.f32.s32")


# https://github.com/vosen/ZLUDA/commit/8e409254
@fault(LOADERS, needs="libcuda")
def rounding_to_whole_float_does_nothing(call: Call, image: Any, *options: Any) -> Reply | None:
    """In code loaded as PTX, rounding a float to a whole number of the same type leaves it as it was."""
    return _mistranslate(call, image, options, rb"\bcvt\.r[nzmp]i(?:\.ftz)?\.(f32|f64)\.\1", rb"mov.\1")


# https://github.com/vosen/ZLUDA/commit/2a374ad8
@fault(LOADERS, needs="libcuda")
def saturating_addition_wraps(call: Call, image: Any, *options: Any) -> Reply | None:
    """In code loaded as PTX, an integer addition that should saturate wraps round."""
    return _mistranslate(call, image, options, rb"\badd\.sat\.s32", b"add.s32")
