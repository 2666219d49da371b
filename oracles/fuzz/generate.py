"""Sequences from a seed. Steps are drawn freely; a wait goes in only where the rules find a race, so each matters."""

import itertools
from collections.abc import Collection

from gpuvet.oracles.fuzz.choices import Choices
from gpuvet.oracles.fuzz.order import Invalid, Race
from gpuvet.oracles.fuzz.rules import MAX_ROWS, Rules
from gpuvet.oracles.fuzz.steps import CALLS, DEVICE, HOST, HOST_REACH, WORK, Step, span

_WORK = [name for name, call in CALLS.items() if call.kind in WORK] + ["paint", "stir", "mix"] * 2
_WAITS = [name for name, call in CALLS.items() if call.kind == "wait"]
# The largest buffer, and the steps: large sequences are short, so that they take about as long as the others.
_SCALES = [(300, 1500)] * 3 + [(5000, 1500)] * 6 + [(150_000, 400)] * 2 + [(5 << 20, 50)]
_MANAGED_SIZE = 300_000


def generate(seed: int, features: Collection[str], scale: tuple[int, int] | None = None) -> list[Step]:
    """A sequence that ends by checking every buffer and releasing all that it made."""
    return _Generator(Choices(seed), features, scale).sequence()


class _Generator:
    def __init__(self, draw: Choices, features: Collection[str], scale: tuple[int, int] | None) -> None:
        self.draw, self.rules = draw, Rules()
        self.steps: list[Step] = []
        self.numbers = itertools.count(1)
        self.largest, self.length = scale or draw.one(_SCALES)
        offered = [name for name, call in CALLS.items() if not call.needs or call.needs in features]
        self.allocators = draw.some([name for name in offered if CALLS[name].memory and CALLS[name].kind != "free"])
        self.work, self.waits = draw.some(_WORK), draw.some(_WAITS)
        self.graphs = "graphs" in features and draw.chance(0.5)
        self.streams, self.events = [0], list[int]()
        self.stream = 0
        self.care = draw.one((0.1, 1, 1))  # how often bytes are read before they are overwritten; each read is a wait
        self.unread: dict[int, list[tuple[int, int]]] = {}
        self.by_kinds: dict[frozenset[str], list[int]] = {}

    def sequence(self) -> list[Step]:
        draw = self.draw
        for _ in range(1 + draw.below(4)):
            self.new_stream()
            self.new_event()
        for name in ("cuMemAlloc", "malloc", *(draw.one(self.allocators) for _ in range(3))):
            self.new_buffer(name)
        moves = [(self.read_something, 20), (self.hand_over, 4), (self.renew_buffer, draw.one((2, 2, 20)))]
        moves += [(self.renew_handle, 4), (self.capture, 6 * self.graphs), (self.replay, 30 * self.graphs)]
        rare = [move for move, thousandths in moves for _ in range(thousandths)]
        self.hand_over()
        while len(self.steps) < self.length:
            if (place := draw.below(1000)) < len(rare):
                rare[place]()
            else:
                self.add_work(self.draw_work(draw.one(self.work)))
        for number in self.rules.buffers:
            self.read_whole(number)
        return self.steps + self.rules.closing()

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

    def draw_work(self, name: str) -> Step | None:
        draw, call, buffers = self.draw, CALLS[name], self.rules.buffers
        if draw.chance(0.2):  # else work piles up on one stream
            self.stream = draw.one(self.streams)
        stream, unit = self.stream if "stream" in call.fields else 0, call.unit
        dst = self.buffer(call.dst)
        from_device = buffers[dst].kind in HOST and "rows" in call.fields
        src = self.buffer(DEVICE if from_device else call.src) if call.src else 0
        dst_room = buffers[dst].size
        src_room = buffers[src].size if src else dst_room
        room = min(dst_room, src_room) // unit // (2 if dst == src else 1)
        if not room:
            return None
        size, value = draw.size(room) * unit, draw.below(1 << 8 * unit) if call.kind != "copy" else 0
        dst_span = src_span = size
        more = {}
        if "rows" in call.fields:
            more = self.draw_rows(room, unit, "depth" in call.fields, bool(src))
            size = more.pop("size")
            shape = Step(name, size=size, **more)
            dst_span, src_span = span(shape, shape.dst_pitch), span(shape, shape.src_pitch)
        elif call.kind == "launch":
            more = {"block": draw.size(1024), "axis": draw.one((0, 0, 1, 2))}
        dst_at = draw.offset(dst_room - dst_span) & -unit
        src_at = draw.offset(src_room - src_span) if src else 0
        return Step(name, dst, dst_at, src, src_at, size, value, stream, **more)

    def draw_rows(self, room: int, unit: int, slices: bool, source: bool) -> dict[str, int]:
        draw = self.draw
        pitch = draw.size(max(1, room // draw.one((2, 8, 40))))
        width, lines = draw.size(pitch), min(room // pitch, MAX_ROWS if draw.chance(0.1) else 300)
        shape = {"size": width * unit, "rows": draw.size(lines), "dst_pitch": draw.one((width, pitch, pitch)) * unit}
        if source:
            shape["src_pitch"] = width + draw.offset(pitch - width)
        if slices:
            depth = draw.size(min(lines, 8))
            rows = draw.size(lines // depth)
            shape |= {"depth": depth, "rows": rows, "gap": draw.offset(lines // depth - rows)}
        return shape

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

    def read_something(self) -> None:
        self.read_whole(self.buffer(DEVICE | HOST))

    def read_whole(self, buffer: int) -> None:
        self.unread.pop(buffer, None)
        self.read(buffer, 0, self.rules.buffers[buffer].size)

    def hand_over(self) -> None:
        """Holds a writer back and uses its bytes elsewhere, so that ordering that is lost shows every time."""
        name = self.draw.one([name for name in self.work if "stream" in CALLS[name].fields] or ["stir"])
        if not (step := self.draw_work(name)):
            return
        self.add(Step("stall", stream=step.stream))
        if self.add(step):
            self.stream = self.draw.one(self.streams)
            if self.draw.chance(0.3):
                self.add(Step("stir", step.dst, step.dst_at, size=step.size, block=128, stream=self.stream))
            self.read(step.dst, step.dst_at, span(step, step.dst_pitch))

    def new_buffer(self, name: str) -> None:
        draw, number, call = self.draw, next(self.numbers), CALLS[name]
        size = self.largest  # of the first two, which stay: all that there is fits in them
        if len(self.rules.buffers) >= 2:
            size = draw.size(min(size, _MANAGED_SIZE) if call.memory == "managed" else size)
        rows = draw.size(min(size, 64)) if "rows" in call.fields else 1
        stream = self.stream if "stream" in call.fields else 0
        step = Step(name, number, size=size // rows, value=draw.one(call.flags or (0,)), stream=stream, rows=rows)
        self.add(step._replace(call="malloc") if call.kind == "lock" else step)
        if call.memory == "registered":
            self.add(Step(name, number))
        self.by_kinds.clear()
        first = Step("write", number, size=step.size * rows, value=draw.below(256))
        self.add(first if call.memory in HOST else first._replace(call="paint", block=256, stream=self.stream))

    def renew_buffer(self) -> None:
        number, memory = self.draw.one(list(self.rules.buffers.items())[2:])
        if number in self.unread and self.draw.chance(self.care):
            self.read_whole(number)
        queued = memory.kind == "pooled" and self.draw.chance(0.8)
        for step in [Step("cuMemFreeAsync", number, stream=self.stream)] if queued else self.rules.release(number):
            self.add(step)
        self.stream = self.draw.one(self.streams)
        self.new_buffer(self.draw.one(self.allocators))

    def new_stream(self) -> None:
        self.streams.append(next(self.numbers))
        self.add(Step("cuStreamCreate", stream=self.streams[-1], value=self.draw.one((0, 1, 1))))

    def new_event(self) -> None:
        self.events.append(next(self.numbers))
        self.add(Step("cuEventCreate", event=self.events[-1], value=self.draw.one((0, 0, 0, 1, 2, 2, 2, 3))))

    def renew_handle(self) -> None:
        """Destroys a stream or an event, whose work may be unfinished."""
        if self.draw.chance(0.5):
            self.add(Step("cuEventDestroy", event=self.events.pop(0)))
            self.new_event()
        else:
            self.add(Step("cuStreamDestroy", stream=self.streams.pop(1)))
            self.new_stream()
            self.stream = self.streams[-1]

    def capture(self) -> None:
        draw, number, streams = self.draw, next(self.numbers), self.streams
        origin = self.stream = draw.one(streams[1:])
        others = [stream for stream in streams[1:] if stream != origin and draw.chance(0.5)]
        self.streams = [origin, *others]
        self.add(Step("cuStreamBeginCapture", stream=origin, value=draw.below(3)))
        for stream in others:
            self.tie(origin, stream)
        if others and draw.chance(0.05):
            self.add(Step("stall", stream=draw.one(self.streams)))
        for _ in range(draw.size(12)):
            self.add(self.draw_work(draw.one([*(name for name in self.work if "Async" in name), "stir", "mix"])))
        for stream in others:  # not by tie(), whose second record could leave a stream unjoined
            self.add(Step("cuEventRecord", event=self.events[0], stream=stream))
            self.add(Step("cuStreamWaitEvent", stream=origin, event=self.events[0]))
        self.add(Step("cuStreamEndCapture", stream=origin, graph=number))
        self.streams = streams
        self.add(Step("cuGraphInstantiate", graph=number))
        if draw.chance(0.5):
            self.add(Step("cuGraphDestroy", graph=number))
        if len(self.rules.executables) > 2:
            self.add(Step("cuGraphExecDestroy", graph=next(iter(self.rules.executables))))
        self.replay()

    def replay(self) -> None:
        if self.rules.executables:
            self.add(Step("cuGraphLaunch", graph=self.draw.one(list(self.rules.executables)), stream=self.stream))
