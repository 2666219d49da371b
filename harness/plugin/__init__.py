"""The pytest plugin. It does nothing until it is given --target, --resume or --emit."""

import sys
import traceback
from collections.abc import Generator
from pathlib import Path

import pytest

from gpuvet.errors import UserError
from gpuvet.plugin.options import OPTIONS, add_options, usage_errors


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def _active(config: pytest.Config) -> bool:
    return any(config.getoption(f"gpuvet_{name}") for name in ("target", "resume", "emit")) and not config.option.help


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    if not config.getoption("gpuvet_bisect"):
        return (yield)
    try:
        status = yield
    except pytest.UsageError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 125
    except Exception:
        traceback.print_exc()
        return 125
    # git takes any status below 125 for a bad commit, and stops at one above 127.
    return {2: 130, 3: 125, 4: 125, 5: 125}.get(status, status)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
@usage_errors()
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if not _active(config):
        return None
    from gpuvet.plugin.request import Request

    return len(Request(config).targets)


@usage_errors()
def pytest_configure(config: pytest.Config) -> None:
    if not _active(config):
        given = [name for name in OPTIONS if config.getoption(f"gpuvet_{name}")]
        if given and not config.option.help:
            raise UserError(f"--{given[0].replace('_', '-')} needs --target NAME; `--target software` needs no GPU")
        return
    from gpuvet.plugin.recorder import Recorder
    from gpuvet.plugin.request import Request
    from gpuvet.plugin.suite import Emitter, Suite

    if (junit := getattr(config.option, "xmlpath", None)) and not hasattr(config, "workerinput"):
        _clear(Path(junit).expanduser())
    request = Request(config)
    suite = Suite(request)
    config.pluginmanager.register(suite, "gpuvet-suite")
    if request.emit:
        config.pluginmanager.register(Emitter(request), "gpuvet-emitter")
    elif not (request.is_worker or config.option.collectonly):
        config.pluginmanager.register(Recorder(config, request, suite), "gpuvet-recorder")


def _clear(report: Path) -> None:
    """pytest writes it only at the end, and an earlier run's must not stand for one that never gets there."""
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_bytes(b"")
    except OSError as error:
        raise UserError(f"cannot write {report}: {error.strerror}") from None
