"""`--duration`: making rounds until the time is up, and telling how far they have come."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import pytest

from gpuvet import durations, journal
from gpuvet.plugin.queue import Work
from gpuvet.reports import text
from gpuvet.result import Key, Result, printable
from gpuvet.soak import FREE_MEMORY, Soak

_IDLE = 20  # results in a row, and a whole round at least, in which nothing ran
_BLOCKED = 10_000  # they take no time, so there would be millions
_LINES = 20  # of progress in a soak, but no closer and no further apart than these seconds
_CLOSEST, _FURTHEST = 5, 600
_PER_RESULT = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")


class Soaker:
    """Drives one target's soak, from the process that writes the journal."""

    def __init__(self, soak: Soak, most_rounds: int | None, writer: journal.Writer, say: Callable[[str], None]) -> None:
        self._soak, self._most_rounds, self._journal, self._say = soak, most_rounds, writer, say
        self._zero = self._due = 0.0
        self._idle = self._blocked = self._unanswered = 0
        self._ending: str | None = None

    def work(self) -> Work:
        """The clock starts when the first step is taken."""
        self._zero = time.monotonic() - self._soak.elapsed
        self._due = self._soak.elapsed + _CLOSEST
        owed = set(self._soak.owed())  # each case runs once, however short the time
        owed |= {self._soak.running.case} if self._soak.running else set()
        for key in self._keys():
            if (ending := self._why_end(key)) is not None and not owed:
                break
            if ending is None or key.case in owed:
                owed.discard(key.case)
                self._unanswered += 1
                yield key
        self._ending = ending
        self._end_if_answered()
        yield None

    def record(self, result: Result) -> bool:
        """Writes it to the journal. False if it only repeats a pass, skip or block, and so loses its lines and logs."""
        soak, elapsed = self._soak, round(time.monotonic() - self._zero, 2)
        reading, new = result.key.case == FREE_MEMORY, soak.is_new(result)
        whole = result.outcome not in ("pass", "skip", "blocked") or (new and not reading)
        if not whole:
            result.lines, result.functions, result.covers, result.logs = [], [], [], {}
        self._journal.write(journal.Finished(result, elapsed))
        if new and result.red and result.outcome != "blocked":
            headline = text.cut(text.headline(result).partition("\n")[0], 200)
            self._tell(elapsed, f"{text.name(result.key, False)} {headline}")
        if not reading:
            self._idle = self._idle + 1 if result.outcome in ("skip", "blocked", "broken") else 0
            self._blocked += result.outcome == "blocked"
            self._unanswered -= 1
            self._end_if_answered()
        if elapsed >= self._due:
            self._show_progress(elapsed)
        return whole

    def _keys(self) -> Iterator[Key]:
        """Without end, from where the soak stood."""
        soak = self._soak
        start = (soak.last.round - 1) * len(soak.cases) + soak.cases.index(soak.last.case) + 1 if soak.last else 0
        for step in count(start):
            rounds, place = divmod(step, len(soak.cases))
            yield Key(soak.target, soak.cases[place], rounds + 1)

    def _why_end(self, key: Key) -> str | None:
        """None to go on. Else "", or what makes it early."""
        if self._idle >= max(_IDLE, len(self._soak.cases)):
            return ", since no case could run any more"
        if self._blocked >= _BLOCKED:
            return f", since {_BLOCKED:,} results were blocked"
        enough = self._most_rounds and key.round > self._most_rounds
        return "" if enough or time.monotonic() - self._zero >= self._soak.seconds else None

    def _end_if_answered(self) -> None:
        if self._ending is not None and not self._unanswered:
            self._journal.write(journal.Soaked(self._soak.target, self._ending))

    def _show_progress(self, elapsed: float) -> None:
        soak = self._soak
        self._due = elapsed + min(max(soak.seconds / _LINES, _CLOSEST), _FURTHEST)
        gc.collect()  # as the gauge does, which under xdist is in another process
        red = sum(result.times for result in soak.kept() if result.red)
        free = "".join(f", {point.value:,.0f} MiB free" for point in soak.free.points()[-1:])
        owed = len(soak.owed()) if elapsed >= soak.seconds else 0
        late = f"; it ends when each case has run once, with {owed:,} to go" if owed else ""
        self._tell(elapsed, f"round {soak.rounds:,}, {text.counted(soak.count, 'result')}, {red:,} red{free}{late}")

    def _tell(self, elapsed: float, what: str) -> None:
        soak = self._soak
        self._say(printable(f"{soak.target}, {durations.words(elapsed)} of {durations.words(soak.seconds)}: {what}"))


@contextmanager
def unheard(config: pytest.Config, *listeners: object) -> Iterator[None]:
    """Only these hear of each result. pytest's terminal, JUnit and cache would keep them all, as other plugins may."""
    manager = config.pluginmanager
    others = [plugin for plugin in manager.get_plugins() if plugin not in listeners]
    callers = {name: getattr(config.hook, name) for name in _PER_RESULT}
    vars(config.hook).update({name: manager.subset_hook_caller(name, others) for name in callers})
    try:
        with pytest.MonkeyPatch.context() as patch:
            # pytest puts each item's name in the environment, and glibc keeps every value that it was ever given.
            patch.setattr("_pytest.runner._update_current_test_var", lambda *_: None)
            yield
    finally:
        vars(config.hook).update(callers)
