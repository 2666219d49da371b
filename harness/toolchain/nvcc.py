"""Building a .cu that has its own main(), and asking it what it expects."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from gpuvet.errors import Broken
from gpuvet.files import cached, fingerprint
from gpuvet.shell import run_on_host
from gpuvet.toolchain.nvrtc import INCLUDE, sources

MISSING = "the host has no nvcc: install the CUDA toolkit, or g++ and pip install 'cuda-toolkit[nvcc]==13.0.*'"
BINARY = "program"
_BUILD_SECONDS = 600


@functools.cache
def find() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    from_pip = Path(sysconfig.get_path("platlib")) / "nvidia/cu13/bin"
    return shutil.which("nvcc", path=os.pathsep.join([*os.get_exec_path(), str(toolkit), str(from_pip)]))


@functools.cache
def version() -> str:
    if not (nvcc := find()):
        raise Broken(MISSING)
    status, text = run_on_host(shlex.join([nvcc, "--version"]), 60, {})
    if status != 0 or not (found := re.search(r"\bV(\d+\.[\d.]+)", text)):
        raise Broken(f"{nvcc} --version failed: {text}")
    return found[1]


def build(source: Path, capability: int | None, ptx: bool = False) -> Path:
    """A folder that holds the executable. With no capability it is good for emitting only."""
    # libstdc++ is linked in because a small guest may lack it.
    options = ["-O2", "-std=c++17", "-Xcompiler=-static-libstdc++,-static-libgcc"]
    if capability:
        options.append(f"-gencode=arch=compute_{capability},code={'compute' if ptx else 'sm'}_{capability}")
    folders = [source.parent, INCLUDE]  # a common.h beside the source comes before ours

    def make(folder: Path) -> None:
        # nvcc hands its arguments to a shell, so the user's paths reach it only through a link and an #include.
        link, main = folder / "here", folder / "main.cu"
        link.symlink_to(source.parent)
        main.write_text(f'#include "here/{source.name}"\n')
        libraries = Path(str(find())).parent.parent / "lib"  # pip's nvcc looks only in lib64
        argv = [
            str(find()),
            *options,
            f"-L{libraries}",
            f"-I{link}",
            f"-I{INCLUDE}",
            "-o",
            str(folder / BINARY),
            str(main),
        ]
        status, log = run_on_host(shlex.join(argv), _BUILD_SECONDS, {})
        link.unlink()
        main.unlink()
        if status != 0:
            log = log.replace(str(link), str(source.parent))
            raise Broken(f"nvcc {version()} cannot build {source}\n{log}")

    return cached("native", fingerprint(version(), options, *sources([source], folders)), make)


def emit(folder: Path, source: Path, seed: int, seconds: float) -> list[str]:
    """The standard output of the program's emit mode."""
    # No device is visible, so a program that ignores --emit cannot take its expectations from a GPU.
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GPUVET_SEED": str(seed)}
    try:
        done = subprocess.run(
            [folder / BINARY, "--emit"], stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise Broken(f"{source.name} --emit did not end in {seconds:g} s on the host") from None
    if done.returncode:
        said = done.stderr[-2000:].decode(errors="replace")
        raise Broken(f"{source.name} --emit ended with status {done.returncode} on the host\n{said}")
    return done.stdout.decode(errors="replace").splitlines()
