"""CUDA arrays: every format and geometry, their limits, mipmaps, planes, and arrays whose memory is mapped later."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, poisoned, program
from gpuvet.oracles.contract import arrays as oracle
from gpuvet.oracles.contract.arrays import UNBACKED, Shape
from gpuvet.oracles.copies.plans import round_up
from gpuvet.programs.support import kinds
from gpuvet.programs.support.arrays import array_format, described, get, new_array, new_mipmap, put
from gpuvet.programs.support.boxes import Side, copy_2d, copy_3d
from gpuvet.programs.support.structs import filled

TEXTURES = ["textures"]


def _kept(gpu: Gpu, data: Data, made: list[tuple[Any, Shape]], describe: Callable[[Any], Any]) -> Iterator[Any]:
    """All are written before any is read, so that arrays which share memory show."""
    for array, shape in made:
        put(gpu, array, shape.texels(data))
    for array, shape in made:
        got = describe(array)
        try:
            name = got.Format.name.removeprefix("CU_AD_FORMAT_")
        except ValueError as unknown:
            name = str(unknown)
        depth, flags = getattr(got, "Depth", 0), getattr(got, "Flags", 0)
        yield str(Shape(got.Width, got.Height, depth, flags, name, got.NumChannels))
        yield get(gpu, array, shape.texels(data))


@program(oracle=oracle.formats, needs=TEXTURES, covers=["cuArrayCreate", "cuArrayGetDescriptor"])
def formats(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An array of each format and count of channels knows what it is, and keeps its texels."""
    made = []
    for shape in oracle.FORMATS:
        flat = filled("CUDA_ARRAY_DESCRIPTOR", Width=shape.width, Height=shape.height)
        flat.Format, flat.NumChannels = array_format(shape.format), shape.channels
        gpu.defer(gpu.cu.cuArrayDestroy, array := gpu.cu.cuArrayCreate(flat))
        made.append((array, shape))
    yield from _kept(gpu, data, made, gpu.cu.cuArrayGetDescriptor)


@program(oracle=oracle.shapes, needs=TEXTURES, covers=["cuArray3DCreate", "cuArray3DGetDescriptor"])
def shapes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An array of each geometry and flag knows what it is and keeps its texels; illegal ones are refused."""
    made = [(new_array(gpu, shape), shape) for shape in oracle.SHAPES]
    yield from _kept(gpu, data, made, gpu.cu.cuArray3DGetDescriptor)
    for shape in oracle.ILLEGAL:
        yield gpu.code.cuArray3DCreate(described(shape))


@program(oracle=oracle.limits, cases={"use": ["TEXTURE"]}, needs=TEXTURES)
@program(oracle=oracle.limits, cases={"use": ["SURFACE"]}, needs=TEXTURES, level="full")
def limits(gpu: Gpu, data: Data, use: str) -> Iterator[Any]:
    """An array can be as long each way as the device's attributes say, and its last texel is there."""
    for geometry, side, limit in oracle.LIMITS:
        base, longest = oracle.GEOMETRIES[geometry], gpu.attribute(f"MAXIMUM_{use}{geometry}_{limit}")
        width, height, depth = (longest if name == side else min(getattr(base, name), 1) for name in Shape._fields[:3])
        array = new_array(gpu, Shape(width, height, depth, base.flags | (oracle.SURFACE if use == "SURFACE" else 0)))
        last = Side("array", array, x=4 * (width - 1), y=max(height - 1, 0), z=max(depth - 1, 0))
        texel, got = data.bits(geometry + side, 1), poisoned(1, "u4")
        gpu.cu.cuMemcpy3D(copy_3d(last, Side("host", texel.ctypes.data, 4, 1), 4))
        gpu.cu.cuMemcpy3D(copy_3d(Side("host", got.ctypes.data, 4, 1), last, 4))
        yield got


@program(oracle=oracle.mipmaps, needs=TEXTURES, covers=["cuMipmappedArrayCreate", "cuMipmappedArrayGetLevel"])
def mipmaps(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each level of a mipmap is half the last and has texels of its own; too many levels are cut to all there are."""
    for shape in oracle.GEOMETRIES.values():
        for asked in (99, 2):
            mipmap, levels = new_mipmap(gpu, shape, asked), shape.levels()[:asked]
            made = [(gpu.cu.cuMipmappedArrayGetLevel(mipmap, index), level) for index, level in enumerate(levels)]
            yield from _kept(gpu, data, made, gpu.cu.cuArray3DGetDescriptor)
            yield gpu.code.cuMipmappedArrayGetLevel(mipmap, len(levels))


@program(oracle=oracle.planes, needs=["video_arrays"], covers=["cuArrayGetPlane"])
def planes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """An NV12 array has a plane of luma and a smaller one of chroma, and no third."""
    array = new_array(gpu, oracle.NV12)
    made = [(gpu.cu.cuArrayGetPlane(array, index), shape) for index, shape in enumerate(oracle.PLANES)]
    yield from _kept(gpu, data, made, gpu.cu.cuArrayGetDescriptor)
    yield gpu.code.cuArrayGetPlane(array, 2)
    yield gpu.code.cuArrayGetPlane(new_array(gpu, oracle.PLANES[0]), 0)


@program(oracle=oracle.in_order, needs=TEXTURES)
def in_order(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Words pass from copy to copy behind a busy stream, into and out of an array by each Async call."""
    x, stream, array = gpu.upload(data.bits("x", oracle.N)), gpu.stream(), new_array(gpu, Shape(oracle.N))
    stages = [gpu.pinned(oracle.N) for _ in range(4)]
    hosts = [Side("host", stage.ctypes.data, x.nbytes, 1) for stage in stages]
    others = [Side("array", new_array(gpu, Shape(oracle.N, 1, depth))) for depth in (0, 1)]
    gpu.sync()
    gpu.stall(stream)
    gpu.cu.cuMemcpyDtoHAsync(stages[0], x, x.nbytes, stream)
    gpu.cu.cuMemcpyHtoAAsync(array, 0, stages[0], x.nbytes, stream)
    gpu.cu.cuMemcpyAtoHAsync(stages[1], array, 0, x.nbytes, stream)
    for sides in (others[0], hosts[1]), (hosts[2], others[0]):
        gpu.cu.cuMemcpy2DAsync(copy_2d(*sides, x.nbytes), stream)
    for sides in (others[1], hosts[2]), (hosts[3], others[1]):
        gpu.cu.cuMemcpy3DAsync(copy_3d(*sides, x.nbytes), stream)
    gpu.cu.cuStreamSynchronize(stream)
    yield from stages[1:]


_Part = tuple[int, dict[str, Any]]  # bytes, and the members of a CUarrayMapInfo that name them


def _create(gpu: Gpu, kind: str, flags: int) -> Any:
    shape = UNBACKED._replace(flags=flags)
    return new_array(gpu, shape) if kind == "array" else new_mipmap(gpu, shape, len(shape.levels()))


def _levels(kind: str) -> list[Shape]:
    return UNBACKED.levels()[: 1 if kind == "array" else None]


def _map(gpu: Gpu, kind: str, handles: list[Any], *lists: list[_Part]) -> None:
    """Maps the same parts of each to the same memory, with a call for each list."""
    properties = filled(kinds.physical_properties(gpu), allocFlags__usage=driver.CU_MEM_CREATE_USAGE_TILE_POOL)
    nbytes = round_up(sum(size for parts in lists for size, _ in parts), kinds.granularity(gpu))
    gpu.defer(gpu.cu.cuMemRelease, pool := gpu.cu.cuMemCreate(nbytes, properties, 0))
    common = {
        "resourceType": driver.CUresourcetype(0 if kind == "array" else 1),
        "memOperationType": driver.CUmemOperationType.CU_MEM_OPERATION_TYPE_MAP,
        "memHandle.memHandle": pool,
        "deviceBitMask": 1 << int(gpu.device),
    }
    stream, offset = gpu.stream(), 0
    for parts in filter(None, lists):
        maps = []
        for size, part in parts:
            maps += [common | part | {f"resource.{kind}": handle, "offset": offset} for handle in handles]
            offset += size
        gpu.cu.cuMemMapArrayAsync([filled("CUarrayMapInfo", **each) for each in maps], len(maps), stream)
    gpu.cu.cuStreamSynchronize(stream)


def _shared(gpu: Gpu, data: Data, kind: str, pair: list[Any]) -> Iterator[Any]:
    """Writes every level through the first, and reads it through the second."""
    levels = [
        (shape.texels(data), pair if kind == "array" else [gpu.cu.cuMipmappedArrayGetLevel(one, at) for one in pair])
        for at, shape in enumerate(_levels(kind))
    ]
    for texels, (first, _) in levels:
        put(gpu, first, texels)
    for texels, (_, second) in levels:
        yield get(gpu, second, texels)


def _query(kind: str, what: str) -> str:
    return f"cu{'Array' if kind == 'array' else 'MipmappedArray'}Get{what}"


@program(
    oracle=oracle.unbacked,
    cases={"kind": ["array", "mipmap"]},
    needs=["deferred_arrays", "virtual_memory"],
    covers=lambda case: [_query(case["kind"], "MemoryRequirements")],
)
def deferred(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """An array whose mapping is deferred says how much memory it needs, and two that are given the same share it."""
    pair, query = [_create(gpu, kind, oracle.DEFERRED) for _ in range(2)], _query(kind, "MemoryRequirements")
    needed = getattr(gpu.cu, query)(pair[0], gpu.device)
    least = sum(4 * shape.width * shape.height for shape in _levels(kind))
    if not least <= needed.size <= 64 * least or needed.alignment.bit_count() != 1:
        raise Wrong(f"{query} gave {needed.size} bytes aligned to {needed.alignment}, for {least} bytes of texels")
    _map(gpu, kind, pair, [(needed.size, {})])
    yield from _shared(gpu, data, kind, pair)
    yield getattr(gpu.code, query)(_create(gpu, kind, 0), gpu.device)


def _tiles_and_tail(gpu: Gpu, kind: str, handle: Any) -> tuple[list[_Part], list[_Part]]:
    layout = getattr(gpu.cu, query := _query(kind, "SparseProperties"))(handle)
    width, height, depth = layout.tileExtent.width, layout.tileExtent.height, layout.tileExtent.depth
    first, nbytes = layout.miptailFirstLevel, layout.miptailSize
    tiled = [shape for shape in _levels(kind) if shape.width >= width and shape.height >= height]
    if min(width, height) < 16 or depth != 1 or (kind == "mipmap" and (first != len(tiled) or not nbytes)):
        raise Wrong(f"{query} gave tiles of {width}x{height}x{depth}, and a tail of {nbytes} bytes from level {first}")
    tiles, extent = [], {"extentWidth": width, "extentHeight": height, "extentDepth": 1}
    for level, shape in enumerate(tiled):
        for x, y in product(range(0, shape.width, width), range(0, shape.height, height)):
            tile = {"level": level, "offsetX": x, "offsetY": y} | extent
            tiles.append((4 * width * height, {f"subresource.sparseLevel.{name}": tile[name] for name in tile}))
    which = driver.CUarraySparseSubresourceType.CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL
    return tiles, [(nbytes, {"subresourceType": which, "subresource.miptail.size": nbytes})] if kind == "mipmap" else []


@program(
    oracle=oracle.unbacked,
    cases={"kind": ["array", "mipmap"]},
    needs=["sparse_arrays", "virtual_memory"],
    covers=lambda case: [_query(case["kind"], "SparseProperties"), "cuMemMapArrayAsync"],
)
def sparse(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """Two sparse arrays that are given the same memory, tile by tile and then the mipmap's tail, share their texels."""
    pair = [_create(gpu, kind, oracle.SPARSE) for _ in range(2)]
    _map(gpu, kind, pair, *_tiles_and_tail(gpu, kind, pair[0]))
    yield from _shared(gpu, data, kind, pair)
    yield getattr(gpu.code, _query(kind, "SparseProperties"))(_create(gpu, kind, 0))


@program(oracle=oracle.mixed_list, needs=["sparse_arrays", "virtual_memory"])
def mixed_list(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One call maps both the tiles and the tail of a mipmap."""
    mipmap, texel = _create(gpu, "mipmap", oracle.SPARSE), np.full((1, 1, 1), 7, np.uint32)
    tiles, tail = _tiles_and_tail(gpu, "mipmap", mipmap)
    _map(gpu, "mipmap", [mipmap], tiles + tail)
    for level in 0, len(_levels("mipmap")) - 1:
        yield get(gpu, put(gpu, gpu.cu.cuMipmappedArrayGetLevel(mipmap, level), texel), texel).item()
