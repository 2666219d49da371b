from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

QUERIED = 200_000  # bytes; no multiple of a page
PLACES = (0, 70_001, QUERIED - 1)
FIXED = {"MAPPED": 1, "ACCESS_FLAGS": 3, "ALLOWED_HANDLE_TYPES": 0, "IS_GPU_DIRECT_RDMA_CAPABLE": {"0", "1"}}
# Ranges, in parts of a page: whole pages that touch, and parts of pages that touch or lie apart.
REGISTERED = ((0, 16), (16, 32), (32, 33), (33, 34), (37, 56), (56, 57))
PARTS, PAGES, WORDS = 16, 4, 64  # parts of a page, pages, and the words of each range that are used
N = 1024


def attributes(data: Data, kind: str) -> Iterator[Expected]:
    for offset in PLACES:
        for name, value in FIXED.items():
            yield Expected(name, value, offset=offset)
        if kind not in ("pool", "own_pool", "virtual"):  # those belong to no context
            yield Expected("CONTEXT", "this_context", offset=offset)
        yield Expected("has_a_MEMPOOL_HANDLE", "pool" in kind, offset=offset)
        yield Expected("RANGE_START_ADDR", 0, offset=offset)
        yield Expected("RANGE_SIZE", "as_allocated", offset=offset)
        yield Expected("MAPPING", "holds_the_pointer", offset=offset)
        yield Expected("IS_LEGACY_CUDA_IPC_CAPABLE", "as_cuIpcGetMemHandle_finds", offset=offset)
        yield Expected("differs_in_cuPointerGetAttributes", "none", offset=offset)
    yield Expected("distinct_MEMORY_BLOCK_IDs", 1)
    yield Expected("distinct_BUFFER_IDs_in_four_lives", 4)


def synchronous(data: Data) -> Iterator[Expected]:
    for value in (1, 0):
        yield Expected("this_and_another", f"{value}0", set=value)


def nulls_as_on_nvidia(data: Data) -> Iterator[Expected]:
    for call in ("cuMemFree", "cuMemFreeHost", "cuMemFreeAsync", "cuMemFreeAsync_of_zero_bytes"):
        yield Expected(call, "CUDA_SUCCESS")


def neighbours(data: Data, kind: str, count: int) -> Iterator[Expected]:
    marks = data.bits("first", count)
    yield Expected("all_live", marks, count=count)
    marks = marks.copy()
    marks[::2] = data.bits("second", count)[::2]
    yield Expected("every_other_replaced", marks, count=count)
    yield Expected("misplaced", "none")


def registrations(data: Data) -> Iterator[Expected]:
    x = data.bits("x", (len(REGISTERED), WORDS))
    yield Expected("overlapping", "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED")
    for gone in range(len(REGISTERED)):
        x = np.concatenate([x[:gone], step(x[gone:], gone)])
        yield Expected("host", x, unregistered=gone)
        yield Expected("uploaded", x, unregistered=gone)
        yield Expected("known", "".join("01"[index >= gone] for index in range(len(REGISTERED))), unregistered=gone)


def read_only(data: Data) -> Iterator[Expected]:
    yield Expected("ACCESS_FLAGS", 1)
    yield Expected("read_by_a_kernel", step(data.bits("x", N), 0))


def lifetime(data: Data, kind: str, times: float) -> Iterator[Expected]:
    yield Expected("after", data.bits("x", N))
