"""Green contexts: the device's multiprocessors are split, and work runs on its share and in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, Skip, program
from gpuvet.oracles.contract import green as oracle
from gpuvet.oracles.lifecycle.queries import consistent
from gpuvet.oracles.ordering.models import N
from gpuvet.programs.support.lanes import NON_BLOCKING, PINNED, Lane, delay, pinned_copy
from gpuvet.programs.support.relations import ascending, same

_NEEDS = ["green_contexts"]
_SM = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
_DEFAULT_STREAM = 1
_IGNORE_COSCHEDULING, _LARGEST_CLUSTERS = 1, 2
_GROUP = 8  # multiprocessors: a multiple of every architecture's unit
_LENT = 2  # more may be used on sm_9x once a module with dynamic parallelism is loaded


def _whole(gpu: Gpu) -> Any:
    if gpu.attribute("MULTIPROCESSOR_COUNT") < 3 * _GROUP:
        raise Skip(f"needs {3 * _GROUP} multiprocessors to split")
    return gpu.cu.cuDeviceGetDevResource(gpu.device, _SM)


def _size(gpu: Gpu, call: str, owner: Any) -> int:
    """How many multiprocessors a device or a context says that it has."""
    resource = getattr(gpu.cu, call)(owner, _SM)
    same(f"the type from {call}", int(resource.type), "the one asked for", int(_SM))
    if min(driver.CUDA_VERSION, gpu.cu.cuDriverGetVersion()) >= 13000:
        for unit in ("minSmPartitionSize", "smCoscheduledAlignment"):
            ascending(1, (f"{unit} from {call}", getattr(resource.sm, unit)), ("its smCount", resource.sm.smCount))
    return resource.sm.smCount


def _create(gpu: Gpu, parts: list[Any]) -> Any:
    return gpu.cu.cuGreenCtxCreate(gpu.cu.cuDevResourceGenerateDesc(parts, len(parts)), gpu.device, _DEFAULT_STREAM)


def _green(gpu: Gpu, parts: list[Any] | None = None) -> Any:
    green = _create(gpu, parts or gpu.cu.cuDevSmResourceSplitByCount(1, _whole(gpu), 0, _GROUP)[0])
    gpu.defer(gpu.cu.cuGreenCtxDestroy, green)
    return green


def _stream(gpu: Gpu, green: Any) -> Any:
    gpu.defer(gpu.cu.cuStreamDestroy, stream := gpu.cu.cuGreenCtxStreamCreate(green, NON_BLOCKING, 0))
    return stream


@contextmanager
def _current(gpu: Gpu, green: Any) -> Iterator[None]:
    gpu.cu.cuCtxPushCurrent(gpu.cu.cuCtxFromGreenCtx(green))
    try:
        yield
    finally:
        gpu.cu.cuCtxPopCurrent()


@program(oracle=consistent, needs=_NEEDS, covers=["cuDeviceGetDevResource", "cuDevSmResourceSplitByCount"])
def split(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A split gives equal groups of at least the size asked for, as many as a dry run says, and loses nothing."""
    whole, count = _whole(gpu), _size(gpu, "cuDeviceGetDevResource", gpu.device)
    same("the device's smCount", count, "MULTIPROCESSOR_COUNT", gpu.attribute("MULTIPROCESSOR_COUNT"))
    clusters = [(_LARGEST_CLUSTERS, _GROUP)] if gpu.attribute("COMPUTE_CAPABILITY_MAJOR") >= 9 else []
    for flags, least in [(0, 0), (0, _GROUP), (0, _GROUP + 1), (0, count), (_IGNORE_COSCHEDULING, 1), *clusters]:
        most = gpu.cu.cuDevSmResourceSplitByCount(0, whole, flags, least)[1]
        ascending(1, (f"the number of groups of {least} with flags {flags}", most), count // max(1, least))
        for room in (1, most + 1):
            groups, made, rest = gpu.cu.cuDevSmResourceSplitByCount(room, whole, flags, least)
            same(f"the number of groups with room for {room}", made, "by the dry run it", min(room, most))
            sizes = [group.sm.smCount for group in groups[:made]]
            ascending(max(1, least), ("the largest group", max(sizes)), ("the smallest", min(sizes)))
            same("the sum of the groups and the remainder", sum(sizes) + rest.sm.smCount, "the whole", count)
    yield "hold"


@program(oracle=oracle.refused, cases={"split": ["twice", "mixed"]}, needs=_NEEDS)
def refused(gpu: Gpu, data: Data, split: str) -> Iterator[Any]:
    """A group cannot be split again, nor described together with a group of another split."""
    first, second = (gpu.cu.cuDevSmResourceSplitByCount(1, _whole(gpu), 0, size)[0][0] for size in (2 * _GROUP, _GROUP))
    if split == "twice":
        yield gpu.code.cuDevSmResourceSplitByCount(2, first, 0, _GROUP)
    else:
        yield gpu.code.cuDevResourceGenerateDesc([first, second], 2)


@program(
    oracle=consistent,
    needs=_NEEDS,
    covers=["cuDevResourceGenerateDesc", "cuGreenCtxCreate", "cuGreenCtxGetDevResource", "cuCtxGetDevResource"],
)
def shares(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Two green contexts divide the device. Each one's kernels run on all of its share and on none of the other's."""
    count, where = _size(gpu, "cuCtxGetDevResource", gpu.context), gpu.kernels.where
    (small, other), _, rest = gpu.cu.cuDevSmResourceSplitByCount(2, _whole(gpu), 0, _GROUP)
    out, used = gpu.alloc(4 * count), list[set[int]]()
    lent = count if gpu.attribute("MPS_ENABLED") else _LENT
    gpu.sync()
    for parts in ([small], [other, rest]):
        green, share = _green(gpu, parts), sum(part.sm.smCount for part in parts)
        for call, owner in {
            "cuGreenCtxGetDevResource": green,
            "cuCtxGetDevResource": gpu.cu.cuCtxFromGreenCtx(green),
        }.items():
            same(f"the smCount from {call}", _size(gpu, call, owner), "that of its parts", share)
        where.grid(out.size, 1024, stream=_stream(gpu, green))(out)
        gpu.sync()
        used.append(set(gpu.download(out).tolist()))
        with _current(gpu, green):
            where.grid(out.size, 1024)(out)
            by_default = set(gpu.download(out).tolist())
        for ran in (used[-1], used[-1] | by_default, by_default):
            ascending(("the share", share), ("the number of multiprocessors that ran", len(ran)), share + lent)
    ascending(("the number of multiprocessors that ran for both", len(used[0] & used[1])), 2 * lent)
    yield "hold"


@program(
    oracle=oracle.streams,
    needs=_NEEDS,
    covers=[
        "cuGreenCtxStreamCreate",
        "cuGreenCtxDestroy",
        "cuCtxFromGreenCtx",
        "cuStreamGetGreenCtx",
        "cuStreamGetCtx_v2",
    ],
)
def streams(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A stream knows its green context, however it was made, and is refused once that is destroyed."""
    cu, greatest = gpu.cu, gpu.cu.cuCtxGetStreamPriorityRange()[1]
    green = _create(gpu, cu.cuDevSmResourceSplitByCount(1, _whole(gpu), 0, _GROUP)[0])
    contexts = {int(cu.cuCtxFromGreenCtx(green)): "converted", int(gpu.context): "primary"}
    greens = {int(green): "green", 0: "none"}

    def owners(stream: Any) -> str:
        found = [cu.cuStreamGetCtx(stream), cu.cuStreamGetGreenCtx(stream), *cu.cuStreamGetCtx_v2(stream)]
        return "+".join(
            names.get(int(each), "unknown") for names, each in zip([contexts, greens] * 2, found, strict=True)
        )

    own, other = cu.cuGreenCtxStreamCreate(green, NON_BLOCKING, greatest - 1), gpu.stream()
    yield owners(own)
    with _current(gpu, green):
        made = cu.cuStreamCreate(0)
        answers = [*map(owners, (0, made, other)), gpu.code.cuStreamGetCtx_v2(driver.CU_STREAM_PER_THREAD)]
        cu.cuStreamDestroy(made)
    yield from answers
    yield cu.cuStreamGetPriority(own) - greatest
    yield gpu.code.cuGreenCtxStreamCreate(green, 0, 0)
    cu.cuGreenCtxDestroy(green)
    yield gpu.code.cuStreamQuery(own)


@program(oracle=oracle.order, needs=[*_NEEDS, *PINNED], covers=oracle.ORDERS[:2])
def order(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A green context's events and waits span its streams, and so do those of the primary context."""
    cu, x, event, green = gpu.cu, pinned_copy(gpu, data.bits("x", N)), gpu.event(), _green(gpu)
    inside, outside, slow_step = _stream(gpu, green), Lane(gpu).stream, gpu.kernels.slow_step
    for call in oracle.ORDERS:
        owner = green if "Green" in call else gpu.context
        first, second = (outside, inside) if "Wait" in call else (inside, outside)
        slow_step.cover(N, stream=first)(x, 1, N, delay(gpu, 40))
        if "Wait" in call:
            cu.cuEventRecord(event, first)
            getattr(cu, call)(owner, event)
        elif "Record" in call:
            getattr(cu, call)(owner, event)
            cu.cuStreamWaitEvent(second, event, 0)
        else:
            gpu.sync()
        slow_step.cover(N, stream=second)(x, 2, N, 0)
        cu.cuStreamSynchronize(first)
        cu.cuStreamSynchronize(second)
        yield x.copy()


@program(oracle=oracle.identities, needs=_NEEDS, covers=["cuGreenCtxGetId"])
def identities(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A green context's id is the same by handle and when current, and is not given to the next."""
    parts, ids = gpu.cu.cuDevSmResourceSplitByCount(1, _whole(gpu), 0, _GROUP)[0], []
    for _ in range(2):
        green = _create(gpu, parts)
        try:
            ids.append(int(gpu.cu.cuGreenCtxGetId(green)))
            with _current(gpu, green):
                same("the current green context's id", int(gpu.cu.cuGreenCtxGetId(0)), "by its handle it", ids[-1])
        finally:
            gpu.cu.cuGreenCtxDestroy(green)
    yield len(set(ids))
