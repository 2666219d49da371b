"""Evidence from outside the failing process: the user's commands and the log files that they follow."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuvet import config
from gpuvet.errors import Lost
from gpuvet.shell import read_ends, run_on_host
from gpuvet.targets.machine import Machine


def collect(collector: config.Collector, machine: Machine | None, scale: float, env: dict[str, str]) -> str:
    seconds = collector.timeout * scale
    if collector.on == "host":
        status, text = run_on_host(collector.command, seconds, env)
    else:
        try:
            if machine is None:
                raise Lost
            process = machine.start(["sh", "-c", "exec >&2\n" + collector.command], env, plain=True)
            machine.wait(lambda: process.status is not None, seconds)
            status = process.status
            machine.kill(process)
        except Lost:
            return "[not collected: the target is lost]"
        text = process.said.output.text()
    ending = f"[stopped after {seconds:g} s]" if status is None else f"[exit status {status}]" if status else ""
    return text + ending or "[no output]"


class Followed:
    """What files on the host have gained since this object was made."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._marks = {path: _mark(path) for path in paths}

    def read(self) -> dict[str, str]:
        gained = {}
        for path, (inode, size) in self._marks.items():
            try:
                now = _mark(path)
                # Without blocking, in case it is a pipe or a device.
                with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    gained[str(path)] = read_ends(file, size if now[0] == inode and now[1] >= size else 0)
            except OSError as error:
                gained[str(path)] = f"[not checked: {error.strerror or 'not a plain file'}]"
        return gained


def _mark(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:
        return 0, 0
    return status.st_ino, status.st_size
