"""Copies and fills in two and three dimensions, and CUDA arrays."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, poisoned, program
from gpuvet.oracles.copies import pitched as oracle
from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.plans import Box, Copy
from gpuvet.oracles.data import Array
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.programs.copies.issuer import Issuer, check_copies, check_fills, issuers, twins
from gpuvet.programs.support import kinds
from gpuvet.programs.support.kinds import Block, peek

CALLS = ("cuMemcpy2D", "cuMemcpy3D")
UP, DOWN, ACROSS = ("pageable", "device"), ("device", "pageable"), ("device", "device")
PINNED_UP, PINNED_DOWN = ("pinned", "device"), ("device", "pinned")


def _cases(calls: tuple[str, ...], routes: list[tuple[str, str]], **more: Any) -> list[dict[str, Any]]:
    return [{"call": call, "source": source, "target": target, **more} for call in calls for source, target in routes]


@program(
    oracle=oracle.copies,
    cases=_cases(CALLS, [UP, DOWN, ACROSS, PINNED_UP, PINNED_DOWN, ("registered", "pageable")]),
    needs=kinds.needs(),
    covers=lambda case: [case["call"]],
)
@program(
    oracle=oracle.copies,
    cases=_cases(CALLS, [ACROSS], forms="per_thread") + _cases(("cuMemcpy3DPeer",), [ACROSS]),
    needs=kinds.needs(),
    covers=lambda case: [] if "forms" in case else [case["call"]],
)
@program(
    oracle=oracle.copies,
    cases=_cases(("cuMemcpy2DUnaligned",), [UP, DOWN, ACROSS], forms="sync"),
    needs=kinds.needs(),
    covers=["cuMemcpy2DUnaligned"],
)
@program(
    oracle=oracle.copies,
    cases=_cases(CALLS[:1], [UP, DOWN], shapes="large") + _cases(CALLS[1:], [ACROSS], shapes="large"),
    needs=kinds.needs(),
)
@program(
    oracle=oracle.copies,
    cases=_cases(CALLS, [PINNED_UP, PINNED_DOWN], shapes="large"),
    needs=kinds.needs(),
    level="full",
)
def copies(
    gpu: Gpu, data: Data, call: str, source: str, target: str, shapes: str = "small", forms: str = "both"
) -> Iterator[Any]:
    """Boxes of many shapes, offsets and pitches arrive, and the bytes between rows and slices stay as they were."""
    return check_copies(gpu, oracle.boxes(data, call, source, target, shapes), call, source, target, forms)


@program(
    oracle=oracle.copies,
    cases=_cases(CALLS[:1], [PINNED_UP]) + _cases(CALLS[1:], [DOWN]),
    needs=kinds.needs("unified_addressing"),
)
def unified(gpu: Gpu, data: Data, call: str, source: str, target: str) -> Iterator[Any]:
    """Given CU_MEMORYTYPE_UNIFIED, the driver works out the direction by itself."""
    plan = oracle.boxes(data, call, source, target, "small")
    return check_copies(gpu, plan, call, source, target, "both", unified=True)


@program(oracle=oracle.unified_within, cases=_cases(CALLS, [UP, PINNED_DOWN]), needs=kinds.needs("unified_addressing"))
def unified_within(gpu: Gpu, data: Data, call: str, source: str, target: str) -> Iterator[Any]:
    """A unified address may lie anywhere in its allocation, on either side."""
    plan = oracle.boxes(data, call, source, target, "small", inner=True)
    return check_copies(gpu, plan, call, source, target, "both", unified=True)


@program(
    oracle=oracle.fills,
    cases={"bits": [8, 16, 32], "shapes": ["small", "large"]},
    covers=lambda case: twins(f"cuMemsetD2D{case['bits']}"),
)
@program(oracle=oracle.fills, cases={"bits": [8, 16, 32], "forms": ["per_thread"]}, needs=["libcuda"])
def fills(gpu: Gpu, data: Data, bits: int, shapes: str = "small", forms: str = "both") -> Iterator[Any]:
    """A pitched fill sets every row and leaves the padding alone."""
    return check_fills(gpu, oracle.rectangles(data, bits, shapes), "device", forms)


@program(
    oracle=oracle.many,
    cases=_cases(CALLS[:1], [PINNED_UP], count=300) + _cases(CALLS[1:], [PINNED_DOWN], count=300),
    needs=kinds.needs(),
)
@program(oracle=oracle.many, cases=_cases(CALLS, [PINNED_UP, DOWN], count=4200), needs=kinds.needs(), level="full")
def many(gpu: Gpu, data: Data, call: str, source: str, target: str, count: int) -> Iterator[Any]:
    """Of a long row of small pitched copies, none is lost or takes another's descriptor."""
    return check_copies(gpu, oracle.crowd(data, count), call, source, target, "both")


@program(oracle=oracle.pitches, covers=["cuMemAllocPitch"])
def pitches(gpu: Gpu, data: Data) -> Iterator[Any]:
    """cuMemAllocPitch gives aligned rows at least as wide as asked, and every row is there for cuMemcpy2D."""
    alignment, issuer, faults = max(1, gpu.attribute("TEXTURE_PITCH_ALIGNMENT")), Issuer(gpu, "sync"), []
    made = []
    for width, height, element in ((1, 1, 4), (511, 3, 4), (512, 8, 8), (513, 5, 16), (4100, 33, 8), (65_537, 2, 16)):
        ptr, pitch = gpu.cu.cuMemAllocPitch(width, height, element)
        gpu.defer(gpu.cu.cuMemFree, ptr)
        call = f"cuMemAllocPitch({width}, {height}, {element})"
        if not ptr or not width <= pitch <= width + (1 << 20) or pitch % alignment or ptr % alignment:
            yield f"{call} gave {ptr:#x} with pitch {pitch}"
            return
        source, target = Block(gpu, "pageable", width * height), Block(gpu, "device", pitch * height, at=ptr)
        source.write(values := plans.noise(data, source.nbytes, call))
        target.poison()
        copy = Copy(Box(0, width, height, pitch=pitch), Box(0, width, height, pitch=width))
        issuer.copy("cuMemcpy2D", target, source, copy)
        made.append((call, ptr, plans.copied(values, [copy], target.nbytes)))
    for call, ptr, want in made:  # only now, so that allocations which overlap show
        if (fault := plans.difference(want, peek(gpu, ptr, want.size))) != "none":
            faults.append(f"{call}: {fault}")
    yield faults[0] if faults else "none"


def _new_array(gpu: Gpu, dimensions: int, element: int) -> Block:
    width, rows, slices = oracle.EXTENTS[dimensions]
    descriptor = driver.CUDA_ARRAY3D_DESCRIPTOR() if dimensions == 3 else driver.CUDA_ARRAY_DESCRIPTOR()
    descriptor.NumChannels = 4 if element == 16 else 1
    descriptor.Format = getattr(driver.CUarray_format, f"CU_AD_FORMAT_UNSIGNED_INT{8 * min(element, 4)}")
    descriptor.Width, descriptor.Height = width // element, rows if dimensions > 1 else 0
    if dimensions == 3:
        descriptor.Depth = slices
    array = (gpu.cu.cuArray3DCreate if dimensions == 3 else gpu.cu.cuArrayCreate)(descriptor)
    gpu.defer(gpu.cu.cuArrayDestroy, array)
    return Block(gpu, "array", width * rows * slices, at=int(array))


def _copy_1d(issuer: Issuer, target: Block, source: Block, copy: Copy) -> None:
    """The calls for one-dimensional arrays, of which only those with the host have an Async form."""
    letters, args = [], []
    for block, box in ((target, copy.target), (source, copy.source)):
        letters.append("A" if block.kind == "array" else "H" if block.on_host else "D")
        args += [block.ptr, box.x] if block.kind == "array" else [block.ptr + box.x]
    call = f"cuMemcpy{letters[1]}to{letters[0]}"
    if "H" in letters:
        issuer.call(call, *args, copy.target.width)
    else:
        getattr(issuer.gpu.cu, call)(*args, copy.target.width)
        issuer.gpu.sync()


_LINEAR_ARRAY_CALLS = [*twins("cuMemcpyHtoA"), *twins("cuMemcpyAtoH"), "cuMemcpyDtoA", "cuMemcpyAtoD", "cuMemcpyAtoA"]


@program(
    oracle=oracle.arrays,
    cases={"dimensions": [1, 2, 3], "element": [1, 16]},
    needs=["textures"],
    covers=lambda case: _LINEAR_ARRAY_CALLS if case["dimensions"] == 1 else [],
)
def arrays(gpu: Gpu, data: Data, dimensions: int, element: int) -> Iterator[Any]:
    """An inner part of a CUDA array goes to and from host memory, device memory and another array."""
    plain, copy = Issuer(gpu, "sync"), oracle.array_copy(data, dimensions, element)
    width, rows, slices = oracle.EXTENTS[dimensions]
    whole, nbytes = Box(0, width, rows, slices, width, rows), width * rows * slices
    sources, targets = (
        {kind: Block(gpu, kind, nbytes) for kind in ("pageable", "pinned", "device")}
        | {"array": _new_array(gpu, dimensions, element)}
        for _ in range(2)
    )

    def move(target: Block, source: Block) -> None:
        plain.copy("cuMemcpy3D", target, source, Copy(whole, whole))
        gpu.sync()

    def over(values: Array) -> Block:
        return Block(gpu, "pageable", nbytes, at=values.ctypes.data)

    values, poison = plans.noise(data, nbytes), np.full(nbytes, DEVICE_POISON, np.uint8)
    for block in sources.values():
        move(block, over(values))
    for issuer, (source, target) in product(issuers(gpu, "both"), oracle.ARRAY_ROUTES):
        move(targets[target], over(poison))
        if dimensions == 1:
            _copy_1d(issuer, targets[target], sources[source], copy)
        else:
            issuer.copy(f"cuMemcpy{dimensions}D", targets[target], sources[source], copy)
        issuer.wait()
        got = poisoned(nbytes)
        move(over(got), targets[target])
        yield got
