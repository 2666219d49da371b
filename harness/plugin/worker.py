"""An xdist worker. It collects nothing, and makes each item when the controller names it."""

from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest

from gpuvet.plugin.soaker import unheard
from gpuvet.plugin.suite import Suite


class Worker:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._pause: pytest.Item

    def __getitem__(self, number: int) -> pytest.Item:
        step = self._suite.numbers.step(number)
        return self._suite.item(step) if step else self._pause

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, object, object]:
        self._pause = _Pause.from_parent(self._suite.programs, name="pause")
        items, session.items = session.items, self
        senders = [plugin for plugin in session.config.pluginmanager.get_plugins() if hasattr(plugin, "sendevent")]
        try:
            with unheard(session.config, session, *senders) if self._suite.request.duration else nullcontext():
                return (yield)
        finally:
            session.items = items

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        if item is not self._pause:
            return None
        self._suite.close()
        if terminal := item.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.stats.clear()  # it would keep every report, and show none
        return True


class _Pause(pytest.Item):
    """The end of a target. xdist runs an item only when it has the next, which must not be another target's."""

    def runtest(self) -> None:
        raise AssertionError("pytest_runtest_protocol() takes it")
