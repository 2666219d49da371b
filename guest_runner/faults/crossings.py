"""Faults that show only where an operation, a kind of memory, a route, a stream and a wait meet."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from ..api.values import number
from .fault import MIB, Act, Call, Reply, altered, fault

_LEGACY, _NON_BLOCKING = (0, 1), 1
_FORGETS = ("cuCtxSynchronize", "cuCtxDestroy", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease")


def _remembering(calls: str, needs: str = "") -> Callable[[Act], Act]:
    """For a fault that keeps addresses. It forgets them when the context is idle, or takes its memory with it."""

    def register(act: Act) -> Act:
        @functools.wraps(act)
        def forgetful(call: Call, *args: Any) -> Reply | None:
            try:
                return act(call, *args) if call.name in calls.split() else None
            finally:
                if call.name in _FORGETS:
                    call.state.clear()

        return fault(" ".join(dict.fromkeys([*calls.split(), *_FORGETS])), needs=needs)(forgetful)

    return register


def _is_pinned(call: Call, address: int, size: int, kind: str = "pinned") -> bool:
    """Whether these few bytes lie in such memory, which is then safe to read and write."""
    block = call.ledger.block(address)
    return block.kind == kind and 0 < size <= min(MIB, block.base + block.size - address)


def _put_back(call: Call, address: int, stale: bytes, kind: str = "pinned") -> None:
    if _is_pinned(call, address, len(stale), kind) and ctypes.string_at(address, len(stale)) != stale:
        call.fire()
        ctypes.memmove(address, stale, len(stale))


def _deliver_again(call: Call, downloads: dict[tuple[int, int], bytes | None]) -> Reply:
    """For a wait. The first notes what the downloads brought, and the second brings that again."""
    reply = call.reply()
    for (address, size), stale in list(downloads.items()):
        downloads.pop((address, size), None)
        if stale:
            _put_back(call, address, stale)
        elif _is_pinned(call, address, size):
            downloads[address, size] = ctypes.string_at(address, size)
    return reply


# The data is not all there after the wait.


@_remembering("cuMemcpyDtoHAsync cuEventRecord cuStreamSynchronize")
def legacy_event_misses_download(call: Call, *args: Any) -> Reply | None:
    """An event on the legacy stream does not wait for a download that is queued on a blocking stream."""
    stream = number(args[-1])
    if call.name == "cuMemcpyDtoHAsync":
        if stream not in (*_LEGACY, *call.ledger.non_blocking) and not call.ledger.capturing:
            call.state[stream] = True
    elif call.name == "cuStreamSynchronize":
        call.state.pop(stream, None)
    elif stream in _LEGACY and call.state:
        sound = call.fire()
        reply = sound.cuEventRecord(args[0], idle := sound.cuStreamCreate(_NON_BLOCKING)[1])
        sound.cuStreamDestroy(idle)
        return reply
    return None


@fault("cuMemcpy3DAsync", needs="pools")
def pooled_copy_3d_ignores_offsets(call: Call, copy: Any, stream: Any) -> Reply | None:
    """cuMemcpy3DAsync ignores the x, y and z of a side that is stream-ordered memory."""
    sides = [side for side in ("src", "dst") if copy and call.ledger.kind(getattr(copy, side + "Device")) == "pooled"]
    offsets = {side + axis: 0 for side in sides for axis in ("XInBytes", "Y", "Z") if getattr(copy, side + axis)}
    return call.instead(altered(copy, **offsets), stream) if offsets else None


@fault("cuGraphLaunch cuLaunchKernel cuEventRecord cuStreamWaitEvent", needs="graphs")
def stream_wait_misses_graph(call: Call, *args: Any) -> Reply | None:
    """A stream does not wait for an event that was recorded straight after the launch of a graph."""
    if call.name == "cuStreamWaitEvent":
        return call.succeed() if call.state.get(("event", number(args[1]))) == "cuGraphLaunch" else None
    stream = number(args[8 if call.name == "cuLaunchKernel" else 1])
    if call.name == "cuEventRecord":
        call.state["event", number(args[0])] = call.state.get(stream)
    call.state[stream] = call.name
    return None


@fault("cuMemsetD2D16Async", needs="libcuda")
def per_thread_fill_leaves_stream(call: Call, *args: Any) -> Reply | None:
    """A 2D fill of 16-bit elements on the per-thread stream runs at once, on a stream of its own."""
    if number(args[-1]) != driver.CU_STREAM_PER_THREAD or call.ledger.capturing:
        return None
    sound = call.fire()
    reply = call.instead(*args[:-1], own := sound.cuStreamCreate(_NON_BLOCKING)[1])
    sound.cuStreamSynchronize(own)
    sound.cuStreamDestroy(own)
    return reply


# Something else changes.


@_remembering("cuMemcpyDtoHAsync cuStreamSynchronize", needs="host_register")
def registered_download_restores_page(call: Call, *args: Any) -> Reply | None:
    """A download to registered memory goes by whole pages, and undoes what the host wrote earlier in the first."""
    if call.name == "cuStreamSynchronize":
        reply = call.reply()
        if stale := call.state.pop(number(args[0]), None):
            _put_back(call, stale[0], stale[1], "registered")
        return reply
    page, before = number(args[0]) & ~4095, number(args[0]) % 4096
    if _is_pinned(call, page, before, "registered"):
        call.state[number(args[3])] = page, ctypes.string_at(page, min(before, 64))
    return None


@_remembering("cuMemcpyDtoHAsync cuEventSynchronize cuStreamSynchronize cuCtxSynchronize")
def event_sync_drops_other_downloads(call: Call, *args: Any) -> Reply | None:
    """A wait for an event forgets the downloads of a non-blocking stream that is still busy."""
    if call.name == "cuMemcpyDtoHAsync":
        address, size, stream = number(args[0]), args[2], number(args[3])
        if stream in call.ledger.non_blocking and not call.ledger.capturing and _is_pinned(call, address, size):
            call.state[stream] = address, ctypes.string_at(address, size), False
        return None
    reply = call.reply()
    for stream, (address, stale, dropped) in list(call.state.items()):
        if call.name == "cuEventSynchronize":
            waiting = _is_pinned(call, address, len(stale)) and ctypes.string_at(address, len(stale)) == stale
            call.state[stream] = address, stale, dropped or waiting
        elif not args or number(args[0]) == stream:
            call.state.pop(stream, None)
            if dropped:
                _put_back(call, address, stale)
    return reply


@fault("cuMemsetD2D8Async cuMemsetD2D32Async", needs="managed")
def managed_fill_covers_padding(call: Call, dst: Any, pitch: int, value: int, count: int, *rest: Any) -> Reply | None:
    """An asynchronous 2D fill of managed memory also fills the padding between its rows."""
    whole = pitch // (1 if "D8" in call.name else 4)
    if call.ledger.kind(dst) == "managed" and rest[0] > 1 and 0 < count < whole:
        call.instead(dst, pitch, value, whole, rest[0] - 1, rest[1])
    return None


# A later wait brings back what the host has overwritten.


@_remembering("cuMemcpyDtoHAsync cuGraphAddMemcpyNode cuGraphLaunch cuStreamSynchronize", needs="graphs")
def graph_download_comes_back(call: Call, *args: Any) -> Reply | None:
    """What a graph downloaded to pinned memory is delivered again by the next cuStreamSynchronize."""
    if call.name == "cuStreamSynchronize":
        return _deliver_again(call, call.state.get(number(args[0]), {}))
    building = call.state.setdefault("building", {})
    if call.name == "cuGraphLaunch":
        call.state[number(args[1])] = call.state.pop("building", {})
    elif call.name == "cuMemcpyDtoHAsync" and call.ledger.capturing:
        building[number(args[0]), args[2]] = None
    elif call.name == "cuGraphAddMemcpyNode" and args[3] and args[3].Height == 1:
        building[number(args[3].dstHost) + args[3].dstXInBytes, args[3].WidthInBytes] = None
    return None


@_remembering("cuMemcpyDtoHAsync cuEventQuery cuStreamSynchronize")
def polled_download_comes_back(call: Call, *args: Any) -> Reply | None:
    """A download that cuEventQuery delivered stays on its stream's list, and cuStreamSynchronize delivers it again."""
    if call.name == "cuMemcpyDtoHAsync":
        call.state[number(args[3])] = {(number(args[0]), args[2]): None}
    elif call.name == "cuStreamSynchronize":
        return _deliver_again(call, call.state.pop(number(args[0]), {}))
    elif not call.reply()[0]:
        for stream in call.state.keys() - call.ledger.non_blocking:
            _deliver_again(call, call.state.get(stream, {}))
    return None


@_remembering("cuMemcpyHtoDAsync cuCtxSynchronize", needs="host_register")
def context_sync_repeats_upload(call: Call, *args: Any) -> Reply | None:
    """cuCtxSynchronize makes the last upload from registered memory again, with what that memory holds by then."""
    if args:
        call.state["upload"] = None if call.ledger.capturing else args[:3]
        return None
    upload = call.state.pop("upload", None)
    if not upload or [*map(call.ledger.kind, upload[:2])] != ["device", "registered"] or call.reply()[0]:
        return None
    sound = call.fire()
    sound.cuMemcpyHtoD(*upload)
    return sound.cuCtxSynchronize()
