"""Telling the user of slow steps, on standard error."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gpuvet.result import printable

_EVERY_SECONDS = 3
_SILENT_SECONDS = 10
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


class Ticker:
    """Says a line whenever some work has been silent for long, so that it is not taken for hung."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._due = 0.0

    @contextmanager
    def printing(self) -> Iterator[None]:
        """The wait starts again afterwards. No line is added meanwhile, though a pager may hold the output for long."""
        with self._lock:
            yield
            self._due = time.monotonic() + _SILENT_SECONDS

    @contextmanager
    def running(self, work: str) -> Iterator[None]:
        began, ended = time.monotonic(), threading.Event()

        def tick() -> None:
            while not ended.wait(self._due - time.monotonic()):
                with self._lock:
                    if (now := time.monotonic()) >= self._due:
                        self._due = now + _SILENT_SECONDS
                        say(f"{work} is still running, after {now - began:.0f} s")

        self._due = began + _SILENT_SECONDS
        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
