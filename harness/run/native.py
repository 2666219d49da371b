"""Getting a native case ready: its files, and the lines that it must print."""

import os
import platform
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.result import Facts
from gpuvet.run.session import Session
from gpuvet.run.settings import Settings
from gpuvet.shim import build
from gpuvet.suite.cases import NativeCase
from gpuvet.suite.expectations import native_lines
from gpuvet.targets import trees
from gpuvet.toolchain import nvcc


class Ready(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    cwd: str | None
    expected: list[str] | None  # its RESULT lines, if it has any


class Builds:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(2)
        self._started: dict[NativeCase, Future[Path]] = {}

    def start(self, case: NativeCase, facts: Facts) -> None:
        if case.from_source and case not in self._started:
            self._started[case] = self._pool.submit(_build, case.program.path, facts)

    def cancel(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def ready(self, case: NativeCase, session: Session, seed: int, settings: Settings) -> Ready:
        """Puts its files on the target."""
        machine, entry, built = session.connect(), case.executable, None
        if case.from_source:
            self.start(case, session.facts)
            built = self._started[case].result()
        files = trees.cache_tree(built) if built else _prebuilt(entry)
        lines = (settings.expected and settings.expected.lines(case)) or native_lines(case, seed, built)
        folder = machine.ship(files) if files.files else None
        argv = entry.argv or [f"{folder}/{nvcc.BINARY if built else case.program.path.name}"]
        env = environment(session.target, seed) | entry.env
        return Ready([*argv, *entry.args], env, folder, lines)


def shim(name: str, session: Session) -> str:
    """Puts that library on the target, and gives its path there."""
    library = build.library(name)
    return f"{session.connect().ship(trees.cache_tree(library.parent))}/{library.name}"


def is_native(fault: str | None) -> bool:
    if fault is None:
        return False
    from gpuvet.guest_runner.faults import FAULTS  # slow to import, and most runs inject none

    return fault in FAULTS and FAULTS[fault].native


def foreign_cpu(case: NativeCase, facts: Facts) -> str | None:
    """Why it cannot run, if it is built for the host's CPU and the target has another."""
    host = platform.machine()
    if facts.cpu in ("", host) or not (case.from_source or _cpu_of(case.program.path) == _cpu_of(sys.executable)):
        return None
    return f"it is built for the host's CPU, {host}, and the target's is {facts.cpu}"


def _cpu_of(executable: Path | str) -> bytes:
    """The ELF header's magic number and machine."""
    with suppress(OSError), Path(executable).open("rb") as file:
        header = file.read(20)
        return header[:5] + header[18:]
    return b""


def environment(target: config.Target, seed: int) -> dict[str, str]:
    env = {"GPUVET_SEED": str(seed), "GPUVET_RING": "1"}
    # A native program takes the first device that it sees, so it is shown the target's alone.
    if isinstance(target.device, int) and target.device:
        visible = target.env.get("CUDA_VISIBLE_DEVICES", "").split(",")
        env["CUDA_VISIBLE_DEVICES"] = visible[target.device] if target.device < len(visible) else str(target.device)
    elif isinstance(target.device, str) and target.device != "software":
        prefixed = target.device[:4].upper() in ("GPU-", "MIG-")
        env["CUDA_VISIBLE_DEVICES"] = target.device if prefixed else f"GPU-{target.device}"
    return env


def _build(source: Path, facts: Facts) -> Path:
    if int(nvcc.version().partition(".")[0]) > facts.driver // 1000:
        raise Broken(
            f"the driver supports CUDA {facts.cuda} and cannot run what nvcc {nvcc.version()} builds: "
            f"put the nvcc of CUDA {facts.driver // 1000} first on the host's PATH"
        )
    return nvcc.build(source, facts.capability, ptx=facts.code == "ptx")


def _prebuilt(entry: config.Executable) -> trees.Tree:
    """The executable and its data files side by side; a folder keeps its name and its layout."""
    files: dict[str, Path] = {}
    for path in filter(None, [entry.path, *entry.files]):
        if not path.exists():
            raise Broken(f"{path} does not exist")
        for name, file in trees.under(path.parent, path.rglob("*") if path.is_dir() else [path]).items():
            if files.setdefault(name, file) != file:
                raise Broken(f"{files[name]} and {file} would both be {name} on the target")
    if entry.path and not (entry.path.is_file() and os.access(entry.path, os.X_OK)):
        raise Broken(f"{entry.path} is not an executable file")
    return trees.tree(files)
