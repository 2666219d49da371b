"""The one process that owns the seed, the journal and the reports. Under xdist, that is the controller."""

import shlex
from collections import deque
from collections.abc import Generator
from pathlib import Path
from typing import Any

import msgspec
import pytest
from _pytest.junitxml import xml_key

from gpuvet import baseline, durations, journal
from gpuvet.files import write_text
from gpuvet.oracles.transcript import DEFECT, VALUES, Frame
from gpuvet.plugin import junit_file
from gpuvet.plugin.queue import Work
from gpuvet.plugin.request import LAST_SEED, Request
from gpuvet.plugin.scheduler import OneWorkerADevice
from gpuvet.plugin.soaker import Soaker, unheard
from gpuvet.plugin.suite import CaseItem, Suite, fill_report, key_of
from gpuvet.reports import junit, opening, text
from gpuvet.reports.groups import grouped
from gpuvet.reports.summary import GREEN, RED, Summary
from gpuvet.result import DRIVER_FAULTS, Key, Result, printable
from gpuvet.soak import FREE_MEMORY, times


class Recorder:
    def __init__(self, config: pytest.Config, request: Request, suite: Suite) -> None:
        self._config, self._request, self._suite = config, request, suite
        request.folder = request.folder or journal.new_folder()
        run = request.earlier or journal.new_run(request.folder, request.seed, request.options)
        self._journal = journal.Writer(run, resume=bool(request.earlier))
        self._distributed = config.getoption("dist", "no") != "no"
        # Otherwise each is opened when its turn comes.
        self._probes_first = len(request.targets) == 1 and not self._distributed
        self._waiting = deque[Work]()
        self._nodeids: list[str] = []
        self._budget = junit.Budget(len(request.cases) * request.repeat * len(request.targets))
        # Failures that pytest has no item for, but must report: probes, and those from before a resume.
        self._unreported = [r for r in run.finished.values() if r.red and not suite.planner.runs_again(r.key)]
        self._unreported += [r for r in run.probes.values() if r.outcome in DRIVER_FAULTS]
        self._reported: set[Key] = set()
        self._by_program = False
        self._soakers: dict[str, Soaker] = {}  # while they are at work
        self._session: pytest.Session

    @property
    def _run(self) -> journal.Run:
        return self._journal.run

    @property
    def _resume(self) -> str:
        return f"gpuvet run --resume={shlex.quote(str(self._run.folder))}"

    def _key(self, nodeid: str) -> Key:
        return key_of(nodeid, next(iter(self._request.targets)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        request = self._request
        counts = msgspec.json.encode(request.counts).decode()
        node.workerinput["gpuvet"] = {"seed": request.seed, "counts": counts, "folder": str(request.folder)}

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        why = "the pytest-xdist worker that ran this case died"
        result = Result(self._key(crashitem), "broken", self._request.seed, why, verdict="new")
        report.when = "call"
        report.gpuvet = [msgspec.json.encode(journal.Finished(result)).decode()]  # type: ignore[attr-defined]

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: Any) -> OneWorkerADevice:
        workers = len(config.pluginmanager.get_plugin("dsession").nodemanager.specs)
        return OneWorkerADevice(workers, self._waiting, self._suite.numbers, self._suite.name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if self._probes_first:
            self._probe(*self._request.targets)

    def _probe(self, target: str) -> None:
        if probed := self._suite.probe(target):
            self._record(probed)

    def pytest_report_header(self) -> list[str]:
        request = self._request
        lines = [line for target, facts in self._run.facts.items() for line in text.describe(target, facts)]
        if not self._probes_first:
            lines = [f"targets: {text.some(list(request.targets), 10)} (their facts follow the run)"]
            if all(target.device == "software" for target in request.targets.values()):
                lines.append(text.SOFTWARE)
        return [*lines, f"seed: {request.seed}, level: {request.settings.level}", *text.labels(self._run)]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._nodeids = [item.nodeid for item in session.items]
        keys = [item.key for item in session.items if isinstance(item, CaseItem)]
        self._journal.write(self._suite.planner.event(keys))
        planned = grouped(keys, lambda key: key.target)
        for target, own in planned.items():
            if soak := self._run.soaks.get(target):
                self._soakers[target] = Soaker(soak, self._request.most_rounds, self._journal, self._say)
            self._waiting.append(self._soakers[target].work() if soak else iter([*own, None]))
        for target in () if self._distributed else self._request.targets:
            if target not in planned and target not in self._run.probes:  # so that the report names it
                self._probe(target)
                self._suite.close(target)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        ids[:] = self._nodeids  # a worker has none, and xdist counts the run's items by them

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            self._by_program, terminal.showfspath = terminal.showfspath, False  # or each case would get a line
        done = (yield from self._soak()) if self._run.soaks else (yield)
        # Each round was excused as it ended. Only now can it be seen that all of them failed.
        for (target, case, _), rounds in Summary([self._run], whole=False).no_flakes.items():
            key, why = Key(target, f"{case} is no flake"), text.no_flake(sum(map(times, rounds)))
            self._unreported.append(msgspec.structs.replace(rounds[-1], key=key, summary=why, verdict="new"))
        self._report_the_unreported()
        return done

    def _soak(self) -> Generator[None, object, object]:
        """pytest is told of the results at the end, when like ones have been folded into one."""
        for target in list(self._soakers)[:1]:
            seconds = durations.words(self._run.soaks[target].seconds)
            self._say(f"soaking for {seconds}; if it is stopped, go on with: {self._resume}")
        try:
            with unheard(self._config, self, self._session):
                return (yield)
        finally:
            self._soakers.clear()
            self._session.testsfailed = self._session.testscollected = 0
            self._unreported = [result for result in self._run.results() if result.outcome != "unfinished"]
            self._report_the_unreported()

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtestloop")
    def pytest_soak_without_workers(self, session: pytest.Session) -> bool | None:
        if self._distributed or not self._soakers:
            return None
        for work in self._waiting:
            self._suite.work_through(work, session)
        return True

    def _say(self, line: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(line)
            terminal.flush()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._report_the_unreported()  # any earlier, and pytest would count them as collection errors
        key = self._key(nodeid)
        self._journal.write(journal.Started(key))
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._by_program and not self._soakers and not terminal.showlongtestinfo:
            program = key.case.partition("[")[0].partition(".")[0]
            terminal.write_fspath_result(self._suite.name(key._replace(case=program)), "")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        result = None
        for event in map(journal.decode, vars(report).pop("gpuvet", ())):
            self._record(event)
            result = event.result if isinstance(event, journal.Finished) else None
        if self._soakers:
            return (yield)
        if early := vars(report).pop("gpuvet_early", None):
            self._journal.write(journal.decode(early))
        result = result or vars(report).pop("gpuvet_result", None)
        self._report_the_unreported()
        xml = self._config.stash.get(xml_key, None)
        if result:
            report.blocked = result.outcome == "blocked"  # type: ignore[attr-defined]
            if result.red:
                shown: Any = _Evidence(self._budget.evidence(result) if xml else str(report.longrepr), result)
                report.longrepr = shown
        if result and xml:
            junit_file.describe_case(xml, report, result)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        # Blocked cases get their own count, so that one cause shows as one failure.
        return ("blocked", "B", "BLOCKED") if getattr(report, "blocked", False) else None

    def _record(self, event: journal.Event) -> None:
        if isinstance(event, journal.Finished):  # only the target's log keeps the values
            lines = event.result.lines
            event.result.lines = [line for line in lines if not line.startswith(VALUES)]
        if isinstance(event, journal.Finished) and (soaker := self._soakers.get(event.result.key.target)):
            if not soaker.record(event.result) or event.result.key.case == FREE_MEMORY:
                return
        else:
            self._journal.write(event)
        if isinstance(event, journal.Probed) and event.result.failed:
            self._unreported.append(event.result)
        if isinstance(event, journal.Finished) and event.result.outcome != "blocked":
            result = event.result
            frame = Frame(result.key.case, result.seed, lines, DEFECT if result.excused else result.outcome).text()
            write_text(Path(f"{journal.target_folder(self._run.folder, result.key.target)}.log"), frame, mode="a")
            if self._config.getoption("capture") == "no":
                print(f"\n{frame}{result.logs.get('output', '')}")

    def _report_the_unreported(self) -> None:
        if self._soakers:
            return
        waiting, self._unreported = self._unreported, []
        for result in waiting:
            if result.key not in self._reported:
                self._reported.add(result.key)
                self._report(result)

    def _report(self, result: Result) -> None:
        nodeid = self._suite.name(result.key)
        self._session.testscollected += 1
        for when in ("call", "teardown"):
            report = pytest.TestReport(nodeid, (nodeid, None, nodeid), {}, "passed", None, when)
            if when == "call":
                fill_report(report, result)
                report.gpuvet_result = result  # type: ignore[attr-defined]
            self._config.hook.pytest_runtest_logreport(report=report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        stopped = bool(session.shouldfail or session.shouldstop)
        interrupted = exitstatus == pytest.ExitCode.INTERRUPTED and not (stopped or self._stopped_by_xdist())
        self._journal.write(journal.Ended(interrupted))
        self._journal.close()
        self._summary = summary = Summary([self._run], whole=False)
        if not interrupted and exitstatus not in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            session.exitstatus = summary.bisect_status() if self._request.bisect else summary.status()
            if session.testsfailed and not session.exitstatus and not self._request.bisect:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED  # some other plugin's failure
        if summary.status() != GREEN and (cache := getattr(self._config, "cache", None)):
            cache.set(LAST_SEED, self._request.seed)
        if xml := self._config.stash.get(xml_key, None):
            junit_file.complete(xml, summary, len(self._request.targets) > 1, stopped)

    def _stopped_by_xdist(self) -> bool:
        return bool(getattr(self._config.pluginmanager.get_plugin("dsession"), "shouldstop", False))

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_open_with_causes(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        """pytest then shows only a few of the failures, unless it is asked for more."""
        summary, options, stats = self._summary, self._config.option, terminalreporter.stats
        if summary.causes:
            terminalreporter.section("causes")
            for line in opening.lines(summary):
                terminalreporter.line(printable(line), bold=line.startswith("cause"))
        if "failed" not in stats or options.verbose > 0 or options.tbstyle != "auto" or options.reportchars != "fE":
            return (yield)
        folded = {summary.name(result) for cause in summary.causes for result in cause.results}
        folded -= set(map(summary.name, opening.worth_showing(summary)))
        failed = stats["failed"]
        stats["failed"] = [report for report in failed if report.nodeid not in folded]
        try:
            return (yield)
        finally:
            stats["failed"] = failed

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        summary, request = self._summary, self._request
        terminalreporter.section("gpuvet")
        lines = list(summary.lines())
        if not self._probes_first or terminalreporter.verbosity < 0:
            lines[:0] = summary.described()
        if request.baseline:
            targets = {*request.targets, *request.config.targets, "local", "software"}
            lines += [
                f"the baseline's {entry} matches no known case"
                for entry in baseline.unknown(request.baseline, request.catalog.known_ids(), targets)
            ]
        if any(soak.ending != "" for soak in self._run.soaks.values()) and summary.status() == RED:
            lines.append(f"to soak for the time that is left: {self._resume}")
        for line in (*lines, *summary.scope(), f"run folder: {self._run.folder}"):
            terminalreporter.line(line)
        for label in summary.labels:
            terminalreporter.line(label, yellow=True, bold=True)
        green = summary.status() == GREEN
        terminalreporter.line(summary.verdict(), green=green, red=not green, bold=True)


class _Evidence:
    """A failure's text, shaped so that pytest takes the headline for its short summary and JUnit's message."""

    def __init__(self, shown: str, result: Result) -> None:
        self._shown = shown
        self.reprcrash = self
        self.message = junit.message(result)

    def toterminal(self, writer: Any) -> None:
        writer.line(self._shown)

    def __str__(self) -> str:
        return self._shown
