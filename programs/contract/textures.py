"""Texture objects: what each format, geometry, setting and view does to a fetch, and what the getters give back."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.contract import textures as oracle
from gpuvet.oracles.contract.arrays import LAYERED, SURFACE, Shape
from gpuvet.programs.support import descriptors
from gpuvet.programs.support.arrays import array_format, new_array, new_mipmap, put, resource
from gpuvet.programs.support.kinds import Block
from gpuvet.programs.support.structs import changed, filled

TEXTURES = ["textures"]


def _settings(members: Mapping[str, Any]) -> Any:
    typed = dict(members)
    for name in ("filterMode", "mipmapFilterMode"):
        typed[name] = getattr(driver.CUfilter_mode, f"CU_TR_FILTER_MODE_{members.get(name, 'point').upper()}")
    modes = members.get("addressMode", ["clamp"] * 3)
    typed["addressMode"] = [getattr(driver.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{mode.upper()}") for mode in modes]
    return filled("CUDA_TEXTURE_DESC", **typed)


def _view(shape: Shape, members: Mapping[str, Any]) -> Any:
    typed = {**members, "format": getattr(driver.CUresourceViewFormat, f"CU_RES_VIEW_FORMAT_{members['format']}")}
    return filled("CUDA_RESOURCE_VIEW_DESC", **(dict(zip(Shape._fields, shape.sides, strict=False)) | typed))


def _texture(gpu: Gpu, source: Any, settings: Any, view: Any = None) -> int:
    gpu.defer(gpu.cu.cuTexObjectDestroy, texture := int(gpu.cu.cuTexObjectCreate(source, settings, view)))
    return texture


@program(oracle=oracle.sampled, cases={"subject": oracle.SUBJECTS}, needs=TEXTURES)
def sampled(gpu: Gpu, data: Data, subject: str) -> Iterator[Any]:
    """Fetches follow the array's format and geometry, each axis's address mode, the choice of level, and the view."""
    out, places = gpu.alloc((oracle.COUNT, 4)), gpu.alloc((oracle.COUNT, 4))
    for row in oracle.samplings(data, subject):
        if row.geometry == "MIPMAP":
            handle = new_mipmap(gpu, row.shape, len(row.shape.levels()))
            for at, level in enumerate(row.shape.levels()):
                put(gpu, gpu.cu.cuMipmappedArrayGetLevel(handle, at), level.texels(data))
        else:
            handle = put(gpu, new_array(gpu, row.shape), row.shape.texels(data))
        texture = _texture(gpu, resource(handle), _settings(row.settings), row.view and _view(row.shape, row.view))
        gpu.cu.cuMemcpyHtoD(places, row.places, places.nbytes)
        fetch = gpu.kernels.by_name[f"fetch_{row.found.dtype.kind}"].grid(1, oracle.COUNT)
        fetch(out, texture, oracle.KERNELS.index(row.geometry), places)
        found = gpu.download(out).view(row.found.dtype)[:, : row.found.shape[1]]
        yield np.rint(found * row.scale) if row.scale else found.copy()


@program(
    oracle=oracle.descriptions,
    needs=TEXTURES,
    covers=[
        "cuTexObjectGetResourceDesc",
        "cuTexObjectGetTextureDesc",
        "cuTexObjectGetResourceViewDesc",
        "cuSurfObjectGetResourceDesc",
    ],
)
def descriptions(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each of several live objects gives back the descriptions that it was made from."""
    shape, words = Shape(32, 16, 4, LAYERED, "FLOAT"), gpu.alloc(2048)
    aligned = words[-words.ptr % gpu.attribute("TEXTURE_ALIGNMENT") // 4 :][:1000]
    edges = {"addressMode": ("border", "mirror", "wrap"), "filterMode": "linear"}
    levels = {"mipmapFilterMode": "linear", "mipmapLevelBias": 0.5, "minMipmapLevelClamp": 1, "maxMipmapLevelClamp": 2}
    span = {"format": "FLOAT_1X32", "firstMipmapLevel": 1, "lastMipmapLevel": 3, "firstLayer": 1, "lastLayer": 2}
    made = [
        (descriptors.linear_resource(aligned), _settings({"flags": oracle.AS_INTEGER}), None),
        (descriptors.pitched_resource(gpu, np.zeros((1, 5, 7), np.float32)), _settings({"filterMode": "linear"}), None),
        (resource(new_array(gpu, shape)), _settings(edges | {"flags": oracle.NORMALISED}), None),
        (
            resource(new_mipmap(gpu, shape, 5)),
            _settings(edges | levels | {"flags": oracle.NORMALISED, "maxAnisotropy": 4}),
            _view(shape, span),
        ),
    ]
    textures = [_texture(gpu, *given) for given in made]
    for texture, (source, settings, _) in zip(textures, made, strict=True):
        yield changed(source, gpu.cu.cuTexObjectGetResourceDesc(texture))
        yield changed(settings, gpu.cu.cuTexObjectGetTextureDesc(texture))
    yield changed(made[-1][2], gpu.cu.cuTexObjectGetResourceViewDesc(textures[-1]))
    sources = [resource(new_array(gpu, Shape(8, 8, flags=SURFACE))) for _ in range(2)]
    surfaces = [gpu.cu.cuSurfObjectCreate(source) for source in sources]
    for surface in surfaces:
        gpu.defer(gpu.cu.cuSurfObjectDestroy, surface)
    yield changed(sources[0], gpu.cu.cuSurfObjectGetResourceDesc(surfaces[0]))


@program(oracle=oracle.border_colour, needs=TEXTURES)
def border_colour(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A texture's description holds the colour of its border."""
    settings = _settings({"addressMode": ["border"] * 3, "flags": oracle.NORMALISED, "borderColor": oracle.BORDER})
    texture = _texture(gpu, resource(new_array(gpu, Shape(8, 8, format="FLOAT", channels=4))), settings)
    yield "+".join(map(str, gpu.cu.cuTexObjectGetTextureDesc(texture).borderColor))


@program(oracle=oracle.no_view, needs=TEXTURES)
def no_view(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A texture that was made without a view refuses to describe one."""
    yield gpu.code.cuTexObjectGetResourceViewDesc(_texture(gpu, resource(new_array(gpu, Shape(8, 8))), _settings({})))


@program(oracle=oracle.widest, needs=TEXTURES, covers=["cuDeviceGetTexture1DLinearMaxWidth"])
def widest(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A texture over linear memory can be as wide as the device says, and its last texel is there."""
    texel, out = array_format("UNSIGNED_INT8"), gpu.alloc(1, np.uint8)
    width = gpu.cu.cuDeviceGetTexture1DLinearMaxWidth(texel, 1, gpu.device)
    if not 0 < width <= 1 << 31:
        raise Wrong(f"cuDeviceGetTexture1DLinearMaxWidth gave {width}, and a fetch's index is a positive int")
    alignment = gpu.attribute("TEXTURE_ALIGNMENT")
    start = -(-Block(gpu, "device", width + alignment).ptr // alignment) * alignment
    gpu.cu.cuMemsetD8(start + width - 1, int(data.ints("texel", 1, 1, 100)[0]), 1)
    source = filled("CUDA_RESOURCE_DESC", resType=driver.CUresourcetype.CU_RESOURCE_TYPE_LINEAR)
    filled(source.res.linear, devPtr=start, sizeInBytes=width, format=texel, numChannels=1)
    gpu.kernels.fetch_byte.grid(1, 1)(out, _texture(gpu, source, _settings({"flags": oracle.AS_INTEGER})), width - 1)
    yield gpu.download(out)
