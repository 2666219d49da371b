"""Building a .cu that has its own main(), and asking it what it expects."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path

from gpuvet.errors import Broken
from gpuvet.files import fingerprint
from gpuvet.shell import run_on_host
from gpuvet.toolchain import cache
from gpuvet.toolchain.nvrtc import INCLUDE

MISSING = "the host has no nvcc: install the CUDA toolkit, or g++ and pip install 'cuda-toolkit[nvcc]==13.0.*'"
BINARY = "program"
_BUILD_SECONDS = 600
_HOST_TOOLS = ("gcc", "g++", "as", "ld")
# The variables that change a build: nvcc's own, those that its nvcc.profile adds to, and the host tools'.
_SETTINGS = re.compile(
    r"NVCC_\w+|(SYSTEM_)?INCLUDES|LIBRARIES|(CUDAFE|CICC|NVVM|PTXAS|NVLINK|FATBINARY)_FLAGS"
    r"|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|COMPILER_PATH|GCC_EXEC_PREFIX|LD_RUN_PATH|SOURCE_DATE_EPOCH"
)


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
    if re.search(r'["\n\r]', source.name):
        raise Broken(f"nvcc cannot build {str(source)!r}: its name holds a quote or a line break")
    compiler = f"nvcc {version()}"
    settings = {name: value for name, value in sorted(os.environ.items()) if _SETTINGS.fullmatch(name)}
    tools = [Path(tool) for tool in (find(), *map(shutil.which, _HOST_TOOLS)) if tool]

    def compile_into(output: Path) -> cache.Inputs:
        # nvcc hands its arguments to a shell, so the user's paths reach it only through a link and an #include.
        link, main, rule = output / "here", output / "main.cu", output / "main.d"
        link.symlink_to(source.parent)
        main.write_bytes(b'#include "here/%b"\n' % os.fsencode(source.name))
        libraries = tools[0].parent.parent / "lib"  # pip's nvcc looks only in lib64
        argv = [str(tools[0]), *options, f"-L{libraries}", f"-I{link}", f"-I{INCLUDE}"]  # the user's common.h wins
        argv += ["-MD", "-MF", str(rule), "-Xlinker=--trace", "-o", str(output / BINARY), str(main)]
        status, log = run_on_host(shlex.join(argv), _BUILD_SECONDS, {})
        linked = set(filter(os.path.isfile, log.splitlines()))
        if status != 0:
            said = "\n".join(line for line in log.splitlines() if line not in linked)
            raise Broken(f"{compiler} cannot build {source}\n{said.replace(str(link), str(source.parent))}")
        read = [
            source.parent / file.relative_to(link) if file.is_relative_to(link) else file
            for file in _prerequisites(rule)
            if file != main
        ]
        for scaffold in (link, main, rule):
            scaffold.unlink(missing_ok=True)
        named = _paths_in(settings)
        files = [*read, *map(Path, linked), *tools, *filter(os.path.isfile, named)]
        return cache.Inputs(files if source in read else [], [INCLUDE, Path("/usr/local/include"), *named])

    return cache.build("native", fingerprint(compiler, tools, options, settings, source, INCLUDE), compile_into)


def _prerequisites(rule: Path) -> list[Path]:
    """nvcc writes one to a line, and escapes spaces alone."""
    text = os.fsdecode(rule.read_bytes()) if rule.exists() else ""
    return [Path(name.strip().replace("\\ ", " ")) for name in text.partition(" : ")[2].split(" \\\n")]


def _paths_in(settings: dict[str, str]) -> list[Path]:
    """Each part of their values that could name a folder to search, or a file of options."""
    words = list(settings.values())
    for value in settings.values():
        with suppress(ValueError):
            words += shlex.split(value)
    return [
        Path(re.sub(r"^(-[IL]|-isystem|-iquote|@)", "", part)) for word in words for part in re.split("[:,=]", word)
    ]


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
