from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.oracles.results import Expected

ROOM = 4096  # bytes of shared memory
PADDING = 16  # elements after each row
_TYPES = {
    "UINT8": "u1",
    "UINT16": "u2",
    "INT32": "i4",
    "UINT64": "u8",
    "FLOAT16": "f2",
    "FLOAT32": "f4",
    "FLOAT64": "f8",
}


class Load(NamedTuple):
    """Every list starts with the innermost dimension."""

    type: str
    sizes: tuple[int, ...]
    box: tuple[int, ...]  # for im2col: channels, then pixels
    at: tuple[int, ...]
    steps: tuple[int, ...] = (1, 1, 1, 1, 1)
    swizzle: int = 0  # bytes
    nan: bool = False  # what lies outside the tensor; shown here as -1
    corners: tuple[int, int] | None = None  # lower and upper, which make it im2col
    offsets: tuple[int, int] = (0, 0)

    def tensor(self, data: Data) -> Array:
        return data.ints(str(self), (*self.sizes[:0:-1], self.sizes[0] + PADDING), 1, 200, _TYPES[self.type])

    def elements(self) -> list[tuple[int, ...]]:
        """Where each comes from, in the order of arrival."""
        if not self.corners:
            spans = [range(at, at + n, step) for at, n, step in zip(self.at, self.box, self.steps, strict=False)]
            return [place[::-1] for place in product(*spans[::-1])]
        lower, upper = self.corners
        spans = [range(lower, n + upper, step) for n, step in zip(self.sizes[1:-1], self.steps[1:], strict=False)]
        pixels = [place[::-1] for place in product(range(self.sizes[-1]), *spans[::-1])]
        pixels = pixels[pixels.index(self.at[1:]) :][: self.box[1]]
        shift = (*self.offsets[: len(spans)], 0)
        return [(self.at[0] + c, *np.add(pixel, shift).tolist()) for pixel in pixels for c in range(self.box[0])]


LOADS = {
    "tiled": [
        *(Load(name, (48, 9), (16, 4), (16, 7)) for name in _TYPES),
        Load("UINT8", (320,), (256,), (96,)),
        Load("INT32", (16, 5, 4), (8, 3, 2), (-4, -1, 1)),
        Load("UINT16", (16, 5, 4, 3), (8, 2, 3, 2), (8, 1, 2, 1)),
        Load("UINT64", (16, 3, 4, 2, 3), (2, 2, 3, 2, 2), (4, 1, 1, 0, 1)),
        Load("INT32", (16, 20, 9), (4, 9, 4), (4, 1, 2), steps=(1, 3, 2)),
        *(Load("UINT16", (96, 20), (span // 2, 16), (8, 2), swizzle=span) for span in (32, 64, 128)),
        Load("FLOAT32", (16, 5), (8, 4), (12, 3), nan=True),
    ],
    "im2col": [
        Load("INT32", (16, 9, 3), (8, 16), (4, -1, 0), corners=(-1, -2), offsets=(1, 0)),
        Load("FLOAT16", (32, 7, 6, 3), (16, 64), (16, 2, 1, 0), corners=(-1, -1), offsets=(2, 0)),
        Load("FLOAT32", (16, 7, 7, 4), (8, 32), (0, 1, -1, 0), (1, 2, 2, 1), 32, True, (-1, -1), (0, 2)),
    ],
}
# Changes that make the first tiled load illegal.
ILLEGAL: list[dict[str, Any]] = [
    {"box": (16, 257)},
    {"box": (8, 4)},
    {"sizes": (48, 0)},
    {"sizes": (40, 9)},  # rows 56 bytes apart
    {"steps": (1, 9)},
    {"box": (48, 4), "swizzle": 32},
    {"nan": True},
]


def loads(data: Data, form: str) -> Iterator[Expected]:
    for index, load in enumerate(LOADS[form]):
        tensor, outside = load.tensor(data), -1 if load.nan else 0
        inside = [all(0 <= i < n for i, n in zip(place, load.sizes, strict=True)) for place in load.elements()]
        values = [
            tensor[place[::-1]] if there else outside for place, there in zip(load.elements(), inside, strict=True)
        ]
        raw, room = np.array(values, tensor.dtype).view(np.uint8), np.full(ROOM, DEVICE_POISON, np.uint8)
        at = np.arange(raw.size)
        room[at ^ (at >> 7 & max(load.swizzle // 16 - 1, 0)) << 4] = raw
        yield Expected("shared_memory", room, load=index, type=load.type, rank=len(load.sizes))


def refusals(data: Data) -> Iterator[Expected]:
    for change in ILLEGAL:
        yield Expected("illegal", "CUDA_ERROR_INVALID_VALUE", changed="+".join(change))
