"""Commands on the host: running one within a time limit, and ending one."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import IO

from gpuvet.guest_runner.supervisor.wire import Clip

_HALF = 16 << 10


def run_on_host(command: str, seconds: float, env: dict[str, str]) -> tuple[int | None, str]:
    """A shell command's exit status, or None if it was killed for being late, and its output."""
    # To a file, not a pipe: a command that restarts a VM leaves a daemon holding its output open.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | env,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            stop(process)
        return status, read_ends(output, 0)


def stop(process: "subprocess.Popen[bytes]", patience: float = 0) -> None:
    """Ends a process that leads its own session, and its group. One that cannot be killed is left behind."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(patience)
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)


def read_ends(file: IO[bytes], start: int) -> str:
    """The first and the last 16 KiB of what the file holds from `start` on."""
    clip, end = Clip(_HALF), file.seek(0, os.SEEK_END)
    file.seek(start)
    clip.add(file.read(_HALF))
    skipped = max(0, end - _HALF - file.tell())
    file.seek(skipped, os.SEEK_CUR)
    clip.add(file.read(_HALF), skipped)
    return clip.text()
