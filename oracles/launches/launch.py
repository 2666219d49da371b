import math
from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.ordering.models import trail, word
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

ENTRIES = ("kernel", "kernel_extra", "ex", "ex_extra", "ex_priority")
COOPERATIVE_ENTRIES = ("cooperative", "ex_cooperative")
ENTRY_STREAMS = ("null", "non_blocking", "per_thread", "ptsz")
GRID, BLOCK, SHARED = (2, 1, 3), (7, 5, 4), 1040
THREADS = math.prod(GRID + BLOCK)
SUMS = 256
EACH_ONCE = "each_ran_once"
LOCAL_THREADS = 1024
FRAME = 512  # bytes of stack allowed for each level of recursion
QUEUED = 10
ROUNDS = 5
CLUSTER_GRID = (16, 4, 6)
SAMPLES, TIMED = 12, 20
INVALID = "CUDA_ERROR_INVALID_VALUE"


def survey_arguments(data: Data) -> list[np.generic]:
    return [data.bits(f"argument {dtype}", 1, dtype)[0] for dtype in ("u1", "u8", "u2", "u4")]


def surveyed(data: Data, x: Array) -> Array:
    small, wide, half, whole = (argument.item() for argument in survey_arguments(data))
    return step(x, small, wide & 0xFFFFFFFF, wide >> 32, half, whole, *GRID, *BLOCK, SHARED)


def entry_point(data: Data, entry: str) -> Iterator[Expected]:
    x = data.bits("x", THREADS)
    for kind in ENTRY_STREAMS:
        x = step(surveyed(data, step(x, 1)), 2)
        yield Expected("launched", x, entry=entry, stream=kind)


def chain(data: Data, launches: int, **_: str) -> Iterator[Expected]:
    yield Expected("after_each_launch", trail(word(data), range(launches)))


def sums(count: int) -> Array:
    """What the numbers below `count` leave in the sums of enrol()."""
    terms = [(count - first + SUMS - 1) // SUMS for first in range(SUMS)]
    return np.array([(n * (first + 1) + SUMS * n * (n - 1) // 2) % 2**64 for first, n in enumerate(terms)], np.uint64)


def census(data: Data, **shape: str) -> Iterator[Expected]:
    yield Expected("census", EACH_ONCE, **shape)


def past_limits(data: Data, entry: str) -> Iterator[Expected]:
    for axis in "xyz":
        for what in ("grid", "block"):
            yield Expected(f"{what}_{axis}_of_zero", INVALID)
            yield Expected(f"{what}_{axis}_past_limit", INVALID)
    yield Expected("threads_past_limit", INVALID)
    yield Expected("shared_memory_past_limit", INVALID)
    yield Expected("threads_past_launch_bounds", {INVALID, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"})
    yield Expected("only_the_valid_launch_ran", sums(96))


def shared_memory(data: Data, limit: str) -> Iterator[Expected]:
    if limit == "opt_in":
        yield Expected("cuFuncSetAttribute_past_limit", INVALID)
    yield Expected("function_limit_is_off_by", 0)
    yield Expected("launch_past_limit", INVALID)
    yield Expected("wrong_words", 0)
    yield Expected("unchecked_words", 0)


def keyed(x: Array, keys: Array) -> Array:
    """One step with a key for each word."""
    return (x ^ (x >> np.uint32(15)) ^ keys) * np.uint32(0x2C1B3C6D) + np.uint32(1)


def local_memory(data: Data, size: int) -> Iterator[Expected]:
    x = start = step(data.bits("x", LOCAL_THREADS), 1)
    for at in reversed(range(size // 4)):
        x = keyed(x, start + np.uint32(at))
    yield Expected("folded", x, size=size)


def _descend(x: Array, depth: int) -> Array:
    below = _descend(step(x, depth), depth - 1) if depth > 1 else x
    return keyed(below, x + below % np.uint32(64))


def stack(data: Data, size: int) -> Iterator[Expected]:
    yield Expected("stack_fits_local_memory", True)
    yield Expected("stack_is_as_large_as_asked", True)
    yield Expected("recursion", _descend(data.bits("x", LOCAL_THREADS), size // FRAME), size=size)


def parameters(data: Data, size: int) -> Iterator[Expected]:
    x = data.bits("x", (size - 8) // 4)
    for entry in ENTRIES[:4]:
        x = np.concatenate([step(x[:1], 1), x[1:]])
        for keys in data.bits(entry, (QUEUED, x.size)):
            x = keyed(x, keys)
        yield Expected("keyed", x, entry=entry)


def rotated(ring: Array) -> Array:
    return step(np.roll(ring, -ROUNDS), *range(ROUNDS))


def cooperative(data: Data, entry: str) -> Iterator[Expected]:
    yield Expected("one_block_too_many", "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE")
    yield Expected("all_blocks_were_resident", True)
    yield Expected("wrong_blocks", 0)


def cluster(data: Data, size: str, set_by: str) -> Iterator[Expected]:
    yield Expected("partial_clusters", {"CUDA_ERROR_INVALID_CLUSTER_SIZE", INVALID})
    (width, height, depth), (across, down, deep) = map(int, size.split("x")), CLUSTER_GRID
    x = data.bits("x", math.prod(CLUSTER_GRID))
    numbers = np.arange(x.size).reshape(deep // depth, depth, down // height, height, across // width, width)
    members = numbers.transpose(0, 2, 4, 1, 3, 5).reshape(-1, width * height * depth)  # a row for each cluster
    result = np.empty_like(x)
    result[members] = keyed(x[np.roll(members, -1, axis=1)], np.arange(members.shape[1], dtype=np.uint32))
    yield Expected("passed_round", result, size=size)


def latency(data: Data) -> Iterator[Expected]:
    yield Expected("timed", trail(int(data.bits("x", 1)[0]), [1] * (2 * SAMPLES * TIMED))[-1:])
