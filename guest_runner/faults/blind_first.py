"""Bugs that others had, taken from public trackers and imitated by someone who had not seen the suite."""

import ctypes
import re
from typing import Any

from cuda.bindings import driver

from .fault import KIB, MIB, Call, Reply, altered, fault
from .imitation import LOADERS, numeric, ptx_of, spoil, spoil_load, stream_of

_PAGE = 4 * KIB
_DOWNLOADS = (
    "cuMemcpyDtoHAsync cuStreamSynchronize cuStreamQuery cuEventSynchronize cuEventQuery cuCtxSynchronize "
    "cuCtxSynchronize_v2 cuMemcpyDtoH cuMemFreeHost cuMemHostUnregister cuStreamDestroy"
)
_ODD_OPENING = re.compile(rb"\s*(?:/\*|#)")
_POINTER_PARAMETER = re.compile(rb"\.param\s+\.[ub]64\s+\.ptr\b")
_FLUSHING_NEGATION = re.compile(rb"\bneg\.ftz\.f32\b")
_HOST_LOCATIONS = (2, 3, 4)  # the host, one of its NUMA nodes, the nearest of them


def _has_context(call: Call) -> bool:
    code, context = call.backend.cuCtxGetCurrent()
    return not code and numeric(context) > 0


def _note_download(call: Call, host: Any, device: Any, size: Any, stream: Any) -> None:
    """Remembers what page-locked memory held before a blocking stream's download. Single words may be flags."""
    pending, address, size = call.state.setdefault("pending", []), numeric(host), numeric(size)
    if address <= 0 or numeric(stream) <= 2 or numeric(stream) in call.ledger.non_blocking or call.ledger.capturing:
        return
    block = call.ledger.block(address)
    if block.kind not in ("pinned", "registered") or not 8 < size <= block.base + block.size - address:
        return
    if len(pending) >= 64 or size + sum(len(old) for _, _, old in pending) > 16 * MIB:
        return
    if call.backend.cuMemHostGetFlags(address)[0]:  # it went with its context
        return
    old = ctypes.string_at(address, size)
    if not call.reply()[0]:
        pending.append((block, address, old))


def _still_there(call: Call, block: Any, address: int) -> bool:
    return call.ledger.block(address) == block and not call.backend.cuMemHostGetFlags(address)[0]


def _withhold(call: Call, downloads: list[Any]) -> None:
    """Takes back the bytes that finished downloads brought, until the next wait."""
    for block, address, old in reversed(downloads):
        if _still_there(call, block, address) and (new := ctypes.string_at(address, len(old))) != old:
            call.fire()
            call.state.setdefault("held", []).append((block, address, old, new))
            ctypes.memmove(address, old, len(old))


def _deliver(call: Call) -> list[Any]:
    """Hands over what was withheld, and forgets and returns the downloads that were being followed."""
    for block, address, old, new in reversed(call.state.pop("held", [])):
        if _still_there(call, block, address) and ctypes.string_at(address, len(old)) == old:
            ctypes.memmove(address, new, len(new))
    return call.state.pop("pending", [])


# https://github.com/lupinemachines/lupine/commit/0914629
@fault("cuGraphAddHostNode", needs="libcuda")
def host_nodes_share_last_argument(call: Call, graph: Any, after: Any, count: Any, params: Any) -> Reply | None:
    """Host nodes of a graph that call the same function all get the argument of the one added last."""
    if not hasattr(params, "userData") or call.reply()[0]:
        return None
    real = call.backend
    code, _, total = real.cuGraphGetNodes(graph, 0)
    if code or not 1 < total <= 256:
        return None
    for node in real.cuGraphGetNodes(graph, total)[1] or ():
        if real.cuGraphNodeGetType(node)[1] != driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_HOST:
            continue
        code, theirs = real.cuGraphHostNodeGetParams(node)
        if code or numeric(theirs.fn) != numeric(params.fn) or numeric(theirs.userData) == numeric(params.userData):
            continue
        call.fire().cuGraphHostNodeSetParams(node, altered(params))
    return None


# https://github.com/lupinemachines/lupine/commit/e3f9619
@fault(_DOWNLOADS, needs="libcuda")
def default_stream_sync_withholds_downloads(call: Call, *args: Any) -> Reply | None:
    """After a wait for the legacy stream, what blocking streams downloaded is not yet in host memory."""
    if call.name == "cuMemcpyDtoHAsync":
        _note_download(call, *args)
        return None
    downloads = _deliver(call)
    if downloads and call.name == "cuStreamSynchronize" and stream_of(call, args[0]) == 1 and not call.reply()[0]:
        _withhold(call, downloads)
    return None


# https://github.com/lupinemachines/lupine/commit/e0226e7
@fault(f"{_DOWNLOADS} cuEventRecord", needs="libcuda")
def default_stream_event_withholds_downloads(call: Call, *args: Any) -> Reply | None:
    """An event of the legacy stream completes without the bytes that blocking streams downloaded before it."""
    if call.name == "cuMemcpyDtoHAsync":
        _note_download(call, *args)
        return None
    behind = call.state.setdefault("behind", {})
    if call.name == "cuEventRecord":
        behind.pop(numeric(args[0]), None)
        if call.state.get("pending") and stream_of(call, args[1]) == 1 and not call.reply()[0]:
            behind[numeric(args[0])] = list(call.state["pending"])
        return None
    if call.name == "cuEventQuery" and call.returned("NOT_READY"):
        return None
    downloads = behind.get(numeric(args[0])) if call.name.startswith("cuEvent") else None
    behind.clear()
    _deliver(call)
    if downloads and not call.reply()[0]:
        _withhold(call, downloads)
    return None


# https://github.com/lupinemachines/lupine/commit/2a3e906
@fault("cuGetErrorString", needs="libcuda")
def error_text_is_its_name(call: Call, error: Any) -> Reply | None:
    """The description of an error is only the name of its constant."""
    if call.reply()[0]:
        return None
    known = next((member for member in driver.CUresult if int(member) == numeric(error)), None)
    return None if known is None else call.succeed(known.name.encode())


# https://github.com/lupinemachines/lupine/commit/0528c0e
@fault("cuMemHostAlloc", needs="libcuda", silent=False)
def empty_pinned_allocation_refused(call: Call, size: Any, flags: Any) -> Reply | None:
    """Asking for no bytes of pinned memory is an error."""
    return spoil(call, "INVALID_VALUE") if numeric(size) == 0 else None


# https://github.com/lupinemachines/lupine/commit/0528c0e
@fault("cuMemHostRegister", needs="libcuda", silent=False)
def mapped_registration_needs_whole_pages(call: Call, host: Any, size: Any, flags: Any) -> Reply | None:
    """Host memory cannot be registered as mapped unless it starts and ends on a page boundary."""
    mapped = numeric(flags) & driver.CU_MEMHOSTREGISTER_DEVICEMAP
    if not mapped or not (numeric(host) % _PAGE or numeric(size) % _PAGE) or call.reply()[0]:
        return None
    call.fire().cuMemHostUnregister(numeric(host))
    return call.refuse("INVALID_VALUE")


# https://github.com/lupinemachines/lupine/commit/f1c301d
@fault("cuModuleGetGlobal cuLibraryGetGlobal", needs="libcuda", silent=False, nulls=True)
def size_of_global_alone_fails(call: Call, owner: Any, name: Any) -> Reply | None:
    """Looking up a global fails when the caller wants its size and passes null for its address."""
    return spoil(call, "DEVICE_UNAVAILABLE") if "dptr" in call.null else None


# https://github.com/lupinemachines/lupine/pull/356
@fault("cuModuleGetFunction cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel", needs="libcuda", silent=False)
def sixty_fifth_parameter_refused(call: Call, *args: Any) -> Reply | None:
    """A kernel with more than 64 parameters cannot be launched."""
    if call.name == "cuModuleGetFunction":
        if not call.reply()[0] and numeric(function := call.reply()[1]) > 0:
            call.state[numeric(function)] = not call.backend.cuFuncGetParamInfo(function, 64)[0]
        return None
    function = numeric(args[1] if call.name == "cuLaunchKernelEx" else args[0])
    many = call.state[function] if function in call.state else len(call.ledger.parameter_sizes(function)) > 64
    return call.refuse("NOT_SUPPORTED") if many else None


# https://github.com/lupinemachines/lupine/commit/abd2ff9
@fault("cuPointerSetAttribute", needs="libcuda", silent=False)
def pointer_attribute_cannot_be_set(call: Call, value: Any, attribute: Any, pointer: Any) -> Reply | None:
    """Setting an attribute of a pointer fails, because the value never leaves the caller's process."""
    return spoil(call, "DEVICE_UNAVAILABLE")


# https://github.com/lupinemachines/lupine/commit/0704f89
@fault("cuOccupancyMaxActiveClusters cuOccupancyMaxPotentialClusterSize", needs="libcuda", silent=False)
def cluster_occupancy_fails(call: Call, function: Any, config: Any) -> Reply | None:
    """Questions about the occupancy of clusters fail, because their launch configuration is not passed on."""
    return spoil(call, "DEVICE_UNAVAILABLE")


# https://github.com/lupinemachines/lupine/commit/4b1adff
@fault("cuPointerGetAttribute", needs="libcuda", silent=False)
def pinned_pointer_is_a_stranger(call: Call, attribute: Any, pointer: Any) -> Reply | None:
    """cuPointerGetAttribute does not know the host addresses of memory that the driver itself pinned."""
    return spoil(call, "INVALID_VALUE") if call.ledger.kind(numeric(pointer)) == "pinned" else None


# https://github.com/lupinemachines/lupine/commit/ab1a5df
@fault(LOADERS, needs="libcuda", silent=False)
def ptx_known_by_its_opening(call: Call, image: Any, *options: Any) -> Reply | None:
    """PTX that opens with a block comment or a preprocessor line is not recognised as code."""
    return spoil_load(call, "NOT_SUPPORTED") if _ODD_OPENING.match(ptx_of(image)) else None


# https://github.com/lupinemachines/lupine/issues/853
@fault("cuStreamGetDevice", needs="libcuda", silent=False)
def stream_cannot_name_its_device(call: Call, stream: Any) -> Reply | None:
    """A stream cannot be asked which device it belongs to."""
    return spoil(call, "NOT_SUPPORTED")


# https://github.com/lupinemachines/lupine/issues/579
@fault("cuGraphAddNode", needs="libcuda", silent=False)
def general_node_builder_missing(call: Call, graph: Any, *rest: Any) -> Reply | None:
    """Nodes can be added by the function for each type, but not by the one that takes any type."""
    return call.refuse("NOT_SUPPORTED") if numeric(graph) > 0 else None


# https://github.com/lupinemachines/lupine/issues/601
@fault("cuGraphExecUpdate", needs="libcuda", silent=False)
def old_graph_update_fails(call: Call, executable: Any, graph: Any) -> Reply | None:
    """The CUDA 11 form of cuGraphExecUpdate fails, while the later form works."""
    old = call.abi.symbol == "cuGraphExecUpdate"
    return call.refuse("INVALID_VALUE") if old and numeric(executable) > 0 and numeric(graph) > 0 else None


# https://github.com/Project-HAMi/HAMi-core/issues/257
@fault("cuMemFree", needs="libcuda", silent=False)
def plain_free_of_pooled_memory_fails(call: Call, pointer: Any) -> Reply | None:
    """cuMemFree reports an error for memory that came from the stream-ordered allocator."""
    return spoil(call, "UNKNOWN") if call.ledger.kind(numeric(pointer)) == "pooled" else None


# https://github.com/Project-HAMi/HAMi-core/pull/217
@fault("cuMemAllocFromPoolAsync cuMemAllocAsync cuMemFreeAsync", needs="libcuda", silent=False)
def free_to_named_pool_fails(call: Call, what: Any, *rest: Any) -> Reply | None:
    """cuMemFreeAsync reports an error for memory that was taken from a pool that the caller named."""
    if call.name == "cuMemFreeAsync":
        return spoil(call, "UNKNOWN") if call.state.pop(numeric(what), False) else None
    if not call.reply()[0]:
        call.state[numeric(call.reply()[1])] = call.name == "cuMemAllocFromPoolAsync"
    return None


# https://github.com/Project-HAMi/HAMi-core/issues/67
@fault("cuGraphAddMemAllocNode cuMemFree", needs="libcuda", silent=False)
def free_of_graph_memory_fails(call: Call, what: Any, *rest: Any) -> Reply | None:
    """cuMemFree reports an error for memory that an allocation node left behind."""
    if call.name == "cuMemFree":
        ours = call.state.pop(numeric(what), False) and not call.ledger.kind(numeric(what))
        return spoil(call, "UNKNOWN") if ours else None
    if not call.reply()[0] and (address := numeric(getattr(rest[-1], "dptr", 0))) > 0:
        call.state[address] = True
    return None


# https://github.com/Project-HAMi/HAMi-core/commit/833c62c
@fault("cuMemCreate", needs="libcuda", silent=False)
def physical_memory_without_context_crashes(call: Call, size: Any, properties: Any, flags: Any) -> Reply | None:
    """cuMemCreate crashes in a thread that has no current context, though it needs none."""
    if not _has_context(call) and not call.reply()[0]:
        call.crash()
    return None


# https://github.com/Project-HAMi/HAMi-core/issues/187
@fault("cuMemCreate", needs="libcuda", silent=False)
def physical_host_memory_crashes(call: Call, size: Any, properties: Any, flags: Any) -> Reply | None:
    """cuMemCreate crashes when the memory is to be on the host."""
    if isinstance(properties, driver.CUmemAllocationProp) and not call.reply()[0]:
        kind = ctypes.c_int.from_address(properties.location.getPtr()).value
        if kind in _HOST_LOCATIONS:
            call.crash()
    return None


# https://github.com/grgalex/nvshare/issues/28
@fault("cuLaunchKernel", needs="libcuda", silent=False, history=True)
def throttle_breaks_capture(call: Call, function: Any, *rest: Any) -> Reply | None:
    """Launches are throttled by a context wait at doubling intervals, and one that falls in a capture ruins it."""
    if call.n < call.state.get("due", 1):
        return None
    window = call.state["window"] = min(2 * call.state.get("window", 1), 2048)
    call.state["due"] = call.n + window
    stream = numeric(rest[7])
    if not call.ledger.capturing or stream < 2 or call.reply()[0]:
        return None
    code, state = call.backend.cuStreamIsCapturing(stream)
    if code or state != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
        return None
    call.fire().cuCtxSynchronize()  # refused at once, so it cannot block
    return call.refuse("STREAM_CAPTURE_UNSUPPORTED")


# https://github.com/google/gvisor/pull/13736
@fault("cuMemGetHandleForAddressRange", needs="libcuda", silent=False)
def dma_buf_export_fails(call: Call, *args: Any) -> Reply | None:
    """Device memory cannot be exported as a dma-buf, though the device says that it can."""
    return spoil(call, "OPERATING_SYSTEM")


# https://github.com/vosen/ZLUDA/commit/f46b756f
@fault("cuCtxPopCurrent", needs="libcuda", silent=False, nulls=True)
def pop_needs_an_output(call: Call) -> Reply | None:
    """A context is not popped when the caller passes null because it does not want the handle."""
    return call.refuse("INVALID_VALUE") if "pctx" in call.null and _has_context(call) else None


# https://github.com/vosen/ZLUDA/commit/8a7a5b45
@fault("cuPointerGetAttributes", needs="libcuda", silent=False)
def memory_type_of_pageable_fails(call: Call, count: Any, attributes: Any, pointer: Any) -> Reply | None:
    """cuPointerGetAttributes fails when asked the memory type of an ordinary host address, where it should say none."""
    if not isinstance(attributes, (list, tuple)) or numeric(pointer) == 0 or call.reply()[0]:
        return None
    wanted = int(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
    answers = zip(attributes, call.reply()[1] or (), strict=False)
    unknown = any(numeric(attribute) == wanted and numeric(value) == 0 for attribute, value in answers)
    return call.refuse("INVALID_VALUE") if unknown else None


# https://github.com/vosen/ZLUDA/commit/b5f41c7c
@fault("cuPointerGetAttributes", needs="libcuda", silent=False)
def attributes_of_null_fail(call: Call, count: Any, attributes: Any, pointer: Any) -> Reply | None:
    """cuPointerGetAttributes fails for the null pointer, though it answers for any other unknown address."""
    return spoil(call, "INVALID_VALUE") if numeric(pointer) == 0 else None


# https://github.com/vosen/ZLUDA/commit/e0703209
@fault("cuFuncGetAttribute cuKernelGetAttribute", needs="libcuda")
def ptx_version_is_a_constant(call: Call, attribute: Any, *rest: Any) -> Reply | None:
    """Every kernel claims to have been compiled for virtual architecture 12.0."""
    if numeric(attribute) != int(driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PTX_VERSION):
        return None
    return None if call.reply()[0] or call.reply()[1] == 120 else call.succeed(120)


# https://github.com/vosen/ZLUDA/commit/196242b4
@fault("cuLaunchKernel", needs="libcuda", silent=False)
def packed_parameters_taken_as_words(call: Call, function: Any, *rest: Any) -> Reply | None:
    """A launch with its parameters in one buffer is refused unless the buffer gives each whole 8-byte words."""
    if numeric(rest[8]) != 0 or numeric(rest[9]) == 0:
        return None
    packed = padded = 0
    for size in call.ledger.parameter_sizes(numeric(function)):
        packed += -packed % min(size & -size or 1, 8) + size
        padded += size + -size % 8
    return call.refuse("INVALID_VALUE") if packed != padded else None


# https://github.com/vosen/ZLUDA/commit/3746079b
@fault(LOADERS, needs="libcuda")
def negation_keeps_subnormals(call: Call, image: Any, *options: Any) -> Reply | None:
    """In code loaded as PTX, a negation that should flush a subnormal float to zero keeps it."""
    text, changes = _FLUSHING_NEGATION.subn(b"neg.f32", ptx_of(image))
    return call.instead(text, *options) if changes and b"cudaGraphSetConditional" not in text else None


# https://github.com/lshqqytiger/ZLUDA/issues/79
@fault(LOADERS, needs="libcuda", silent=False)
def pointer_annotation_not_parsed(call: Call, image: Any, *options: Any) -> Reply | None:
    """PTX does not load if a kernel marks a parameter as a pointer, as newer compilers do."""
    return spoil_load(call, "INVALID_PTX") if _POINTER_PARAMETER.search(ptx_of(image)) else None
