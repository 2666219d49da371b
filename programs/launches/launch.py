"""Every way to launch a kernel, long unsynchronised chains, and each limit of a launch with one step past it."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Data, Gpu, Skip, Wrong, program
from gpuvet.oracles.launches import launch as oracle
from gpuvet.oracles.ordering.models import word
from gpuvet.oracles.results import verdict
from gpuvet.programs.support import entries
from gpuvet.programs.support.lanes import Lane, waiter

ONE = (1, 1, 1)
_REAL = ["libcuda"]
_CALLS = {"kernel": "cuLaunchKernel", "ex": "cuLaunchKernelEx", "cooperative": "cuLaunchCooperativeKernel"}
_DYNAMIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_STACK = driver.CUlimit.CU_LIMIT_STACK_SIZE
_MOST_LOCAL = 512 << 10  # bytes a thread, on every architecture


def _call(case: dict[str, str]) -> list[str]:
    return [_CALLS[case["entry"].partition("_")[0]]]


@program(oracle=oracle.entry_point, cases={"entry": oracle.ENTRIES}, needs=_REAL, covers=_call)
@program(oracle=oracle.entry_point, cases={"entry": oracle.COOPERATIVE_ENTRIES}, needs=["cooperative"], covers=_call)
def entry_point(gpu: Gpu, data: Data, entry: str) -> Iterator[Any]:
    """A launch gets its arguments, shape and shared memory, and runs once, in its place in its stream."""
    x = gpu.upload(data.bits("x", oracle.THREADS))
    gpu.sync()
    for kind in oracle.ENTRY_STREAMS:
        lane = Lane(gpu, kind)
        lane.late_step(x, 1, calls=20)
        entries.survey(lane, entry, data, x)
        lane.step(x, 2)
        lane.sync()
        yield gpu.download(x)


@program(oracle=oracle.chain, cases=[{"stream": "non_blocking", "launches": 300}, {"stream": "null", "launches": 4200}])
@program(oracle=oracle.chain, cases={"stream": ["non_blocking"], "launches": [66_000]}, needs=_REAL)
@program(oracle=oracle.chain, cases={"stream": ["null"], "launches": [1_100_000]}, needs=_REAL, level="full")
@program(oracle=oracle.chain, cases={"stream": ["non_blocking"], "launches": [5100], "entry": ["ex"]}, needs=_REAL)
def chain(gpu: Gpu, data: Data, stream: str, launches: int, entry: str = "kernel") -> Iterator[Any]:
    """Launches that do not commute, with no wait among them; the first wrong element is the launch that broke."""
    lane, state, log = Lane(gpu, stream), gpu.upload(np.array([word(data)], np.uint32)), gpu.alloc(launches)
    values = np.array([state.ptr, log.ptr, 0], np.uint64)
    table = np.array([values[at:].ctypes.data for at in range(3)], np.uint64)
    call: tuple[Any, ...]
    name, call = "cuLaunchKernel", (gpu.kernels.link.handle, *ONE, *ONE, 0, lane.stream, table.ctypes.data, 0)
    if entry == "ex":
        name, call = "cuLaunchKernelEx", (entries.configuration(lane, ONE, ONE), call[0], *call[-2:])

    launch = gpu.door.prepare(name, *call)
    gpu.sync()
    gpu.stall(lane.stream, calls=100)  # so that the queue fills
    for index in range(launches):
        values[2] = index
        launch()
    lane.sync()
    yield gpu.download(log)


def _limits(gpu: Gpu, what: str) -> list[int]:
    limits = [gpu.attribute(f"MAX_{what}_DIM_{axis}") for axis in "XYZ"]
    if min(limits) < 1:
        raise Wrong(f"the device reports {limits} as its largest {what.lower()}")
    return limits


def _along(axis: str, size: int) -> list[int]:
    return [size if axis == each else 1 for each in "xyz"]


def _census(gpu: Gpu, kernel: str, grid: Any, block: Any, count: int) -> str:
    sums = gpu.upload(np.zeros(oracle.SUMS, np.uint64))
    gpu.kernels.by_name[kernel].grid(grid, block)(sums)
    found, right = gpu.download(sums), oracle.sums(count)
    wrong = np.count_nonzero(found != right)
    words = f"a grid of {grid} with blocks of {block} left {wrong} of {oracle.SUMS} sums wrong"
    return verdict(words, oracle.EACH_ONCE, found, right)


@program(oracle=oracle.census, cases={"shape": ["65537x1x1x1", "257x17x19x1"]})
@program(oracle=oracle.census, cases={"shape": ["16777217x1x1x1", "4194305x1x1x1024", "3x65535x5x1"]}, needs=_REAL)
def large_grid(gpu: Gpu, data: Data, shape: str) -> Iterator[Any]:
    """Every block runs once, past 2^16 and 2^24 blocks and 2^32 threads; the shape ends in the block's size."""
    *grid, block = map(int, shape.split("x"))
    yield _census(gpu, "count_blocks", grid, block, math.prod(grid))


@program(oracle=oracle.census, cases={"axis": ["y", "z"]})
@program(oracle=oracle.census, cases={"axis": ["x"]}, needs=_REAL, level="full")
def largest_grid(gpu: Gpu, data: Data, axis: str) -> Iterator[Any]:
    """Every block runs once in a grid that is as long as the device reports that it can be."""
    blocks = _limits(gpu, "GRID")["xyz".index(axis)]
    yield _census(gpu, "count_blocks", _along(axis, blocks), 1, blocks)


@program(oracle=oracle.census, cases={"axis": ["x", "y", "z"]})
def largest_block(gpu: Gpu, data: Data, axis: str) -> Iterator[Any]:
    """Every thread runs once in blocks that reach the limit of one axis and the limit on threads."""
    length = _limits(gpu, "BLOCK")["xyz".index(axis)]
    block = _along(axis, length)
    block[0] *= max(1, gpu.attribute("MAX_THREADS_PER_BLOCK") // length)
    yield _census(gpu, "count_threads", 3, block, 3 * math.prod(block))


@program(oracle=oracle.past_limits, cases={"entry": ["kernel"]})
@program(oracle=oracle.past_limits, cases={"entry": ["ex"]}, needs=_REAL)
def past_limits(gpu: Gpu, data: Data, entry: str) -> Iterator[Any]:
    """A launch one past any limit, or with a size of zero, is refused and runs nothing; the next launch works."""
    lane, sums, kernel = Lane(gpu, "null"), gpu.upload(np.zeros(oracle.SUMS, np.uint64)), gpu.kernels.count_threads
    for axis, grid, block in zip("xyz", _limits(gpu, "GRID"), _limits(gpu, "BLOCK"), strict=True):
        for size in (0, (grid + 1) % 2**32):
            yield entries.attempt(lane, entry, kernel, _along(axis, size), ONE, sums)
        for size in (0, block + 1):
            yield entries.attempt(lane, entry, kernel, ONE, _along(axis, size), sums)
    threads, shared = (abs(gpu.attribute(f"MAX_{what}_PER_BLOCK")) for what in ("THREADS", "SHARED_MEMORY"))
    yield entries.attempt(lane, entry, kernel, ONE, (threads // 2 + 1, 2, 1), sums)
    yield entries.attempt(lane, entry, kernel, ONE, ONE, sums, shared=shared + 1)
    yield entries.attempt(lane, entry, gpu.kernels.count_bounded, ONE, (97, 1, 1), sums)
    entries.launch(lane, entry, gpu.kernels.count_bounded, ONE, (96, 1, 1), sums)
    yield gpu.download(sums)


@program(oracle=oracle.shared_memory, cases={"limit": ["default", "opt_in"]})
def shared_memory(gpu: Gpu, data: Data, limit: str) -> Iterator[Any]:
    """Each block has all the shared memory that the device reports, to itself, and cannot have a byte more."""
    kernel, report = gpu.kernels.share, gpu.upload(np.zeros(2, np.uint32))
    size = gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK" + ("_OPTIN" if limit == "opt_in" else ""))
    blocks = 2 * gpu.attribute("MULTIPROCESSOR_COUNT") + 1
    if min(size, blocks - 1) <= 0:
        raise Wrong(f"the device reports {size} bytes of shared memory and {blocks // 2} multiprocessors")
    if limit == "opt_in":
        before = gpu.cu.cuFuncGetAttribute(_DYNAMIC_SHARED, kernel.handle)
        gpu.defer(gpu.cu.cuFuncSetAttribute, kernel.handle, _DYNAMIC_SHARED, before)
        yield gpu.code.cuFuncSetAttribute(kernel.handle, _DYNAMIC_SHARED, size + 1)
        gpu.cu.cuFuncSetAttribute(kernel.handle, _DYNAMIC_SHARED, size)
    yield gpu.cu.cuFuncGetAttribute(_DYNAMIC_SHARED, kernel.handle) - size
    yield kernel.attempt(1, 1, report, 0, 0, shared=size + 1)
    kernel.grid(blocks, 256, shared=size)(report, size // 4, word(data))
    wrong, right = map(int, gpu.download(report))
    yield wrong
    yield blocks * (size // 4) - right


def _local_words(gpu: Gpu, data: Data, size: int) -> Buffer:
    """The driver reserves `size` bytes for every thread that could be resident, and keeps them until told."""
    gpu.require_memory(size * gpu.attribute("MULTIPROCESSOR_COUNT") * gpu.attribute("MAX_THREADS_PER_MULTIPROCESSOR"))
    gpu.defer(gpu.cu.cuCtxSetLimit, _STACK, gpu.cu.cuCtxGetLimit(_STACK))
    return gpu.upload(data.bits("x", oracle.LOCAL_THREADS))


@program(oracle=oracle.local_memory, cases={"size": [2048]}, needs=_REAL)
@program(oracle=oracle.local_memory, cases={"size": [65536, 520192]}, needs=_REAL, level="full")
def local_memory(gpu: Gpu, data: Data, size: int) -> Iterator[Any]:
    """The driver grows local memory for a kernel that needs more than the default, while another is running."""
    x = _local_words(gpu, data, size)
    Lane(gpu, "null").late_step(x, 1)
    gpu.kernels.by_name[f"local{size}"].cover(x.size)(x, size // 4)
    yield gpu.download(x)


@program(oracle=oracle.stack, cases={"size": [4096]}, needs=_REAL)
@program(oracle=oracle.stack, cases={"size": [65536]}, needs=_REAL, level="full")
def stack(gpu: Gpu, data: Data, size: int) -> Iterator[Any]:
    """Recursion can use the stack that was asked for, and no stack is larger than local memory."""
    x = _local_words(gpu, data, size)
    gpu.code.cuCtxSetLimit(_STACK, _MOST_LOCAL + 16)  # to be refused or clamped
    yield gpu.cu.cuCtxGetLimit(_STACK) <= _MOST_LOCAL
    gpu.cu.cuCtxSetLimit(_STACK, size)
    yield gpu.cu.cuCtxGetLimit(_STACK) >= size
    gpu.kernels.recurse.cover(x.size)(x, size // oracle.FRAME)
    yield gpu.download(x)


@program(oracle=oracle.parameters, cases={"size": [4096]}, needs=_REAL)
@program(oracle=oracle.parameters, cases={"size": [4100, 32764]}, needs=["large_params"])
def parameters(gpu: Gpu, data: Data, size: int) -> Iterator[Any]:
    """Launches that wait in a queue each keep their own parameters, up to the full 32,764 bytes."""
    lane, x = Lane(gpu, "null"), gpu.upload(data.bits("x", (size - 8) // 4))
    kernel, grid = gpu.kernels.by_name[f"keyed{size}"], (-(-x.size // 256), 1, 1)
    for entry in oracle.ENTRIES[:4]:
        lane.late_step(x[:1], 1, calls=2 * oracle.QUEUED)
        for keys in data.bits(entry, (oracle.QUEUED, x.size)):
            entries.launch(lane, entry, kernel, grid, (256, 1, 1), x, keys.tobytes())
        yield gpu.download(x)


@program(oracle=oracle.cooperative, cases={"entry": oracle.COOPERATIVE_ENTRIES}, needs=["cooperative"])
def cooperative(gpu: Gpu, data: Data, entry: str) -> Iterator[Any]:
    """As many blocks as the occupancy API allows meet at grid-wide barriers, and one block more is refused."""
    lane, kernel, block = Lane(gpu, "null"), gpu.kernels.rotate, (256, 1, 1)
    blocks = gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel.handle, block[0], 0)
    blocks *= gpu.attribute("MULTIPROCESSOR_COUNT")
    if not 0 < blocks < 1 << 20:
        raise Wrong(f"the occupancy API says that {blocks} blocks can be resident")
    start = data.bits("ring", blocks + 1)
    ring, control, rounds = gpu.upload(start), gpu.upload(np.zeros(2, np.uint32)), np.uint32(oracle.ROUNDS)
    yield entries.attempt(lane, entry, kernel, (blocks + 1, 1, 1), block, ring, control, rounds)
    entries.launch(lane, entry, kernel, (blocks, 1, 1), block, ring, control, rounds)
    yield int(gpu.download(control)[1]) == 1
    yield np.count_nonzero(gpu.download(ring[:blocks]) != oracle.rotated(start[:blocks]))


@program(oracle=oracle.cluster, cases={"size": ["2x1x1", "8x1x1", "1x2x3"], "set_by": ["launch"]}, needs=["clusters"])
@program(oracle=oracle.cluster, cases={"size": ["2x2x1"], "set_by": ["kernel"]}, needs=["clusters"])
def cluster(gpu: Gpu, data: Data, size: str, set_by: str) -> Iterator[Any]:
    """The blocks of a cluster read each other's shared memory, and a grid of partial clusters is refused."""
    lane, grid = Lane(gpu, "null"), oracle.CLUSTER_GRID
    x = gpu.upload(data.bits("x", math.prod(grid)))
    entry, kernel, given = "ex", gpu.kernels.clustered, [int(length) for length in size.split("x")]
    if set_by == "kernel":
        entry, kernel, given = "kernel", gpu.kernels.by_name[f"clustered_{size}"], []
    most = gpu.cu.cuOccupancyMaxPotentialClusterSize(
        gpu.kernels.clustered.handle, entries.configuration(lane, grid, ONE)
    )
    if most < 2:
        raise Wrong(f"the device advertises clusters, and cuOccupancyMaxPotentialClusterSize allows {most} blocks")
    if most < math.prod(map(int, size.split("x"))):
        raise Skip(f"this GPU allows clusters of at most {most} blocks")
    yield entries.attempt(lane, entry, kernel, [length - 1 for length in grid], ONE, x, cluster=given)
    entries.launch(lane, entry, kernel, grid, ONE, x, cluster=given)
    yield gpu.download(x)


@program(oracle=oracle.latency, needs=_REAL)
def latency(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Measures a launch, and a launch with a wait for it, as Python sees them."""
    lane, x = Lane(gpu), gpu.upload(data.bits("x", 1))
    launch, sync = lane.stepper(x, 1), waiter(lane, "stream")
    gpu.sync()
    for name, wait in (("launch", False), ("launch_and_sync", True)):
        samples = []
        for _ in range(oracle.SAMPLES):
            start = time.perf_counter()
            for _ in range(oracle.TIMED):
                launch()
                if wait:
                    sync()
            samples.append(1e6 * (time.perf_counter() - start) / oracle.TIMED)
            lane.sync()
        gpu.metric(name, samples[1:], "us")  # the first is the warm-up
    yield gpu.download(x)
