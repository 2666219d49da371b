"""Sequences as cases for the runner: made up on the spot, or saved in a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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


@dataclass(eq=False)
class SequenceCase(PythonCase):
    meanwhile: Callable[[], object] | None = None

    def expected(self, seed: int) -> list[str]:
        lines = super().expected(seed)
        if self.meanwhile:  # the runner asks for the lines while the target works
            self.meanwhile()
        return lines


def case(name: str, steps: Sequence[Step], function: str = "given", timeout: float = 120) -> SequenceCase:
    steps = unrolled(steps)
    spec = getattr(driven, function).gpuvet_specs[0]
    spec = replace(spec, needs=needs(steps), timeout=timeout * (1 + len(steps) // 5000))
    return SequenceCase(name, _PROGRAM, (function, 0), spec, {"steps": steps}, outlives_wrong=function == "trial")


def read(path: Path) -> list[Step]:
    try:
        return saved.parse(read_text(path))
    except saved.Malformed as error:
        raise UserError(f"{path}: {error}") from None


def regression(name: str, path: Path) -> SequenceCase:
    """At every level, since the user asked for it. In a process of its own, as when it was found."""
    made = case(name, read(path))
    made.program = _Driven(name, path, "A sequence of calls saved by `gpuvet fuzz`.", driven.__name__)
    made.spec = replace(made.spec, level="smoke", fresh=True)
    return made
