"""Asks a question in a throw-away Python process, which may crash or hang without harm."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from .ring import memory_file

_MAX_ANSWER = 1 << 16


def evaluate(code: str, env: dict[str, str], seconds: float) -> str:
    """The text that `code` leaves in `answer`, or "" if it does not get that far in time."""
    with os.fdopen(memory_file("gpuvet-answer"), "rb") as file:
        # The alarm ends it even if the supervisor has gone. No exit handlers run: they may be a driver's.
        before = f"import os, signal, sys; del sys.path[0]; signal.alarm({int(seconds) + 2})"
        after = f"os.write({file.fileno()}, answer.encode()); os._exit(0)"
        process = subprocess.Popen(
            [sys.executable, "-c", f"{before}\n{code}\n{after}"],
            env=env,
            pass_fds=[file.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)  # and no wait: it may be stuck in the kernel
        return os.pread(file.fileno(), _MAX_ANSWER, 0).decode(errors="replace")
