"""What streams and events keep: attributes, ids and flags, for the special handles too, and by the ten thousand."""

import ctypes
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.contract import streams as oracle
from gpuvet.oracles.lifecycle.queries import consistent
from gpuvet.oracles.ordering.models import N
from gpuvet.programs.support.lanes import HARDWARE, PINNED, Lane, pinned_copy
from gpuvet.programs.support.relations import ascending, same

_STREAM_BYTES = 600 << 10  # of device memory, on an H100
# Values of each attribute, as bytes, given some device memory. The last is not the default.
_VALUES: dict[str, Callable[[Gpu, int], list[bytes]]] = {
    "ACCESS_POLICY_WINDOW": lambda gpu, page: [
        struct.pack("QQfii", *window) for window in [(page, 8192, 1, 1, 0), (0,) * 5, (page + 4096, 4096, 0.75, 2, 1)]
    ],
    "SYNCHRONIZATION_POLICY": lambda gpu, page: [struct.pack("i", policy) for policy in (1, 2, 3, 4)],
    "PRIORITY": lambda gpu, page: [struct.pack("i", priority) for priority in gpu.cu.cuCtxGetStreamPriorityRange()],
    "MEM_SYNC_DOMAIN": lambda gpu, page: [struct.pack("i", domain) for domain in (0, 1)],
    "MEM_SYNC_DOMAIN_MAP": lambda gpu, page: [bytes(2), bytes([gpu.attribute("MEM_SYNC_DOMAIN_COUNT") - 1, 1])],
}
_NEEDS = {
    "ACCESS_POLICY_WINDOW": ["persisting_l2"],
    "PRIORITY": ["stream_priorities"],
    "MEM_SYNC_DOMAIN": ["sync_domains"],
    "MEM_SYNC_DOMAIN_MAP": ["sync_domains"],
}

_called: list[tuple[int, int]] = []
_callback = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_int, ctypes.c_uint64)(
    lambda stream, status, number: _called.append((number, stream))
)


@program(
    oracle=oracle.attribute,
    cases={"name": _VALUES},
    needs=lambda case: [*HARDWARE, *_NEEDS.get(case["name"], [])],
    covers=["cuStreamSetAttribute", "cuStreamGetAttribute", "cuStreamCopyAttributes"],
)
def attribute(gpu: Gpu, data: Data, name: str) -> Iterator[Any]:
    """An attribute reads back, is that stream's alone, is copied when asked, and is not left for the next stream."""
    cu, x, which = (
        gpu.cu,
        pinned_copy(gpu, data.bits("x", N)),
        getattr(driver.CUstreamAttrID, f"CU_LAUNCH_ATTRIBUTE_{name}"),
    )
    values, lane, other = _VALUES[name](gpu, (gpu.alloc(4096).ptr + 4095) & -4096), Lane(gpu), Lane(gpu)

    def read(stream: Any) -> str:
        value = cu.cuStreamGetAttribute(stream, which)
        if name == "PRIORITY":
            same("cuStreamGetPriority", cu.cuStreamGetPriority(stream), "the attribute", value.priority)
        return ctypes.string_at(value.getPtr(), len(values[0])).hex()

    default, given = read(lane.stream), driver.CUstreamAttrValue()
    for value in values:
        ctypes.memmove(given.getPtr(), value, len(value))
        cu.cuStreamSetAttribute(lane.stream, which, given)
        ctypes.memset(given.getPtr(), 0, len(value))
        same(name, read(lane.stream), "what was set", value.hex())
    same(f"another stream's {name}", read(other.stream), "the default", default)
    cu.cuStreamCopyAttributes(other.stream, lane.stream)
    for key, each in enumerate((lane, other), 1):
        same(f"{name} after cuStreamCopyAttributes", read(each.stream), "what was set", values[-1].hex())
        each.late_step(x, key)
        each.sync()
        yield x.copy()
    cu.cuStreamCopyAttributes(doomed := cu.cuStreamCreate(0), lane.stream)
    cu.cuStreamDestroy(doomed)
    same(f"{name} of a stream made after one was destroyed", read(gpu.stream()), "the default", default)


@program(oracle=consistent, needs=["libcuda"], covers=["cuCtxGetStreamPriorityRange"])
def priorities(gpu: Gpu, data: Data) -> Iterator[Any]:
    """There is a range of priorities just if the device says so. It holds the default, and a stream can have each."""
    least, greatest = gpu.cu.cuCtxGetStreamPriorityRange()
    ascending(-1000, ("the greatest priority", greatest), 0, ("the least", least), 1000)
    supported = gpu.attribute("STREAM_PRIORITIES_SUPPORTED")
    same("whether priorities differ", int(greatest < least), "STREAM_PRIORITIES_SUPPORTED", supported)
    for priority in range(greatest, least + 1):
        gpu.defer(gpu.cu.cuStreamDestroy, stream := gpu.cu.cuStreamCreateWithPriority(0, priority))
        same("cuStreamGetPriority", gpu.cu.cuStreamGetPriority(stream), "what was asked for", priority)
    yield "hold"


@program(oracle=oracle.handles, needs=["libcuda"])
def handles(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The special handles answer the queries that other streams do."""
    for kind in oracle.KINDS:
        stream = Lane(gpu, kind).handle
        yield int(gpu.cu.cuStreamGetFlags(stream))
        yield gpu.cu.cuStreamGetPriority(stream)
        yield gpu.code.cuStreamQuery(stream)
        same(f"the {kind} stream's context", int(gpu.cu.cuStreamGetCtx(stream)), "the current one", int(gpu.context))
        priority = gpu.cu.cuStreamGetAttribute(stream, driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_PRIORITY).priority
        same(f"the {kind} stream's PRIORITY", priority, "the default", 0)


@program(oracle=oracle.identities, needs=["libcuda"], covers=["cuStreamGetId"])
def identities(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Handles have the same id just if they name the same stream: the per-thread one differs from thread to thread."""
    streams, ids = [Lane(gpu, kind).handle for kind in oracle.KINDS], list[int]()

    def ask() -> str:
        gpu.cu.cuCtxSetCurrent(gpu.context)
        ids.extend(int(gpu.cu.cuStreamGetId(stream)) for stream in streams)
        return "+".join(str(ids.index(each)) for each in ids[-len(streams) :])

    yield ask()
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(ask).result()


@program(oracle=oracle.many, cases=[{"made": 300, "live": 20}], needs=["libcuda"])
@program(oracle=oracle.many, cases=[{"made": 20_000, "live": 10_000}], needs=["libcuda"], level="full")
def many(gpu: Gpu, data: Data, made: int, live: int) -> Iterator[Any]:
    """Each of many streams works, keeps its own flags, and has an id that no earlier one had."""
    gpu.require_memory(live * _STREAM_BYTES)
    cu, log, flags, ids, alive = gpu.cu, gpu.alloc(made), poisoned(made, np.uint32), set(), deque[tuple[int, Any]]()
    gpu.defer(lambda: [cu.cuStreamDestroy(stream) for _, stream in alive])
    gpu.sync()
    words = data.bits("words", made).tolist()
    for index, asked in enumerate(data.ints("flags", made, 0, 2, np.uint32).tolist()):
        alive.append((index, cu.cuStreamCreate(asked)))
        while len(alive) > (live if index < made - 1 else 0):
            at, stream = alive.popleft()
            ids.add(int(cu.cuStreamGetId(stream)))
            flags[at] = int(cu.cuStreamGetFlags(stream))
            cu.cuMemsetD32Async(log.ptr + 4 * at, words[at], 1, stream)
            cu.cuStreamDestroy(stream)
    gpu.sync()
    yield from (len(ids), flags, gpu.download(log))


@program(oracle=oracle.callback_stream, needs=["libcuda"])
def callback_stream(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A callback is given its stream by the handle that it was added with."""
    kinds = {int(Lane(gpu, kind).handle): kind for kind in oracle.KINDS}
    _called.clear()
    for number, stream in enumerate(kinds):
        gpu.via("dlsym").cu.cuStreamAddCallback(stream, ctypes.cast(_callback, ctypes.c_void_p).value, number, 0)
    gpu.sync()
    yield "+".join(kinds.get(stream, "another") for _, stream in sorted(_called))


@program(oracle=oracle.batch, cases={"count": [1, oracle.BATCH - 2]}, needs=["libcuda", "stream_values"])
def batch(gpu: Gpu, data: Data, count: int) -> Iterator[Any]:
    """The writes of a batch, with a barrier of each kind among them, land in the order given."""
    x, stream, kinds = gpu.upload(data.bits("x", N)), gpu.stream(), driver.CUstreamBatchMemOpType
    operations = [driver.CUstreamBatchMemOpParams() for _ in range(count + 2)]
    writes = zip(data.ints("places", count, 0, N).tolist(), data.bits("values", count).tolist(), strict=True)
    for scope, operation in enumerate([operations[0], operations[-1]]):
        operation.memoryBarrier.operation, operation.memoryBarrier.flags = kinds.CU_STREAM_MEM_OP_BARRIER, scope
    for (place, value), operation in zip(writes, operations[1:], strict=False):
        write = operation.writeValue
        write.operation, write.address, write.value = kinds.CU_STREAM_MEM_OP_WRITE_VALUE_32, x.ptr + 4 * place, value
    gpu.sync()
    gpu.cu.cuStreamBatchMemOp(stream, len(operations), operations, 0)
    gpu.cu.cuStreamSynchronize(stream)
    yield gpu.download(x)


@program(oracle=oracle.event_flags, needs=[*PINNED, "ipc"], covers=["cuEventCreate"])
def event_flags(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An event of any flags can be awaited, has a time unless told not to, and keeps nothing of a destroyed one."""
    x, lane = pinned_copy(gpu, data.bits("x", N)), Lane(gpu)
    for flags in oracle.EVENT_FLAGS:
        event = gpu.cu.cuEventCreate(flags)
        yield gpu.code.cuEventElapsedTime(event, event)
        lane.late_step(x, flags)
        lane.record(event)
        gpu.cu.cuEventSynchronize(event)
        yield x.copy()
        yield gpu.code.cuEventElapsedTime(event, event)
        gpu.cu.cuEventDestroy(event)


@program(oracle=oracle.recorded_again, needs=PINNED)
def recorded_again(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A wait that is queued holds to the earlier record of an event, and a time follows the later one."""
    x, start, event = pinned_copy(gpu, data.bits("x", N)), gpu.event(), gpu.event()
    producer, consumer, idle = Lane(gpu), Lane(gpu), Lane(gpu)
    idle.record(start)
    producer.late_step(x, 1, calls=20)
    consumer.follow(producer, event)
    idle.record(event)
    consumer.step(x, 2)
    gpu.sync()
    yield x.copy()
    first = gpu.cu.cuEventElapsedTime(start, event)
    time.sleep(0.002)
    idle.record(event)
    idle.sync()
    later = gpu.cu.cuEventElapsedTime(start, event) - first
    ascending(1000, ("the microseconds that a pause of 2000 added", int(1000 * later)))


@program(oracle=oracle.many_events, cases={"events": [10_100]}, needs=["libcuda"])
@program(oracle=oracle.many_events, cases={"events": [70_000]}, needs=["libcuda"], level="full")
def many_events(gpu: Gpu, data: Data, events: int) -> Iterator[Any]:
    """Many timed events live at once, and their times are in the order of their records."""
    cu, stream, made = gpu.cu, gpu.stream(), list[Any]()
    gpu.defer(lambda: list(map(cu.cuEventDestroy, made)))
    made.extend(cu.cuEventCreate(0) for _ in range(events))
    yield len(set(map(int, made)))
    sample = made[:: events // 100]
    for event in made:
        cu.cuEventRecord(event, stream)
    cu.cuStreamSynchronize(stream)
    yield int(np.sum(np.diff([cu.cuEventElapsedTime(sample[0], event) for event in sample]) < 0))
