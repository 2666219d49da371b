"""Stream-ordered allocation: order, reuse between streams, and the settings, counters and lifetime of a pool."""

from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet import Buffer, Data, Gpu, program
from gpuvet.oracles.memory import pools as oracle
from gpuvet.oracles.memory.pools import POLICIES, WORDS, N
from gpuvet.programs.support import kinds
from gpuvet.programs.support.pools import allocate, change, new_pool, read
from gpuvet.programs.support.relations import must

POOLS = ["pools"]


def _step(gpu: Gpu, target: Buffer | int, source: Buffer | int, key: int, stream: Any = 0) -> None:
    gpu.kernels.step.cover(N, stream=stream)(target, source, key, N)


@program(
    oracle=oracle.in_order,
    cases={"pool": ["default", "own"]},
    needs=POOLS,
    covers=lambda case: (
        ["cuMemAllocAsync"] if case["pool"] == "default" else ["cuMemPoolCreate", "cuMemAllocFromPoolAsync"]
    ),
)
def in_order(gpu: Gpu, data: Data, pool: str) -> Iterator[Any]:
    """Allocate, use and free, over and over behind a busy stream: each free waits for the work before it."""
    x, results = gpu.upload(data.bits("x", N)), [gpu.alloc(N) for _ in oracle.SIZES]
    handle, stream = new_pool(gpu) if pool == "own" else None, gpu.stream()
    anchor = allocate(gpu, 1, handle, stream)  # so that growing the pool does not outlast the stall
    gpu.sync()
    gpu.stall(stream, calls=30)
    for turn, (size, result) in enumerate(zip(oracle.SIZES, results, strict=True)):
        ptr = allocate(gpu, size, handle, stream)
        _step(gpu, ptr + size - 4 * N, x, turn, stream)
        _step(gpu, result, ptr + size - 4 * N, turn, stream)
        gpu.cu.cuMemFreeAsync(ptr, stream)
    gpu.cu.cuMemFreeAsync(anchor, stream)
    gpu.cu.cuStreamSynchronize(stream)
    yield from map(gpu.download, results)


@program(oracle=oracle.two_streams, cases={"reuse": ["default"], "ordered": [False, True]}, needs=POOLS)
@program(oracle=oracle.two_streams, cases={"reuse": ["off"], "ordered": [False]}, needs=POOLS)
def two_streams(gpu: Gpu, data: Data, reuse: str, ordered: bool) -> Iterator[Any]:
    """Memory that a busy stream will free is not handed to another stream while the first still uses it."""
    x, first, second = gpu.upload(data.bits("x", N)), gpu.alloc(N), gpu.alloc(N)
    slow, quick, freed, pool = gpu.stream(), gpu.stream(), gpu.event(), None
    if reuse == "off":
        pool = new_pool(gpu)
        for policy in POLICIES:
            change(gpu, pool, policy, 0)
    old = allocate(gpu, 4 * N, pool, slow)
    gpu.sync()
    _step(gpu, old, x, 0, slow)
    gpu.stall(slow)
    _step(gpu, first, old, 1, slow)
    gpu.cu.cuMemFreeAsync(old, slow)
    if ordered:
        gpu.cu.cuEventRecord(freed, slow)
        gpu.cu.cuStreamWaitEvent(quick, freed, 0)
    new = allocate(gpu, 4 * N, pool, quick)
    _step(gpu, new, x, 2, quick)
    _step(gpu, second, new, 3, quick)
    gpu.cu.cuMemFreeAsync(new, quick)
    gpu.sync()
    yield gpu.download(first)
    yield gpu.download(second)


@program(oracle=oracle.churn, cases={"count": [2100]}, needs=POOLS)
@program(oracle=oracle.churn, cases={"count": [66_000]}, needs=POOLS, level="full")
def churn(gpu: Gpu, data: Data, count: int) -> Iterator[Any]:
    """Through a long run with no synchronisation, live allocations lie apart and keep their contents."""
    record, stream = gpu.alloc(WORDS * count), gpu.stream()
    values, lengths = data.bits("values", count).tolist(), data.ints("size", count, WORDS, 3000).tolist()
    live: dict[int, tuple[int, int, int]] = {}  # slot: start, end, turn
    gpu.sync()

    def free(slot: int) -> None:
        start, end, turn = live.pop(slot)
        gpu.cu.cuMemcpyDtoDAsync(record.ptr + 4 * WORDS * turn, end - 4 * WORDS, 4 * WORDS, stream)
        gpu.cu.cuMemFreeAsync(start, stream)

    misplaced = "none"
    for turn, slot in enumerate(data.ints("slot", count, 0, 12).tolist()):
        if slot in live:
            free(slot)
        start = allocate(gpu, 4 * lengths[turn], None, stream)
        end = start + 4 * lengths[turn]
        if start % 256 or any(start < high and low < end for low, high, _ in live.values()):
            misplaced = f"cuMemAllocAsync number {turn + 1} gave {start:#x}, which is unaligned or in use"
            break
        gpu.cu.cuMemsetD32Async(start, values[turn], lengths[turn], stream)
        live[slot] = start, end, turn
    yield misplaced
    for slot in list(live):
        free(slot)
    gpu.cu.cuStreamSynchronize(stream)
    yield gpu.download(record)


@program(
    oracle=oracle.settings, needs=POOLS, covers=["cuMemPoolGetAttribute", "cuMemPoolSetAttribute", "cuMemPoolGetAccess"]
)
def settings(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A new pool has the documented defaults, and each setting reads back without changing another."""
    pool = new_pool(gpu)
    yield read(gpu, pool, "RELEASE_THRESHOLD")
    for threshold in oracle.THRESHOLDS:
        change(gpu, pool, "RELEASE_THRESHOLD", threshold)
        yield read(gpu, pool, "RELEASE_THRESHOLD")
    for policy in POLICIES:
        change(gpu, pool, policy, 0)
        yield "".join(str(read(gpu, pool, other)) for other in POLICIES)
        change(gpu, pool, policy, 1)
    yield kinds.access_name(gpu.cu.cuMemPoolGetAccess(pool, kinds.locate(gpu, driver.CUmemLocation())))


@program(oracle=oracle.counters, needs=POOLS, covers=["cuMemPoolTrimTo"])
def counters(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A pool's counters follow its use; it keeps what its threshold says, and trimming spares what is live."""
    small, large, plenty = 1 << 20, 40 << 20, 1 << 40
    gpu.require_memory(2 * (small + large))
    pool, x, result = new_pool(gpu), gpu.upload(data.bits("x", N)), gpu.alloc(N)
    change(gpu, pool, "RELEASE_THRESHOLD", plenty)

    def wrong(**ranges: tuple[int, int]) -> str:
        gpu.sync()
        for name, (least, most) in ranges.items():
            if not must(least <= (value := read(gpu, pool, name)), value <= most):
                return f"{name} is {value}, not from {least} to {most}"
        return "none"

    both, one = (small + large, 2 * small + large), (small, 2 * small)
    yield wrong(USED_MEM_CURRENT=(0, 0), USED_MEM_HIGH=(0, 0))
    kept, dropped = allocate(gpu, small, pool, 0), allocate(gpu, large, pool, 0)
    _step(gpu, kept, x, 0)
    yield wrong(USED_MEM_CURRENT=both, USED_MEM_HIGH=both, RESERVED_MEM_CURRENT=(both[0], plenty))
    reserved = read(gpu, pool, "RESERVED_MEM_CURRENT")
    gpu.cu.cuMemFreeAsync(dropped, 0)
    yield wrong(USED_MEM_CURRENT=one, USED_MEM_HIGH=both, RESERVED_MEM_CURRENT=(reserved, reserved))
    change(gpu, pool, "USED_MEM_HIGH", 0)
    yield wrong(USED_MEM_HIGH=(0, 2 * small), RESERVED_MEM_HIGH=(reserved, plenty))
    gpu.cu.cuMemPoolTrimTo(pool, 0)
    yield wrong(USED_MEM_CURRENT=one, RESERVED_MEM_CURRENT=(small, reserved))
    _step(gpu, result, kept, 1)
    yield gpu.download(result)
    gpu.cu.cuMemFreeAsync(kept, 0)
    gpu.sync()
    gpu.cu.cuMemPoolTrimTo(pool, plenty)
    yield wrong(USED_MEM_CURRENT=(0, 0), RESERVED_MEM_CURRENT=(small, reserved))
    gpu.cu.cuMemPoolTrimTo(pool, 0)
    yield wrong(RESERVED_MEM_CURRENT=(0, 0))


@program(
    oracle=oracle.current,
    needs=POOLS,
    covers=["cuDeviceGetDefaultMemPool", "cuDeviceGetMemPool", "cuDeviceSetMemPool", "cuMemPoolDestroy"],
)
def current(gpu: Gpu, data: Data) -> Iterator[Any]:
    """cuMemAllocAsync draws on the device's current pool, and an allocation outlives the destruction of its pool."""
    x, result = gpu.upload(data.bits("x", N)), gpu.alloc(N)
    own = gpu.cu.cuMemPoolCreate(kinds.pool_properties(gpu))
    names = {int(gpu.cu.cuDeviceGetDefaultMemPool(gpu.device)): "default", int(own): "own"}
    for name in ("default", "own"):
        if name == "own":
            gpu.cu.cuDeviceSetMemPool(gpu.device, own)
        yield names.get(int(gpu.cu.cuDeviceGetMemPool(gpu.device)), "another")
        ptr = allocate(gpu, 4 * N, None, 0)
        gpu.defer(gpu.cu.cuMemFree, ptr)
        source = gpu.cu.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, ptr)
        yield names.get(int(source), "another")
    _step(gpu, ptr, x, 0)
    gpu.cu.cuMemPoolDestroy(own)
    yield names.get(int(gpu.cu.cuDeviceGetMemPool(gpu.device)), "another")
    _step(gpu, result, ptr, 1)
    yield gpu.download(result)


@program(oracle=oracle.mixed_frees, needs=POOLS)
def mixed_frees(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Pooled memory may be freed with cuMemFree, and plain memory in stream order."""
    x, result = gpu.upload(data.bits("x", N)), gpu.alloc(N)
    _step(gpu, pooled := allocate(gpu, 4 * N, None, 0), x, 0)
    _step(gpu, result, pooled, 1)
    gpu.sync()
    gpu.cu.cuMemFree(pooled)
    yield gpu.download(result)
    plain = gpu.cu.cuMemAlloc(4 << 20)
    gpu.stall()
    _step(gpu, plain, x, 2)
    _step(gpu, result, plain, 3)
    gpu.cu.cuMemFreeAsync(plain, 0)
    yield gpu.download(result)


@program(oracle=oracle.limit, needs=["pool_limits"])
def limit(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A pool refuses far more than its maximum size, and goes on serving what fits."""
    properties, x, result = kinds.pool_properties(gpu), gpu.upload(data.bits("x", N)), gpu.alloc(N)
    properties.maxSize = 32 << 20
    pool = new_pool(gpu, properties)
    yield gpu.code.cuMemAllocFromPoolAsync(8 * properties.maxSize, pool, 0)
    _step(gpu, ptr := allocate(gpu, 4 * N, pool, 0), x, 0)
    _step(gpu, result, ptr, 1)
    gpu.cu.cuMemFreeAsync(ptr, 0)
    yield gpu.download(result)
