"""Streams as a graph of work, which runs only when a wait depends on it, and the check for races between them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .memory import Array, Region, round_up
from .status import Fault

READ, WRITE, UPDATE = "reads", "writes", "atomically updates"
REMEMBERED = 256  # touches kept for each region and stream


class Touch(NamedTuple):
    """Sorted runs of a region's bytes."""

    region: Region
    kind: str
    starts: Array
    ends: Array

    def clash(self, other: "Touch") -> int | None:
        """The first offset at which the two conflict."""
        if self.kind == other.kind != WRITE or self.ends[-1] <= other.starts[0] or other.ends[-1] <= self.starts[0]:
            return None
        nearest = np.minimum(np.searchsorted(other.ends, self.starts, "right"), other.ends.size - 1)
        starts = np.maximum(self.starts, other.starts[nearest])
        common = starts[starts < np.minimum(self.ends, other.ends[nearest])]
        return int(common[0]) if common.size else None


class Footprint:
    """The bytes that one piece of work touched. A copy adds touches; a kernel marks bytes as it goes."""

    def __init__(self) -> None:
        self.touches: list[Touch] = []
        self.masks: dict[tuple[Region, str], Array] = {}

    def mark(self, region: Region, kind: str, offsets: Array, width: int) -> None:
        if (region, kind) not in self.masks:
            self.masks[region, kind] = np.zeros(round_up(region.size, 16) + 32, bool)
        self.masks[region, kind].view(f"u{width}")[offsets // width] = int.from_bytes(b"\1" * width, "big")

    def all_touches(self) -> Iterable[Touch]:
        yield from self.touches
        for (region, kind), mask in self.masks.items():
            if kind == READ and (region, UPDATE) in self.masks:
                continue  # a compare-and-swap loop starts with a plain read
            if (edges := np.flatnonzero(np.diff(mask, prepend=False))).size:
                yield Touch(region, kind, edges[::2], edges[1::2])


Action = Callable[[Footprint | None], object]


@dataclass(eq=False)
class Stream:
    owner: object
    number: int  # 0 is a context's legacy stream
    non_blocking: bool = False
    polled: object = None

    def follows(self, other: "Stream") -> bool:
        """Does new work here wait for what the other stream holds?"""
        legacy_rule = 0 in (self.number, other.number) and not self.non_blocking and not other.non_blocking
        return self is other or (legacy_rule and self.owner is other.owner)


@dataclass(eq=False)
class Work:
    name: str
    stream: Stream
    serial: int
    action: Action | None
    after: list["Work"]
    clock: dict[Stream, int] = field(default_factory=dict)  # for each stream, the last serial that precedes this
    done: int = 0  # the newest serial when it ran: whatever was submitted later came once it was over


class Queue:
    def __init__(self) -> None:
        self.serial = 0
        self.tails: dict[Stream, Work] = {}  # only of streams with unfinished work
        self.history: dict[Region, dict[Stream, deque[tuple[Work, Touch]]]] = defaultdict(dict)

    def ahead_of(self, stream: Stream) -> list[Work]:
        return [work for other, work in self.tails.items() if stream.follows(other)]

    def submit(self, stream: Stream, name: str, action: Action | None, also_after: Iterable[Work] = ()) -> Work:
        self.serial += 1
        after = self.ahead_of(stream) + [work for work in also_after if not work.done]
        work = self.tails[stream] = Work(f"{name} on stream {stream.number}", stream, self.serial, action, after)
        for earlier in after:
            for other, serial in earlier.clock.items():
                work.clock[other] = max(serial, work.clock.get(other, 0))
        work.clock[stream] = work.serial
        return work

    def finish(self, targets: Iterable[Work]) -> None:
        """Newest first where there is a choice: that is the order in which a missing dependency shows."""
        stack = sorted(targets, key=lambda work: work.serial)
        while stack:
            if unfinished := [work for work in stack[-1].after if not work.done]:
                stack += sorted(unfinished, key=lambda work: work.serial)
            elif not (work := stack.pop()).done:
                self._run(work)

    def _run(self, work: Work) -> None:
        # Nothing can race while one stream alone is busy, and watching is slow.
        footprint = Footprint() if len(self.tails) > 1 or self.history else None
        action, work.action, work.after, work.done = work.action, None, [], self.serial
        if self.tails[work.stream] is work:
            del self.tails[work.stream]
        if action:
            action(footprint)
        for touch in footprint.all_touches() if footprint else ():
            self._check(work, touch)
        if not self.tails:
            self.history.clear()

    def _check(self, work: Work, touch: Touch) -> None:
        """Faults if other work touched the same bytes with nothing to order the two, whichever ran first."""
        region = touch.region
        for stream, past in self.history[region].items():
            for earlier, other in reversed(past):
                if earlier.serial <= work.clock.get(stream, 0) or earlier.done < work.serial:
                    break
                if (offset := touch.clash(other)) is not None:
                    mine = f"{work.name} {touch.kind} byte {offset - region.shift[0] - region.base} of {region}"
                    theirs = f"which {earlier.name} {other.kind}; no event or synchronisation orders the two"
                    raise Fault("LAUNCH_FAILED", f"stream race: {mine}, {theirs}")
        self.history[region].setdefault(work.stream, deque(maxlen=REMEMBERED)).append((work, touch))
