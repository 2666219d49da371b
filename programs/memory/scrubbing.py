"""Taking all the device memory that a case may, and checking a pattern in every byte of it."""

from functools import partial

import numpy as np

from gpuvet import CallFailed, Data, Gpu, Wrong
from gpuvet.oracles.copies.plans import difference
from gpuvet.oracles.memory.allocations import OUT_OF_MEMORY, SAMPLED, scrub_key
from gpuvet.oracles.pattern import sampled
from gpuvet.programs.support import pattern
from gpuvet.programs.support.kinds import Block, peek
from gpuvet.programs.support.timing import rates

_CHUNK = 1 << 30


def take(gpu: Gpu, nbytes: int) -> tuple[dict[int, int], str]:
    """Up to this much, as sizes by address, and the status of the last allocation. Free it with give_back()."""
    chunks: dict[int, int] = {}
    gpu.defer(give_back, gpu, chunks)
    size, status = _CHUNK, "CUDA_SUCCESS"
    while (size := min(size, nbytes // SAMPLED * SAMPLED)) >= SAMPLED:
        status, outputs = gpu.door.attempt("cuMemAlloc", size)
        if status == OUT_OF_MEMORY:  # not all that is free can be had, and neighbours take some
            size = size // (8 * SAMPLED) * SAMPLED
        elif status != "CUDA_SUCCESS":
            raise CallFailed(f"{status.call} returned {status}", status.call, status)
        elif not outputs[0] or outputs[0] in chunks:
            raise Wrong(f"cuMemAlloc({size}) gave {outputs[0]:#x}, which is null or already in use")
        else:
            chunks[outputs[0]] = size
            nbytes -= size
    if not chunks:
        raise CallFailed(
            f"cuMemAlloc gave not even {SAMPLED} bytes of what cuMemGetInfo calls free", "cuMemAlloc()", status
        )
    return chunks, status


def give_back(gpu: Gpu, chunks: dict[int, int]) -> None:
    while chunks:
        gpu.cu.cuMemFree(chunks.popitem()[0])


def fill_all(gpu: Gpu, data: Data, chunks: dict[int, int], turn: int) -> list[float]:
    """Gives the rates."""
    jobs = [
        (size, partial(pattern.fill, gpu, ptr, size, scrub_key(data, turn, index)))
        for index, (ptr, size) in enumerate(chunks.items())
    ]
    return rates(gpu, [jobs[0], *jobs])


def verify_all(gpu: Gpu, data: Data, chunks: dict[int, int], turn: int) -> tuple[str, list[float]]:
    """Gives "intact" or the first damage, and the rates. All is filled before any is read, so aliases show."""
    listed = [(ptr, size, scrub_key(data, turn, index)) for index, (ptr, size) in enumerate(chunks.items())]
    listed.insert(0, listed[0])
    reports = [pattern.new_report(gpu) for _ in listed]
    pairs = list(zip(listed, reports, strict=True))
    measured = rates(
        gpu, [(chunk[1], partial(pattern.start_verifying, gpu, *chunk, report)) for chunk, report in pairs]
    )
    for (ptr, size, _), report in pairs:
        if (verdict := pattern.verdict(gpu, size, report)) != "intact":
            return f"in the allocation at {ptr:#x}: {verdict}", measured
    return "intact", measured


def sample_all(gpu: Gpu, data: Data, chunks: dict[int, int], turn: int) -> str:
    """Gives "none", or how the host's own reading of some windows differs from the pattern."""
    for index, (ptr, size) in enumerate(chunks.items()):
        fault = difference(sampled(data, scrub_key(data, turn, index), size), pattern.sample(gpu, data, ptr, size))
        if fault != "none":
            return f"in the windows of the allocation at {ptr:#x}: {fault}"
    return "none"


def find_planted(gpu: Gpu, data: Data, chunks: dict[int, int], turn: int) -> str:
    """Flips one bit, which the verifier must find, and only that."""
    index = data.key("planted chunk") % len(chunks)
    ptr, size = list(chunks.items())[index]
    at = data.key("planted byte") % size
    Block(gpu, "device", 1, at=ptr + at).write(peek(gpu, ptr + at, 1) ^ np.uint8(1 << at % 8))
    verdict = pattern.verify(gpu, ptr, size, scrub_key(data, turn, index))
    found = verdict.startswith("1 of ") and verdict.endswith(f" {at // 16 * 16}")
    return "found" if found else f"after a bit of byte {at} was flipped, the verifier said: {verdict}"
