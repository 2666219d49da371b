"""Grows a correct program from steps drawn freely. A wait goes in only where there is a race, so each matters."""

from gpuvet.oracles.fuzz.choices import Choices
from gpuvet.oracles.fuzz.order import Invalid, Race
from gpuvet.oracles.fuzz.rules import Rules
from gpuvet.oracles.fuzz.steps import CALLS, HOST, HOST_REACH, WAITS, Step, span


class Builder:
    def __init__(self, draw: Choices) -> None:
        self.draw, self.rules = draw, Rules()
        self.steps: list[Step] = []
        self.waits = draw.some(WAITS)
        self.streams, self.events = [0], list[int]()
        self.stream = 0  # where work goes, for now
        self.care = 0.1 if draw.chance(0.15) else 1  # how often bytes are read, with a wait, before being overwritten
        self.unread: dict[int, list[tuple[int, int]]] = {}
        self.by_kinds: dict[frozenset[str], list[int]] = {}

    def add(self, step: Step | None) -> bool:
        """Adds the step after whatever waits it needs, unless it is invalid in some other way."""
        while step:
            try:
                self.rules.apply(step)
            except Race as race:
                self.separate(race, step.stream)
            except Invalid:
                return False
            else:
                self.steps.append(step)
                return True
        return False

    def add_work(self, step: Step | None) -> None:
        """A fault that fires once must not be painted over, so what the step would hide is read first."""
        if step:
            start, end = step.dst_at, step.dst_at + span(step, step.dst_pitch)
            hides = any(start <= low and high <= end for low, high in self.unread.get(step.dst, ()))
            if hides and step.call not in ("stir", "mix") and self.draw.chance(self.care):
                self.read_whole(step.dst)
            if self.add(step):
                self.unread.setdefault(step.dst, []).append((start, end))

    def separate(self, race: Race, stream: int) -> None:
        if race.stream not in self.streams:
            self.add(Step("cuCtxSynchronize"))
        elif self.rules.capture or (not race.by_host and self.draw.chance(0.8)):
            self.tie(race.stream, stream)
        else:
            name = self.draw.one(self.waits)
            if "event" in CALLS[name].fields:
                event = self.draw.one(self.events)
                self.add(Step("cuEventRecord", event=event, stream=race.stream))
                self.add(Step(name, event=event))
            else:
                self.add(Step(name, stream=race.stream if CALLS[name].fields else 0))

    def tie(self, earlier: int, later: int) -> None:
        event = self.draw.one(self.events)
        self.add(Step("cuEventRecord", event=event, stream=earlier))
        self.add(Step("cuStreamWaitEvent", stream=later, event=event))
        if self.draw.chance(0.1):  # the wait must hold to the record that came before it
            self.add(Step("cuEventRecord", event=event, stream=self.draw.one(self.streams)))

    def buffer(self, kinds: frozenset[str]) -> int:
        if kinds not in self.by_kinds:
            self.by_kinds[kinds] = [number for number, memory in self.rules.buffers.items() if memory.kind in kinds]
        return self.draw.one(self.by_kinds[kinds])

    def read(self, buffer: int, at: int, size: int) -> None:
        """Has the host look at these bytes, by way of host memory if it cannot reach them."""
        buffers = self.rules.buffers
        if buffers[buffer].kind not in HOST_REACH:
            landing = self.buffer(HOST)
            landing = landing if buffers[landing].size >= size else self.by_kinds[HOST][0]
            if landing in self.unread:
                self.read_whole(landing)
            name = self.draw.one(("cuMemcpyDtoH", "cuMemcpyDtoHAsync"))
            self.add(Step(name, landing, 0, buffer, at, size, stream=self.stream if "Async" in name else 0))
            buffer, at = landing, 0
        self.add(Step("check", src=buffer, src_at=at, size=size))

    def read_whole(self, buffer: int) -> None:
        self.unread.pop(buffer, None)
        self.read(buffer, 0, self.rules.buffers[buffer].size)
