"""The options that decide how a case runs."""

import secrets
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuvet import stated
from gpuvet.errors import UserError
from gpuvet.guest_runner.program import LEVELS
from gpuvet.suite.cases import Case
from gpuvet.suite.catalog import BUILT_IN
from gpuvet.suite.expectations import Expectations


@dataclass(frozen=True)
class Settings:
    level: str = "standard"
    isolate: str = "auto"
    timeout_scale: float = 1
    memory: int | None = None
    canary: bool = False
    inject: str | None = None
    fault: str | None = None  # for the next case alone, where `inject` is BY_CASE. Its process outlives a catch
    trace_calls: bool = False
    record: dict[str, object] | None = None  # the recorder's options. Its script takes the trace's place
    no_block: bool = False
    keep_open: bool = False
    strict: bool = False
    optimised: bool = True  # the cubins that the host builds
    require: tuple[str, ...] = ()
    expected: Expectations | None = None
    config: Path | None = None

    def reproduce(self, target: str, seed: int, case: Case | None, history: Sequence[str] = ()) -> str:
        """The command that runs one case again, or the probe. `history` chooses it and the cases before it."""
        valued = {
            "target": target,
            "seed": seed,
            "config": self.config,
            "expected": self.expected and self.expected.path,
            "inject": self.inject,
            "memory": self.memory,
            "isolate": "run" if history and self.isolate == "run" else None,
            "level": "full" if self.level == "full" else None,
            "timeout-scale": f"{self.timeout_scale:g}" if self.timeout_scale != 1 else None,
        }
        words = [f"--{name}={value}" for name, value in valued.items() if value is not None]
        switches = {"--canary": self.canary, "--keep-open": self.keep_open, "--strict": self.strict}
        switches["--no-block"] = self.no_block and bool(history)  # which may hold a rung that failed
        words += [flag for flag, given in switches.items() if given]
        words += [f"--require={name}" for name in self.require]
        return shlex.join(
            ["gpuvet", "run", *words, *(history or (choosing([case]) if case else ["bringup/ladder.init"]))]
        )


def choosing(cases: Sequence[Case]) -> list[str]:
    """The arguments that choose just these."""
    own = [case for case in cases if not case.id.startswith("executables/")]
    paths = dict.fromkeys(str(case.program.path) for case in own if not case.program.path.is_relative_to(BUILT_IN))
    return [*paths, *(case.id for case in cases)]


def fresh_seed() -> int:
    return secrets.randbelow(10**9)


def choice(name: str, value: str, known: Collection[str]) -> str:
    if value.strip().lower() not in known:
        raise UserError(f"--{name}={value} must be one of: {', '.join(known)}")
    return value.strip().lower()


def level(value: str) -> str:
    return choice("level", value, LEVELS)


def parse_size(text: str) -> int:
    if not (size := stated.size(text)):
        raise UserError(f"--memory={text} is not a size, such as 512M or 4GiB")
    return size
