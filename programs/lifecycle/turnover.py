"""Objects that are made and destroyed by the thousand. Each kind writes one word, and gives what destroys it."""

import mmap
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Gpu, Wrong
from gpuvet.oracles.data import Array
from gpuvet.programs.support.kinds import Block
from gpuvet.programs.support.pages import host_array

Destroy = Callable[[], object]


def _stream(gpu: Gpu, target: int, word: int, _: Any) -> Destroy:
    stream = gpu.cu.cuStreamCreate(word % 2)
    gpu.cu.cuMemsetD32Async(target, word, 1, stream)
    return partial(gpu.cu.cuStreamDestroy, stream)


def _event(gpu: Gpu, target: int, word: int, stream: Any) -> Destroy:
    event = gpu.cu.cuEventCreate(word % 4)
    gpu.cu.cuMemsetD32Async(target, word, 1, stream)
    gpu.cu.cuEventRecord(event, stream)
    return partial(gpu.cu.cuEventDestroy, event)


def _upload(gpu: Gpu, target: int, word: int, source: int) -> None:
    host_array(source, 1, np.uint32)[0] = word
    gpu.cu.cuMemcpyHtoD(target, source, 4)


def _pinned(gpu: Gpu, target: int, word: int, _: Any) -> Destroy:
    size = 4 + word % 1000
    if not (ptr := int(gpu.cu.cuMemHostAlloc(size, 0) if target % 8 else gpu.cu.cuMemAllocHost(size))):
        raise Wrong(f"allocating {size} bytes of pinned memory returned success and a null pointer")
    _upload(gpu, target, word, ptr)
    return partial(gpu.cu.cuMemFreeHost, ptr)


def _registered(gpu: Gpu, target: int, word: int, _: Any) -> Destroy:
    block = Block(gpu, "registered", mmap.PAGESIZE)
    _upload(gpu, target, word, block.ptr)
    return block.free


def _graph(gpu: Gpu, target: int, word: int, stream: Any) -> Destroy:
    gpu.cu.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    gpu.cu.cuMemsetD32Async(target, word, 1, stream)
    graph = gpu.cu.cuStreamEndCapture(stream)
    executable = gpu.cu.cuGraphInstantiate(graph, 0)
    gpu.cu.cuGraphDestroy(graph)
    gpu.cu.cuGraphLaunch(executable, stream)
    return partial(gpu.cu.cuGraphExecDestroy, executable)


_KINDS = {"stream": _stream, "event": _event, "pinned": _pinned, "registered": _registered, "graph": _graph}


def write_through(gpu: Gpu, kind: str, words: Array, live: int) -> Array:
    """Makes an object for each word, and destroys the oldest whenever more than `live` exist."""
    log, stream, waiting = gpu.alloc(words.size), gpu.stream(), deque[Destroy]()
    gpu.defer(lambda: [destroy() for destroy in waiting])
    gpu.sync()
    for index, word in enumerate(words.tolist()):
        waiting.append(_KINDS[kind](gpu, log.ptr + 4 * index, word, stream))
        if len(waiting) > live:
            waiting.popleft()()
    gpu.sync()
    return gpu.download(log)
