"""Where the `gpuvet` command starts. `run` goes to pytest, and the other subcommands to commands/."""

import gc
import sys
from pathlib import Path

from gpuvet.errors import Broken, UserError
from gpuvet.signals import interrupt_on_termination

USAGE_ERROR = 4


def main() -> None:
    gc.set_threshold(50_000)  # imports, cases and fuzzing make many objects and little garbage
    interrupt_on_termination()
    try:
        sys.exit(run(sys.argv[2:]) if sys.argv[1:2] == ["run"] else subcommand())
    except (UserError, Broken) as error:
        from gpuvet.result import printable

        print(f"gpuvet: {printable(str(error))}", file=sys.stderr)
        sys.exit(125 if "--bisect" in sys.argv else USAGE_ERROR)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares the exit a last walk over all of them


def subcommand() -> int | str | None:
    from gpuvet.commands.cli import app

    try:
        return app()
    except SystemExit as ending:
        return USAGE_ERROR if ending.code == 2 else ending.code  # typer's for a mistake; ours for an interruption


def run(args: list[str]) -> int:
    import pytest

    from gpuvet.plugin.options import usage

    if {"-h", "--help"} & set(args):
        print(usage())
        return 0
    if not any(arg.partition("=")[0] in ("--target", "--resume", "--emit") for arg in args):
        raise UserError("run needs --target NAME; `--target software` needs no GPU")
    # A project's own pytest set-up, and whatever plugins happen to be installed, have no say in a verdict.
    own = ["-p", "gpuvet.plugin", "-p", "xdist", f"--rootdir={Path.cwd()}", "--disable-plugin-autoload"]
    own += ["-p", "no:unraisableexception", "-p", "no:logging"]  # they only cost time here
    status = pytest.main(
        [*own, "--noconftest", "--assert=plain", "-c", str(Path(__file__).with_name("pytest.ini")), *args]
    )
    return 125 if status == USAGE_ERROR and "--bisect" in args else status
