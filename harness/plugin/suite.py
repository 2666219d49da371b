"""Cases as pytest items, whose node ids are their case ids, and running them."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import pytest

from gpuvet import baseline, failures, journal, progress
from gpuvet.plugin.gauge import Gauge
from gpuvet.plugin.plan import NEWER, Planner
from gpuvet.plugin.queue import Numbers, Work
from gpuvet.plugin.request import Request
from gpuvet.reports import text
from gpuvet.result import Key, Result, printable
from gpuvet.run import miscompiled
from gpuvet.run.alone import Alone
from gpuvet.run.runner import LADDER, Runner
from gpuvet.signals import interrupt_on_termination
from gpuvet.suite.cases import Case, PythonCase


def key_of(nodeid: str, only_target: str) -> Key:
    """The inverse of text.name()."""
    name, _, target = nodeid.partition("@")
    case, _, round = name.partition("#")
    return Key(target or only_target, case, int(round or 1))


class CaseItem(pytest.Item):
    def __init__(self, *, suite: "Suite", case: Case, key: Key, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.suite, self.case, self.key = suite, case, key
        self.following: Key | None = None
        self.events: list[journal.Event] = []

    def runtest(self) -> None:
        self.events += filter(None, [self.suite.probe(self.key.target)])
        self.events += filter(None, [self.suite.gauge(self.key)])
        self.events.append(journal.Finished(self.suite.run(self.key, self.following, self._keep)))

    def _keep(self, result: Result) -> None:
        """Has the journal hold it until the final one. xdist carries only reports, and nobody counts a set-up's."""
        baseline.apply(self.suite.request.baseline, result)
        report = pytest.TestReport(self.nodeid, self.location, {}, "passed", None, "setup")
        report.gpuvet_early = msgspec.json.encode(journal.Finished(result)).decode()  # type: ignore[attr-defined]
        self.config.hook.pytest_runtest_logreport(report=report)

    def reportinfo(self) -> tuple[Path, int, str]:
        # The space keeps pytest from taking the id for a dotted name, which -v would respell with `::`.
        return self.case.program.path, 0, self.nodeid + " "


class Programs(pytest.Collector):
    """The one parent of all items. -k also matches a parent's name, so its name is `*`, which -k cannot spell."""

    def __init__(self, *, suite: "Suite", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.suite = suite

    def collect(self) -> Iterator[CaseItem]:
        return map(self.suite.item, () if self.suite.request.is_worker else self.suite.planner.candidates())


class Suite:
    """The plugin that collects and runs. Under xdist the controller's collects, and each worker's runs."""

    def __init__(self, request: Request, planner: Planner) -> None:
        self.request, self.planner = request, planner
        self._cases = {case.id: case for case in request.cases}
        self.numbers = Numbers(request.targets, self._cases)
        self.programs: Programs
        self._runners: dict[str, Runner] = {}
        self._earlier_facts = dict(request.earlier.facts) if request.earlier else {}
        self._items: list[CaseItem] = []
        self._last: dict[str, Key] = {}  # each target's, where this process has the plan
        self._places: dict[Key | None, int] = {}
        self._prepared: set[str] = set()
        self._gauges = defaultdict[str, Gauge](Gauge)
        self._alone = Alone()
        self._cleared = Counter[tuple[str, str]]()
        self._interrupted = False
        self._hung: set[str] = set()  # targets that are red for a hang
        interrupt_on_termination()
        progress.keep_stderr()

    def name(self, key: Key) -> str:
        return text.name(key, len(self.request.targets) > 1)

    def item(self, key: Key) -> CaseItem:
        name, case = self.name(key), self._cases[key.case]
        return CaseItem.from_parent(self.programs, name=name, nodeid=name, suite=self, case=case, key=key)

    def probe(self, target: str) -> journal.Probed | None:
        """Opens the target. None if it is open already."""
        if target in self._runners:
            return None
        request = self.request
        assert request.folder
        folder = journal.target_folder(request.folder, target)
        runner = self._runners[target] = Runner(target, request.targets[target], request.settings, folder)
        for result in request.earlier.finished.values() if request.earlier else ():
            if result.key.target == target and result.key.case.startswith(LADDER):
                runner.rungs.note(result)
        if isinstance(failed := request.counts.get(target), Result):
            runner.take_probe(failed)
        result, facts = runner.probe(), runner.facts
        before = self._earlier_facts.get(target)
        if before and before.gpu and not result.failed and text.driver(before) != text.driver(facts):
            why = (
                f"this run began on {text.driver(before)}, and the target is now {text.driver(facts)}: start a new one"
            )
            result = runner.take_probe(Result(result.key, "broken", summary=why))
        if before and result.failed:
            facts = before
        result.seed = request.seed
        if result.failed:
            result.reproduce = request.settings.reproduce(target, request.seed, None)
            baseline.apply(request.baseline, result)
        return journal.Probed(facts, result)

    def gauge(self, key: Key) -> journal.Finished | None:
        """In a soak, the target's free memory, if a reading is due before that case."""
        request, target = self.request, key.target
        if not request.duration:
            return None
        if not (result := self._gauges[target].read(self._runners[target], key, request.seed_of(key.round))):
            return None
        baseline.apply(request.baseline, result)
        return journal.Finished(result)

    def work_through(self, work: Work, session: pytest.Session) -> None:
        """As pytest's own loop, but it makes each item only when its turn is near."""
        items = (key and self.item(key) for key in work)
        for item, following in pairwise(items):
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)
        self.close()

    def run(self, key: Key, following: Key | None, keep: Callable[[Result], None]) -> Result:
        """On a target that is open."""
        (target, _, round), case = key, self._cases[key.case]
        runner = self._runners[target]
        if target not in self._prepared:
            self._prepared.add(target)
            planned = [item.case for item in self._items if item.key.target == target]
            runner.prepare(planned or self.planner.likely(target))
        # Each round starts its own processes, so that its seed alone reproduces it.
        same = following and following.target == target and following.round == round
        heir = self._cases[following.case] if following and same else None
        # A shortened time limit must not be what turns a run red.
        runner.patient = target not in self._hung and baseline.listed(self.request.baseline, key) != "hang"
        result = runner.run(case, self.request.seed_of(round), heir, round, self._later(following))
        try:
            self._alone.examine(runner, case, result, heir, keep)
            miscompiled.examine(runner, case, result, self._cleared)
        except KeyboardInterrupt:  # the failure is recorded first, or a resumed run could retry it into a pass
            self._interrupted = True
        if result.outcome not in ("skip", "blocked"):
            if case.id in self.planner.lost:
                result.outcome, result.summary = "broken", printable(self.planner.no_expectation([case.id]))
            elif case.id in self.planner.newer:
                result.notes.append(NEWER)
        baseline.apply(self.request.baseline, result)
        if result.outcome == "hang" and result.red:
            self._hung.add(target)
        return result

    def _later(self, key: Key | None) -> Iterator[Case]:
        """The cases after that one, on its target and in its round."""
        for place in range(self._places.get(key, len(self._items)) + 1, len(self._items)):
            target, _, round = (item := self._items[place]).key
            if not key or (target, round) != (key.target, key.round):
                return
            yield item.case

    def close(self, *targets: str) -> None:
        """Those, or else all that are open."""
        for target in targets or list(self._runners):
            if runner := self._runners.pop(target, None):
                runner.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        session.config.args = []  # the request has read them; pytest would take them for test files
        done = yield
        if session.config.pluginmanager.has_plugin("dsession"):  # which leaves collecting to the workers
            session.perform_collect()
        return done

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session):
            self.programs = Programs.from_parent(collector, name="*", nodeid="*", suite=self)
            report.result = [self.programs]
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[CaseItem]) -> None:
        wanted: list[CaseItem] = []
        dropped: list[CaseItem] = []
        for item in items:
            (wanted if self.planner.wants(item.key, item.case) else dropped).append(item)
        if dropped:
            config.hook.pytest_deselected(items=dropped)
            items[:] = wanted

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = [item for item in session.items if isinstance(item, CaseItem)]
        self._last = {item.key.target: item.key for item in self._items if not self.request.duration}
        self._places = {item.key: place for place, item in enumerate(self._items)}
        # A native case may yet skip, as it may have on the host that emitted, so run() refuses those.
        python = dict.fromkeys(item.case.id for item in self._items if isinstance(item.case, PythonCase))
        if lost := [case for case in python if case in self.planner.lost]:
            raise pytest.UsageError(printable(self.planner.no_expectation(lost)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, failures.EXPECTED) and not self.request.is_worker:
            with suppress(OSError):
                os.write(1, b"\n")  # ends the line of dots
            raise excinfo.value  # for pytest_cmdline_main to tell in one line

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, Any, Any]:
        if not isinstance(item, CaseItem):
            return (yield)
        item.following = nextitem.key if isinstance(nextitem, CaseItem) else None
        done = yield
        if self._interrupted:
            raise KeyboardInterrupt
        if item.key == self._last.get(item.key.target):
            self.close(item.key.target)
        return done

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: CaseItem, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "call":
            if call.excinfo:  # a bug of ours must not leave the case without a result
                summary, trace = f"gpuvet raised {call.excinfo.exconly()}", str(report.longrepr).splitlines()
                item.events.append(journal.Finished(Result(item.key, "broken", 0, summary, trace, verdict="new")))
            # As text, which xdist can carry to the controller.
            report.gpuvet = [msgspec.json.encode(event).decode() for event in item.events]
            results = [event.result for event in item.events if isinstance(event, journal.Finished)]
            fill_report(report, next((each for each in results if each.red), results[-1]))  # -x heeds a reading too
            item.events = []
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.close()

    def pytest_unconfigure(self) -> None:
        self.close()


def fill_report(report: pytest.TestReport, result: Result) -> None:
    report.outcome, report.longrepr = "passed", None
    if result.red:
        report.outcome, report.longrepr = "failed", text.evidence(result)
    elif result.outcome == "skip":
        report.outcome, report.longrepr = "skipped", (result.key.case.partition("[")[0], 0, result.summary[:500])
    elif result.verdict in ("known", "flaky"):
        report.outcome = "skipped" if result.failed else "passed"
        report.wasxfail = text.headline(result)[:200]
