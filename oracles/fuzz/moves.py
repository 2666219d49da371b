"""What every style of sequence is made of: drawn work, new buffers and handles, and graphs."""

import itertools
from collections.abc import Collection

from gpuvet.oracles.fuzz.builder import Builder
from gpuvet.oracles.fuzz.choices import Choices
from gpuvet.oracles.fuzz.rules import MAX_ROWS, MAX_STAGED
from gpuvet.oracles.fuzz.steps import CALLS, DEVICE, HOST, WORK, Step, span

_MOST_THREADS = 200_000  # in a launch: enough for a long grid, and an emulator runs every one


class Moves(Builder):
    def __init__(self, draw: Choices, features: Collection[str], largest: int) -> None:
        super().__init__(draw)
        self.numbers = itertools.count(1)
        self.features, self.largest = features, largest
        offered = {name: call for name, call in CALLS.items() if not call.needs or call.needs in features}
        self.allocators = [name for name, call in offered.items() if call.memory and call.memory != "pageable"]
        self.allocators.append("malloc")
        self.work = [name for name, call in offered.items() if call.kind in WORK]

    def draw_work(self, name: str, large: bool = False) -> Step | None:
        """If `large`, it is near the most that fits, in bytes, rows or blocks."""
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
        room = min(room, _MOST_THREADS) if call.kind == "launch" else room
        size, value = draw.size(room, large) * unit, draw.value(unit) if call.kind != "copy" else 0
        dst_span = src_span = size
        more = {}
        if "rows" in call.fields:
            more = self.draw_rows(room, unit, "depth" in call.fields, bool(src), large)
            size = more.pop("size")
            shape = Step(name, size=size, **more)
            dst_span, src_span = span(shape, shape.dst_pitch), span(shape, shape.src_pitch)
        elif call.kind == "launch":
            block = draw.size(2 if large and draw.chance(0.5) else 1024)
            if name == "stage":
                dst_span = size = min(size, MAX_STAGED * block)
            more = {"block": block, "axis": draw.one((0, 0, 1, 2)) if size <= block * 65535 else 0}
            more["thread"] = int(not self.rules.capture and draw.chance(0.02))
        dst_at = draw.offset(dst_room - dst_span) & -unit
        src_at = draw.offset(src_room - src_span) if src else 0
        return Step(name, dst, dst_at, src, src_at, size, value, stream, **more)

    def draw_rows(self, room: int, unit: int, slices: bool, source: bool, large: bool) -> dict[str, int]:
        draw = self.draw
        tall = room > MAX_ROWS * 4 and draw.chance(0.6)
        pitch = draw.size(4 if tall else max(1, room // draw.one((2, 8, 40))))
        width, lines = draw.size(pitch), min(room // pitch, MAX_ROWS if tall else 300)
        rows = draw.size(lines, large)
        shape = {"size": width * unit, "rows": rows, "dst_pitch": draw.one((width, pitch, pitch)) * unit}
        if source:
            shape["src_pitch"] = width + draw.offset(pitch - width)
        if slices:
            depth = draw.size(min(lines, 8))
            rows = draw.size(lines // depth, large)
            shape |= {"depth": depth, "rows": rows, "gap": draw.offset(lines // depth - rows)}
        return shape

    def read_something(self) -> None:
        self.read_whole(self.buffer(DEVICE | HOST))

    def hand_over(self) -> None:
        name = self.draw.one([name for name in self.work if "stream" in CALLS[name].fields] or ["stir"])
        if step := self.draw_work(name):
            self.hold_back(step)

    def hold_back(self, step: Step) -> None:
        """Stalls a writer and uses its bytes before and after, so that ordering that is lost shows every time."""
        touch = Step("stir", step.dst, step.dst_at, size=min(step.size, 256), block=128, stream=step.stream)
        self.add(touch)  # takes the waits that it needs now: after the stall, they would outlast it
        self.add(Step("stall", stream=step.stream))
        self.add(touch)
        if self.add(step):
            self.stream = self.draw.one(self.streams)
            if self.draw.chance(0.3):
                self.add(touch._replace(stream=self.stream))
            end = min(step.dst_at + span(step, step.dst_pitch) + 64, self.rules.buffers[step.dst].size)
            start = max(0, step.dst_at - 64)
            self.read(step.dst, start, end - start)

    def new_buffer(self, name: str, size: int = 0) -> int:
        draw, number, call = self.draw, next(self.numbers), CALLS[name]
        size = size or draw.size(self.largest)
        rows = draw.size(min(size, 64)) if "rows" in call.fields else 1
        if rows > 1 and size >= 1024:  # rows with no padding, so that the last is used too
            rows = min(rows, size // 512)
            size = (size // rows & -512) * rows
        stream = self.stream if "stream" in call.fields else 0
        step = Step(name, number, size=size // rows, value=draw.one(call.flags or (0,)), stream=stream, rows=rows)
        if self.add(step._replace(call="malloc") if call.kind == "lock" else step):
            if call.memory == "registered":
                self.add(Step(name, number))
            self.by_kinds.clear()
            self.repaint(number)
        return number

    def repaint(self, number: int) -> None:
        """Gives a buffer bytes that no other has, so that work on it which is lost or misplaced shows."""
        memory = self.rules.buffers[number]
        write = Step("write", number, size=memory.size, value=self.draw.below(256))
        paint = write._replace(call="paint", block=256, stream=self.stream)
        if memory.kind in HOST:
            self.add(write)
        elif memory.size <= _MOST_THREADS:
            self.add(paint)
        else:
            staging = next(iter(self.rules.buffers))
            self.add(write._replace(dst=staging))
            self.add(Step("cuMemcpyHtoD", number, src=staging, size=memory.size))
            self.add(paint._replace(call="stir", dst_at=memory.size - 5000, size=5000))

    def renew_buffer(self) -> None:
        number, memory = self.draw.one(list(self.rules.buffers.items())[2:])
        if number in self.unread and self.draw.chance(self.care):
            self.read_whole(number)
        queued = memory.kind == "pooled" and self.draw.chance(0.8)
        for step in [Step("cuMemFreeAsync", number, stream=self.stream)] if queued else self.rules.release(number):
            self.add(step)
        self.stream = self.draw.one(self.streams)
        self.new_buffer(self.draw.one(self.allocators))

    def new_stream(self, flags: tuple[int, ...] = (0, 1, 1)) -> None:
        self.streams.append(next(self.numbers))
        self.add(Step("cuStreamCreate", stream=self.streams[-1], value=self.draw.one(flags)))

    def new_event(self, flags: tuple[int, ...] = (0, 0, 0, 1, 2, 2, 2, 3)) -> None:
        self.events.append(next(self.numbers))
        self.add(Step("cuEventCreate", event=self.events[-1], value=self.draw.one(flags)))

    def renew_handle(self) -> None:
        """Destroys a stream or an event, whose work may be unfinished."""
        if self.draw.chance(0.5):
            self.add(Step("cuEventDestroy", event=self.events.pop(0)))
            self.new_event()
        else:
            self.add(Step("cuStreamDestroy", stream=self.streams.pop(1)))
            self.new_stream()
            self.stream = self.streams[-1]

    def capture(self, most: int = 12) -> int:
        draw, number, streams = self.draw, next(self.numbers), self.streams
        origin = self.stream = draw.one(streams[1:])
        others = [stream for stream in streams[1:] if stream != origin and draw.chance(0.5)]
        self.streams = [origin, *others]
        self.add(Step("cuStreamBeginCapture", stream=origin, value=draw.below(3)))
        for stream in others:
            self.tie(origin, stream)
        if others and draw.chance(0.05):
            self.add(Step("stall", stream=draw.one(self.streams)))
        for _ in range(draw.size(most)):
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
        self.replay(number)
        return number

    def replay(self, number: int = 0, times: int = 1) -> None:
        if graphs := self.rules.executables:
            step = Step("cuGraphLaunch", graph=number or self.draw.one(list(graphs)), stream=self.stream)
            if self.add(step):  # the rules need see no more: the rest follow on its stream, on the same bytes
                self.steps += [step] * (times - 1)
                for buffer, start, end, writes in graphs[step.graph].touches:
                    if writes:
                        self.unread.setdefault(buffer, []).append((start, end))
