from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 1024
INVALID_VALUE = "CUDA_ERROR_INVALID_VALUE"


def lifetime(data: Data, pool: str, free: str, count: int) -> Iterator[Expected]:
    yield Expected("after", step(data.bits("x", N), 0, 1))
    if (pool, free) == ("own", "cuMemFreeAsync"):
        yield Expected("USED_MEM_CURRENT", 0)


def freed_at_once(data: Data) -> Iterator[Expected]:
    yield Expected("USED_MEM_CURRENT", 0)


def freed_in_order(data: Data) -> Iterator[Expected]:
    yield Expected("freeing_stream", step(data.bits("x", N), 0, 1))
    yield Expected("USED_MEM_CURRENT", 0)


def counters(data: Data) -> Iterator[Expected]:
    yield Expected("wrong_counter", "none")
    for name in ("USED_MEM_HIGH", "RESERVED_MEM_HIGH"):
        yield Expected("set_to_one", INVALID_VALUE, counter=name)
        yield Expected("once_reset", 0, counter=name)
    yield Expected("destroying_the_default_pool", INVALID_VALUE)


def by_location(data: Data) -> Iterator[Expected]:
    for name in ("default", "first", "second", "default"):
        yield Expected("cuMemGetMemPool+cuDeviceGetMemPool+cuMemAllocAsync", f"{name}+{name}+{name}")
        yield Expected("cuMemGetDefaultMemPool", "default")


def on_host(data: Data) -> Iterator[Expected]:
    for protection in ("NONE", "READWRITE"):
        yield Expected("device_access", f"CU_MEM_ACCESS_FLAGS_PROT_{protection}")
    yield Expected("in_place", step(data.bits("x", N), 0))


def shared(data: Data) -> Iterator[Expected]:
    for index, x in enumerate(data.bits("x", (3, N))):
        yield Expected("changed_through_the_import", step(x, index), allocation=index)
    yield Expected("allocating_from_the_import", "refused")
    yield Expected("exporting_a_private_pool", "refused")
