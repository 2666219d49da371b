"""Calls that take a list: batches of copies, of prefetches and of discards, and several queries about one range."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.contract import batches as oracle
from gpuvet.oracles.contract.batches import ANSWERS, EXTENT, LAST, PAGE, RANGES, SENT, SLOT, VOLUME
from gpuvet.programs.support import arrays, kinds
from gpuvet.programs.support.kinds import Block
from gpuvet.programs.support.structs import filled

BATCHES = ["batch_copies", "unified_addressing", "mapped_host"]


def _order(name: str) -> Any:
    return getattr(driver.CUmemcpySrcAccessOrder, f"CU_MEMCPY_SRC_ACCESS_ORDER_{name}")


@program(
    oracle=oracle.copies, cases=[{"runs": runs, "count": n} for runs, n in ((1, 1), (6, 5), (1, 11_000))], needs=BATCHES
)
@program(oracle=oracle.copies, cases={"runs": [6], "count": [11_000]}, needs=BATCHES, level="full")
def copies(gpu: Gpu, data: Data, runs: int, count: int) -> Iterator[Any]:
    """Each run of copies in a batch reads its source when its own attributes say: in stream order, or at once."""
    stream, words, planned = gpu.stream(), count * SLOT, oracle.RUNS[:runs]
    pairs = [(Block(gpu, source, 4 * words), Block(gpu, target, 4 * words)) for _, source, target in planned]
    for run, (source, target) in enumerate(pairs):
        source.write(data.bits(f"x{run}", words).view(np.uint8))
        target.poison()
    sources, targets = (
        [driver.CUdeviceptr(block.ptr + 4 * at) for block in side for at in range(0, words, SLOT)]
        for side in zip(*pairs, strict=True)
    )
    sizes = [4 * length for length in oracle.lengths(data, count)] * runs
    attributes = [
        filled("CUmemcpyAttributes", srcAccessOrder=_order(order), flags=run % 2)
        for run, (order, _, _) in enumerate(planned)
    ]
    in_order = {run: pairs[run][0].ptr for run in range(runs) if planned[run][0] == "STREAM"}
    gpu.stall(stream)
    for run, ptr in in_order.items():
        gpu.kernels.step.cover(words, stream=stream)(ptr, ptr, run, words)
    firsts = list(range(0, len(sizes), count))
    gpu.cu.cuMemcpyBatchAsync(targets, sources, sizes, len(sizes), attributes, firsts, runs, stream)
    for (order, _, _), (source, _) in zip(planned, pairs, strict=True):
        if order == "DURING_API_CALL":
            source.poison()
    for ptr in in_order.values():
        gpu.kernels.step.cover(words, stream=stream)(ptr, ptr, 99, words)
    gpu.cu.cuStreamSynchronize(stream)
    for _, target in pairs:
        yield target.read().view(np.uint32).reshape(count, SLOT)


def _operand(operand: Any, kind: str, at: Any, corner: tuple[int, int, int], element: int) -> None:
    """Lengths are in elements, which are bytes unless one side is an array."""
    x, y, z = corner
    operand.type = driver.CUmemcpy3DOperandType(2 if kind == "array" else 1)
    if kind == "array":
        filled(operand.op.array, array=at, offset__x=x, offset__y=y, offset__z=z)
    elif kind == "packed":
        operand.op.ptr.ptr = at.ptr
    else:
        start = at.ptr + 4 * ((z * VOLUME.height + y) * VOLUME.width + x)
        filled(operand.op.ptr, ptr=start, rowLength=4 * VOLUME.width // element, layerHeight=VOLUME.height)


@program(oracle=oracle.boxes, needs=[*BATCHES, "textures"], covers=["cuMemcpy3DBatchAsync"])
def boxes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One batch moves boxes among pitched memory, packed memory and arrays, after the work before it."""
    texels, stream, operations = VOLUME.texels(data), gpu.stream(), []
    blank = np.full_like(texels, oracle.POISON)

    def volume(kind: str, values: Any) -> Any:
        if kind == "array":
            return arrays.put(gpu, arrays.new_array(gpu, VOLUME), values)
        block = Block(gpu, "device" if kind == "packed" else kind, values.nbytes)
        block.write(values.reshape(-1).view(np.uint8))
        return block

    sources = {"device": volume("device", blank), "pinned": volume("pinned", texels), "array": volume("array", texels)}
    targets = [volume(kind, blank) for _, kind in oracle.ROUTES]
    for route, target in zip(oracle.ROUTES, targets, strict=True):
        element = 4 if "array" in route else 1
        operations.append(operation := filled("CUDA_MEMCPY3D_BATCH_OP", srcAccessOrder=_order("STREAM")))
        filled(operation.extent, width=4 * EXTENT[0] // element, height=EXTENT[1], depth=EXTENT[2])
        _operand(operation.src, route[0], sources[route[0]], oracle.FROM, element)
        _operand(operation.dst, route[1], target, oracle.TO, element)
    gpu.sync()
    gpu.stall(stream)
    gpu.cu.cuMemcpyHtoDAsync(sources["device"].ptr, sources["pinned"].ptr, texels.nbytes, stream)
    gpu.cu.cuMemcpy3DBatchAsync(len(operations), operations, 0, stream)
    gpu.cu.cuStreamSynchronize(stream)
    for (_, kind), target in zip(oracle.ROUTES, targets, strict=True):
        yield (
            arrays.get(gpu, target, texels) if kind == "array" else target.read().view(np.uint32).reshape(texels.shape)
        )


def _location(gpu: Gpu, place: str) -> Any:
    location = filled("CUmemLocation", type=driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST)
    return location if place == "host" else kinds.locate(gpu, location)


def _ask(gpu: Gpu, names: list[str], ptr: int, nbytes: int) -> list[str]:
    """Through a pointer, since the bindings refuse the newer attributes."""
    counts = [3 if name == "ACCESSED_BY" else 1 for name in names]
    asked = [getattr(driver.CUmem_range_attribute, f"CU_MEM_RANGE_ATTRIBUTE_{name}") for name in names]
    got = gpu.via("dlsym").cu.cuMemRangeGetAttributes([4 * count for count in counts], asked, len(names), ptr, nbytes)
    places, answers = {2**32 - 1: "host", 2**32 - 2: "nowhere", int(gpu.device): "device"}, []
    for name, count, value in zip(names, counts, got, strict=True):
        words = [value >> 32 * at & 2**32 - 1 for at in range(count)]
        answers.append("+".join(str(places.get(w, w) if name.endswith(("LOCATION", "BY")) else w) for w in words))
    return answers


@program(
    oracle=oracle.managed,
    cases={"call": ["cuMemPrefetchBatchAsync", "cuMemDiscardBatchAsync", "cuMemDiscardAndPrefetchBatchAsync"]},
    needs=["concurrent_managed", "libcuda"],
    covers=lambda case: [case["call"]],
)
def managed(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """Each range of a batch goes to its own place; a discard spares its neighbours, and can be written again."""
    x, stream = gpu.upload(data.bits("x", (len(LAST), PAGE // 4))), gpu.stream()
    block, step = Block(gpu, "managed", x.nbytes), gpu.kernels.step.cover(x.size, stream=stream)
    words = block.host().view(np.uint32).reshape(x.shape)
    gpu.sync()
    step(block.ptr, x, 0, x.size)
    starts = [driver.CUdeviceptr(block.ptr + low * PAGE) for low, _ in RANGES]
    places = [[_location(gpu, place) for place in SENT.values()], list(SENT), len(SENT)] if "Prefetch" in call else []
    getattr(gpu.cu, call)(starts, [(high - low) * PAGE for low, high in RANGES], len(RANGES), *places, 0, stream)
    gpu.cu.cuStreamSynchronize(stream)
    if places:
        pages = range(block.ptr, block.ptr + x.nbytes, PAGE)
        yield "+".join(_ask(gpu, ["LAST_PREFETCH_LOCATION"], page, PAGE)[0] for page in pages)
    yield words[[page for page, place in enumerate(LAST) if place == "nowhere" or "Discard" not in call]]
    step(block.ptr, x, 1, x.size)
    gpu.cu.cuStreamSynchronize(stream)
    yield words.copy()


@program(oracle=oracle.ranges, needs=["concurrent_managed", "libcuda"], covers=["cuMemRangeGetAttributes"])
def ranges(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One query tells all the advice and the last prefetch of a range, and only what holds for the whole of it."""
    ptr, cu = Block(gpu, "managed", 2 * PAGE).ptr, gpu.via("dlsym").cu  # the bindings for CUDA 12 take ordinals
    for advice, place in ("READ_MOSTLY", "device"), ("PREFERRED_LOCATION", "host"), ("ACCESSED_BY", "device"):
        cu.cuMemAdvise(ptr, PAGE, getattr(driver.CUmem_advise, f"CU_MEM_ADVISE_SET_{advice}"), _location(gpu, place))
    cu.cuMemPrefetchAsync(ptr, PAGE, _location(gpu, "device"), 0, 0)
    gpu.sync()
    for nbytes in PAGE, 2 * PAGE:
        yield from _ask(gpu, list(ANSWERS), ptr, nbytes)
