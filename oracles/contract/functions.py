from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

INVALID = "CUDA_ERROR_INVALID_VALUE"
STATIC = 1024  # bytes of shared memory
DYNAMIC = "MAX_DYNAMIC_SHARED_SIZE_BYTES"
LARGE, SMALL = 60_000, 1000
DECLARED = {"SHARED_SIZE_BYTES": STATIC, "CONST_SIZE_BYTES": 200, "LOCAL_SIZE_BYTES": 0, "MAX_THREADS_PER_BLOCK": 96}
# Each attribute that can be set: its default, and then the values that it is given.
SETTABLE = {
    DYNAMIC: ((48 << 10) - STATIC, SMALL, 40_000),
    "PREFERRED_SHARED_MEMORY_CARVEOUT": (-1, 25, 0),
    "REQUIRED_CLUSTER_WIDTH": (0, 2, 4),
    "REQUIRED_CLUSTER_HEIGHT": (0, 2, 4),
    "REQUIRED_CLUSTER_DEPTH": (0, 2, 4),
    "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": (0, 1, 0),
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE": (0, 1, 2),
}
CLUSTER = (2, 1, 3)
TARGETS = {50: 64, 61: 160, 70: 512}  # each with a bound on its threads


def declared(data: Data, handle: str) -> Iterator[Expected]:
    for name, value in DECLARED.items():
        yield Expected("set", INVALID, attribute=name)
        yield Expected("read", value, attribute=name)


def compiled_for(data: Data, handle: str) -> Iterator[Expected]:
    for target, threads in TARGETS.items():
        yield Expected("PTX_VERSION", target, target=target)
        yield Expected("MAX_THREADS_PER_BLOCK", threads, target=target)


def settable(data: Data, handle: str, attribute: str) -> Iterator[Expected]:
    default, *values = SETTABLE[attribute]
    for value in values:
        yield Expected("of_the_function", value)
        yield Expected("of_the_kernel", value if handle == "kernel" else default)
        yield Expected("of_another_function", default)
        yield Expected("in_another_load", default)
    yield Expected("after_reloading", default)


def precedence(data: Data, first: str) -> Iterator[Expected]:
    for handle in ("function", "kernel"):
        yield Expected("limit", SMALL if handle == "function" else LARGE, handle=handle)
        yield Expected("past_the_smaller_limit", INVALID, launched=handle)
        yield Expected("shared_bytes", SMALL, launched=handle)


def shared(data: Data, handle: str) -> Iterator[Expected]:
    yield Expected("limit_that_forgets_static_memory", INVALID)
    for _ in range(4):
        yield Expected("shared_bytes_short_of_the_limit", np.zeros(2, np.int64))


def cluster(data: Data, set_by: str) -> Iterator[Expected]:
    yield Expected("required", np.array(CLUSTER, np.int64))
    yield Expected("launched", np.array(CLUSTER, np.uint32))
    yield Expected("partial_clusters", {"CUDA_ERROR_INVALID_CLUSTER_SIZE", INVALID})


def fixed_cluster(data: Data, handle: str) -> Iterator[Expected]:
    yield Expected("set", "CUDA_ERROR_NOT_PERMITTED")
    yield Expected("largest_cluster", "required")
    yield Expected("clusters_of_no_size", {"CUDA_ERROR_INVALID_CLUSTER_SIZE", INVALID})


def room_for_blocks(data: Data) -> Iterator[Expected]:
    yield Expected("resident", 4)


def consistent(data: Data, **case: str) -> Iterator[Expected]:
    yield Expected("disagreements", "none")
