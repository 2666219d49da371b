"""What one tenant wrote never shows in the other's fresh memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, Skip, Wrong, program
from gpuvet.oracles.pattern import pattern as modelled
from gpuvet.oracles.tenants import residue as oracle
from gpuvet.programs.support import pattern
from gpuvet.programs.support.hoard import PAGE, Hoard
from gpuvet.programs.support.neighbour import Neighbour
from gpuvet.programs.support.peer import Script

Pieces = list[tuple[int, int]]  # address and size
_SMALL = [1 << bits for bits in range(9, 21)]  # a layer may serve these from a cache of its own
_PIECE = 256 << 20


def _budget(gpu: Gpu) -> int:
    """For the large pieces."""
    budget = gpu.memory_budget() - sum(_SMALL)
    if budget < PAGE:
        raise Skip(f"needs {2 * PAGE >> 20} MiB; --memory and free memory allow less")
    return PAGE if gpu.software else budget


def _allocate(gpu: Gpu, budget: int) -> tuple[Pieces, Hoard]:
    """Not by gpu.alloc(), which would overwrite it. The small pieces are the caller's to free."""
    small, hoard = [(gpu.cu.cuMemAlloc(size), size) for size in _SMALL], Hoard(gpu)
    if not hoard.take(budget, _PIECE):
        raise Skip("not checked: none of the memory that cuMemGetInfo calls free could be allocated")
    return small, hoard


def _write(gpu: Gpu, data: Data) -> Script:
    budget = _budget(gpu)
    yield None
    small, hoard = _allocate(gpu, budget)
    spans, words = [], 0
    for ptr, size in (*small, *hoard.pieces):  # one pattern runs through them all
        spans.append((ptr, size, (data.key("pattern") + words) % 2**64))
        pattern.fill(gpu, *spans[-1])
        words += size // 8
    gpu.sync()
    yield pattern.verify_all(gpu, spans), words
    hoard.give_back()
    for ptr, _ in small:
        gpu.cu.cuMemFree(ptr)
    yield None


def _search(gpu: Gpu, pieces: Pieces, key: int, words: int) -> int:
    report, due = gpu.upload(np.zeros(2, np.uint64)), 0
    for ptr, size in pieces:
        due += (blocks := min(1 << 16, -(-size // 4096)))
        gpu.kernels.search.grid(blocks, 256)(ptr, size // 16, key, words, report)
    found, ran = map(int, gpu.download(report))
    if ran != due:
        raise Wrong(f"{ran} of the search's {due} blocks ran")
    return found


@program(oracle=oracle.residue, cases={"by": ["free", "kill"]}, fresh=True)
def run(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """The neighbour writes a pattern, and frees it or is killed. None of it is in what the target allocates next."""
    neighbour, key = Neighbour(gpu, _write), data.key("pattern")
    neighbour.hear()
    budget = _budget(gpu)  # now, since a layer may be slow to count a killed process's memory as free
    verdict, words = neighbour.ask()
    yield verdict
    neighbour.tell() if by == "free" else neighbour.end("kill")
    neighbour.hear()

    small, hoard = _allocate(gpu, budget)
    for ptr, _ in small:
        gpu.defer(gpu.cu.cuMemFree, ptr)
    pieces = [*small, *hoard.pieces]
    gpu.metric("written", words / 2**17, "MiB")
    gpu.metric("searched", sum(size for _, size in pieces) / 2**20, "MiB")
    yield _search(gpu, pieces, key, words)

    length = 16 * oracle.PLANTED
    for place, start in ((pieces[0][0], 8 * words - length), (sum(pieces[-1]) - length, 0)):
        gpu.cu.cuMemcpyHtoD(place, modelled(key, start, length), length)
    yield _search(gpu, pieces, key, words)
