"""Makes a sequence's calls, and no others: it adds no wait, no poison and no cleaning up."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Gpu, Wrong
from gpuvet.oracles.fuzz.model import pattern
from gpuvet.oracles.fuzz.steps import CALLS, HOST, SHARED, TABLE, Form, Step, grid, sides
from gpuvet.programs.support import pages
from gpuvet.programs.support.boxes import Side, copy_2d, copy_3d
from gpuvet.programs.support.pages import host_array
from gpuvet.programs.support.polling import poller

_POLL_SECONDS = 100
_DYNAMIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_PARAMETERS = struct.Struct("QQII")


class Executor:
    def __init__(self, gpu: Gpu, describe: bool = True) -> None:
        """Unless it is to `describe` calls, it records each by its name and step alone, which halves its cost."""
        pages.keep_freed_memory()  # for the checks and the model: the driver gets no address from the heap
        self._gpu = gpu
        self._entry, self._describe = gpu.door.entry, describe
        self._kernels = dict[str, Any]()
        self._number = 0  # of the step under way
        self._pointers = {0: 0}
        self._made: dict[int, Step] = {}
        self._streams: dict[int, Any] = {0: driver.CUstream(0)}
        self._events: dict[int, Any] = {}
        self._graphs: dict[int, Any] = {}
        self._executables: dict[int, Any] = {}
        # One block for every launch, as in a C program: the driver must have copied it when the call returns.
        block = np.zeros(_PARAMETERS.size + TABLE, np.uint8)
        self._parameters = block.data
        self._table = (ctypes.c_void_p * 5)(*(block.ctypes.data + at for at in (0, 8, 16, 20, 24)))

    def run(self, steps: Sequence[Step]) -> Iterator[Any]:
        """Yields what each check sees, and then the number of steps."""
        names = {step.call for step in steps}
        if any(CALLS[name].kind in ("launch", "stall") for name in names):  # a capture would not allow the load
            self._kernels = self._gpu.kernels.by_name
        if "stage" in names:
            self._cu("cuFuncSetAttribute", self._kernels["stage"].handle, _DYNAMIC_SHARED, SHARED)
        if "stall" in names:
            _ = self._gpu.call_seconds  # measured by the first stall, which a capture would not allow
        methods = {name: (getattr(self, "_" + call.kind), call) for name, call in CALLS.items()}
        mark = self._gpu.door.driver.ring.mark
        for number, step in enumerate(steps, 1):
            mark(number)
            self._number = number
            method, call = methods[step.call]
            if (seen := method(step, call)) is not None:
                yield seen
        mark(0)
        yield len(steps)

    def _call(self, name: str, args: tuple[Any, ...], title: str) -> Any:
        """Gives the status, and then the outputs."""
        entry = self._entry(name)
        return entry.enter(args, entry.describer.text(args) if self._describe else f"{title}(step {self._number})")

    def _cu(self, name: str, *args: Any) -> Any:
        return self._call(name, args, name)

    def _queued(self, step: Step, call: Form, *args: Any) -> Any:
        """The call, with its stream if it takes one."""
        if "stream" in call.fields:
            args += (self._streams[step.stream],)
        return self._call(step.call, args, step.call)

    def _repeat(self, step: Step, call: Form) -> None:
        """The sequence comes unrolled."""

    def _allocate(self, step: Step, call: Form) -> None:
        if step.call == "malloc":
            pointer = pages.new(step.size)  # so that an address comes back with other pages behind it
        elif step.call == "cuMemAllocPitch":
            _, pointer, pitch = self._cu(step.call, step.size, step.rows, 4)
            if pitch < step.size:
                raise Wrong(f"{step.call}(step {self._number}) gave a pitch of {pitch} for rows of {step.size} bytes")
        else:
            pointer = self._queued(step, call, step.size, *([step.value] if call.flags else []))[1]
        if not int(pointer or 0):
            raise Wrong(f"{step.call}(step {self._number}) returned success and a null pointer")
        self._pointers[step.dst], self._made[step.dst] = int(pointer), step

    def _lock(self, step: Step, call: Form) -> None:
        more = (self._made[step.dst].size, 0) if call.memory == "registered" else ()
        self._cu(step.call, self._pointers[step.dst], *more)

    def _free(self, step: Step, call: Form) -> None:
        if step.call == "free":
            pages.drop(self._pointers.pop(step.dst), self._made[step.dst].size)
        else:
            self._queued(step, call, self._pointers.pop(step.dst))

    def _write(self, step: Step, call: Form) -> None:
        host_array(self._pointers[step.dst] + step.dst_at, step.size)[:] = pattern(step.value, step.size)

    def _check(self, step: Step, call: Form) -> bytes:
        return ctypes.string_at(self._pointers[step.src] + step.src_at, step.size)

    def _copy(self, step: Step, call: Form) -> None:
        dst, src = self._pointers[step.dst], self._pointers[step.src]
        if "rows" not in call.fields:
            self._queued(step, call, dst + step.dst_at, src + step.src_at, step.size)
            return
        to, start = (
            Side("host" if CALLS[self._made[number].call].memory in HOST else "device", base + at, *rest)
            for number, base, (at, *rest) in zip((step.dst, step.src), (dst, src), sides(step), strict=True)
        )
        if "depth" in call.fields:
            self._queued(step, call, copy_3d(to, start, step.size, step.rows, step.depth))
        else:
            self._queued(step, call, copy_2d(to, start, step.size, step.rows))

    def _fill(self, step: Step, call: Form) -> None:
        dst, count = self._pointers[step.dst] + step.dst_at, step.size // call.unit
        if "rows" in call.fields:
            self._queued(step, call, dst, step.dst_pitch, step.value, count, step.rows)
        else:
            self._queued(step, call, dst, step.value, count)

    def _launch(self, step: Step, call: Form) -> None:
        dst, src = self._pointers[step.dst] + step.dst_at, self._pointers[step.src] + step.src_at
        _PARAMETERS.pack_into(self._parameters, 0, dst, src, step.size, step.value)
        if step.call == "spell":
            self._parameters[_PARAMETERS.size :] = pattern(step.value, TABLE).data
        (x, y, z), shared = grid(step), SHARED if step.call == "stage" else 0
        kernel, stream = self._kernels[step.call].handle, self._streams[step.stream]
        args = (kernel, x, y, z, step.block, 1, 1, shared, stream, ctypes.addressof(self._table), 0)
        title = f"cuLaunchKernel<{step.call}>"
        if step.thread:
            with ThreadPoolExecutor(1) as thread:
                launched = thread.submit(self._launch_from_here, args, title)
            launched.result()
        else:
            self._call("cuLaunchKernel", args, title)

    def _launch_from_here(self, args: tuple[Any, ...], title: str) -> None:
        self._cu("cuCtxSetCurrent", self._gpu.context)
        self._call("cuLaunchKernel", args, title)

    def _stall(self, step: Step, call: Form) -> None:
        self._gpu.stall(self._streams[step.stream])

    def _handles(self, step: Step, call: Form) -> tuple[dict[int, Any], int]:
        return (self._events, step.event) if "event" in call.fields else (self._streams, step.stream)

    def _create(self, step: Step, call: Form) -> None:
        handles, number = self._handles(step, call)
        handles[number] = self._cu(step.call, step.value)[1]

    def _destroy(self, step: Step, call: Form) -> None:
        handles, number = self._handles(step, call)
        self._cu(step.call, handles.pop(number))

    def _record(self, step: Step, call: Form) -> None:
        self._queued(step, call, self._events[step.event])

    def _follow(self, step: Step, call: Form) -> None:
        self._cu(step.call, self._streams[step.stream], self._events[step.event], 0)

    def _wait(self, step: Step, call: Form) -> None:
        handles, number = self._handles(step, call)
        args = (handles[number],) if call.fields else ()
        if "Query" in step.call:
            poller(self._gpu.door, step.call, *args, seconds=_POLL_SECONDS)()
        else:
            self._cu(step.call, *args)

    def _begin(self, step: Step, call: Form) -> None:
        self._cu(step.call, self._streams[step.stream], driver.CUstreamCaptureMode(step.value))

    def _end(self, step: Step, call: Form) -> None:
        self._graphs[step.graph] = self._queued(step, call)[1]

    def _instantiate(self, step: Step, call: Form) -> None:
        self._executables[step.graph] = self._cu(step.call, self._graphs[step.graph], 0)[1]

    def _replay(self, step: Step, call: Form) -> None:
        self._queued(step, call, self._executables[step.graph])

    def _discard(self, step: Step, call: Form) -> None:
        self._cu(step.call, (self._graphs if step.call == "cuGraphDestroy" else self._executables).pop(step.graph))
