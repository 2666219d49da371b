"""The pytest plugin. It does nothing until it is given --target, --resume or --emit."""

from collections.abc import Generator
from contextlib import suppress

import pytest

from gpuvet import failures
from gpuvet.errors import UserError
from gpuvet.plugin.options import OPTIONS, STARTERS, add_options, usage_errors
from gpuvet.stand_ins import StandIns


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_options(parser)
    # This is the last hook before pytest may refuse the command line, and exit with an earlier report in place.
    config = pluginmanager.get_plugin("pytestconfig")
    args = list(map(str, config.invocation_params.args)) if config else []
    if any(arg.partition("=")[0] in STARTERS for arg in args) and not {"-h", "--help"} & set(args):
        with suppress(UserError):
            _stand_ins(getattr(config, "known_args_namespace", None)).write()


def _stand_ins(options: object) -> StandIns:
    return StandIns([f"--junitxml={getattr(options, 'xmlpath', None) or ''}"])


def _active(config: pytest.Config) -> bool:
    return any(config.getoption(f"gpuvet_{flag[2:]}") for flag in STARTERS) and not config.option.help


def _asked_for(config: pytest.Config) -> list[str]:
    return [] if config.option.help else [name for name in OPTIONS if config.getoption(f"gpuvet_{name}", None)]


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    if not _asked_for(config) or hasattr(config, "workerinput"):
        return (yield)
    stand_ins = _stand_ins(config.option)
    try:
        stand_ins.write()  # pytest writes its own only at the end, and may never get there
        status = yield
    except Exception as error:
        status, message = failures.explain(UserError(error) if isinstance(error, pytest.UsageError) else error)
        failures.tell(status, message)
        with suppress(UserError):
            stand_ins.write(message)
    if config.getoption("gpuvet_bisect") and status not in (0, 1):
        # git takes any status below 125 for a bad commit, and stops at one above 127.
        return failures.INTERRUPTED if status == pytest.ExitCode.INTERRUPTED else failures.CANNOT_BISECT
    return status


@pytest.hookimpl(optionalhook=True, tryfirst=True)
@usage_errors()
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if not _active(config):
        return None
    from gpuvet.plugin.request import Request, most_workers

    return min(len(Request(config).targets), most_workers())


@usage_errors()
def pytest_configure(config: pytest.Config) -> None:
    if not _active(config):
        if given := _asked_for(config):
            raise UserError(f"--{given[0].replace('_', '-')} needs --target NAME; `--target software` needs no GPU")
        return
    from gpuvet.plugin.emitter import Emitter
    from gpuvet.plugin.plan import Planner
    from gpuvet.plugin.recorder import Recorder
    from gpuvet.plugin.request import Request
    from gpuvet.plugin.suite import Suite
    from gpuvet.plugin.worker import Worker

    request = Request(config)
    suite = Suite(request, Planner(request, config))
    config.pluginmanager.register(suite, "gpuvet-suite")
    if request.emit:
        config.pluginmanager.register(Emitter(request), "gpuvet-emitter")
    elif request.is_worker:
        config.pluginmanager.register(Worker(suite), "gpuvet-worker")
    elif not config.option.collectonly:
        config.pluginmanager.register(Recorder(config, request, suite), "gpuvet-recorder")
