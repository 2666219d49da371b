"""Each copy, fill and launch, crossed with the memory on each side, the route, the kind of stream and the wait."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from gpuvet import CallFailed, Data, Gpu, Wrong, program
from gpuvet.oracles.contract import crossings as oracle
from gpuvet.oracles.contract.crossing_factors import CALLED_BACK, GROUPS, HOST_REACH, Crossing, direction
from gpuvet.oracles.contract.crossings import BODY, HALF, SIZE, STRIPE, Plan, Seen, Starts
from gpuvet.oracles.copies.plans import difference
from gpuvet.oracles.data import Array
from gpuvet.oracles.mismatch import HOST_POISON
from gpuvet.programs.contract.crossing_work import Work
from gpuvet.programs.support.kinds import Block
from gpuvet.programs.support.lanes import NO_TIMING, PINNED, Lane, delay, waiter

_LATER_WAITS = ("stream", "event", "stream_query", "context")
_FOLLOWERS = {"other_stream": "non_blocking", "legacy_stream": "null", "blocking_stream": "blocking"}
_CALLS_AHEAD = 7  # that a stall outlasts: all from the stall to the first reading
_SLOW_CALLS_AHEAD = 500
_NOTHING = np.zeros(0, np.uint8)
_UNSEEN = Seen(np.full(BODY, HOST_POISON, np.uint8), _NOTHING, _NOTHING, _NOTHING, _NOTHING)

Readings = Iterator[tuple[str, Array]]  # fields of Seen. Each holds only until the next is asked for


def _copied(readings: Readings) -> dict[str, Array]:
    return {name: array.copy() for name, array in readings}


def _needs(params: Mapping[str, Any]) -> list[str]:
    return [*PINNED, "host_register", *sorted(GROUPS[params["uses"]])]


@program(oracle=oracle.crossed, cases={"uses": GROUPS, "cover": ["triples"]}, needs=_needs)
@program(oracle=oracle.crossed, cases={"uses": GROUPS, "cover": ["all"]}, needs=_needs, level="full", timeout=3600)
def run(gpu: Gpu, data: Data, uses: str, cover: str, only: tuple[int, str] | None = None) -> Iterator[Any]:
    """After the wait the data is all there, nothing else has changed, and no later wait brings back what the host
    has overwritten."""
    plan = oracle.plan(data, uses, cover)
    if only:  # one reading of one crossing, for `gpuvet diagnose`, under which every call is slow
        with ExitStack() as undo:
            steps = Bench(gpu, plan, _SLOW_CALLS_AHEAD).cross(only[0], plan.crossings[only[0]], undo)
            yield next(array for name, array in steps if name == only[1])
        return
    bench, found, failures, refusal = Bench(gpu, plan, _CALLS_AHEAD), [], dict[int, str](), None
    narrower = None
    for index, crossing in enumerate(plan.crossings):
        try:
            with ExitStack() as undo:
                seen = _UNSEEN._replace(**_copied(bench.cross(index, crossing, undo)))
        except CallFailed as error:
            failures[index], refusal = str(error), refusal or error
            if gpu.code.cuCtxSynchronize() != "CUDA_SUCCESS":
                break  # the context is lost
            continue
        found.append(oracle.checksums(crossing, seen))
        if found[-1] != plan.checksums[index]:
            model = plan.model(index)
            if not narrower and crossing.wait not in CALLED_BACK:
                readings = zip(Seen._fields, model, seen, strict=True)
                narrower = {"only": (index, next(name for name, a, b in readings if not np.array_equal(a, b)))}
            parts = zip(oracle.MEANINGS, oracle.parts(crossing, model), oracle.parts(crossing, seen), strict=True)
            failures[index] = next(f"{why} ({difference(a, b)})" for why, a, b in parts if not np.array_equal(a, b))
    if failures:
        summary = oracle.blame(plan.crossings[: index + 1], failures)
        if refusal:
            raise CallFailed(summary, refusal.call, refusal.status)
        wrong = Wrong(summary)
        wrong.narrower = narrower
        raise wrong
    yield np.array(found, np.uint32)


class End:
    """The source or the destination. Where the host can, it reads and writes in place, at once and with no call."""

    def __init__(self, block: Block, noise: Array, device_noise: int, landings: Array) -> None:
        self._block, self._noise, self._device_noise, self._landings = block, noise, device_noise, landings
        self.in_place = block.kind in HOST_REACH
        self.host = block.host() if self.in_place else _NOTHING

    def write(self, lane: Lane, start: int, first: int, end: int, queued: bool = False) -> None:
        """Bytes `first` to `end` take those of the noise that begins at `start`."""
        if self.in_place and not queued:
            self.host[first:end] = self._noise[start + first : start + end]
        else:
            copy = lane.gpu.cu.cuMemcpyDtoHAsync if self._block.on_host else lane.gpu.cu.cuMemcpyDtoDAsync
            copy(self._block.ptr + first, self._device_noise + start + first, end - first, lane.handle)

    def read(self, lane: Lane, end: int, last: bool = False) -> Array:
        """The array may be filled only when the lane has been waited for."""
        if self.in_place:
            return self.host[:end]
        landing = self._landings[int(last), :end]
        landing[:] = HOST_POISON
        lane.gpu.cu.cuMemcpyDtoHAsync(landing, self._block.ptr, end, lane.handle)
        return landing


class Bench:
    """Runs one crossing after another. Its pairs have the destination's part first, and then the source's."""

    def __init__(self, gpu: Gpu, plan: Plan, calls_ahead: int) -> None:
        self._gpu, self._work, self._calls_ahead = gpu, Work(gpu, plan), calls_ahead
        self._noise, self._device_noise = plan.noise, gpu.upload(plan.noise)
        self._landings = gpu.pinned((2, 2, SIZE), np.uint8)
        self._aside, self._word = gpu.pinned((2, STRIPE), np.uint8)
        self._reader, self._bystander, self._event = Lane(gpu), Lane(gpu), gpu.event(NO_TIMING)
        self._end, self._waiter = functools.cache(self._new_end), functools.cache(self._new_waiter)
        self._stall = functools.cache(self._new_stall)
        self._when_called: Callable[[], object]
        gpu.sync()

    def cross(self, index: int, crossing: Crossing, undo: ExitStack) -> Readings:
        # Everything slow comes first, so that the work is still pending when the wait begins.
        lane, at, follower = self._work.lane(crossing.stream), oracle.starts(index), _FOLLOWERS.get(crossing.wait)
        reader = self._work.lane(follower, "follower") if follower else self._reader
        start, wait = self._work.prepare(crossing, undo), self._waiter(lane, crossing.wait)
        kinds = crossing.destination, crossing.source
        ends = [self._end(kind, place) for place, kind in enumerate(kinds) if kind != "none"]
        called_back: dict[str, Array] = {}

        def read_and_overwrite(in_place: bool) -> Readings:
            """The second half of the result is left, to show if it follows the source."""
            for place, end in enumerate(ends):
                if end.in_place == in_place:
                    yield Seen._fields[place], end.read(reader, BODY)
                    end.write(reader, at.overwritten[place], 0, (HALF, BODY)[place])

        self._when_called = lambda: called_back.update(_copied(read_and_overwrite(in_place=True)))
        self._lead_in(crossing, lane, ends, at)
        start()
        if ends[0].in_place:
            ends[0].write(lane, at.initial[0], 0, STRIPE)
        wait()
        if not follower and crossing.wait not in CALLED_BACK:
            yield from read_and_overwrite(in_place=True)
        landings = list(read_and_overwrite(in_place=False))
        reader.sync()
        if follower:
            yield from read_and_overwrite(in_place=True)
        yield from landings

        for later in _LATER_WAITS:
            self._waiter(lane, later)()
        last = [end.read(self._reader, (SIZE, BODY)[place], last=True) for place, end in enumerate(ends)]
        self._reader.sync()
        yield from zip(Seen._fields[2:], last, strict=False)
        yield from (("bystander", self._aside), *called_back.items())

    def _lead_in(self, crossing: Crossing, lane: Lane, ends: list[End], at: Starts) -> None:
        """Stalls the stream, and has what the operation starts from arrive behind the stall. Another ends later."""
        # A driver may read pageable memory, or copy from host to host, during the call.
        fed = crossing.destination if crossing.source == "none" else crossing.source
        late = fed != "pageable" and direction(crossing.source, crossing.destination) != "host_to_host"
        # The host writes each end up to here, and the stream writes the rest.
        splits = [0 if not end.in_place else HALF if late and end is ends[-1] else BODY for end in ends]
        for end, start, split in zip(ends, at.initial, splits, strict=False):
            end.host[:split] = self._noise[start : start + split]
        ends[0].host[:STRIPE] = HOST_POISON

        self._stall(self._bystander, self._calls_ahead * 3 // 2)()
        ends[0].write(self._bystander, at.bystander - BODY, BODY, SIZE, queued=crossing.destination != "pageable")
        self._bystander.cu.cuMemcpyDtoHAsync(
            self._aside, self._device_noise.ptr + at.bystander, STRIPE, self._bystander.stream
        )

        self._stall(lane, self._calls_ahead)()
        for end, start, split in zip(ends, at.initial, splits, strict=False):
            if split < BODY:
                end.write(lane, start, split, BODY, queued=True)

    def _new_end(self, kind: str, place: int) -> End:
        return End(self._work.block(kind, place), self._noise, self._device_noise.ptr, self._landings[place])

    def _new_stall(self, lane: Lane, calls: int) -> Callable[[], object]:
        """Gpu.stall() takes ten times as long."""
        kernel = self._gpu.kernels.gpuvet_stall
        self._gpu.defer(id, arguments := kernel.arguments(delay(self._gpu, calls)))  # keeps them alive
        shape = (kernel.handle, 1, 1, 1, 1, 1, 1, 0, lane.handle)
        return self._gpu.door.prepare("cuLaunchKernel", *shape, arguments.address, 0)

    def _new_waiter(self, lane: Lane, wait: str) -> Callable[[], object]:
        match wait:
            case "host_function" | "callback":
                queue, finish = lane.caller(wait, lambda _: self._when_called()), waiter(lane, "stream")
                return lambda: (queue(0), finish())
            case "synchronous_copy":
                return self._gpu.door.prepare("cuMemcpyDtoH", self._word, self._device_noise, 4)
            case "legacy_event" | "legacy_event_query":
                return waiter(self._work.lane("null"), wait.removeprefix("legacy_"))
            case "other_stream":
                return functools.partial(self._work.lane(_FOLLOWERS[wait], "follower").follow, lane, self._event)
            case "legacy_stream" | "blocking_stream":  # only work on it is sure to come after the other stream's
                stream = self._work.lane(_FOLLOWERS[wait], "follower").stream
                return self._gpu.door.prepare("cuMemcpyDtoHAsync", self._word, self._device_noise, 4, stream)
            case "return":
                return lambda: None
        return waiter(lane, wait)
