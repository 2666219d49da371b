from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

SLOTS = 48
SAMPLES = 256  # bytes of a buffer that the device checks before it is freed, the first and last among them
ENDS = 2048  # bytes at each end of a surviving buffer that the host checks


def plan(data: Data, count: int, largest: int) -> list[tuple[int, int, int]]:
    """(slot, size, fill byte) for each allocation. It replaces whatever the slot holds."""
    magnitudes = data.ints("magnitude", count, 0, largest.bit_length() - 1, np.int64)
    sizes = (1 << magnitudes) + data.ints("rest", count, 0, largest, np.int64) % (1 << magnitudes)
    slots = data.ints("slot", count, 0, SLOTS)
    return [(int(slot), int(size), 1 + i % 199) for i, (slot, size) in enumerate(zip(slots, sizes, strict=True))]


def run(data: Data, count: int, largest: int) -> Iterator[Expected]:
    live = {slot: (size, byte) for slot, size, byte in plan(data, count, largest)}
    yield Expected("misplaced", "none")
    ends = [np.full(2 * min(size, ENDS), byte, np.uint8) for _, (size, byte) in sorted(live.items())]
    yield Expected("survivors", np.concatenate(ends))
    yield Expected("bytes_intact_when_freed", np.full(count, SAMPLES, np.uint32), count=count)


def comes_back(data: Data, size: int) -> Iterator[Expected]:
    yield Expected("leak", "none", size=size)
