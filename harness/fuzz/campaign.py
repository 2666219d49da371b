"""Runs sequence after sequence. In the journal, each process is one case."""

import functools
import itertools
import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpuvet import config, journal, progress
from gpuvet.files import write_text
from gpuvet.fuzz import export
from gpuvet.fuzz.edits import Steps
from gpuvet.fuzz.makers import Makers
from gpuvet.fuzz.triage import Finding, Triage
from gpuvet.oracles.data import Data
from gpuvet.oracles.fuzz import fit, saved
from gpuvet.oracles.fuzz.generate import PLAN, generate
from gpuvet.oracles.fuzz.model import checksums
from gpuvet.oracles.fuzz.steps import Step, count_calls, loop, needs, pack
from gpuvet.reports import text
from gpuvet.result import DRIVER_FAULTS, Key, Metric, Result
from gpuvet.run.runner import Runner
from gpuvet.suite import sequences
from gpuvet.suite.cases import PythonCase

# The steps that each process lives for, in turn. Short lives give a fault in the Nth call more chances to be seen.
_LIVES = [10_000, 250_000, 25_000, 25_000, 25_000, 900_000]
_SHOWN_STEPS = 40
_AHEAD = 8  # sequences. One may take longer to model than several others take to run


@dataclass(frozen=True)
class Limits:
    seconds: float
    failures: int
    shrink_seconds: float


class Packed(NamedTuple):
    """A sequence as it goes to the target, with what each check must see."""

    params: dict[str, Any]
    needs: tuple[str, ...]
    length: int
    calls: int

    def case(self, name: str) -> PythonCase:
        return sequences.driven_case(name, "summed", self.params, self.needs, self.length)


def _steps(seed: int, features: Collection[str], without: Collection[str], index: int) -> Steps:
    steps = generate(Data(seed, "fuzz").key(str(index)), features, PLAN[index % len(PLAN)])
    return fit.fitted(steps, without) if without else steps


def _packed(seed: int, features: Collection[str], without: Collection[str], index: int) -> Packed:
    steps = _steps(seed, features, without, index)
    return Packed({"packed": pack(steps), "sums": checksums(steps)}, needs(steps), len(steps), count_calls(steps))


class Campaign:
    unit = "calls passed"

    def __init__(self, runner: Runner, writer: journal.Writer, say: Callable[[str], None]) -> None:
        self._runner, self._writer, self._say = runner, writer, say
        self._seed, self._folder = writer.run.begin.seed, writer.run.folder
        self._features = [name for name, offered in runner.facts.features.items() if offered]
        self._without = fit.unusable(runner.facts.missing)
        self._index = self._calls = 0
        self._start = self._shown = time.monotonic()  # `_start` moves on by the time that shrinking takes

    def search(self, makers: Makers, limits: Limits) -> None:
        failures, pairs = 0, itertools.pairwise(self._made_ahead(makers))
        if self._without:
            self._say(f"left out, for want of a function: {', '.join(sorted(self._without))}")
        for number, life in enumerate(itertools.cycle(_LIVES), 1):
            key = self._begin(f"fuzz/process[n={number}]")
            first = self._index
            result = self._process(key, life, limits.seconds, pairs)
            self._finish(result)
            if result.outcome in DRIVER_FAULTS:
                failures += 1
                paused = time.monotonic()
                self._investigate(result, first, self._folder / f"failure-{failures}{sequences.SUFFIX}", limits)
                self._start += time.monotonic() - paused
            elif result.outcome != "pass":
                self._say(text.evidence(result))
                break
            if failures == limits.failures or self._elapsed() >= limits.seconds:
                break
        self._say(self._progress())

    def replay(self, path: Path, steps: Steps, name: str) -> None:
        key = self._begin(name)
        result = self._runner.run(sequences.case(key.case, steps), self._seed)
        result.reproduce = self._command(f"--replay={path}") if result.failed else ""
        self._finish(result)
        if result.failed:
            self._say(text.evidence(result))
        source = self._folder / path.with_suffix(".c").name
        self._say(export.offer(self._runner, steps, result, [f"From {path.name}."], source))

    def _sequence(self, index: int) -> Steps:
        return _steps(self._seed, self._features, self._without, index)

    def _made_ahead(self, makers: Makers) -> Iterator[Packed]:
        make = functools.partial(_packed, self._seed, self._features, self._without)
        ordered = (makers.pool.submit(make, index) for index in itertools.count())
        coming = deque(itertools.islice(ordered, _AHEAD))
        for order in ordered:
            coming.append(order)
            yield coming.popleft().result()

    def _begin(self, name: str) -> Key:
        key = Key(self._runner.name, name)
        self._writer.write(journal.Plan([key]))
        self._writer.write(journal.Started(key))
        return key

    def _finish(self, result: Result) -> None:
        result.verdict = "known" if result.excused else "new" if result.failed else "ok"
        self._writer.write(journal.Finished(result))

    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def _progress(self) -> str:
        seconds = self._elapsed()
        return f"{self._calls:,} {self.unit} in {seconds:.1f} s, {self._calls / seconds:,.0f} a second"

    def _process(self, key: Key, life: int, seconds: float, pairs: Iterator[tuple[Packed, Packed]]) -> Result:
        began, calls_before, notes, fired = time.monotonic(), self._calls, list[str](), False
        # Elsewhere the next is not sent ahead, since a guest that it killed would have this one blamed.
        later = () if isinstance(self._runner.session.target, config.Local) else None
        for sequence, following in pairs:
            self._index += 1
            life -= sequence.length
            last = life <= 0 or self._elapsed() >= seconds
            heir = None if last else following.case(key.case)
            result = self._runner.run(sequence.case(key.case), self._seed, heir, later=later)
            notes, fired = notes + result.notes, fired or result.fired
            self._calls += sequence.calls if result.outcome == "pass" else 0
            if last or result.outcome != "pass":
                break
            self._show_progress()
        self._runner.start_afresh()  # the runner spares a process after some failures
        result.notes, result.fired, result.seconds = notes, fired, round(time.monotonic() - began, 4)
        result.reproduce = self._command(f"--seed={self._seed}") if result.failed else ""
        calls = self._calls - calls_before
        for name, value, unit in (("calls", calls, "calls"), ("call_rate", calls / result.seconds, "calls/s")):
            result.metrics[name] = Metric(value, unit, value, value, 1)
        return result

    def _show_progress(self) -> None:
        live = sys.stdout.isatty()
        if time.monotonic() - self._shown > (0.5 if live else 10):
            self._shown = time.monotonic()
            print(self._progress(), end="\x1b[K\r" if live else "\n", flush=True)

    def _investigate(self, result: Result, first: int, path: Path, limits: Limits) -> None:
        self._say(f"found after {self._elapsed():.1f} s: {text.headline(result)}")
        history: list[Step] = [step for index in range(first, self._index - 1) for step in self._sequence(index)]
        triage = Triage(self._runner, history, self._sequence(self._index - 1), result, limits.shrink_seconds)
        write_text(path, saved.text(triage.best.steps, [text.headline(result)]))  # in case the host dies too
        self._say(f"shrinking, for up to {limits.shrink_seconds:g} s")
        finished = False
        try:
            with progress.Ticker().running("shrinking"):
                triage.run()
            finished = True
        finally:
            self._report(result, triage.best, path, finished)

    def _report(self, result: Result, finding: Finding, path: Path, finished: bool) -> None:
        steps, calls = finding.steps, count_calls(finding.steps)
        rate = f"failed in {finding.failures} of {finding.replays} replays" if finding.replays else "was not replayed"
        rounds = f", with a loop of {loop(steps)[2]:,} rounds" if loop(steps)[2] > 1 else ""
        about = [text.headline(finding.result), f"{calls:,} driver calls{rounds}; it {rate}"]
        origin = [f"found on {self._runner.facts.gpu} with seed {self._seed}", *text.labels(self._writer.run)]
        write_text(path, saved.text(steps, about + origin))
        as_c = "not written as C: shrinking was stopped"
        if finished:
            as_c = export.offer(self._runner, steps, finding.result, about + origin, path.with_suffix(".c"))
        listing = [f"  {saved.line(step)}" for step in steps] if len(steps) <= _SHOWN_STEPS else []
        shown = finding.result
        shown.details = [*shown.details, about[1], *listing, f"saved as {path}; {as_c}"]
        if shown is not result:
            shown.details.append(f"first seen as {text.headline(result)}")
            shown.logs = result.logs | shown.logs
            shown.key, shown.seconds, shown.fired = result.key, result.seconds, result.fired
            shown.notes = result.notes + shown.notes
        shown.metrics = result.metrics | {"shrunk_to": Metric(calls, "calls", calls, calls, 1)}
        shown.reproduce = self._command(f"--replay={path}")
        self._finish(shown)
        self._say(text.evidence(shown))

    def _command(self, last: str) -> str:
        settings = self._runner.settings
        scale = f"{settings.timeout_scale:g}" if settings.timeout_scale != 1 else None
        valued = {"target": self._runner.name, "config": settings.config, "inject": settings.inject}
        words = [f"--{name}={value}" for name, value in (valued | {"timeout-scale": scale}).items() if value]
        if settings.keep_open:
            words.append("--keep-open")
        if settings.strict:
            words.append("--strict")
        return shlex.join(["gpuvet", "fuzz", *words, last])
