"""Leaves steps out of a script, but only in ways that cannot change what a sound driver does at its end.

No sound driver is at hand to ask, so that rests on two rules. Where a wait follows each piece of work, work matters
only through the memory that it writes, and the case's own waits do not matter. From the first piece with no wait after
it, only questions are left out.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuvet.diagnose.script import Step

_AMBIENT = ("context", "device", "greenCtx", "memoryPool")  # calls depend on these without naming them
_PLACES = ("stream", "context", "device", "answer", "pitch", "found")  # where a call acts, not what it acts on
_MOVES_NO_DATA = re.compile("Free|Destroy|Release|egister|Unload|Advise|Prefetch|Attribute|Record|cuMemAlloc|Access")


def needed(steps: Sequence[Step], wanted: Iterable[Step], waits: int) -> list[Step]:
    """The wanted steps and all that they depend on, with a wait after the first `waits` pieces of work."""
    unwaited = (at for at, step in enumerate(steps) if step.work > waits)
    edge = 0 if any(step.work and not step.waited for step in steps) else next(unwaited, len(steps))
    fixed = [step for step in steps[edge:] if step.kind != "query"]
    fixed += [step for step in steps if step.captured or "BeginCapture" in step.function]
    closure = _Closure(steps)
    closure.add(fixed, with_data=True)
    closure.add(wanted, with_data=False)
    if closure.data and any(step.hidden for step in steps) and any(step.kind == "launch" for step in steps):
        closure.add([step for step in steps if step.kind in ("launch", "state")], with_data=True)
    if any(
        step.kind in ("query", "wait") and any(name.startswith("event") for name in step.uses) for step in closure.kept
    ):
        closure.add([step for step in steps if step.kind == "wait"], with_data=False)  # no wait is added after a record
    kept = [step for step in steps if step in closure.kept]
    return [dataclasses.replace(step, waited=False) if step.waited and step.work > waits else step for step in kept]


class _Closure:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.kept: set[Step] = set()
        self.data: set[str] = set()  # things whose contents matter
        self._fed: set[Step] = set()  # steps whose inputs do
        self._live: set[str] = set()
        self._same: dict[str, str] = {}
        self._makers = {name: step for step in steps for name in step.made.values()}
        self._changers: dict[str, list[Step]] = defaultdict(list)
        self._writers: dict[str, list[Step]] = defaultdict(list)
        ambient = []
        for step in steps:
            self._same |= {new: self._thing(old) for new, old in step.same.items()}
            things = {self._thing(name) for name in step.uses}
            if step.flaw and step.symbol and step.kind in ("work", "launch", "state"):
                self._writers["anything"].append(step)
            if step.kind in ("work", "launch"):
                for thing in things if step.kind == "launch" else self._touched(step, step.writes):
                    self._writers[thing].append(step)
            elif step.kind == "state":
                subjects = {thing for thing in things if not thing.startswith(_PLACES)}
                if not (subjects or step.made):
                    subjects = {thing for thing in things if thing.startswith("stream")}
                if not (subjects or step.made) or any(
                    name.startswith(_AMBIENT) for name in (*subjects, *step.made.values())
                ):
                    ambient.append(step)
                for thing in subjects:
                    self._changers[thing].append(step)
        self.add(ambient, with_data=False)

    def _thing(self, name: str) -> str:
        return self._same.get(name, name)

    def _touched(self, step: Step, names: list[str]) -> set[str]:
        """An array counts as both read and written."""
        return {self._thing(name) for name in (*names, *(name for name in step.uses if name.startswith("array")))}

    def add(self, steps: Iterable[Step], with_data: bool) -> None:
        """A copy that is kept only for its own sake may move any bytes. A kernel always gets those that it had."""
        pending = [(step, with_data) for step in steps]
        while pending:
            step, fed = pending.pop()
            fed |= step.kind == "launch" or (step.kind == "state" and not _MOVES_NO_DATA.search(step.function))
            fed |= step.function == "check"
            if step not in self.kept:
                self.kept.add(step)
                names = {*step.uses, *step.made.values(), *[str(step.stream)] * step.waited}
                pending += [(self._makers[name], False) for name in names if name in self._makers]
                for thing in set(map(self._thing, names)) - self._live:
                    self._live.add(thing)
                    pending += [(changer, False) for changer in self._changers[thing]]
            if fed and step not in self._fed and step.kind != "query" and not _MOVES_NO_DATA.search(step.function):
                self._fed.add(step)
                read = self._touched(step, step.reads) if step.kind == "work" else set(map(self._thing, step.uses))
                read = {thing for thing in read if not thing.startswith((*_PLACES, "function", "module", "event"))}
                for thing in (read | ({"anything"} if read or step.kind == "launch" else set())) - self.data:
                    self.data.add(thing)
                    pending += [(writer, True) for writer in self._writers[thing]]
