"""Calls on streams and events."""

import ctypes
import time
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cuda

from ..status import Refused, lacks, require
from ..streams import Stream, Work
from .device import DeviceCalls, driver_calls

DISABLE_TIMING, INTERPROCESS = 2, 4


@dataclass(eq=False)
class Event:
    owner: object
    flags: int
    record: list[Work]  # the latest one, if any
    stamp: list[float]  # filled in when that record runs
    polled: object = None


@driver_calls
class StreamCalls(DeviceCalls):
    def _stream(self, handle: Any) -> Stream:
        number = int(handle or 0)
        if number == cuda.CU_STREAM_PER_THREAD:
            raise lacks("the per-thread default stream")
        return self._context().legacy if number in (0, cuda.CU_STREAM_LEGACY) else self._get(number, Stream)

    def _poll(self, asker: Stream | Event, awaited: list[Work]) -> None:
        """The first query after new work is too early. The second runs the work, so that polling ends."""
        newest = max((work.serial for work in awaited if not work.done), default=None)
        if newest is not None and asker.polled != newest:
            asker.polled = newest
            raise Refused("NOT_READY")
        self._queue.finish(awaited)

    def cuStreamCreate(self, flags: Any) -> Any:
        require(int(flags) in (0, 1))
        stream = Stream(self._context(), 0, non_blocking=int(flags) == 1)
        stream.number = self._keep(stream)
        return cuda.CUstream(stream.number)

    def cuStreamDestroy(self, handle: Any) -> None:
        del self._objects[self._get(handle, Stream).number]

    def cuStreamQuery(self, handle: Any) -> None:
        stream = self._stream(handle)
        self._poll(stream, self._queue.ahead_of(stream))

    def cuStreamSynchronize(self, handle: Any) -> None:
        self._queue.finish(self._queue.ahead_of(self._stream(handle)))

    def cuStreamWaitEvent(self, handle: Any, event: Any, flags: Any) -> None:
        require(int(flags) == 0)
        self._queue.submit(self._stream(handle), "a wait", None, self._get(event, Event).record)

    def cuLaunchHostFunc(self, handle: Any, function: Any, data: Any) -> None:
        require(int(function or 0))
        callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(function))
        self._queue.submit(self._stream(handle), "a host function", lambda _: callback(int(data or 0)))

    def cuEventCreate(self, flags: Any) -> Any:
        require(int(flags) < 8)
        if int(flags) & INTERPROCESS:
            require(int(flags) & DISABLE_TIMING)
            raise lacks("interprocess events")
        return cuda.CUevent(self._keep(Event(self._context(), int(flags), [], [])))

    def cuEventDestroy(self, handle: Any) -> None:
        self._get(handle, Event)
        del self._objects[int(handle)]

    def cuEventRecord(self, handle: Any, stream_handle: Any) -> None:
        event, stream = self._get(handle, Event), self._stream(stream_handle)
        require(event.owner is stream.owner, "INVALID_HANDLE")
        stamp = event.stamp = []
        event.record = [self._queue.submit(stream, "an event", lambda _: stamp.append(time.perf_counter()))]

    def cuEventQuery(self, handle: Any) -> None:
        event = self._get(handle, Event)
        self._poll(event, event.record)

    def cuEventSynchronize(self, handle: Any) -> None:
        self._queue.finish(self._get(handle, Event).record)

    def cuEventElapsedTime(self, start_handle: Any, end_handle: Any) -> float:
        start, end = self._get(start_handle, Event), self._get(end_handle, Event)
        require(start.record and end.record and not (start.flags | end.flags) & DISABLE_TIMING, "INVALID_HANDLE")
        self._poll(end, start.record + end.record)
        return (end.stamp[0] - start.stamp[0]) * 1000
