"""Giving PTX to the driver's compiler, running it, and saying what was wrong."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from cuda.bindings import driver

from gpuvet import CallFailed, Data, Gpu, Skip, Wrong
from gpuvet.oracles.compiler.kernel import ENTRY, Kernel
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.data import Array

_SHOWN = 12  # inputs


def image(data: Data, ptx: str) -> bytes:
    """The worker turns the JIT's cache off. The seed keeps out one that it cannot reach, such as a server's."""
    return f"// seed {data.seed}\n{ptx}\0".encode()


def compiling(gpu: Gpu, data: Data, sources: Sequence[str], jobs: int = 8) -> list[Callable[[], bytes]]:
    """For each source, a function that gives what to load. Loads compile one at a time, and links side by side."""
    images = [image(data, ptx) for ptx in sources]
    if (jobs := min(jobs, len(images), len(os.sched_getaffinity(0)))) == 1 or not _links(gpu):
        return [partial(bytes, each) for each in images]
    pool = ThreadPoolExecutor(jobs)
    linked = [pool.submit(_linked, gpu, each) for each in images]
    pool.shutdown(wait=False)
    return [future.result for future in linked]


def _links(gpu: Gpu) -> bool:
    """Linking is no subject here, so a driver that cannot is given PTX to load."""
    try:
        gpu.cu.cuLinkDestroy(gpu.cu.cuLinkCreate(0, [], []))
    except (CallFailed, Skip):
        return False
    return True


def _linked(gpu: Gpu, ptx: bytes) -> bytes:
    gpu.cu.cuCtxSetCurrent(gpu.context)
    link = gpu.cu.cuLinkCreate(0, [], [])
    try:
        gpu.cu.cuLinkAddData(link, driver.CUjitInputType.CU_JIT_INPUT_PTX, ptx, len(ptx), b"routines", 0, [], [])
        address, size = gpu.cu.cuLinkComplete(link)
        return ctypes.string_at(int(address), size) if int(address) and size else ptx
    except CallFailed:
        return ptx  # loading it will say whether the PTX was the reason
    finally:
        gpu.cu.cuLinkDestroy(link)


def launch(gpu: Gpu, code: bytes, inputs: Sequence[Array], outputs: int, threads: int, optimised: bool = True) -> Array:
    """Gives a row for each output, and leaves nothing behind."""
    if optimised:
        module = gpu.cu.cuModuleLoadData(code)
    else:
        module = gpu.cu.cuModuleLoadDataEx(code, 1, [driver.CUjit_option.CU_JIT_OPTIMIZATION_LEVEL], [0])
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


def wrong(summary: str, details: Sequence[str]) -> Wrong:
    error = Wrong(summary)
    error.details = tuple(details)
    return error
