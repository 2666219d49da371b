from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected

STRIDE = 128  # words in each linear texture; 512 bytes is the alignment that textures need
DEPTHS = {"pitched": 1, "2d": 1, "3d": 5, "layered": 3}
HEIGHT, WIDTH = 19, 37
SAMPLES = 1024
BORDER = 7777
SAMPLINGS = [("clamp", False), ("border", False), ("wrap", False), ("mirror", False), ("clamp", True)]  # edge, blend
NORMALISED = ("wrap", "mirror")


def fetched_places(data: Data) -> Array:
    return np.append(data.ints("places", 30, 0, STRIDE), [0, STRIDE - 1]).astype(np.int32)


def linear(data: Data, objects: int) -> Iterator[Expected]:
    fetched = data.bits("words", (objects, STRIDE))[:, fetched_places(data)]
    yield Expected("fetched", fetched, handles="new")
    yield Expected("fetched", fetched[:-9:-1], handles="reused")


def texels(data: Data, layout: str) -> Array:
    return data.ints("texels", (DEPTHS[layout], HEIGHT, WIDTH), 1, 1000, np.float32)


def _indices(data: Data, layout: str) -> list[Array]:
    """Texels along x, y and z, some of them beyond the edges in x and y."""
    x, y = data.ints("x", SAMPLES, -9, WIDTH + 9), data.ints("y", SAMPLES, -5, HEIGHT + 5)
    return [x, y, data.ints("z", SAMPLES, 0, DEPTHS[layout])]


def coordinates(data: Data, layout: str, edge: str, blend: bool) -> Array:
    """The centres of those texels, or for blending the middle of their right edges, where the weights are exact."""
    x, y, z = (index + 0.5 for index in _indices(data, layout))
    if edge in NORMALISED:
        x, y, z = x / WIDTH, y / HEIGHT, z / (DEPTHS[layout] if layout == "3d" else 1)
    return np.stack([x + 0.5 * blend, y, z, 0 * z], axis=1).astype(np.float32)


def inside(index: Array, length: int, edge: str) -> Array:
    if edge == "mirror":
        return np.minimum(index % (2 * length), (-1 - index) % (2 * length))
    return index % length if edge == "wrap" else index.clip(0, length - 1)


def sampled(data: Data, layout: str) -> Iterator[Expected]:
    image, (x, y, z) = texels(data, layout), _indices(data, layout)
    for edge, blend in SAMPLINGS:
        row, column = inside(y, HEIGHT, edge), inside(x, WIDTH, edge)
        values = image[z, row, column]
        if edge == "border":
            values[(row != y) | (column != x)] = BORDER
        if blend:
            values = (values + image[z, row, inside(x + 1, WIDTH, edge)]) / np.float32(2)
        yield Expected("sampled", values, edge=edge, blend=blend)


def surface(data: Data) -> Iterator[Expected]:
    yield Expected("surface", texels(data, "2d") + np.float32(0.5))
