from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 2048
SIZES = (4 * N, 4 * N + 4, 65_540, (1 << 21) + 4, 4 * N)
POLICIES = ("REUSE_FOLLOW_EVENT_DEPENDENCIES", "REUSE_ALLOW_OPPORTUNISTIC", "REUSE_ALLOW_INTERNAL_DEPENDENCIES")
THRESHOLDS = (1, (1 << 32) + 4096, (1 << 64) - 1, 0)
WORDS = 4  # of each allocation in the churn


def in_order(data: Data, pool: str) -> Iterator[Expected]:
    for turn, size in enumerate(SIZES):
        yield Expected("through_the_pool", step(data.bits("x", N), turn, turn), turn=turn, size=size)


def two_streams(data: Data, **_: object) -> Iterator[Expected]:
    yield Expected("freeing_stream", step(data.bits("x", N), 0, 1))
    yield Expected("allocating_stream", step(data.bits("x", N), 2, 3))


def churn(data: Data, count: int) -> Iterator[Expected]:
    yield Expected("misplaced", "none")
    yield Expected("contents_when_freed", np.repeat(data.bits("values", count), WORDS), count=count)


def settings(data: Data) -> Iterator[Expected]:
    yield Expected("RELEASE_THRESHOLD", 0)
    for threshold in THRESHOLDS:
        yield Expected("RELEASE_THRESHOLD", threshold)
    for index in range(len(POLICIES)):
        yield Expected("policies", "".join("0" if other == index else "1" for other in range(3)), off=POLICIES[index])
    yield Expected("access", "CU_MEM_ACCESS_FLAGS_PROT_READWRITE")


def counters(data: Data) -> Iterator[Expected]:
    for moment in ("new", "two_live", "one_live", "high_marks_reset", "trimmed", "none_live", "trimmed_empty"):
        yield Expected("wrong_counter", "none", moment=moment)
        if moment == "trimmed":
            yield Expected("survivor", step(data.bits("x", N), 0, 1))


def current(data: Data) -> Iterator[Expected]:
    for name in ("default", "own"):
        yield Expected("current_pool", name)
        yield Expected("allocated_from", name)
    yield Expected("current_pool_once_destroyed", "default")
    yield Expected("outlives_its_pool", step(data.bits("x", N), 0, 1))


def mixed_frees(data: Data) -> Iterator[Expected]:
    yield Expected("pooled_then_cuMemFree", step(data.bits("x", N), 0, 1))
    yield Expected("plain_then_cuMemFreeAsync", step(data.bits("x", N), 2, 3))


def limit(data: Data) -> Iterator[Expected]:
    yield Expected("past_the_limit", "CUDA_ERROR_OUT_OF_MEMORY")
    yield Expected("after", step(data.bits("x", N), 0, 1))
