"""Where the `gpuvet` command starts. `run` goes to pytest, and the other subcommands to commands/."""

import gc
import os
import re
import sys
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from gpuvet import failures, progress
from gpuvet.errors import UserError
from gpuvet.signals import interrupt_on_termination
from gpuvet.stand_ins import StandIns

# They would add options or plugins that the command line does not show.
_IGNORED_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS")


def main() -> None:
    gc.set_threshold(50_000)  # imports, cases and fuzzing make many objects and little garbage
    interrupt_on_termination()
    args = sys.argv[1:]
    stand_ins = StandIns(args)
    try:
        stand_ins.write()
        status = run(args[1:], stand_ins) if args[:1] == ["run"] else subcommand(stand_ins)
        if sys.stdout:
            sys.stdout.flush()
    except KeyboardInterrupt:
        status = failures.INTERRUPTED
    except Exception as error:
        status, message = failures.explain(error)
        failures.tell(status, message)
        with suppress(UserError):
            stand_ins.write(message)
    gc.freeze()  # spares the exit a last walk over all of them
    failed = status in (failures.BUG, failures.USAGE_ERROR, failures.CLOSED_PIPE)
    sys.exit(failures.CANNOT_BISECT if failed and "--bisect" in args else status)


def subcommand(stand_ins: StandIns) -> int:
    from gpuvet.commands.cli import app

    try:
        app()
    except SystemExit as ending:
        # typer turns errors into statuses of its own: 2 for a mistake, which it has shown, and 1 for a closed pipe.
        cause = ending.__context__
        if ending.code == 2 and cause and hasattr(cause, "format_message"):
            stand_ins.write(cause.format_message())
            return failures.USAGE_ERROR
        if cause and not hasattr(cause, "exit_code"):
            raise cause from None
        return int(ending.code or 0)
    return 0


def run(args: list[str], stand_ins: StandIns) -> int:
    import pytest

    from gpuvet.plugin.options import STARTERS, usage

    class Mistakes:
        @pytest.hookimpl(wrapper=True)
        def pytest_cmdline_parse(self) -> Generator[None, object, object]:
            try:
                return (yield)
            except pytest.UsageError as error:  # pytest goes on to show it
                mistake = re.sub(r"(?s)\Ausage: .*?: error: ([^\n]*).*", r"\1; see `gpuvet run --help`", str(error))
                stand_ins.write(mistake)
                raise pytest.UsageError(mistake) from None

    if {"-h", "--help"} & set(args):
        print(usage())
        return 0
    if not any(arg.partition("=")[0] in STARTERS for arg in args):
        raise UserError("run needs --target NAME; `--target software` needs no GPU")
    # A project's own pytest set-up, and whatever plugins happen to be installed, have no say in a verdict.
    for name in _IGNORED_VARIABLES:
        if value := os.environ.pop(name, "").strip():
            progress.say(f"ignoring {name}={value}: `gpuvet run` takes its options from the command line alone")
    own = ["-p", "gpuvet.plugin", "-p", "xdist", f"--rootdir={Path.cwd()}", "--disable-plugin-autoload"]
    own += ["-p", "no:unraisableexception", "-p", "no:logging"]  # they only cost time here
    own += ["--noconftest", "--assert=plain", "-c", str(Path(__file__).with_name("pytest.ini"))]
    return int(pytest.main([*own, *args], plugins=[Mistakes()]))
