"""Framing between host and supervisor: one JSON line, then `size` bytes of payload."""

import json
from typing import IO, Any

Message = dict[str, Any]

GREETING = b"gpuvet-supervisor-ready\n"  # whatever comes before it is a login script's noise
EVENT = "GPUVET "  # starts a worker's lines to the host, other than RESULT and METRIC
TRACED = "GPUVET-TRACE "  # starts a line of a trace
AWAITED = "GPUVET-CALL "  # and one after which the worker waits for the host
CANNOT_START = "gpuvet: cannot start "
HOST_SILENT = "the host has gone silent"
GONE = "the process is no longer there"  # from a caller that finds no supervisor on hold
MAX_FRAME = 4 << 20
BEAT_SECONDS = 0.25


def encode(message: Message, payload: bytes = b"") -> bytes:
    return json.dumps({**message, "size": len(payload)}).encode() + b"\n" + payload


def read(stream: IO[bytes]) -> tuple[Message, bytes]:
    """Raises EOFError at the end of the stream, and ValueError on anything that is not a frame."""
    line = stream.readline(MAX_FRAME)
    if not line.endswith(b"\n") and len(line) < MAX_FRAME:
        raise EOFError
    try:
        message = json.loads(line)
        if not (0 <= message["size"] <= MAX_FRAME and message["op"]):
            raise ValueError
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"stray bytes on the link: {line[:60]!r}") from None
    payload = stream.read(message["size"])
    if len(payload) < message["size"]:
        raise EOFError
    return message, payload


class Clip:
    """Keeps the start and the end of a stream of any length."""

    def __init__(self, half: int = 16 << 10) -> None:
        self._half = half
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes, dropped: int = 0) -> None:
        self._kept += data
        self._dropped += dropped + max(0, len(self._kept) - 2 * self._half)
        del self._kept[self._half : -self._half]

    def take(self) -> tuple[bytes, int]:
        """Empties the clip. Returns what it kept, and how many bytes it did not."""
        taken = bytes(self._kept), self._dropped
        self._kept, self._dropped = bytearray(), 0
        return taken

    def text(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[: self._half] + gap + self._kept[self._half :]).decode(errors="replace")
