"""A line on stderr whenever a command has been silent for long, so that it is not taken for hung."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuvet import progress

_SECONDS = 10


class Ticker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._due = 0.0

    @contextmanager
    def printing(self) -> Iterator[None]:
        """The wait starts again afterwards. No line is added meanwhile, though a pager may hold the output for long."""
        with self._lock:
            yield
            self._due = time.monotonic() + _SECONDS

    @contextmanager
    def running(self, command: str) -> Iterator[None]:
        began, ended = time.monotonic(), threading.Event()

        def tick() -> None:
            while not ended.wait(self._due - time.monotonic()):
                with self._lock:
                    if (now := time.monotonic()) >= self._due:
                        self._due = now + _SECONDS
                        progress.say(f"{command} is still running, after {now - began:.0f} s")

        self._due = began + _SECONDS
        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
