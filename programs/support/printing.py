"""Collecting what kernels print, which a remoting layer may print on its server instead."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuvet import Gpu
from gpuvet.guest_runner.errors import PrintedElsewhere
from gpuvet.guest_runner.linux import captured_output

_LOCAL_GPU = re.compile("/dev/(nvidia|nvgpu|nvhost|dxg)")


def printed_lines(gpu: Gpu, launch: Callable[[], object], prefix: bytes, expected: list[str]) -> list[bytes]:
    """The lines with that prefix that are on standard output after `launch` and a synchronise, sorted."""
    with captured_output() as output:
        launch()
        gpu.sync()
    lines = sorted(line for line in bytes(output).splitlines() if line.startswith(prefix))
    if not lines:
        raise PrintedElsewhere(expected, may_be_remote=not (gpu.software or _holds_a_gpu()))
    return lines


def _holds_a_gpu() -> bool:
    """Whether this process drives a GPU itself, and so has no server."""
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if _LOCAL_GPU.match(os.fspath(link.readlink())):
                return True
    return False
