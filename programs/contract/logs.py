"""What the driver tells of errors: their names, its log, and the settings for core dumps, which are only read.

Which calls are logged is not promised. NVIDIA's driver logs every refusal, and these checks rely on that.
"""

import ctypes
import os
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.contract import logs as oracle
from gpuvet.programs.support.relations import ascending, same

# The codes of CUDA 11.8, as inclusive ranges. A driver may not know later ones.
_CODES = "0-5 8-8 34-34 46-46 100-102 200-202 205-224 300-304 400-401 500-500 600-600 700-705 708-720 800-812 900-912"
_LOG_BYTES = 25_600
_SETTINGS = ("ENABLE_ON_EXCEPTION", "TRIGGER_HOST", "LIGHTWEIGHT", "ENABLE_USER_TRIGGER", "FILE", "PIPE")
_SETTING_NUMBERS = {name: number for number, name in enumerate((*_SETTINGS, "GENERATION_FLAGS"), 1)}

_heard: list[tuple[int, bytes]] = []  # each message, after its callback's own number
_hear = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(
    lambda number, level, message, length: _heard.append((number, ctypes.string_at(message, length)))
)


@program(oracle=oracle.error_names, needs=["libcuda"], covers=["cuGetErrorName", "cuGetErrorString"])
def error_names(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Every code has the name that cuda.h gives it and a description, and a number that is no code is refused."""
    ranges = [[int(end) for end in part.split("-")] for part in _CODES.split()]
    for code in map(driver.CUresult, chain([999], *(range(first, last + 1) for first, last in ranges))):
        same(f"the name of {int(code)}", gpu.cu.cuGetErrorName(code), "in cuda.h it", code.name.encode())
        ascending(1, (f"the length of {code.name}'s description", len(gpu.cu.cuGetErrorString(code))))
    for number in oracle.UNKNOWN_CODES:
        yield gpu.via("dlsym").code.cuGetErrorName(number)
        yield gpu.via("dlsym").code.cuGetErrorString(number)


@program(oracle=oracle.descriptions_as_on_nvidia, needs=["libcuda"])
def descriptions_as_on_nvidia(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Common errors are described in NVIDIA's words. cuda.h promises none, but programs search messages for them."""
    for name in oracle.DESCRIPTIONS:
        yield gpu.cu.cuGetErrorString(getattr(driver.CUresult, name)).decode(errors="replace").replace(" ", "_")


def _listen(gpu: Gpu, number: int) -> Callable[[], None]:
    """Registers a callback, and gives what unregisters it. The bindings ask for these under too old a version."""
    cu = gpu.via("dlsym").cu
    handles = [cu.cuLogsRegisterCallback(ctypes.cast(_hear, ctypes.c_void_p).value, number)]

    def stop() -> None:
        if handles:
            cu.cuLogsUnregisterCallback(handles.pop())

    gpu.defer(stop)
    return stop


def _provoke(gpu: Gpu, times: int = 1) -> list[tuple[int, bytes]]:
    """What the callbacks hear of calls that are refused."""
    _heard.clear()
    for _ in range(times):
        gpu.code.cuMemAlloc(0)
        gpu.code.cuDeviceGet(-1)
    return _heard[:]


@program(oracle=oracle.callbacks, covers=["cuLogsRegisterCallback", "cuLogsUnregisterCallback"])
def callbacks(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each callback hears of a refused call, with its own 64-bit value, until it is unregistered."""
    names = {data.key(name): name for name in ("first", "second")}
    stops = [_listen(gpu, number) for number in names]
    for stopped in range(len(stops) + 1):
        for stop in stops[:stopped]:
            stop()
        yield "+".join(sorted({names.get(number, hex(number)) for number, message in _provoke(gpu) if message}))


@program(
    oracle=oracle.dump,
    cases={"to": ["memory", "file"]},
    covers=lambda case: ["cuLogsCurrent", f"cuLogsDumpTo{case['to'].title()}"],
)
def dump(gpu: Gpu, data: Data, to: str) -> Iterator[Any]:
    """A dump holds, a line each, just what a callback heard since the iterator, and moves that on."""
    cu, folder = gpu.via("dlsym").cu, tempfile.TemporaryDirectory()
    gpu.defer(folder.cleanup)
    _listen(gpu, 1)
    _provoke(gpu)
    iterator = cu.cuLogsCurrent(0)

    def read() -> bytes:
        nonlocal iterator
        if to == "file":
            (path := Path(folder.name) / "log").write_bytes(b"")
            iterator = cu.cuLogsDumpToFile(iterator, os.fsencode(path) + b"\0", 0)
            return path.read_bytes()
        buffer = np.zeros(2 * _LOG_BYTES, np.uint8)
        iterator, size = cu.cuLogsDumpToMemory(iterator, buffer, _LOG_BYTES, 0)
        text = buffer.tobytes().partition(b"\0")[0]
        same("the size of the dump", size, "the length of its text", len(text))
        return text

    yield len(read())
    for times in (1, 3):
        messages, lines = [message for _, message in _provoke(gpu, times)], read().splitlines()
        ascending(1, ("the number of messages heard", len(messages)))
        yield abs(len(lines) - len(messages)) + sum(
            not line.endswith(end) for line, end in zip(lines, messages, strict=False)
        )
    yield len(read())


@program(oracle=oracle.short_buffer)
def short_buffer(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A buffer too short for one message is refused, and one too short for all is not overrun."""
    door, overrun = gpu.via("dlsym"), False
    iterator = door.cu.cuLogsCurrent(0)
    _provoke(gpu, 10)
    for size in range(400, 700, 7):  # so that some end just where a message does
        beyond = (buffer := poisoned(2 * _LOG_BYTES))[size:].copy()
        door.cu.cuLogsDumpToMemory(iterator, buffer, size, 0)
        overrun |= not np.array_equal(buffer[size:], beyond)
    yield "written" if overrun else "untouched"
    yield door.code.cuLogsDumpToMemory(iterator, buffer, 4, 0)


@program(
    oracle=oracle.coredump,
    cases={"call": ["cuCoredumpGetAttribute", "cuCoredumpGetAttributeGlobal"], "settings": ["dump", "trigger"]},
    needs=["coredump_flags"],
    covers=lambda case: [case["call"]] if case["settings"] == "dump" else [],
)
def coredump(gpu: Gpu, data: Data, call: str, settings: str) -> Iterator[Any]:
    """Each setting tells its size, and gives a value of its type that is the process's own."""
    cu, sizing = gpu.via("dlsym").cu, gpu.via("dlsym", null=["value"])
    for name, size in (oracle.TRIGGER_SIZES if settings == "trigger" else oracle.COREDUMP_SIZES).items():
        status, (_, told) = sizing.attempt(call, _SETTING_NUMBERS[name], 0)
        yield told if status == "CUDA_SUCCESS" else status
        if status != "CUDA_SUCCESS":
            continue
        value = getattr(cu, call)(_SETTING_NUMBERS[name], size)[0]
        same(name, value, "for the process it", cu.cuCoredumpGetAttributeGlobal(_SETTING_NUMBERS[name], size)[0])
        if size == 1:
            ascending((name, value), 1)
