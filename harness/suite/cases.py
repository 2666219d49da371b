"""The two kinds of case: a Python program's, and a native executable's."""

import os
import traceback
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.guest_runner.program import RUNGS, Params, Spec
from gpuvet.oracles.data import Data
from gpuvet.oracles.within import MAX_ELEMENTS, Within


@dataclass(eq=False)
class Program:
    id: str
    path: Path
    about: str = ""
    module: str = ""  # for a built-in Python program, which every target already has
    roots: list[Path] = field(default_factory=list)  # where a user's program finds its imports
    files: list[Path] = field(default_factory=list)  # and the files that it found there

    @cached_property
    def kernels(self) -> Path | None:
        beside = self.path.with_suffix(".cu")
        return beside if beside.exists() else None

    @cached_property
    def base(self) -> Path:
        return Path(os.path.commonpath(self.roots))

    @cached_property
    def in_tree(self) -> list[str]:
        """Its own file and then its roots, relative to `base`."""
        return [str(path.relative_to(self.base)) for path in (self.path, *self.roots)]


@dataclass(eq=False)
class PythonCase:
    id: str
    program: Program
    function: tuple[str, int]  # its name, and which of its decorators
    spec: Spec
    params: Params
    about: str = ""
    outlives_wrong: bool = False  # it has tidied up before its last check, so its process can serve the next case

    @property
    def level(self) -> str:
        return self.spec.level

    @property
    def needs(self) -> tuple[str, ...]:
        return self.spec.needs

    @property
    def after(self) -> tuple[str, ...]:
        return self.spec.after

    def expected(self, seed: int) -> list[str]:
        try:
            lines, elements = [], 0
            for expected in self.spec.oracle(
                Data(seed, self.id, self.program.path.parent, self.spec.files), **self.params
            ):
                lines += expected.line().split("\n")
                elements += expected.value.reference.size if isinstance(expected.value, Within) else 0
                if elements > MAX_ELEMENTS:
                    raise Broken(f"Within judges at most {MAX_ELEMENTS} elements in one case: check a sample of them")
        except Broken:
            raise
        except Exception as error:
            trace = "".join(traceback.format_tb(error.__traceback__)[2:])
            raise Broken(f"the oracle raised {type(error).__name__}: {error}\n{trace}") from None
        if not lines:
            raise Broken("the oracle expects nothing, so the case could never fail")
        return lines


@dataclass(eq=False)
class NativeCase:
    """A .cu with its own main(), a prebuilt executable, or a command that is on the target."""

    id: str
    program: Program
    executable: config.Executable
    from_source: bool
    needs: tuple[str, ...] = ()
    after: tuple[str, ...] = RUNGS
    about: str = ""

    def __post_init__(self) -> None:
        if self.executable.faults:
            self.needs = (*self.needs, "device_faults")

    @property
    def level(self) -> str:
        return self.executable.level


Case = PythonCase | NativeCase
