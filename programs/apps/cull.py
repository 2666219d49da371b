"""Voting with atomics, marking entries to drop and compacting the rest, in launches sized by the occupancy API."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Buffer, Data, Gpu, Wrong, program
from gpuvet.oracles.apps import cull as oracle

_SIZES = [(1, 1, 1), (1000, 0, 1), (1000, 5000, 5001), (4099, 20_011, 4), (65_537, 300_007, 5)]


def _zeros(gpu: Gpu, n: int, dtype: Any) -> Buffer:
    return gpu.upload(np.zeros(n, dtype))


def _sweep(gpu: Gpu, name: str, n: int, *args: Any) -> Buffer:
    """Launches a kernel in the shape that fills the device. Gives its count of visits to each element."""
    kernel, visits = gpu.kernels.by_name[name], _zeros(gpu, n, np.uint8)
    grid, block = gpu.cu.cuOccupancyMaxPotentialBlockSize(kernel.handle, 0, 0, 0)
    room = gpu.attribute("MULTIPROCESSOR_COUNT") * gpu.attribute("MAX_THREADS_PER_MULTIPROCESSOR")
    if min(grid, block) < 1 or grid * block > room:
        raise Wrong(f"cuOccupancyMaxPotentialBlockSize suggests {grid} blocks of {block}; {room} threads fit at once")
    kernel.grid(grid, block)(*args, visits, n)
    return visits


@program(oracle=oracle.culled, cases=[{"entries": n, "ballots": m, "least": least} for n, m, least in _SIZES])
@program(oracle=oracle.culled, cases=[{"entries": 1_000_003, "ballots": 4_000_037, "least": 4}], level="full")
def run(gpu: Gpu, data: Data, entries: int, ballots: int, least: int) -> Iterator[Any]:
    """Entries with fewer than `least` votes go, but never the largest; each kernel visits every element once."""
    cast, drop, kept = gpu.upload(oracle.cast(data, entries, ballots)), gpu.alloc(entries, np.uint8), gpu.alloc(entries)
    votes, largest, count = _zeros(gpu, entries, np.uint32), _zeros(gpu, 1, np.uint64), _zeros(gpu, 1, np.uint32)
    visits = [
        _sweep(gpu, "vote", ballots, votes, cast),
        _sweep(gpu, "find_largest", entries, largest, votes),
        _sweep(gpu, "mark", entries, drop, votes, largest, least),
        _sweep(gpu, "compact", entries, kept, count, drop),
    ]
    yield from map(gpu.download, (*visits, votes, drop))
    survivors = int(gpu.download(count)[0])
    yield survivors
    yield np.sort(gpu.download(kept)[:survivors])  # threads take their places in any order
