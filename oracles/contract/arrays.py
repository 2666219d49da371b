from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected

INVALID_VALUE = "CUDA_ERROR_INVALID_VALUE"
LAYERED, SURFACE, CUBEMAP, GATHER, SPARSE, DEFERRED, VIDEO = 1, 2, 4, 8, 0x40, 0x80, 0x100  # CUDA_ARRAY3D_
_WIDTHS = {8: 1, 16: 2, 32: 4}
PLAIN = {
    **{f"UNSIGNED_INT{bits}": f"u{size}" for bits, size in _WIDTHS.items()},
    **{f"SIGNED_INT{bits}": f"i{size}" for bits, size in _WIDTHS.items()},
    "HALF": "f2",
    "FLOAT": "f4",
}
_NORMS = {"UNORM_INT8": "u1", "UNORM_INT16": "u2", "SNORM_INT8": "i1", "SNORM_INT16": "i2"}


class Shape(NamedTuple):
    width: int
    height: int = 0
    depth: int = 0
    flags: int = 0
    format: str = "UNSIGNED_INT32"
    channels: int = 1

    @property
    def sides(self) -> tuple[int, int, int]:
        return self.width, self.height, self.depth

    def texels(self, data: Data, label: str = "") -> Array:
        """By depth, height, width and channel."""
        dtype = np.dtype((PLAIN | _NORMS)[self.format.split("X")[0]])
        axes, label = (self.depth or 1, self.height or 1, self.width, self.channels), f"{self}{label}"
        return data.floats(label, axes, 1000, dtype) if dtype.kind == "f" else data.bits(label, axes, dtype)

    def levels(self) -> list["Shape"]:
        """Every level of a mipmap. Layers and faces do not halve."""
        width, height, depth = (min(side, max(side // 2, 1)) for side in self.sides)
        half = self._replace(
            width=width, height=height, depth=self.depth if self.flags & (LAYERED | CUBEMAP) else depth
        )
        return [self] if half == self else [self, *half.levels()]

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.depth}:{self.format}:channels_{self.channels}:flags_{self.flags}"


FORMATS = [
    *(Shape(13, 5, format=name, channels=count) for name in PLAIN for count in (1, 2, 4)),
    *(Shape(13, 5, format=f"{name}X{count}", channels=count) for name in _NORMS for count in (1, 2, 4)),
]
# Named as the device's attributes name them.
GEOMETRIES = {
    "1D": Shape(37),
    "2D": Shape(37, 19),
    "3D": Shape(37, 19, 5),
    "1D_LAYERED": Shape(37, 0, 3, LAYERED),
    "2D_LAYERED": Shape(37, 19, 3, LAYERED),
    "CUBEMAP": Shape(9, 9, 6, CUBEMAP),
    "CUBEMAP_LAYERED": Shape(9, 9, 12, CUBEMAP | LAYERED),
}
SHAPES = [
    *GEOMETRIES.values(),
    *(shape._replace(flags=shape.flags | SURFACE, format="HALF", channels=2) for shape in GEOMETRIES.values()),
    Shape(37, 19, flags=GATHER),
    Shape(1, 1, 1),
]
ILLEGAL = [
    Shape(0),
    Shape(8, 8, channels=3),
    Shape(8, 0, 4),
    Shape(8, 8, 4, GATHER),
    Shape(8, 9, 6, CUBEMAP),
    Shape(8, 8, 12, CUBEMAP),
    Shape(8, 8, 7, CUBEMAP | LAYERED),
]
# A geometry, one of its extents, and the attribute that limits it.
LIMITS = [
    ("1D", "width", "WIDTH"),
    ("2D", "width", "WIDTH"),
    ("2D", "height", "HEIGHT"),
    *(("3D", side, side.upper()) for side in ("width", "height", "depth")),
    ("1D_LAYERED", "width", "WIDTH"),
    ("1D_LAYERED", "depth", "LAYERS"),
    ("2D_LAYERED", "height", "HEIGHT"),
    ("2D_LAYERED", "depth", "LAYERS"),
]
NV12 = Shape(64, 32, flags=VIDEO | SURFACE, format="NV12", channels=3)
PLANES = [Shape(64, 32, format="UNSIGNED_INT8"), Shape(32, 16, format="UNSIGNED_INT8", channels=2)]
N = 1024
UNBACKED = Shape(512, 256)  # several tiles each way


def _kept(data: Data, shapes: list[Shape]) -> Iterator[Expected]:
    for shape in shapes:
        yield Expected("descriptor", str(shape))
        yield Expected("texels", shape.texels(data), of=shape)


def formats(data: Data) -> Iterator[Expected]:
    return _kept(data, FORMATS)


def shapes(data: Data) -> Iterator[Expected]:
    yield from _kept(data, SHAPES)
    for shape in ILLEGAL:
        yield Expected("illegal", INVALID_VALUE, shape=shape)


def limits(data: Data, use: str) -> Iterator[Expected]:
    for geometry, side, _ in LIMITS:
        yield Expected("last_texel", data.bits(geometry + side, 1), geometry=geometry, longest=side)


def mipmaps(data: Data) -> Iterator[Expected]:
    for shape in GEOMETRIES.values():
        for levels in (shape.levels(), shape.levels()[:2]):
            yield from _kept(data, levels)
            yield Expected("level_past_the_last", INVALID_VALUE)


def planes(data: Data) -> Iterator[Expected]:
    yield from _kept(data, PLANES)
    yield Expected("third_plane", INVALID_VALUE)
    yield Expected("plane_of_a_plain_array", INVALID_VALUE)


def in_order(data: Data) -> Iterator[Expected]:
    for calls in ("cuMemcpyHtoAAsync+cuMemcpyAtoHAsync", "cuMemcpy2DAsync", "cuMemcpy3DAsync"):
        yield Expected("passed_on", data.bits("x", N), by=calls)


def unbacked(data: Data, kind: str) -> Iterator[Expected]:
    for shape in UNBACKED.levels()[: 1 if kind == "array" else None]:
        yield Expected("seen_through_the_other", shape.texels(data), of=shape)
    yield Expected("asked_of_a_plain_one", INVALID_VALUE)


def mixed_list(data: Data) -> Iterator[Expected]:
    for part in ("tile", "tail"):
        yield Expected("texel", 7, of=part)
