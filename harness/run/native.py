"""Getting a native case ready: its files, and the lines that it must print."""

import os
import platform
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.result import Facts
from gpuvet.suite.cases import NativeCase
from gpuvet.suite.expectations import Expectations, native_lines
from gpuvet.targets import trees
from gpuvet.toolchain import nvcc


class Builds:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(2)
        self._started: dict[NativeCase, Future[Path]] = {}

    def start(self, case: NativeCase, facts: Facts) -> None:
        if case.from_source and case not in self._started:
            self._started[case] = self._pool.submit(_build, case.executable.path, facts)

    def cancel(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def ready(
        self, case: NativeCase, facts: Facts, seed: int, stored: Expectations | None
    ) -> tuple[trees.Tree, str, list[str] | None]:
        """The files to ship, the executable's name among them, and the expected lines if there are any."""
        lines = stored.lines(case) if stored else None
        if not case.from_source:
            return _prebuilt(case.executable), case.executable.path.name, lines or native_lines(case, seed)
        self.start(case, facts)
        built = self._started[case].result()
        return trees.cache_tree(built), nvcc.BINARY, lines or native_lines(case, seed, built)


def foreign_cpu(case: NativeCase, facts: Facts) -> str | None:
    """Why it cannot run, if it is built for the host's CPU and the target has another."""
    host = platform.machine()
    if facts.cpu in ("", host) or not (case.from_source or _cpu_of(case.executable.path) == _cpu_of(sys.executable)):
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
    for path in (entry.path, *entry.files):
        if not path.exists():
            raise Broken(f"{path} does not exist")
        for name, file in trees.under(path.parent, path.rglob("*") if path.is_dir() else [path]).items():
            if files.setdefault(name, file) != file:
                raise Broken(f"{files[name]} and {file} would both be {name} on the target")
    if not (entry.path.is_file() and os.access(entry.path, os.X_OK)):
        raise Broken(f"{entry.path} is not an executable file")
    return trees.tree(files)
