"""Seeded inputs that are the same on host and target, whatever their numpy versions."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = int | tuple[int, ...]


class Data:
    """The inputs of one case. The same label gives the same values; another case or seed gives others."""

    def __init__(self, seed: int, case: str, folder: Path = Path(), files: Sequence[str] = ()) -> None:
        self.seed = seed
        self.case = case
        self._files = {name: folder / name for name in files}

    def file(self, name: str) -> Path:
        """Where one of the program's `files=` lies, here."""
        if name not in self._files:
            raise ValueError(f"{name!r} is not in this program's files=")
        return self._files[name]

    def key(self, label: str) -> int:
        """One 64-bit number."""
        digest = hashlib.sha256(f"{self.seed}\0{self.case}\0{label}".encode()).digest()
        return int.from_bytes(digest[:8], "little")

    def bits(self, label: str, shape: Shape, dtype: DTypeLike = np.uint32) -> Array:
        """Elements with every bit random."""
        size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
        # numpy keeps a bit generator's raw stream stable, but not Generator's methods.
        words = np.random.PCG64(self.key(label)).random_raw((size + 7) // 8)
        return words.view(np.uint8)[:size].view(dtype).reshape(shape)

    def ints(self, label: str, shape: Shape, low: int, high: int, dtype: DTypeLike = np.int32) -> Array:
        """Integers from `low` up to, but not including, `high`."""
        if high <= low:
            raise ValueError(f"there is no integer from {low} up to {high}")
        span = high - low
        values = self.bits(label, shape, np.uint32 if span <= 1 << 24 else np.uint64) % span
        return (values.astype(np.int64) + low).astype(dtype)

    def floats(self, label: str, shape: Shape, limit: int = 1000, dtype: DTypeLike = np.float32) -> Array:
        """Whole numbers within +-`limit`, as floats, so that short sums and products of them are exact."""
        return self.ints(label, shape, -limit, limit + 1, dtype)
