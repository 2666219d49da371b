"""Copies that are lost, cut short, misplaced or stale."""

import ctypes
from typing import Any

from ..api.values import number
from .fault import GIB, KIB, MIB, Call, Reply, altered, fault


@fault("cuMemcpyHtoD")
def upload_drops_odd_tail(call: Call, dst: Any, src: Any, size: int) -> Reply | None:
    """An upload moves whole words, and loses the last one to three bytes."""
    return call.instead(dst, src, size & ~3) if size > 4 and size % 4 else None


@fault("cuMemcpyDtoHAsync")
def download_async_drops_last_chunk(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """An asynchronous download of less than 1 GiB goes in chunks of 64 KiB, and the last, partial one is lost."""
    tail = size % (64 * KIB)
    return call.instead(dst, src, size - tail, stream) if 64 * KIB < size < GIB and tail else None


@fault("cuMemcpyHtoDAsync")
def upload_async_repeats_first_chunk(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """An asynchronous upload of more than 2 MiB does not advance its source for the second chunk."""
    if size <= 2 * MIB:
        return None
    reply = call.reply()
    return reply if reply[0] else call.instead(number(dst) + 2 * MIB, src, min(size - 2 * MIB, 2 * MIB), stream)


@fault("cuMemcpyDtoD")
def device_copy_aligns_source(call: Call, dst: Any, src: Any, size: int) -> Reply | None:
    """A copy within the device rounds its source down to a word."""
    return call.instead(dst, number(src) & ~3, size) if size and number(src) % 4 else None


@fault("cuMemcpyDtoDAsync")
def device_copy_async_overruns(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """An asynchronous copy within the device rounds its size up to a word."""
    return call.instead(dst, src, size + -size % 4, stream) if size % 4 else None


@fault("cuMemcpyDtoD cuMemcpyDtoDAsync", memory=9 * GIB)
def device_copy_size_wraps(call: Call, dst: Any, src: Any, size: int, *stream: Any) -> Reply | None:
    """The size of a copy within the device is kept in 32 bits."""
    return call.instead(dst, src, size % (1 << 32), *stream) if 1 << 32 <= size < 1 << 40 else None


@fault("cuMemcpyHtoDAsync", history=True)
def upload_async_1024th_lost(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """Every 1,024th asynchronous upload is lost as a ring wraps."""
    return call.succeed() if size and call.n % 1024 == 0 else None


@fault("cuMemcpyDtoH")
def download_to_registered_lost(call: Call, dst: Any, src: Any, size: int) -> Reply | None:
    """A download to registered memory lands in a shadow of it, which is never written back."""
    return call.succeed() if size and call.ledger.kind(dst) == "registered" else None


@fault("cuMemcpyHtoDAsync")
def pinned_upload_read_at_call(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """An upload reads pinned memory when it is queued, before the download ahead of it has filled that memory."""
    block = call.ledger.block(src)
    if (
        block.kind != "pinned"
        or call.ledger.capturing
        or not 0 < size <= min(block.base + block.size - number(src), MIB)
    ):
        return None
    early = ctypes.string_at(number(src), size)
    return call.instead(dst, number(early), size, stream)


@fault("cuMemcpyAsync")
def unified_copy_host_to_host_lost(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """cuMemcpyAsync does nothing when both ends are pinned host memory."""
    return call.succeed() if size and call.ledger.kind(dst) == call.ledger.kind(src) == "pinned" else None


@fault("cuMemcpy2DAsync")
def copy_2d_async_ignores_x_offset(call: Call, copy: Any, stream: Any) -> Reply | None:
    """An asynchronous 2D copy ignores srcXInBytes."""
    return call.instead(altered(copy, srcXInBytes=0), stream) if copy and copy.srcXInBytes else None


@fault("cuMemcpy2D cuMemcpy2DUnaligned")
def copy_2d_copies_padding(call: Call, copy: Any) -> Reply | None:
    """A 2D copy between equal pitches also copies the padding between the rows."""
    if copy and copy.Height > 1 and copy.srcPitch == copy.dstPitch:
        width = copy.dstPitch - max(copy.srcXInBytes, copy.dstXInBytes)
        if 0 < copy.WidthInBytes < width:
            call.instead(altered(copy, Height=copy.Height - 1, WidthInBytes=width))
    return None


@fault("cuMemcpy3D cuMemcpy3DAsync")
def copy_3d_packs_slices(call: Call, copy: Any, *stream: Any) -> Reply | None:
    """A 3D copy takes the end of the box for the height of the destination."""
    if not copy or copy.Depth < 2 or copy.dstHeight <= copy.Height + copy.dstY:
        return None
    return call.instead(altered(copy, dstHeight=copy.Height + copy.dstY), *stream)


@fault("cuMemcpyHtoDAsync", needs="libcuda")
def upload_size_class_is_short(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """Asynchronous uploads between 8 and 16 MiB have a path of their own, which loses the last byte."""
    return call.instead(dst, src, size - 1, stream) if 8 * MIB < size < 16 * MIB else None


@fault("cuMemcpyDtoDAsync", needs="libcuda")
def large_device_copy_leaves_stream(call: Call, dst: Any, src: Any, size: int, stream: Any) -> Reply | None:
    """A copy of more than 1 MiB within the device goes to the default stream, whichever it was given."""
    misrouted = size > MIB and number(stream) in call.ledger.non_blocking and not call.ledger.capturing
    return call.instead(dst, src, size, 0) if misrouted else None
