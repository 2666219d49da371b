"""Telling the user of slow steps that come before or between cases."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from gpuvet.result import printable

_EVERY_SECONDS = 3
_fd = 2


def keep_stderr() -> None:
    """Call it while pytest is not capturing, so that later lines get past its capture."""
    global _fd
    _fd = os.dup(2)


def say(text: str) -> None:
    with suppress(OSError):
        os.write(_fd, f"gpuvet: {printable(text)}\n".encode())


def meter(what: str, total: int) -> Callable[[int], None]:
    """A function to call with each number of bytes sent. It is silent if never called."""
    sent, due = 0, 0.0

    def add(size: int) -> None:
        nonlocal sent, due
        if time.monotonic() >= due:
            due = time.monotonic() + _EVERY_SECONDS
            say(f"sending {what} to the target: {min(sent, total) >> 20} of {total >> 20} MiB")
        sent += size

    return add
