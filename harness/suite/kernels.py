"""Generated kernels as cases for the runner: made up on the spot, or saved in a file."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuvet.errors import UserError
from gpuvet.files import read_text
from gpuvet.guest_runner.features import FEATURES
from gpuvet.guest_runner.program import specs
from gpuvet.guest_runner.supervisor.wire import MAX_FRAME
from gpuvet.oracles.compiler import saved
from gpuvet.oracles.compiler.kernel import Kernel
from gpuvet.oracles.fuzz.saved import Malformed
from gpuvet.programs.compiler import driven
from gpuvet.programs.defects import compiler as defects
from gpuvet.suite.cases import Program, PythonCase

SUFFIX = ".ptx"
_PROGRAM = Program("compiler/driven", Path(driven.__file__), module=driven.__name__)


class _Saved(Program):
    @property
    def kernels(self) -> None:
        """A .cu of the same name is no part of it."""


def driven_case(name: str, function: str, needs: tuple[str, ...] = (), **params: Any) -> PythonCase:
    spec = replace(getattr(driven, function).gpuvet_specs[0], needs=("jit", *needs))
    return PythonCase(name, _PROGRAM, (function, 0), spec, params, outlives_wrong=function != "given")


def case(name: str, kernel: Kernel, function: str = "given", optimised: bool = True) -> PythonCase:
    wanted = [f"sm_{kernel.sm}", *(["ptx_8_1"] if ".version 8.1" in kernel.ptx else [])]
    needs = tuple(feature for feature in wanted if feature in FEATURES)
    return driven_case(name, function, needs, text=saved.text(kernel), optimised=optimised)


def is_saved(path: Path) -> bool:
    """Other PTX in a folder of programs is some program's data."""
    with suppress(OSError):
        if path.suffix.lower() == SUFFIX:
            with path.open("rb") as file:
                return saved.HEADER.encode() in file.readline(100)
    return False


def read(path: Path) -> Kernel:
    try:
        return saved.parse(read_text(path, MAX_FRAME // 2))
    except Malformed as error:
        raise UserError(f"{path}: {error}") from None


def regression(name: str, path: Path) -> PythonCase:
    """At every level, since the user asked for it."""
    made = case(name, read(path))
    made.program = _Saved(name, path, "A kernel saved by `gpuvet fuzz --kernels`.", driven.__name__)
    made.spec = replace(made.spec, level="smoke")
    return made


def defect(chain: str) -> PythonCase:
    """The suite's own case for a known defect of the compiler."""
    program = Program("defects/compiler", Path(defects.__file__), module=defects.__name__)
    index, spec = next((at, spec) for _, at, spec in specs(defects) if {"chain": chain} in spec.cases)
    return PythonCase(f"{program.id}[chain={chain}]", program, ("run", index), spec, {"chain": chain})
