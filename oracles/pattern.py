"""The model of programs/include/pattern.cuh, and the windows of a huge buffer that the host looks at."""

import numpy as np

from gpuvet.oracles.data import Array, Data

WINDOW = 4096


def pattern(key: int, start: int, nbytes: int) -> Array:
    """The bytes from `start` on, of a buffer that was filled with this key."""
    first, last = start // 8, -(-(start + nbytes) // 8)
    x = (np.arange(first, last, dtype=np.uint64) + np.uint64(key)) * np.uint64(0x9E3779B97F4A7C15)
    return (x ^ (x >> np.uint64(29))).view(np.uint8)[start % 8 :][:nbytes]


def windows(data: Data, nbytes: int) -> list[tuple[int, int]]:
    """(start, length): both ends, across the 2^31 and 2^32 edges, and eight seeded places."""
    length = min(WINDOW, nbytes)
    edges = [edge - length // 2 for edge in (1 << 31, 1 << 32) if edge < nbytes]
    starts = [0, nbytes, *edges, *map(int, data.ints("windows", 8, 0, nbytes, np.int64))]
    return [(min(start, nbytes - length), length) for start in sorted(starts)]


def sampled(data: Data, key: int, nbytes: int) -> Array:
    """The windows of `nbytes` bytes that hold the pattern."""
    return np.concatenate([pattern(key, start, length) for start, length in windows(data, nbytes)])
