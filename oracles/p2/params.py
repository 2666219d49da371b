from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

# In the order of each kernel's parameters.
SCALARS = {
    "widths": ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"],
    "alignment": ["u1", "u8", "u1", "u2", "u1", "f8", "u2", "u4", "u1", "f4", "u8", "u1"],
    "many": ["u4", "u1", "u8", "u2"] * 64,
}
INNER = np.dtype([("tag", "u1"), ("wide", "u8"), ("half", "u2")], align=True)
OUTER = np.dtype([("first", "u2"), ("inner", INNER), ("bytes", "u1", 3), ("word", "u4")], align=True)
CAPTURES = 32


def values(data: Data, kernel: str) -> list[np.generic]:
    """Floats get a full mantissa and are never NaN, whose bits a device need not keep."""
    return [
        np.dtype(kind).type(int(data.bits(f"{i}", 1, np.int64)[0]) / 3)
        if kind[0] == "f"
        else data.bits(f"{i}", 1, kind)[0]
        for i, kind in enumerate(SCALARS[kernel])
    ]


def scalars(data: Data, kernel: str) -> Iterator[Expected]:
    raw = [value.view(f"u{value.itemsize}") if value.dtype.kind == "f" else value for value in values(data, kernel)]
    yield Expected("arguments", np.array([int(value) % (1 << 64) for value in raw], np.uint64))


def structs(data: Data) -> Iterator[Expected]:
    outer, (before, after) = data.bits("outer", 1, OUTER)[0], data.bits("bytes", 2, np.uint8)
    fields = [before, outer["first"], *outer["inner"], *outer["bytes"], outer["word"], after, *data.bits("vector", 4)]
    yield Expected("fields", np.array([int(field) for field in fields], np.uint64))


def block(data: Data, size: int) -> Iterator[Expected]:
    yield Expected("block", data.bits("block", size - 8, np.uint8))


def captured(data: Data) -> Iterator[Expected]:
    yield Expected("captured", data.bits("values", CAPTURES, np.uint64))
