"""What the blind rounds share. Their faults also see bad calls, and must let those pass."""

from typing import Any

from ..api.values import number
from .fault import Call, Reply

LOADERS = "cuModuleLoadData cuModuleLoadDataEx cuLibraryLoadData"


def numeric(value: Any) -> int:
    """As `number`, but -1 for what is no number."""
    try:
        return number(value)
    except (TypeError, ValueError, OverflowError, BufferError):
        return -1


def ptx_of(image: Any) -> bytes:
    """Empty unless the image is PTX text."""
    if not isinstance(image, (bytes, bytearray)) or image[:4] in (b"\x7fELF", b"\x50\xed\x55\xba"):
        return b""
    return bytes(image) if b".version" in image else b""


def stream_of(call: Call, stream: Any) -> int:
    """The handle as the backend must be given it: zero is the thread's own stream on a per-thread route."""
    return numeric(stream) or (2 if call.abi.symbol.endswith(("_ptsz", "_ptds")) else 1)


def spoil(call: Call, code: str) -> Reply | None:
    """Reports an error for a call that the sound driver accepts. The work is done, so a spoiled free leaks nothing."""
    return None if call.reply()[0] else call.refuse(code)


def spoil_load(call: Call, code: str) -> Reply | None:
    if call.reply()[0]:
        return None
    real = call.fire()
    (real.cuLibraryUnload if call.name == "cuLibraryLoadData" else real.cuModuleUnload)(call.reply()[1])
    return call.refuse(code)
