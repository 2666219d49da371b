"""`--emit`: writes the expectations of the collected cases, in place of running them."""

import pytest

from gpuvet import progress
from gpuvet.plugin.options import usage_errors
from gpuvet.plugin.request import Request
from gpuvet.plugin.suite import CaseItem
from gpuvet.suite import expectations


class Emitter:
    def __init__(self, request: Request) -> None:
        self._request = request

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.config.option.collectonly:
            return None
        request, terminal = self._request, session.config.get_terminal_writer()
        assert request.emit
        for note in request.selection.notes:
            progress.say(note)
        cases = list(dict.fromkeys(item.case for item in session.items if isinstance(item, CaseItem)))
        with usage_errors():
            for line in expectations.emit(cases, request.seed, request.emit, request.catalog):
                terminal.line(line)
        terminal.line(f"seed {request.seed}")
        return True
