"""Makes a sequence's calls, and no others: it adds no wait, no poison and no cleaning up."""

import ctypes
import struct
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Gpu
from gpuvet.guest_runner.api.door import error_name
from gpuvet.guest_runner.buffers import host_array
from gpuvet.guest_runner.errors import CallFailed, Wrong
from gpuvet.guest_runner.linux import keep_freed_memory
from gpuvet.oracles.fuzz.model import pattern
from gpuvet.oracles.fuzz.steps import CALLS, HOST, SHARED, TABLE, Call, Step, description, grid
from gpuvet.programs.support import pages

POLL_SECONDS = 100
_NOT_READY = int(driver.CUresult.CUDA_ERROR_NOT_READY)
_MEMORY_TYPES = {True: driver.CUmemorytype.CU_MEMORYTYPE_HOST, False: driver.CUmemorytype.CU_MEMORYTYPE_DEVICE}
_DYNAMIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_PARAMETERS = struct.Struct("QQII")


class Executor:
    def __init__(self, gpu: Gpu) -> None:
        keep_freed_memory()  # for the checks and the model: the driver gets no address from the heap
        self._gpu = gpu
        self._call = gpu.door.enter  # naming a call by its step, not its arguments, halves its cost
        self._kernels = gpu.kernels.by_name
        self._label = ""
        self._pointers = {0: 0}
        self._made: dict[int, Step] = {}
        self._streams: dict[int, Any] = {0: driver.CUstream(0)}
        self._events: dict[int, Any] = {}
        self._graphs: dict[int, Any] = {}
        self._executables: dict[int, Any] = {}
        # One block for every launch, as in a C program: the driver must have copied it when the call returns.
        self._parameters = np.zeros(_PARAMETERS.size + TABLE, np.uint8)
        self._table = (ctypes.c_void_p * 5)(*(self._parameters.ctypes.data + at for at in (0, 8, 16, 20, 24)))

    def run(self, steps: Sequence[Step]) -> Iterator[Any]:
        """Yields what each check sees, and then the number of steps."""
        names = {step.call for step in steps}
        if "stage" in names:
            self._cu("cuFuncSetAttribute", self._kernels["stage"].handle, _DYNAMIC_SHARED, SHARED)
        if "stall" in names:
            _ = self._gpu.call_seconds  # measured by the first stall, which a capture would not allow
        methods = {name: getattr(self, "_" + call.kind) for name, call in CALLS.items()}
        for number, step in enumerate(steps, 1):
            self._label = f"#{number}"
            if (seen := methods[step.call](step, CALLS[step.call])) is not None:
                yield seen
        yield len(steps)

    def _cu(self, name: str, *args: Any) -> Any:
        return self._call(name, args, name + self._label)[1]

    def _queued(self, step: Step, call: Call, *args: Any) -> Any:
        """The call, with its stream if it takes one."""
        if "stream" in call.fields:
            args = (*args, self._streams[step.stream])
        return self._call(step.call, args, step.call + self._label)[1]

    def _repeat(self, step: Step, call: Call) -> None:
        """The sequence comes unrolled."""

    def _allocate(self, step: Step, call: Call) -> None:
        if step.call == "malloc":
            pointer = pages.new(step.size)  # so that an address comes back with other pages behind it
        elif step.call == "cuMemAllocPitch":
            pointer, pitch = self._cu(step.call, step.size, step.rows, 4)
            if pitch < step.size:
                raise Wrong(f"{step.call}{self._label} gave a pitch of {pitch} for rows of {step.size} bytes")
        else:
            pointer = self._queued(step, call, step.size, *([step.value] if call.flags else []))[0]
        if not int(pointer or 0):
            raise Wrong(f"{step.call}{self._label} returned success and a null pointer")
        self._pointers[step.dst], self._made[step.dst] = int(pointer), step

    def _lock(self, step: Step, call: Call) -> None:
        more = (self._made[step.dst].size, 0) if call.memory == "registered" else ()
        self._cu(step.call, self._pointers[step.dst], *more)

    def _free(self, step: Step, call: Call) -> None:
        if step.call == "free":
            pages.drop(self._pointers.pop(step.dst), self._made[step.dst].size)
        else:
            self._queued(step, call, self._pointers.pop(step.dst))

    def _write(self, step: Step, call: Call) -> None:
        host_array(self._pointers[step.dst] + step.dst_at, step.size)[:] = pattern(step.value, step.size)

    def _check(self, step: Step, call: Call) -> bytes:
        return ctypes.string_at(self._pointers[step.src] + step.src_at, step.size)

    def _copy(self, step: Step, call: Call) -> None:
        dst, src = self._pointers[step.dst], self._pointers[step.src]
        if "rows" not in call.fields:
            self._queued(step, call, dst + step.dst_at, src + step.src_at, step.size)
            return
        copy = driver.CUDA_MEMCPY3D() if "depth" in call.fields else driver.CUDA_MEMCPY2D()
        to_host, from_host = (CALLS[self._made[number].call].memory in HOST for number in (step.dst, step.src))
        copy.dstMemoryType, copy.srcMemoryType = _MEMORY_TYPES[to_host], _MEMORY_TYPES[from_host]
        bases = {"dstHost": dst, "dstDevice": dst, "srcHost": src, "srcDevice": src}
        for member, value in description(step, (to_host, from_host)).items():
            setattr(copy, member, bases.get(member, 0) + value)
        self._queued(step, call, copy)

    def _fill(self, step: Step, call: Call) -> None:
        dst, count = self._pointers[step.dst] + step.dst_at, step.size // call.unit
        if "rows" in call.fields:
            self._queued(step, call, dst, step.dst_pitch, step.value, count, step.rows)
        else:
            self._queued(step, call, dst, step.value, count)

    def _launch(self, step: Step, call: Call) -> None:
        dst, src = self._pointers[step.dst] + step.dst_at, self._pointers[step.src] + step.src_at
        _PARAMETERS.pack_into(self._parameters.data, 0, dst, src, step.size, step.value)
        if step.call == "spell":
            self._parameters[_PARAMETERS.size :] = pattern(step.value, TABLE)
        shape = (self._kernels[step.call].handle, *grid(step), step.block, 1, 1, SHARED * (step.call == "stage"))
        args = (*shape, self._streams[step.stream], ctypes.addressof(self._table), 0)
        text = f"cuLaunchKernel<{step.call}>{self._label}"
        if not step.thread:
            self._call("cuLaunchKernel", args, text)
            return
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._cu, "cuCtxSetCurrent", self._gpu.context).result()
            thread.submit(self._call, "cuLaunchKernel", args, text).result()

    def _stall(self, step: Step, call: Call) -> None:
        self._gpu.stall(self._streams[step.stream])

    def _handles(self, step: Step, call: Call) -> tuple[dict[int, Any], int]:
        return (self._events, step.event) if "event" in call.fields else (self._streams, step.stream)

    def _create(self, step: Step, call: Call) -> None:
        handles, number = self._handles(step, call)
        handles[number] = self._cu(step.call, step.value)[0]

    def _destroy(self, step: Step, call: Call) -> None:
        handles, number = self._handles(step, call)
        self._cu(step.call, handles.pop(number))

    def _record(self, step: Step, call: Call) -> None:
        self._queued(step, call, self._events[step.event])

    def _follow(self, step: Step, call: Call) -> None:
        self._cu(step.call, self._streams[step.stream], self._events[step.event], 0)

    def _wait(self, step: Step, call: Call) -> None:
        handles, number = self._handles(step, call)
        args = (handles[number],) if call.fields else ()
        if "Query" not in step.call:
            self._cu(step.call, *args)
            return
        deadline = time.monotonic() + POLL_SECONDS
        while (status := self._gpu.door.call(step.call, args, self._label)[0]) == _NOT_READY:
            if time.monotonic() > deadline:
                break
        if status:
            raise CallFailed(f"{step.call}{self._label} returned {error_name(status)} ({status})")

    def _begin(self, step: Step, call: Call) -> None:
        self._cu(step.call, self._streams[step.stream], driver.CUstreamCaptureMode(step.value))

    def _end(self, step: Step, call: Call) -> None:
        self._graphs[step.graph] = self._queued(step, call)[0]

    def _instantiate(self, step: Step, call: Call) -> None:
        self._executables[step.graph] = self._cu(step.call, self._graphs[step.graph], 0)[0]

    def _replay(self, step: Step, call: Call) -> None:
        self._queued(step, call, self._executables[step.graph])

    def _discard(self, step: Step, call: Call) -> None:
        self._cu(step.call, (self._graphs if step.call == "cuGraphDestroy" else self._executables).pop(step.graph))
