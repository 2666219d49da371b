"""Giving PTX to the driver's compiler, running it, and saying what was wrong."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import CallFailed, Data, Expected, Gpu, Skip, Wrong
from gpuvet.oracles.compiler.kernel import ENTRY, Kernel, build, mask
from gpuvet.oracles.compiler.routine import Routine
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.data import Array

_SHOWN = 12  # inputs
_LEVEL_0 = 1, [driver.CUjit_option.CU_JIT_OPTIMIZATION_LEVEL], [0]


def image(data: Data, ptx: str) -> bytes:
    """The worker turns the JIT's cache off. The seed keeps out one that it cannot reach, such as a server's."""
    return f"// seed {data.seed}\n{ptx}\0".encode()


def code(gpu: Gpu, data: Data, ptx: str, linked: bool, optimised: bool = True) -> bytes:
    """What to load. Linking is no subject here, so a driver that cannot do it is given the PTX."""
    source = image(data, ptx)
    if not linked:
        return source
    gpu.cu.cuCtxSetCurrent(gpu.context)  # this may be a new thread
    with suppress(CallFailed, Skip), ExitStack() as stack:
        link = gpu.cu.cuLinkCreate(*((0, [], []) if optimised else _LEVEL_0))
        stack.callback(gpu.cu.cuLinkDestroy, link)
        gpu.cu.cuLinkAddData(link, driver.CUjitInputType.CU_JIT_INPUT_PTX, source, len(source), b"routines", 0, [], [])
        address, size = gpu.cu.cuLinkComplete(link)
        if int(address) and size:
            return ctypes.string_at(int(address), size)
    return source


def launch(gpu: Gpu, code: bytes, inputs: Sequence[Array], outputs: int, threads: int, optimised: bool = True) -> Array:
    """Gives a row for each output, and leaves nothing behind."""
    module = gpu.cu.cuModuleLoadData(code) if optimised else gpu.cu.cuModuleLoadDataEx(code, *_LEVEL_0)
    slots = gpu.alloc((len(inputs) + outputs) * threads, np.uint64)
    if inputs:
        gpu.cu.cuMemcpyHtoD(slots, np.array(inputs), 8 * len(inputs) * threads)
    argument = np.array([slots.ptr], np.uint64)
    pointers, block = np.array([argument.ctypes.data], np.uint64), min(threads, BLOCK)
    function = gpu.cu.cuModuleGetFunction(module, ENTRY.encode())
    gpu.cu.cuLaunchKernel(function, threads // block, 1, 1, block, 1, 1, 0, 0, pointers, 0)
    found = gpu.download(slots[len(inputs) * threads :]).reshape(outputs, threads)
    gpu.free(slots)
    gpu.cu.cuModuleUnload(module)
    return found


def run(gpu: Gpu, code: bytes, kernel: Kernel, optimised: bool = True) -> Array:
    inputs = [one.bits for one in kernel.inputs]
    return kernel.settled(launch(gpu, code, inputs, len(kernel.outputs), kernel.threads, optimised))


def differences(kernel: Kernel, found: Array) -> Iterator[str]:
    """The first thread of each wrong output."""
    for output, want, got in zip(kernel.outputs, kernel.expected(), found, strict=True):
        for thread in np.flatnonzero(want != got)[:1]:
            given = [f"{one.name} = {one.bits[thread]:#x}" for one in kernel.inputs]
            where = f"with {', '.join(given)}" if 0 < len(given) <= _SHOWN else f"in thread {thread}"
            yield f"{output.name} is {got[thread]:#x}, not {want[thread]:#x}, {where}"


def witness(gpu: Gpu, data: Data, routine: Routine, threads: int) -> tuple[Expected, Array] | None:
    """Runs one routine alone, and gives its first wrong value as it lies in the download."""
    alone = build([routine], threads)
    slots = launch(gpu, image(data, alone.ptx), [one.bits for one in alone.inputs], len(alone.outputs), threads)
    for row, thread in np.argwhere(alone.settled(slots) != alone.expected())[:1]:
        name = alone.outputs[row].name
        want, got = (side[row, thread : thread + 1].view(np.uint8) for side in (alone.expected(), slots))
        size = mask(name).bit_length() // 8
        return Expected(name, want[:size]), got[:size]
    return None


def wrong(summary: str, details: Sequence[str], shown_by: Callable[[], Any] | None = None) -> Wrong:
    error = Wrong(summary)
    error.details, error.witness = tuple(details), shown_by
    return error
