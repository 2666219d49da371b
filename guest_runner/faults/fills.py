"""Fills of the wrong width, length or place."""

from typing import Any

from ..api.values import number
from .fault import GIB, Call, Reply, fault


@fault("cuMemsetD16Async")
def fill_16_async_drops_odd_element(call: Call, dst: Any, value: int, count: int, stream: Any) -> Reply | None:
    """An asynchronous 16-bit fill is done in words, and loses an odd last element."""
    return call.instead(dst, value, count - 1, stream) if count % 2 else None


@fault("cuMemsetD32")
def fill_32_repeats_low_byte(call: Call, dst: Any, value: int, count: int) -> Reply | None:
    """A 32-bit fill is passed to a byte fill."""
    spread = (int(value) & 0xFF) * 0x01010101
    return call.instead(dst, spread, count) if count and spread != value else None


@fault("cuMemsetD8Async")
def fill_8_async_aligns_start(call: Call, dst: Any, value: int, count: int, stream: Any) -> Reply | None:
    """An asynchronous byte fill that starts inside a word fills that word from its beginning."""
    ahead = number(dst) % 4
    return call.instead(number(dst) - ahead, value, count + ahead, stream) if count and ahead else None


@fault("cuMemsetD2D16 cuMemsetD2D16Async")
def fill_2d_16_fills_padding(
    call: Call, dst: Any, pitch: int, value: int, width: int, rows: int, *stream: Any
) -> Reply | None:
    """A 16-bit 2D fill also fills the padding between the rows."""
    if width and rows > 1 and pitch // 2 > width:
        call.instead(dst, pitch, value, pitch // 2, rows - 1, *stream)
    return None


@fault("cuMemsetD2D8 cuMemsetD2D8Async")
def fill_2d_rows_wrap(
    call: Call, dst: Any, pitch: int, value: int, width: int, rows: int, *stream: Any
) -> Reply | None:
    """A 2D byte fill stops at 65,535 rows, the most that one grid has."""
    return call.instead(dst, pitch, value, width, 65535, *stream) if width and rows > 65535 else None


@fault("cuMemsetD8 cuMemsetD8Async", memory=5 * GIB)
def fill_count_is_signed(call: Call, dst: Any, value: int, count: int, *stream: Any) -> Reply | None:
    """A byte fill stops at 2^31 - 1 bytes."""
    return call.instead(dst, value, (1 << 31) - 1, *stream) if 1 << 31 <= count < 1 << 40 else None


@fault("cuMemsetD32Async")
def fill_32_async_on_default_stream(call: Call, dst: Any, value: int, count: int, stream: Any) -> Reply | None:
    """An asynchronous 32-bit fill goes to the default stream, whichever it was given."""
    non_blocking = number(stream) in call.ledger.non_blocking
    return call.instead(dst, value, count, 0) if count and non_blocking and not call.ledger.capturing else None


@fault("cuMemsetD8Async")
def large_zero_fill_skipped(call: Call, dst: Any, value: int, count: int, stream: Any) -> Reply | None:
    """An asynchronous fill of 64 KiB or more with zero is skipped, as if the memory were fresh."""
    return call.succeed() if value == 0 and count >= 1 << 16 else None
