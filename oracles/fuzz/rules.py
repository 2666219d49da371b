"""What makes a sequence a correct, race-free program. Where CUDA's promise is in doubt, the rules assume none."""

from dataclasses import dataclass, field

from gpuvet.oracles.fuzz.order import Invalid, Order, Touch
from gpuvet.oracles.fuzz.steps import CALLS, HOST, MAX_SIZE, Form, Step, grid, span

MAX_MEMORY = 256 << 20
MAX_MANAGED = 16 << 20
MAX_ROWS = 1 << 17
MAX_STAGED = 16  # blocks, each of which costs an emulator all of its shared memory


@dataclass(eq=False)
class Memory:
    kind: str
    size: int


@dataclass
class Graph:
    origin: int
    order: Order = field(default_factory=Order)  # within the graph
    touches: list[Touch] = field(default_factory=list)
    uses: dict[int, Memory] = field(default_factory=dict)


def require(holds: object, why: str) -> None:
    if not holds:
        raise Invalid(why)


class Rules:
    """Follows a sequence. A step that it refuses changes nothing."""

    def __init__(self) -> None:
        self.buffers: dict[int, Memory] = {}
        self.events: set[int] = set()
        self.graphs: dict[int, Graph] = {}
        self.executables: dict[int, Graph] = {}
        self.order = Order()
        self.capture: Graph | None = None
        self._marks = ["repeat", "end", ""]
        self._methods = {name: getattr(self, "_" + call.kind) for name, call in CALLS.items()}

    def apply(self, step: Step) -> None:
        call = CALLS[step.call]
        if call.flags and step.value not in call.flags:
            raise Invalid(f"value must be one of {call.flags}")
        if step.stream not in self.order.streams and step.call != "cuStreamCreate":
            raise Invalid(f"there is no stream {step.stream}")
        if self.capture and call.kind not in ("copy", "fill", "launch", "stall", "record", "follow", "end"):
            raise Invalid("it cannot be done during a capture")
        self._methods[step.call](step, call)

    def closing(self) -> list[Step]:
        """The steps that would release everything, outside a capture."""
        steps = [Step("cuCtxSynchronize")]
        steps += [Step("cuGraphExecDestroy", graph=number) for number in self.executables]
        steps += [Step("cuGraphDestroy", graph=number) for number in self.graphs]
        steps += [step for number in self.buffers for step in self.release(number)]
        steps += [Step("cuEventDestroy", event=number) for number in sorted(self.events)]
        return steps + [Step("cuStreamDestroy", stream=number) for number in self.order.streams if number]

    def release(self, buffer: int) -> list[Step]:
        names = {"pageable": ["free"], "registered": ["cuMemHostUnregister", "free"], "pinned": ["cuMemFreeHost"]}
        return [Step(name, buffer) for name in names.get(self.buffers[buffer].kind, ["cuMemFree"])]

    def _memory(self, number: int, kinds: frozenset[str]) -> Memory:
        memory = self.buffers.get(number)
        if not memory:
            raise Invalid(f"there is no buffer {number}")
        if memory.kind not in kinds:
            raise Invalid(f"buffer {number} is {memory.kind} memory")
        return memory

    def _touches(self, step: Step, call: Form) -> list[Touch]:
        touches = []
        require(step.size > 0 and 0 < step.rows * step.depth <= MAX_ROWS, "its size is zero, or it has too many rows")
        for kinds, number, at, pitch, writes in (
            (call.dst, step.dst, step.dst_at, step.dst_pitch, True),
            (call.src, step.src, step.src_at, step.src_pitch, False),
        ):
            if kinds:
                end = at + step.size
                if "rows" in call.fields:
                    require(step.size <= pitch <= MAX_SIZE and step.gap <= MAX_ROWS, "its rows do not fit their pitch")
                    end = at + span(step, pitch)
                if end > self._memory(number, kinds).size:
                    raise Invalid(f"it runs past the end of buffer {number}")
                touches.append((number, at, end, writes))
        if step.dst == step.src and len(touches) == 2:
            require(touches[0][2] <= step.src_at or touches[1][2] <= step.dst_at, "its two sides overlap")
        return touches

    def _queue(self, stream: int, touches: list[Touch]) -> None:
        graph = self.capture
        order = graph.order if graph else self.order
        if graph:
            require(stream and stream in order.streams, "its stream is not in the capture")
            used = {number: self.buffers[number] for number, *_ in touches}
            require(all(memory.kind != "pageable" for memory in used.values()), "a capture takes no pageable memory")
        order.require_ordered(touches, stream)
        order.submit(stream, touches)
        if graph:
            graph.touches += touches
            graph.uses |= used

    def _repeat(self, step: Step, call: Form) -> None:
        require(step.call == self._marks[0], "a sequence may have one `repeat`, and then one `end`")
        require(step.value or step.call == "end", "its value must be above 0")
        del self._marks[0]

    def _allocate(self, step: Step, call: Form) -> None:
        size = step.size * step.rows
        require(step.dst and step.dst not in self.buffers, "dst must be a new buffer's number")
        require(0 < size <= MAX_SIZE and step.rows <= 4096, f"a buffer has 1 to {MAX_SIZE} bytes, in up to 4096 rows")
        require(size + sum(m.size for m in self.buffers.values()) <= MAX_MEMORY, "it takes too much memory in all")
        if call.memory == "managed":
            managed = sum(memory.size for memory in self.buffers.values() if memory.kind == "managed")
            require(size + managed <= MAX_MANAGED, "it takes too much managed memory in all")
        if call.memory == "pooled":
            self._queue(step.stream, [(step.dst, 0, size, True)])
        self.buffers[step.dst] = Memory(call.memory, size)

    def _lock(self, step: Step, call: Form) -> None:
        memory = self._memory(step.dst, call.dst)
        self.order.require_ordered([(step.dst, 0, memory.size, True)], None)
        self.buffers[step.dst] = Memory(call.memory, memory.size)  # a new one, which no graph knows

    def _free(self, step: Step, call: Form) -> None:
        whole = [(step.dst, 0, self._memory(step.dst, call.dst).size, True)]
        queued = "stream" in call.fields
        self.order.require_ordered(whole, step.stream if queued else None)
        if queued:
            self.order.submit(step.stream)
        del self.buffers[step.dst]

    def _write(self, step: Step, call: Form) -> None:
        require(step.value < 256, "value must be below 256")
        self.order.require_ordered(self._touches(step, call), None)

    _check = _write

    def _copy(self, step: Step, call: Form) -> None:
        touches = self._touches(step, call)
        dst, src = self.buffers[step.dst].kind, self.buffers[step.src].kind
        if step.call in ("cuMemcpy2D", "cuMemcpy2DAsync"):
            require(dst in HOST or src in HOST, "within the device, this call may refuse a pitch")
        if dst in HOST and src in HOST:  # the driver may do it during the call, or in the stream's order
            require(step.call in ("cuMemcpy", "cuMemcpyAsync") and not self.capture, "it copies from host to host")
            self.order.require_ordered(touches, None)
        elif not self.capture and "pageable" in (dst, src):  # and so for its part in pageable memory
            self.order.require_ordered(touches[:1] if dst == "pageable" else touches[1:], None)
        blocks = "stream" not in call.fields and "managed" not in (dst, src) and (dst in HOST) != (src in HOST)
        if blocks and src in HOST:  # it returns when the source has been read, maybe before the data has arrived
            require(not self.capture, "it cannot be done during a capture")
            self.order.require_ordered(touches, 0)
            self.order.submit(0, touches[:1])
        else:
            self._queue(step.stream, touches)
            if blocks and dst in HOST:
                self.order.wait(self.order.streams[0])

    def _fill(self, step: Step, call: Form) -> None:
        require(not (step.dst_at | step.size | step.dst_pitch) % call.unit, "it is not aligned to its elements")
        require(step.value < 1 << 8 * call.unit, "its value does not fit an element")
        self._queue(step.stream, self._touches(step, call))

    def _launch(self, step: Step, call: Form) -> None:
        require(0 < step.block <= 1024 and step.axis < 3 and step.value < 256, "block, axis or value is out of range")
        require(not step.axis or grid(step)[step.axis] < 1 << 16, "its grid is too long for that axis")
        require(step.call != "stage" or step.size <= MAX_STAGED * step.block, "it has too many blocks")
        require(step.thread <= (0 if self.capture else 1), "thread must be 0, or outside a capture 1")
        self._queue(step.stream, self._touches(step, call))

    def _stall(self, step: Step, call: Form) -> None:
        self._queue(step.stream, [])

    def _create(self, step: Step, call: Form) -> None:
        if "event" in call.fields:
            require(step.event and step.event not in self.events, "event must be a new event's number")
            self.events.add(step.event)
        else:
            require(step.stream not in self.order.streams, "stream must be a new stream's number")
            self.order.streams[step.stream] = 0
            if not step.value:
                self.order.blocking.add(step.stream)

    def _destroy(self, step: Step, call: Form) -> None:
        if "event" in call.fields:
            require(step.event in self.events, "there is no such event")
            self.events.remove(step.event)
            self.order.events.pop(step.event, None)
        else:
            require(step.stream, "the default stream cannot be destroyed")
            del self.order.streams[step.stream]
            self.order.blocking.discard(step.stream)

    def _record(self, step: Step, call: Form) -> None:
        require(step.event in self.events, "there is no such event")
        order = self.order
        if self.capture:
            order = self.capture.order
            require(step.stream and step.stream in order.streams, "its stream is not in the capture")
            self.order.events.pop(step.event, None)  # of no use outside, until it is recorded again
        order.events[step.event] = order.submit(step.stream)

    def _follow(self, step: Step, call: Form) -> None:
        order = self.capture.order if self.capture else self.order
        require(step.event in order.events, "its event has not been recorded")
        if self.capture:
            require(step.stream, "the default stream cannot join a capture")
            order.streams.setdefault(step.stream, 0)
        order.submit(step.stream, also_after=order.events[step.event])

    def _wait(self, step: Step, call: Form) -> None:
        if "event" in call.fields:
            require(step.event in self.order.events, "its event has not been recorded")
            self.order.wait(self.order.events[step.event])
        elif "stream" in call.fields:
            self.order.wait(self.order.streams[step.stream])
        else:
            self.order.wait_for_all()

    def _begin(self, step: Step, call: Form) -> None:
        require(step.stream, "the default stream cannot be captured")
        self.capture = Graph(step.stream)
        self.capture.order.streams[step.stream] = 0

    def _end(self, step: Step, call: Form) -> None:
        graph = self.capture
        if not graph or graph.origin != step.stream:
            raise Invalid("no capture began on its stream")
        require(step.graph and step.graph not in self.graphs, "graph must be a new graph's number")
        clocks = graph.order.streams
        require(all(not clock & ~clocks[step.stream] for clock in clocks.values()), "a stream has not joined back")
        self.graphs[step.graph], self.capture = graph, None

    def _usable(self, graph: Graph | None) -> Graph:
        if not graph:
            raise Invalid("there is no such graph")
        for number, memory in graph.uses.items():
            require(self.buffers.get(number) is memory, "its graph's memory is gone")
        return graph

    def _instantiate(self, step: Step, call: Form) -> None:
        require(step.graph not in self.executables, "its graph has been instantiated")
        self.executables[step.graph] = self._usable(self.graphs.get(step.graph))

    def _replay(self, step: Step, call: Form) -> None:
        self._queue(step.stream, self._usable(self.executables.get(step.graph)).touches)

    def _discard(self, step: Step, call: Form) -> None:
        kept = self.graphs if step.call == "cuGraphDestroy" else self.executables
        require(kept.pop(step.graph, None), "there is no such graph")
