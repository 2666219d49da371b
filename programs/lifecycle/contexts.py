"""The context stack, a second context, the churn of contexts and of what they hold, and threads."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.data import Array
from gpuvet.oracles.lifecycle import contexts as oracle
from gpuvet.oracles.lifecycle.contexts import THREAD_ROUNDS, THREAD_WORDS, N
from gpuvet.programs.lifecycle.turnover import write_through
from gpuvet.programs.support.faulting import provoke
from gpuvet.programs.support.lanes import PINNED, Lane, pinned_copy, waiter
from gpuvet.programs.support.leaks import leak, no_leak
from gpuvet.programs.support.work import create_context, get, put, stepped

_OWNER = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
_LEFT_BEHIND = 32 << 20
_ODD_PARTS = [(1003, 4 * N - 1003), (0, 1003)]


def _current(gpu: Gpu) -> int:
    return int(gpu.cu.cuCtxGetCurrent())


def _in_threads(context: Any, gpu: Gpu, *jobs: Callable[[], Any]) -> list[Any]:
    """Runs each job in a new thread, all at once, with `context` current if there is one."""
    start = threading.Barrier(len(jobs))

    def run(job: Callable[[], Any]) -> Any:
        start.wait()
        if context:
            gpu.cu.cuCtxSetCurrent(context)
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


@program(oracle=oracle.stack, cases={"depth": [0, 300]}, covers=["cuCtxPushCurrent", "cuCtxPopCurrent"])
def stack(gpu: Gpu, data: Data, depth: int) -> Iterator[Any]:
    """Each push takes one pop; with an empty stack calls are refused, and the context loses nothing."""
    x, step = gpu.upload(data.bits("x", N)), gpu.kernels.step
    for _ in range(depth):
        gpu.cu.cuCtxPushCurrent(gpu.context)
    yield sum(int(gpu.cu.cuCtxPopCurrent()) == int(gpu.context) for _ in range(depth + 1))
    yield _current(gpu)
    yield gpu.code.cuMemAlloc(4096)
    yield gpu.code.cuCtxSynchronize()
    yield gpu.code.cuStreamCreate(0)
    yield gpu.code.cuCtxPopCurrent()
    gpu.cu.cuCtxPushCurrent(gpu.context)
    step.cover(N)(x, x, 1, N)
    yield gpu.download(x)


@program(oracle=oracle.retained, cases={"times": [1, 4100]})
def retained(gpu: Gpu, data: Data, times: int) -> Iterator[Any]:
    """The primary context outlives as many releases as there were retains after the first."""
    x, step, device = gpu.upload(data.bits("x", N)), gpu.kernels.step, gpu.device
    yield sum(int(gpu.cu.cuDevicePrimaryCtxRetain(device)) == int(gpu.context) for _ in range(times))
    for _ in range(times):
        gpu.cu.cuDevicePrimaryCtxRelease(device)
    step.cover(N)(x, x, 1, N)
    yield gpu.download(x)


@program(
    oracle=oracle.two_contexts,
    needs=["libcuda", "second_context", "unified_addressing"],
    covers=["cuCtxCreate", "cuCtxDestroy"],
)
def two_contexts(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Two contexts on one device keep their own memory and streams; copies and events cross between them in order."""
    cu, first = gpu.cu, gpu.context
    ours, our_stream, our_kernels = gpu.alloc(N), gpu.stream(), gpu.kernels
    gpu.sync()
    second = create_context(gpu, int(driver.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC))
    yield _current(gpu) == int(second) != int(first)
    yield cu.cuCtxGetFlags() & int(driver.CUctx_flags.CU_CTX_SCHED_MASK)
    theirs, their_stream, done = put(gpu, data.bits("x", N)), cu.cuStreamCreate(1), cu.cuEventCreate(0)
    kernels = gpu.load()
    yield [int(cu.cuPointerGetAttribute(_OWNER, address)) for address in (ours, theirs)] == [int(first), int(second)]
    yield [int(cu.cuStreamGetCtx(stream)) for stream in (our_stream, their_stream)] == [int(first), int(second)]

    # Contexts take turns on the device, so a stall must outlast a time slice to expose a lost wait.
    stall = 10_000_000
    kernels.gpuvet_stall.grid(1, 1)(stall)
    kernels.step.cover(N)(theirs, theirs, 1, N)
    cu.cuCtxPushCurrent(first)
    for start, nbytes in _ODD_PARTS:
        cu.cuMemcpyPeer(ours.ptr + start, first, theirs + start, second, nbytes)
    yield gpu.download(ours)
    cu.cuCtxPushCurrent(second)
    kernels.gpuvet_stall.grid(1, 1, stream=their_stream)(stall)
    kernels.step.cover(N, stream=their_stream)(theirs, theirs, 2, N)
    cu.cuEventRecord(done, their_stream)
    popped = [int(cu.cuCtxPopCurrent())]
    cu.cuStreamWaitEvent(our_stream, done, 0)
    for start, nbytes in _ODD_PARTS:
        cu.cuMemcpyPeerAsync(ours.ptr + start, first, theirs + start, second, nbytes, our_stream)
    cu.cuStreamSynchronize(our_stream)
    yield gpu.download(ours)
    yield [*popped, int(cu.cuCtxPopCurrent()), _current(gpu)] == [int(second), int(first), int(second)]

    kernels.gpuvet_stall.grid(1, 1)(stall)
    cu.cuCtxDestroy(second)
    yield _current(gpu) == int(first)
    our_kernels.step.cover(N)(ours, ours, 3, N)
    yield gpu.download(ours)


@program(oracle=oracle.churn, cases={"rounds": [2]}, needs=["second_context"])
@program(oracle=oracle.churn, cases={"rounds": [70]}, needs=["second_context"], level="full", timeout=600)
def churn(gpu: Gpu, data: Data, rounds: int) -> Iterator[Any]:
    """Each new context works, and destroying it frees all that was left in it."""
    gpu.require_memory(_LEFT_BEHIND)
    milliseconds, losses = [], 0

    def cycle(key: int = 0) -> tuple[Array, int]:
        start = time.perf_counter()
        context = create_context(gpu)
        milliseconds.append(1000 * (time.perf_counter() - start))
        gpu.cu.cuMemAlloc(_LEFT_BEHIND)
        address = stepped(gpu, data.bits("x", N), key)
        result = get(gpu, address)
        gpu.cu.cuCtxDestroy(context)
        return result, address

    for turn in range(rounds):
        free = gpu.cu.cuMemGetInfo()[0]
        result, address = cycle(turn)
        losses += gpu.cu.cuMemGetInfo()[0] < free
        yield result
        yield gpu.code.cuMemFree(address)
    gpu.metric("context_create", milliseconds, "ms")  # the primary context was the warm-up
    # Contexts are dear, so only rounds that lose memory earn the many more that tell a leak from a neighbour.
    yield leak(gpu, cycle) if losses > rounds // 2 else no_leak(gpu)


@program(oracle=oracle.turnover, cases={"kind": ["stream"], "made": [1100], "live": [4]}, needs=["libcuda"])
@program(oracle=oracle.turnover, cases={"kind": ["pinned"], "made": [1100], "live": [270]})
@program(oracle=oracle.turnover, cases={"kind": ["registered"], "made": [130], "live": [70]}, needs=["host_register"])
@program(oracle=oracle.turnover, cases={"kind": ["graph"], "made": [300], "live": [70]}, needs=["graphs"])
@program(oracle=oracle.turnover, cases={"kind": ["event"], "made": [5100], "live": [4200]}, level="full")
def turnover(gpu: Gpu, data: Data, kind: str, made: int, live: int) -> Iterator[Any]:
    """Streams, host buffers, graphs and events come and go by the hundred, and each one works."""
    yield write_through(gpu, kind, data.bits("words", made), live)


@program(oracle=oracle.new_thread)
def new_thread(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The current context belongs to the thread: a new one has none, and cannot change ours."""
    yield _in_threads(None, gpu, partial(_current, gpu))[0]
    yield _in_threads(None, gpu, partial(gpu.code.cuMemAlloc, 4096))[0]
    _in_threads(gpu.context, gpu, partial(gpu.cu.cuCtxSetCurrent, 0))
    yield _current(gpu) == int(gpu.context)


@program(oracle=oracle.relay)
def relay(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A stream's order holds when each step comes from a new thread, which ends with its work in flight."""
    step, result = gpu.kernels.step, gpu.pinned(N)
    x, stream = _in_threads(gpu.context, gpu, partial(gpu.upload, data.bits("x", N)), gpu.stream)
    gpu.sync()
    for job in (
        partial(gpu.stall, stream, calls=200),
        *(partial(step.cover(N, stream=stream), x, x, key, N) for key in range(3)),
        partial(gpu.cu.cuMemcpyDtoHAsync, result, x, x.nbytes, stream),
        partial(gpu.cu.cuStreamSynchronize, stream),
    ):
        _in_threads(gpu.context, gpu, job)
    yield result


@program(oracle=oracle.crowd, cases={"threads": [8], "stream": ["own", "legacy"]})
@program(oracle=oracle.crowd, cases={"threads": [8], "stream": ["per_thread"]}, needs=["libcuda"])
@program(oracle=oracle.crowd, cases={"threads": [100], "stream": ["own"]}, level="full")
def crowd(gpu: Gpu, data: Data, threads: int, stream: str) -> Iterator[Any]:
    """Threads allocate, copy, launch and free at once, and each gets its own answer."""
    cu, step, nbytes = gpu.cu, gpu.kernels.step, 4 * THREAD_WORDS
    values = gpu.pinned((threads, THREAD_WORDS))
    values[:] = data.bits("x", values.shape)
    default = driver.CUstream(driver.CU_STREAM_PER_THREAD if stream == "per_thread" else 0)

    def chain(index: int) -> Array:
        queue, x = cu.cuStreamCreate(1) if stream == "own" else default, cu.cuMemAlloc(nbytes)
        for key in range(index, index + THREAD_ROUNDS, 2):
            cu.cuMemcpyHtoDAsync(x, values[index], nbytes, queue)
            step.cover(THREAD_WORDS, stream=queue)(x, x, key, THREAD_WORDS)
            step.cover(THREAD_WORDS, stream=queue)(x, x, key + 1, THREAD_WORDS)
            cu.cuMemcpyDtoHAsync(values[index], x, nbytes, queue)
        cu.cuStreamSynchronize(queue)
        result = values[index].copy()
        cu.cuMemFree(x)
        if stream == "own":
            cu.cuStreamDestroy(queue)
        return result

    yield from _in_threads(gpu.context, gpu, *(partial(chain, index) for index in range(threads)))


@program(oracle=oracle.patient, cases={"ms": [110]}, needs=[*PINNED, "libcuda"])
@program(oracle=oracle.patient, cases={"ms": [1200]}, needs=[*PINNED, "libcuda"], level="full")
def patient(gpu: Gpu, data: Data, ms: int) -> Iterator[Any]:
    """No wait gives up on a long kernel; each has a thread of its own, so that one kernel serves them all."""
    lane, x, other = Lane(gpu, "blocking"), pinned_copy(gpu, data.bits("x", THREAD_WORDS)), gpu.alloc(1)
    waits = [partial(gpu.download, other) if wait == "download" else waiter(lane, wait) for wait in oracle.LONG_WAITS]

    def after(wait: Callable[[], object]) -> Array:
        wait()
        return x.copy()

    gpu.kernels.gpuvet_stall.grid(1, 1, stream=lane.stream)(ms * 1_000_000)
    gpu.kernels.step.cover(x.size, stream=lane.stream)(x, x, 1, x.size)
    yield from _in_threads(gpu.context, gpu, *(partial(after, wait) for wait in waits))


@program(oracle=oracle.fault, cases={"kind": ["assert"], "seen_by": ["cuStreamQuery"]}, faults=True)
def fault(gpu: Gpu, data: Data, kind: str, seen_by: str) -> Iterator[Any]:
    """One thread's fault is every thread's."""
    codes = _in_threads(gpu.context, gpu, lambda: list(provoke(gpu, kind, seen_by)))[0]
    yield from codes
    yield gpu.code.cuCtxSynchronize() == codes[1]
