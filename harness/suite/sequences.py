"""Sequences as cases for the runner: made up on the spot, or saved in a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuvet.errors import UserError
from gpuvet.files import read_text
from gpuvet.oracles.fuzz import saved
from gpuvet.oracles.fuzz.steps import Step, needs, unrolled
from gpuvet.programs.fuzz import driven
from gpuvet.suite.cases import Program, PythonCase

SUFFIX = ".fuzz"
KERNELS = Path(driven.__file__).with_name("sequences.cu")


class _Driven(Program):
    """Its path may be a saved case's, and its kernels are still the fuzzer's."""

    @property
    def kernels(self) -> Path:
        return KERNELS


_PROGRAM = _Driven("fuzz/driven", Path(driven.__file__), module=driven.__name__)


def case(name: str, steps: Sequence[Step], function: str = "given", timeout: float = 120) -> PythonCase:
    steps = unrolled(steps)
    return driven_case(name, function, {"steps": steps}, needs(steps), len(steps), timeout)


def driven_case(
    name: str, function: str, params: dict[str, Any], features: tuple[str, ...], length: int, timeout: float = 120
) -> PythonCase:
    spec = getattr(driven, function).gpuvet_specs[0]
    spec = replace(spec, needs=features, timeout=timeout * (1 + length // 5000))
    return PythonCase(name, _PROGRAM, (function, 0), spec, params, outlives_wrong=function == "trial")


def read(path: Path) -> list[Step]:
    try:
        return saved.parse(read_text(path))
    except saved.Malformed as error:
        raise UserError(f"{path}: {error}") from None


def regression(name: str, path: Path) -> PythonCase:
    """At every level, since the user asked for it. In a process of its own, as when it was found."""
    made = case(name, read(path))
    made.program = _Driven(name, path, "A sequence of calls saved by `gpuvet fuzz`.", driven.__name__)
    made.spec = replace(made.spec, level="smoke", fresh=True)
    return made
