"""What kernels compute with: atomics, warp primitives, each precision, textures, tensor cores and staged copies."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.execution import textures as texture_oracle
from gpuvet.oracles.execution import units as oracle
from gpuvet.oracles.execution.units import BLOCK, OPERANDS, THREADS
from gpuvet.programs.support import arrays, descriptors


@program(oracle=oracle.atomics, cases={"memory": ["global", "shared"]})
@program(oracle=oracle.atomics, cases={"memory": ["managed"]}, needs=["managed"])
def atomics(gpu: Gpu, data: Data, memory: str) -> Iterator[Any]:
    """Integer and floating-point atomics of 32 and 64 bits lose no update when all threads contend."""
    words, start = gpu.upload(oracle.atomic_words(data, memory)), oracle.atomic_start()
    cells = gpu.managed(start.shape, start.dtype) if memory == "managed" else gpu.alloc(start.shape, start.dtype)
    gpu.cu.cuMemcpyHtoD(cells, start, start.nbytes)
    kernel = gpu.kernels.atomics_shared if memory == "shared" else gpu.kernels.atomics_global
    kernel.cover(words.size, BLOCK)(cells, words)
    yield from gpu.download(cells)[:, None]


@program(oracle=oracle.tickets)
def tickets(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each thread gets its own old value from an atomic add, an exchange and a compare-and-swap."""
    cells, drawn, exchanged = gpu.upload(np.zeros(4, np.uint32)), gpu.alloc(THREADS), gpu.alloc(THREADS)
    gpu.kernels.tickets.cover(THREADS, BLOCK)(cells, drawn, exchanged)
    final = gpu.download(cells)
    yield np.sort(gpu.download(drawn))
    yield np.sort(np.append(gpu.download(exchanged), final[1:2]))
    yield final[3]


@program(oracle=oracle.warps)
def warps(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Shuffles, votes and a counting barrier give each thread what its neighbours hold."""
    out = gpu.alloc((8, THREADS))
    gpu.kernels.exchange.cover(THREADS, BLOCK)(out, gpu.upload(data.bits("words", THREADS)))
    yield from gpu.download(out)


@program(oracle=oracle.match, needs=["warp_match"])
def match(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each thread learns which lanes of its warp hold the same value."""
    out = gpu.alloc(THREADS)
    gpu.kernels.match.cover(THREADS, BLOCK)(out, gpu.upload(data.bits("words", THREADS)))
    yield gpu.download(out)


@program(oracle=oracle.floats, cases={"dtype": ["float32", "float64"]})
@program(oracle=oracle.floats, cases={"dtype": ["float16"]}, needs=["fp16"])
def floats(gpu: Gpu, data: Data, dtype: str) -> Iterator[Any]:
    """Sums, products, fused products, quotients and roots are correctly rounded, to the last bit."""
    a, b = (gpu.upload(oracle.operands(data, label, dtype)) for label in "ab")
    out = gpu.alloc((len(oracle.FLOAT_OPERATIONS[dtype]), OPERANDS), dtype)
    gpu.kernels.by_name[dtype].cover(OPERANDS // 2 if dtype == "float16" else OPERANDS, BLOCK)(out, a, b)
    yield from gpu.download(out)


@program(oracle=oracle.conversions, needs=["fp16"])
def conversions(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Conversions among doubles, floats, halves and integers round as they are asked to."""
    out = gpu.alloc((6, OPERANDS))
    gpu.kernels.convert.cover(OPERANDS, BLOCK)(out, gpu.upload(oracle.operands(data, "x", "float64")))
    yield from gpu.download(out)


@program(oracle=oracle.integers)
def integers(gpu: Gpu, data: Data) -> Iterator[Any]:
    """64-bit products, quotients and bit counts are exact."""
    a, b = (gpu.upload(data.bits(label, BLOCK, np.uint64)) for label in "ab")
    out = gpu.alloc((6, BLOCK), np.uint64)
    gpu.kernels.integers.grid(1, BLOCK)(out, a, b)
    yield from gpu.download(out)


@program(oracle=oracle.product, cases={"kind": oracle.PRODUCTS}, needs=["tensor_cores"])
def product(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """A tensor-core product of whole numbers is exact."""
    a, b, c = map(gpu.upload, oracle.matrices(data, kind))
    gpu.kernels.by_name[f"product_{kind}"].grid(1, 32)(c, a, b)
    yield gpu.download(c)


@program(
    oracle=texture_oracle.linear,
    cases={"objects": [300]},
    needs=["textures"],
    covers=["cuTexObjectCreate", "cuTexObjectDestroy"],
)
def linear_textures(gpu: Gpu, data: Data, objects: int) -> Iterator[Any]:
    """Each of many texture objects fetches from its own range of memory, also when its handle is a reused one."""
    stride, alignment = texture_oracle.STRIDE, 4 * texture_oracle.STRIDE
    room = gpu.alloc((objects + 1) * stride)
    words = room[-room.ptr % alignment // 4 :]
    gpu.cu.cuMemcpyHtoD(words, data.bits("words", objects * stride), objects * alignment)
    places = gpu.upload(texture_oracle.fetched_places(data))
    for order in (range(objects), range(objects - 1, objects - 9, -1)):
        out = gpu.alloc((len(order), places.size))
        resources = [descriptors.linear_resource(words[index * stride : (index + 1) * stride]) for index in order]
        textures = [descriptors.texture(gpu, each, flags=driver.CU_TRSF_READ_AS_INTEGER) for each in resources]
        for row, texture in enumerate(textures):
            gpu.kernels.fetch.grid(1, places.size)(out[row * places.size :], texture, places)
        yield gpu.download(out)
        for texture in textures:
            gpu.cu.cuTexObjectDestroy(texture)


@program(oracle=texture_oracle.sampled, cases={"layout": texture_oracle.DEPTHS}, needs=["textures"])
def textures(gpu: Gpu, data: Data, layout: str) -> Iterator[Any]:
    """Pitched, 2D, 3D and layered textures clamp, wrap, mirror, show their border and blend as asked."""
    texels = texture_oracle.texels(data, layout)
    if layout == "pitched":
        resource = descriptors.pitched_resource(gpu, texels)
    else:
        resource = descriptors.array_resource(gpu, texels, driver.CUDA_ARRAY3D_LAYERED if layout == "layered" else 0)
    kernel = gpu.kernels.by_name["sample_" + ("2d" if layout == "pitched" else layout)]
    for edge, blend in texture_oracle.SAMPLINGS:
        flags = driver.CU_TRSF_NORMALIZED_COORDINATES if edge in texture_oracle.NORMALISED else 0
        texture = descriptors.texture(gpu, resource, edge, blend, flags, texture_oracle.BORDER)
        gpu.defer(gpu.cu.cuTexObjectDestroy, texture)
        out = gpu.alloc(texture_oracle.SAMPLES, np.float32)
        kernel.cover(out.size)(out, texture, gpu.upload(texture_oracle.coordinates(data, layout, edge, blend)))
        yield gpu.download(out)


@program(oracle=texture_oracle.surface, needs=["textures"], covers=["cuSurfObjectCreate", "cuSurfObjectDestroy"])
def surface(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel reads and writes an array through a surface object."""
    texels = texture_oracle.texels(data, "2d")
    resource = descriptors.array_resource(gpu, texels, driver.CUDA_ARRAY3D_SURFACE_LDST)
    handle = gpu.cu.cuSurfObjectCreate(resource)
    gpu.defer(gpu.cu.cuSurfObjectDestroy, handle)
    gpu.kernels.add_to_surface.grid(*texels.shape[1:])(int(handle), 0.5)
    yield arrays.get(gpu, resource.res.array.hArray, texels)


@program(oracle=oracle.cp_async, cases={"taken": [16, 5]}, needs=["cp_async"])
def cp_async(gpu: Gpu, data: Data, taken: int) -> Iterator[Any]:
    """cp.async brings bytes into shared memory, and fills with zeros what it is told not to read."""
    source = gpu.upload(data.bits("source", oracle.STAGED, np.uint8))
    out = gpu.alloc(source.shape, np.uint8)
    gpu.kernels.stage.grid(*oracle.STAGED[:2])(out, source, taken)
    yield gpu.download(out)


@program(
    oracle=oracle.bulk_tensor,
    cases={"address": ["encoded", "replaced"]},
    needs=["bulk_tensor"],
    covers=lambda case: ["cuTensorMapReplaceAddress"] if case["address"] == "replaced" else [],
)
def bulk_tensor(gpu: Gpu, data: Data, address: str) -> Iterator[Any]:
    """Tiles move through tensor maps; beyond the matrix's edge a load gives zeros and a store writes nothing."""
    source, target = (gpu.upload(data.bits(label, oracle.MATRIX)) for label in ("source", "target"))
    sums = gpu.upload(np.zeros(oracle.TILES, np.uint32))
    load = descriptors.tensor_map(gpu, target if address == "replaced" else source, oracle.WIDTH, oracle.TILE)
    if address == "replaced":
        gpu.cu.cuTensorMapReplaceAddress(load, source)
    store = descriptors.tensor_map(gpu, target, oracle.WIDTH, oracle.TILE)
    gpu.kernels.move_tiles.grid(oracle.TILES[::-1], BLOCK)(*map(descriptors.by_value, (load, store)), sums, 1)
    yield gpu.download(sums)
    yield gpu.download(target)
