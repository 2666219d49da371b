"""Sequences from a seed. Each draws its own mix of calls, kinds of memory and sizes."""

import itertools
from collections.abc import Collection

from gpuvet.oracles.fuzz.builder import Builder
from gpuvet.oracles.fuzz.choices import Choices
from gpuvet.oracles.fuzz.rules import MAX_ROWS
from gpuvet.oracles.fuzz.steps import CALLS, DEVICE, HOST, WORK, Step, span

_WORK = [name for name, call in CALLS.items() if call.kind in WORK] + ["stir", "mix", "write"]
# The largest buffer, and the steps: large sequences are short, so that they take about as long as the others.
_SCALES = [(300, 2500)] * 3 + [(5000, 2500)] * 6 + [(150_000, 400)] * 2 + [(2_500_000, 60)] * 2
_CROWD = 300  # small buffers, alive at once


def generate(seed: int, features: Collection[str], scale: tuple[int, int] | None = None) -> list[Step]:
    """A sequence that ends by checking every buffer and releasing all that it made."""
    return _Generator(Choices(seed), features, scale).sequence()


class _Generator(Builder):
    def __init__(self, draw: Choices, features: Collection[str], scale: tuple[int, int] | None) -> None:
        super().__init__(draw)
        self.numbers = itertools.count(1)
        self.largest, self.length = scale or draw.one(_SCALES)
        offered = [name for name, call in CALLS.items() if not call.needs or call.needs in features]
        self.allocators = draw.some([name for name in offered if CALLS[name].memory and CALLS[name].kind != "free"])
        self.work = draw.some(_WORK)
        self.graphs = "graphs" in features and draw.chance(0.5)

    def sequence(self) -> list[Step]:
        draw = self.draw
        for _ in range(1 + draw.below(4)):
            self.new_stream()
            self.new_event()
        for name in ("cuMemAlloc", "malloc", *(draw.one(self.allocators) for _ in range(3))):
            self.new_buffer(name)
        moves = [(self.read_something, 20), (self.hand_over, 3), (self.renew_buffer, draw.one((1, 1, 1, 20)))]
        moves += [(self.renew_handle, 2), (self.capture, 6 * self.graphs), (self.replay, 60 * self.graphs)]
        moves += [(self.burst, 3 * (self.length > 1000))]
        rare = [move for move, thousandths in moves for _ in range(thousandths)]
        self.hand_over()
        if self.largest <= 5000 and self.length > 1000 and draw.chance(0.05):
            for _ in range(_CROWD):
                self.new_buffer("cuMemAlloc")
        while len(self.steps) < self.length:
            if (place := draw.below(1000)) < len(rare):
                rare[place]()
            else:
                self.add_work(self.draw_work(draw.one(self.work)))
        for number in self.rules.buffers:
            self.read_whole(number)
        return self.steps + self.rules.closing()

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
        tall = room > MAX_ROWS * 4 and draw.chance(0.25)
        pitch = draw.size(4 if tall else max(1, room // draw.one((2, 8, 40))))
        width, lines = draw.size(pitch), min(room // pitch, MAX_ROWS if tall else 300)
        shape = {"size": width * unit, "rows": draw.size(lines), "dst_pitch": draw.one((width, pitch, pitch)) * unit}
        if source:
            shape["src_pitch"] = width + draw.offset(pitch - width)
        if slices:
            depth = draw.size(min(lines, 8))
            rows = draw.size(lines // depth)
            shape |= {"depth": depth, "rows": rows, "gap": draw.offset(lines // depth - rows)}
        return shape

    def read_something(self) -> None:
        self.read_whole(self.buffer(DEVICE | HOST))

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

    def burst(self) -> None:
        """Fills a queue, and runs up the driver's counters. No launch hides the one before, so none needs a read."""
        if step := self.draw_work("stir"):
            turn = [step._replace(size=min(step.size, 256), value=self.draw.below(256)) for _ in range(3)]
            if self.add(turn[-1]):  # the rules need see no more: the rest follow on its stream, on the same bytes
                self.steps += turn * self.draw.size(300)
            self.unread.setdefault(step.dst, []).append((step.dst_at, step.dst_at + 1))

    def new_buffer(self, name: str) -> None:
        draw, number, call = self.draw, next(self.numbers), CALLS[name]
        size = self.largest  # of the first two, which stay: all that there is fits in them
        if len(self.rules.buffers) >= 2:
            size = size if size > 1 << 20 and draw.chance(0.6) else draw.size(size)
        rows = draw.size(min(size, 64)) if "rows" in call.fields else 1
        if rows > 1 and size >= 1024:  # rows with no padding, so that the last is used too
            rows = min(rows, size // 512)
            size = (size // rows & -512) * rows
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
        self.add(self.draw_work("stir"))  # so that no replay is just like the one before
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
            number, graph = self.draw.one(list(self.rules.executables.items()))
            if self.add(Step("cuGraphLaunch", graph=number, stream=self.stream)):
                for buffer, start, end, writes in graph.touches:
                    if writes:
                        self.unread.setdefault(buffer, []).append((start, end))
