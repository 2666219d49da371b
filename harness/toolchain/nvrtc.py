"""NVRTC on the host, with a cache. It never loads libcuda."""

import functools
import os
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpuvet import programs
from gpuvet.errors import Broken
from gpuvet.files import fingerprint
from gpuvet.toolchain import cache

INCLUDE = Path(programs.__path__[0]) / "include"
INSTALL_13 = "pip install 'cuda-bindings==13.*' 'cuda-toolkit[nvrtc,cudart,cccl,crt]==13.0.*'"
INSTALL_12 = "pip install 'cuda-bindings==12.*' 'cuda-toolkit[nvrtc,cudart,cccl,nvcc]==12.9.*'"
_PRELUDE = INCLUDE / "gpuvet.cuh"


class Nvrtc:
    def __init__(self) -> None:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        self._api = nvrtc
        try:
            self.library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
            self.version: tuple[int, int] = self._call("nvrtcVersion")
        except RuntimeError:
            raise Broken(f"NVRTC is not installed on the host: {INSTALL_13}") from None
        if self.version < (12, 9):
            # Older ones lack --no-cache, so they call cuInit, and a hanging local driver would hang the host.
            raise Broken(f"NVRTC {self} is older than 12.9: {INSTALL_12}")
        self.architectures: list[int] = self._call("nvrtcGetSupportedArchs")
        headers = [pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
        # A system toolkit's come last, for an environment whose wheels lack some, as PyTorch's lack crt/.
        headers.append(os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/include")
        self._toolkit = [Path(folder) for folder in dict.fromkeys(headers) if folder and Path(folder).is_dir()]
        # The API gives no patch number, so the files stand for the version.
        self._identity = [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in (self.library, *self._toolkit)]
        self._pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        self._builds: dict[tuple[Path | None, str, bool], Future[Path]] = {}

    def __str__(self) -> str:
        return "{}.{}".format(*self.version)

    def start(self, source: Path | None, arch: str, optimised: bool = True) -> "Future[Path]":
        """A folder with `ptx`, and `cubin` unless the arch is virtual. No source gives gpuvet's own kernels alone."""
        if (key := (source, arch, optimised)) not in self._builds:
            self._builds[key] = self._pool.submit(self._build, *key)
        return self._builds[key]

    def built(self) -> list[Path]:
        return [build.result() for build in self._builds.values() if build.done() and not build.exception()]

    def cancel(self) -> None:
        """Drops the builds that have not begun, which would otherwise hold up the exit."""
        self._builds = {key: build for key, build in self._builds.items() if not build.cancel()}

    def _build(self, source: Path | None, arch: str, optimised: bool) -> Path:
        folders = [source.parent, INCLUDE, *self._toolkit] if source else [INCLUDE, *self._toolkit]
        options = [f"--gpu-architecture={arch}", "--std=c++17", "--no-cache", f"--pre-include={_PRELUDE}"]
        options += [f"-I{folder}" for folder in folders] + ([] if optimised else ["--ptxas-options=-O0"])

        def compile_into(output: Path) -> cache.Inputs:
            # NVRTC documents no way to list headers, but its front end takes -H. The path must hold no space.
            with tempfile.NamedTemporaryFile() as listing:
                report = ["-Xcudafe=-H", f"-Xcudafe=--error_output=/proc/self/fd/{listing.fileno()}"]
                self._compile(source, [*options, *report], output, arch)
                names = [os.fsdecode(line.lstrip(b" ")) for line in listing.read().splitlines()]
            files = [Path(name) for name in names if not name.startswith("__nv_")]  # those are built in
            if source:
                files.append(source)
            return cache.Inputs(files if _PRELUDE in files else [], folders)

        return cache.build("kernels", fingerprint(self.version, self._identity, options, source), compile_into)

    def _compile(self, source: Path | None, options: list[str], folder: Path, arch: str) -> None:
        text = source.read_bytes().removeprefix(b"\xef\xbb\xbf") if source else b"\n"
        program = self._call("nvrtcCreateProgram", text, os.fsencode(source or "none.cu"), 0, [], [])
        try:
            if int(self._api.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))[0]):
                log = self._fetch(program, "ProgramLog").rstrip(b"\0\n").decode(errors="replace")
                raise Broken(f"NVRTC {self} cannot compile {source} for {arch}\n{log}")
            (folder / "ptx").write_bytes(self._fetch(program, "PTX"))
            if arch.startswith("sm_"):
                (folder / "cubin").write_bytes(self._fetch(program, "CUBIN"))
        finally:
            self._call("nvrtcDestroyProgram", program)

    def _fetch(self, program: Any, what: str) -> bytes:
        buffer = bytearray(self._call(f"nvrtcGet{what}Size", program))
        self._call(f"nvrtcGet{what}", program, buffer)
        return bytes(buffer)

    def _call(self, name: str, *args: Any) -> Any:
        status, *outputs = getattr(self._api, name)(*args)
        if int(status):
            raise Broken(f"{name} returned {status.name}")
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


nvrtc = functools.cache(Nvrtc)
