"""--inject for native programs: a libcuda.so.1 that forwards to the target's own, with one function swapped."""

import json
import shlex
from pathlib import Path

from gpuvet import guest_runner
from gpuvet.errors import Broken
from gpuvet.files import cached, fingerprint
from gpuvet.result import Facts
from gpuvet.shell import run_on_host
from gpuvet.targets import trees

FIRED = "gpuvet: the injected fault fired"
_SOURCE = Path(guest_runner.__path__[0]) / "faults/libcuda.c"
_NAME = "faulty-libcuda.so"


def plant(fault: str | None, tree: trees.Tree, facts: Facts) -> tuple[trees.Tree, dict[str, str]]:
    """The program's files with the library among them, and the environment that turns the fault on."""
    if fault is None:
        return tree, {}
    from gpuvet.guest_runner.faults import FAULTS  # slow to import, and most runs inject none

    if fault not in FAULTS or not FAULTS[fault].native:
        return tree, {}
    key = fingerprint(_SOURCE.read_bytes(), facts.libcuda)
    built = cached("faults", key, lambda folder: build(folder, facts.libcuda))
    # Once it is preloaded, it answers to its soname. The path is relative because LD_PRELOAD cannot hold a space.
    env = {"GPUVET_FAULT": fault, "LD_PRELOAD": f"./{_NAME} {facts.preload}".strip()}
    return trees.Tree(fingerprint(tree.key, key), tree.files | {_NAME: built / _NAME}), env


def build(folder: Path, real: str) -> None:
    """The real library is on the target, so an empty one that bears its path stands in at link time."""
    stand_in, shared = folder / "real.so", ["cc", "-shared", "-fPIC"]
    defines = [f"-DREAL={json.dumps(real, ensure_ascii=False)}", f'-DFIRED="{FIRED}"']
    linked = ["-Wl,-soname,libcuda.so.1,--no-as-needed", stand_in, "-ldl"]
    for argv in (
        [*shared, "-xc", "/dev/null", "-Xlinker", f"-soname={real}", "-o", stand_in],
        [*shared, *defines, _SOURCE, *linked, "-o", folder / _NAME],
    ):
        status, log = run_on_host(shlex.join(map(str, argv)), 120, {})
        if status != 0:
            raise Broken(f"cc cannot build {_SOURCE}\n{log}")
    stand_in.unlink()
