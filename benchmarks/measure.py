"""Timing whole commands."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

GPUVET = (
    shutil.which("gpuvet", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])) or "gpuvet"
)


@dataclass
class Cost:
    seconds: float
    peak_mb: float  # of its largest process


def measure(argv: list[str], cwd: Path, env: dict[str, str] | None = None) -> Cost:
    """A command that fails ends the benchmark: a red run's time means nothing."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(argv, cwd=cwd, env=os.environ | (env or {}), stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(argv)} failed:\n{output.read()[-5000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024)
