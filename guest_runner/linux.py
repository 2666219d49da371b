"""The few things that Python does not offer and libc does."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from gpuvet.guest_runner.supervisor.ring import memory_file

_libc = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_process_name(name: str) -> None:
    _libc.prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def keep_freed_memory() -> None:
    """For the next array to use. In a VM, faulting in new pages takes several times as long as working on them."""
    _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that glibc takes
    _libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def flush_output() -> None:
    """Python's buffers and C's: a driver prints through the latter."""
    sys.stdout.flush()
    sys.stderr.flush()
    _libc.fflush(None)


@contextmanager
def captured_output() -> Iterator[bytearray]:
    """After the block, holds what was written to file descriptor 1 in it, such as device printf's text."""
    captured = bytearray()
    flush_output()
    saved = os.dup(1)
    with os.fdopen(memory_file("gpuvet-output"), "rb") as file:
        os.dup2(file.fileno(), 1)
        try:
            yield captured
        finally:
            flush_output()
            os.dup2(saved, 1)
            os.close(saved)
        file.seek(0)
        captured += file.read()


def exit_like_c(status: int) -> NoReturn:
    """Runs the libraries' exit handlers, which are part of the driver under test, and none of Python's."""
    flush_output()
    _libc.exit(status)
    raise AssertionError("exit() returned")
