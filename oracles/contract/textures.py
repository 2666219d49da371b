from collections.abc import Iterator
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from gpuvet.oracles.contract.arrays import CUBEMAP, FORMATS, GEOMETRIES, INVALID_VALUE, PLAIN, Shape
from gpuvet.oracles.copies.plans import once
from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.execution.textures import inside
from gpuvet.oracles.results import Expected

AS_INTEGER, NORMALISED = 1, 2  # CU_TRSF_
KERNELS = [*GEOMETRIES, "MIPMAP"]  # the geometries that the kernels know
COUNT = 48
BORDER = [1.5, -2.0, 3.25, 4000.0]
_FLOATS: dict[str, Any] = {"format": "FLOAT", "channels": 4}


class Sampling(NamedTuple):
    """A texture, places in it, and the channels that are found there."""

    name: str
    shape: Shape
    places: Array
    found: Array
    settings: dict[str, Any]  # members of CUDA_TEXTURE_DESC; modes are words
    geometry: str = "2D"
    view: dict[str, Any] | None = None  # members of CUDA_RESOURCE_VIEW_DESC
    scale: int = 0  # what 1.0 stands for, where the texture promotes integers


def _indices(data: Data, shape: Shape, beyond: int = 0) -> list[Array]:
    return [
        data.ints(axis, COUNT, -beyond, max(side, 1) + beyond) for axis, side in zip("xyz", shape.sides, strict=True)
    ]


def _places(*axes: Any) -> Array:
    return np.stack([np.broadcast_to(axis, COUNT) for axis in (*axes, 0, 0)[:4]], axis=1).astype(np.float32)


def _formats(data: Data) -> Iterator[Sampling]:
    for shape in FORMATS:
        x, y, _ = _indices(data, shape)
        found, places = shape.texels(data)[0, y, x], _places(x + 0.5, y + 0.5)
        if shape.format in PLAIN:
            yield Sampling(f"{shape}", shape, places, found.astype(f"{found.dtype.kind}4"), {"flags": AS_INTEGER})
        if found.dtype.kind != "f" and found.itemsize < 4:
            most = np.iinfo(found.dtype).max
            promoted = np.maximum(found.astype(np.float32), -most)
            yield Sampling(f"promoted:{shape}", shape, places, promoted, {}, scale=most)


def _geometries(data: Data) -> Iterator[Sampling]:
    for name, plain in GEOMETRIES.items():
        shape = plain._replace(**_FLOATS)
        x, y, z = _indices(data, shape)
        places = _places(x + 0.5, y + 0.5, z + 0.5)
        if shape.flags & CUBEMAP:  # along an axis, to the middle of a face
            x = y = np.full(COUNT, shape.width // 2)
            places = _places(*((z % 6 // 2 == axis) * (1 - 2 * (z % 2)) for axis in range(3)), z // 6)
        yield Sampling(name, shape, places, shape.texels(data)[z, y, x], {}, name)


def _edges(data: Data) -> Iterator[Sampling]:
    shape = Shape(7, 5, 3, **_FLOATS)
    indices = _indices(data, shape, beyond=3)
    places = _places(*((index + 0.5) / side for index, side in zip(indices, shape.sides, strict=True)))
    for modes in permutations(("wrap", "clamp", "mirror", "border"), 3):
        x, y, z = within = [inside(*each) for each in zip(indices, shape.sides, modes, strict=True)]
        found = shape.texels(data)[z, y, x]
        if "border" in modes:
            found[within[modes.index("border")] != indices[modes.index("border")]] = BORDER
        settings = {"addressMode": modes, "flags": NORMALISED, "borderColor": BORDER}
        yield Sampling("+".join(modes), shape, places, found, settings, "3D")
    x, y, z = (index.clip(0, side - 2) for index, side in zip(indices, shape.sides, strict=True))
    corners = [shape.texels(data)[z + i // 4, y + i // 2 % 2, x + i % 2] for i in range(8)]
    blended = np.stack(corners).mean(axis=0)
    yield Sampling("blended", shape, _places(x + 1, y + 1, z + 1), blended, {"filterMode": "linear"}, "3D")


def _mipmaps(data: Data) -> Iterator[Sampling]:
    shape = Shape(32, 16, **_FLOATS)
    (x, y, _), asked = _indices(data, shape), data.ints("level", COUNT, 0, 4)
    by_level = np.stack([level.texels(data)[0, y >> at, x >> at] for at, level in enumerate(shape.levels())])

    def row(name: str, levels: list[Array], settings: dict[str, Any], view: Any = None, more: float = 0) -> Sampling:
        found = by_level[levels, np.arange(COUNT)].mean(axis=0)
        places = _places((x + 0.5) / shape.width, (y + 0.5) / shape.height, 0, asked + more)
        settings = {"flags": NORMALISED, "maxMipmapLevelClamp": 9.0} | settings
        return Sampling(name, shape, places, found, settings, "MIPMAP", view)

    yield row("level", [asked], {})
    yield row("bias", [asked + 1], {"mipmapLevelBias": 1.0})
    yield row("clamped", [asked.clip(1, 2)], {"minMipmapLevelClamp": 1.0, "maxMipmapLevelClamp": 2.0})
    yield row("between_levels", [asked, asked + 1], {"mipmapFilterMode": "linear"}, more=0.5)
    yield row(
        "view", [(asked + 1).clip(1, 3)], {}, {"format": "FLOAT_4X32", "firstMipmapLevel": 1, "lastMipmapLevel": 3}
    )


def _views(data: Data) -> Iterator[Sampling]:
    shape = Shape(9, 7, 5, flags=1)
    x, y, z = _indices(data, shape._replace(depth=2))
    words, places = shape.texels(data)[z + 2, y, x], _places(x + 0.5, y + 0.5, z + 0.5)
    for name, dtype in (("UINT_1X32", "u4"), ("UINT_4X8", "u1"), ("SINT_2X16", "i2")):
        found, view = words.view(dtype).astype(f"{dtype[0]}4"), {"format": name, "firstLayer": 2, "lastLayer": 3}
        yield Sampling(name, shape, places, found, {"flags": AS_INTEGER}, "2D_LAYERED", view)


SUBJECTS = {"formats": _formats, "geometries": _geometries, "edges": _edges, "mipmaps": _mipmaps, "views": _views}


@once
def samplings(data: Data, subject: str) -> list[Sampling]:
    return list(SUBJECTS[subject](data))


def sampled(data: Data, subject: str) -> Iterator[Expected]:
    for sampling in samplings(data, subject):
        yield Expected("found", sampling.found, texture=sampling.name)


def descriptions(data: Data) -> Iterator[Expected]:
    for resource in ("linear", "pitched", "array", "mipmap"):
        yield Expected("changed_in_the_resource", "none", of=resource)
        yield Expected("changed_in_the_settings", "none", of=resource)
    yield Expected("changed_in_the_view", "none")
    yield Expected("changed_in_the_resource", "none", of="surface")


def border_colour(data: Data) -> Iterator[Expected]:
    yield Expected("borderColor", "+".join(map(str, BORDER)))


def no_view(data: Data) -> Iterator[Expected]:
    yield Expected("refused", INVALID_VALUE)


def widest(data: Data) -> Iterator[Expected]:
    yield Expected("last_texel", data.ints("texel", 1, 1, 100, np.uint8))
