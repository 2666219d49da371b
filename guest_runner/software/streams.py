"""Streams as a graph of work, which runs only when a wait depends on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .stream_races import Footprint, History

Action = Callable[[Footprint | None], None]


@dataclass(eq=False)
class Stream:
    owner: object
    number: int  # 0 is a context's legacy stream
    flags: int = 0
    polled: object = None

    def follows(self, other: Stream) -> bool:
        """Does new work here wait for what the other stream holds? Flag 1 makes a stream non-blocking."""
        if self.owner is not other.owner:
            return False
        legacy_rule = 0 in (self.number, other.number) and not self.flags and not other.flags
        return self is other or legacy_rule


@dataclass(eq=False)
class Work:
    name: str
    stream: Stream
    serial: int
    action: Action | None
    after: list[Work]
    clock: dict[object, int] = field(default_factory=dict)  # for each stream, the last serial that precedes this
    done: bool = False


class Queue:
    def __init__(self) -> None:
        self.serial = 0
        self.tails: dict[Stream, Work] = {}  # only of streams with unfinished work
        self.history = History()

    def ahead_of(self, stream: Stream) -> list[Work]:
        return [work for other, work in self.tails.items() if stream.follows(other)]

    def submit(self, stream: Stream, name: str, action: Action | None, also_after: Work | None = None) -> Work:
        self.serial += 1
        work = Work(name, stream, self.serial, action, self.ahead_of(stream))
        if also_after and not also_after.done:
            work.after.append(also_after)
        for earlier in work.after:
            for other, serial in earlier.clock.items():
                work.clock[other] = max(serial, work.clock.get(other, 0))
        work.clock[stream] = work.serial
        self.tails[stream] = work
        return work

    def finish(self, targets: Iterable[Work]) -> None:
        """Newest first where there is a choice: that is the order in which a missing dependency shows."""
        stack = sorted(targets, key=lambda work: work.serial)
        while stack:
            unfinished = [work for work in stack[-1].after if not work.done]
            if unfinished:
                stack += sorted(unfinished, key=lambda work: work.serial)
            elif not (work := stack.pop()).done:
                self._run(work)

    def drain(self) -> None:
        self.finish(self.tails.values())

    def _run(self, work: Work) -> None:
        # Nothing can race while one stream alone is busy, and watching is slow.
        footprint = Footprint() if len(self.tails) > 1 or self.history.touches else None
        action, work.action, work.after, work.done = work.action, None, [], True
        if self.tails[work.stream] is work:
            del self.tails[work.stream]
        if action:
            action(footprint)
        if footprint:
            name = f"{work.name} on stream {work.stream.number}"
            self.history.add(name, footprint, work.stream, work.clock, self.serial)
        if not self.tails:
            self.history.touches.clear()
