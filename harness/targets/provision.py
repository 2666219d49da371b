"""numpy and cuda-bindings for a target that lacks them, resolved by pip on the host."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

from gpuvet import config, progress
from gpuvet.errors import Broken, Lost
from gpuvet.files import cached, fingerprint
from gpuvet.targets.deadlines import Deadlines
from gpuvet.targets.link import Link
from gpuvet.targets.trees import Tree, cache_tree

_SURVEY = """
import importlib.util, json, platform, sys, sysconfig
def version(module, package):
    try:
        if not importlib.util.find_spec(module):
            return None
    except ImportError:
        return None
    from importlib import metadata
    return next((found.version for found in metadata.distributions(name=package)), "")
answer = json.dumps({
    "python": "%d.%d" % sys.version_info[:2],
    "threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    "machine": platform.machine(),
    "libc": platform.libc_ver(),
    "numpy": version("numpy", "numpy"),
    "bindings": version("cuda.bindings", "cuda-bindings"),
})
"""
_DRIVER_VERSION = """
import ctypes
version = ctypes.c_int()
failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
answer = "" if failed else str(version.value)
"""
# A regular package anywhere on the path, such as an old cuda-python's, would win over a namespace package.
_CUDA_PACKAGE = '__path__ = __import__("pkgutil").extend_path(__path__, __name__)\n'
_GLIBC_MINORS = (17, 24, 27, 28, 34)  # those that wheels are built for; pip does not derive older tags from one
_DRIVER_SECONDS = 15
_PIP_SECONDS = 900


class Survey(msgspec.Struct):
    python: str
    threaded: bool
    machine: str
    libc: tuple[str, str]
    numpy: str | None  # None: absent. "": there, and of no known version
    bindings: str | None


def libraries(link: Link, target: config.Target, deadlines: Deadlines) -> Tree | None:
    """What to put first on the target's import path, if anything."""
    if not target.python:  # gpuvet's own environment
        return None
    answer = _evaluate(link, _SURVEY, target, deadlines.setup, preload=False)
    if not answer:
        raise Broken(f"{target.python} does not run on the target with its `env`")
    survey = msgspec.json.decode(answer, type=Survey)
    needs_12 = (
        target.device != "software"
        and not (12, 9) <= _numbers(survey.bindings or "") < (13,)
        and _driver_major(link, target, deadlines) == 12
    )
    wanted = requirements(survey, newest_bindings=12 if needs_12 else 13)
    return _install(wanted, survey, target.wheels) if wanted else None


def requirements(survey: Survey, newest_bindings: int) -> list[str]:
    def unfit(version: str | None, low: tuple[int, int], high: int) -> bool:
        return version is None or (version != "" and not low <= _numbers(version) < (high,))

    wanted = ["numpy>=1.26"] if unfit(survey.numpy, (1, 26), sys.maxsize) else []
    if unfit(survey.bindings, (12, 9), newest_bindings + 1):
        wanted.append(f"cuda-bindings>=12.9,<{newest_bindings + 1}")
    return wanted


def wheel_options(survey: Survey) -> list[str]:
    """What tells pip to choose for the target, not for the host."""
    if survey.libc[0] != "glibc":
        raise Broken("the target lacks numpy or cuda-bindings, and has no glibc, which the latter's wheels need")
    tags = [f"manylinux_2_{minor}" for minor in _GLIBC_MINORS if (2, minor) <= _numbers(survey.libc[1])]
    abi = "cp" + survey.python.replace(".", "") + ("t" if survey.threaded else "")
    options = ["--only-binary=:all:", f"--python-version={survey.python}", "--implementation=cp", f"--abi={abi}"]
    return options + [f"--platform={tag}_{survey.machine}" for tag in [*reversed(tags), "manylinux2014"]]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _evaluate(link: Link, code: str, target: config.Target, seconds: float, preload: bool) -> str:
    return link.ask("evaluate", 2 * seconds, code=code, env=target.env, preload=preload, limit=seconds)


def _driver_major(link: Link, target: config.Target, deadlines: Deadlines) -> int | None:
    """None if the driver is absent, fails, crashes or hangs, which is for the probe to report."""
    try:
        answer = _evaluate(link, _DRIVER_VERSION, target, _DRIVER_SECONDS * deadlines.patient_scale, preload=True)
    except Lost as error:
        error.call = "dlopen(libcuda.so.1) or cuDriverGetVersion()"
        raise
    return int(answer) // 1000 if answer.isdecimal() else None


def _trim(folder: Path) -> None:
    """Half of the files serve only to build or test against the libraries, and a slow guest pays for each."""
    for unused in [folder / "bin", *folder.glob("numpy/**/tests")]:
        shutil.rmtree(unused, ignore_errors=True)
    for path in list(folder.rglob("*")):
        if path.suffix in (".pyi", ".pxd", ".pyx", ".pxi", ".c", ".cpp", ".h", ".a"):
            path.unlink()


def _install(wanted: list[str], survey: Survey, wheels: Path | None) -> Tree:
    options = [*wheel_options(survey), *wanted]
    names = " and ".join(requirement.partition(">")[0] for requirement in wanted)
    about = f"{names} for the target's Python {survey.python} ({survey.machine}, glibc {survey.libc[1]})"

    def failure(cause: str, *details: str) -> Broken:
        download = shlex.join(["pip", "download", f"--dest={wheels or 'wheels'}", *options])
        then = [] if wheels else ['then copy the folder here, and set wheels = "wheels" for the target']
        remedy = ["On any machine that reaches a package index, run:", f"  {download}", *then]
        return Broken("\n".join([f"cannot get {about}: {cause}", *details, *remedy]))

    def make(folder: Path) -> None:
        progress.say(f"getting {about}")
        source = ["--no-index", f"--find-links={wheels}"] if wheels else ["--retries=2"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check"]
        pip += ["--no-compile", "--no-user", "--no-warn-conflicts", f"--target={folder}", *source, *options]
        try:
            done = subprocess.run(
                pip, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_PIP_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise failure(f"pip did not end in {_PIP_SECONDS} s") from None
        if done.returncode:
            cause = f"pip cannot install them from {wheels}" if wheels else "pip failed"
            raise failure(cause, *done.stderr.strip().splitlines()[-4:])
        _trim(folder)
        if (folder / "cuda").exists():
            (folder / "cuda/__init__.py").write_text(_CUDA_PACKAGE)

    if wheels and not wheels.is_dir():
        raise failure(f"its wheels folder, {wheels}, does not exist")
    offered = sorted((wheel.name, wheel.stat().st_size) for wheel in wheels.glob("*.whl")) if wheels else None
    return cache_tree(cached("libraries", fingerprint(options, offered), make))
