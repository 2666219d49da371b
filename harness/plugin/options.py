"""The command line's options. Values stay text here; Request checks them, so that every error reads alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from gpuvet.errors import UserError

# name: (what its value is called, or None for a switch; help)
OPTIONS: dict[str, tuple[str | None, str]] = {
    "target": ("NAME", "local, software, ssh://[user@]host[:port], a target in gpuvet.toml, or 'vm*'; may repeat"),
    "level": ("LEVEL", "smoke, standard (the default) or full"),
    "seed": ("N", "default: fresh, and printed"),
    "config": ("FILE", "default: gpuvet.toml in the working folder"),
    "out": ("DIR", "the run's folder; default: a new one in gpuvet-runs"),
    "resume": ("DIR", "run what is left of that run, with its seed and options"),
    "emit": ("DIR", "write expectations and run nothing"),
    "expected": ("DIR", "judge by emitted expectations, with their seed"),
    "baseline": ("FILE", "known failures; only news is red"),
    "strict": (None, "the known defects of NVIDIA's driver are red too"),
    "require": ("FEATURE", "fail, not skip, if the target lacks it; may repeat"),
    "repeat": ("N", "run the cases N times, each round with the next seed"),
    "duration": ("TIME", "soak: repeat the cases with new seeds for that long, such as 90s, 8h or 1h30m"),
    "shard": ("I/N", "run the Ith of N stable parts"),
    "bisect": (None, "exit as `git bisect run` wants"),
    "isolate": ("UNIT", "a fresh process for each case, program or run; default: auto, one for the built-in programs"),
    "keep_open": (None, "keep an idle process on the driver, so that the others start sooner"),
    "timeout_scale": ("X", "multiply every time limit"),
    "memory": ("SIZE", "the most device memory that a case may take, such as 512M"),
    "canary": (None, "after each kernel, check that its memory was mapped"),
    "inject": ("FAULT", "wrap the driver in a fault from `gpuvet selftest --list`"),
    "trace_calls": (None, "tell the host of each driver call before making it"),
    "no_block": (None, "run cases even after a bring-up rung that they need has failed"),
}
_REPEATED = ("target", "require")
STARTERS = ("--target", "--resume", "--emit")  # without one, pytest is left to run tests


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuvet", "validating a CUDA driver")
    for name, (value, about) in OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        if name == "strict":  # pytest has the flag already
            continue
        if value is None:
            group.addoption(flag, dest=f"gpuvet_{name}", action="store_true", default=None, help=about)
        else:
            action = "append" if name in _REPEATED else "store"
            group.addoption(flag, dest=f"gpuvet_{name}", action=action, metavar=value, help=about)


def given_options(config: pytest.Config) -> dict[str, Any]:
    """None for each that was not given."""
    given = {name: config.getoption(f"gpuvet_{name}", None) for name in OPTIONS}
    return given | {"strict": config.getoption("strict", None) or None}


@contextmanager
def usage_errors() -> Iterator[None]:
    """pytest prints a traceback for any other exception from a hook."""
    try:
        yield
    except UserError as error:
        from gpuvet.result import printable

        raise pytest.UsageError(printable(str(error))) from None


def usage() -> str:
    rows = [(f"--{name.replace('_', '-')} {value or ''}", about) for name, (value, about) in OPTIONS.items()]
    rows.append(("--junitxml FILE", "write JUnit XML"))
    return "\n".join(
        [
            "Usage: gpuvet run --target NAME [OPTIONS] [PATH or ID]...\n",
            *(f"  {flag:20} {about}" for flag, about in rows),
            "\npytest's options work too, such as -k, -x, -v, -s, --lf, --collect-only and -n auto.",
        ]
    )
