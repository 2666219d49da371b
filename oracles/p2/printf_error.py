from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.oracles.results import Expected

BLOCK = 32


def lines(data: Data, threads: int) -> list[str]:
    return [
        f"gpuvet {thread:04d} {int(value):d} {int(value) % (1 << 32):08x} {int(value) * 65537:d} {value / 4:.2f} text"
        for thread, value in enumerate(data.ints("values", threads, -(1 << 20), 1 << 20))
    ]


def printed(data: Data, threads: int) -> Iterator[Expected]:
    yield Expected("lines_on_standard_output", threads)
    yield Expected("text", "\n".join(lines(data, threads)).encode(), threads=threads)


def refused(data: Data, why: str) -> Iterator[Expected]:
    yield Expected("refused", "CUDA_ERROR_INVALID_VALUE", why=why)
    yield Expected("next_sync", "CUDA_SUCCESS")
    yield Expected("nothing_ran", np.full(BLOCK * 4, DEVICE_POISON, np.uint8))
    yield from healthy(data)


def illegal_address(data: Data) -> Iterator[Expected]:
    # The launch itself reports the fault when launches block.
    yield Expected("launch", {"CUDA_SUCCESS", "CUDA_ERROR_ILLEGAL_ADDRESS"})
    for call in ("cuCtxSynchronize", "cuCtxSynchronize_again", "cuMemAlloc", "cuMemcpyDtoH", "cuLaunchKernel"):
        yield Expected("sticks", "CUDA_ERROR_ILLEGAL_ADDRESS", call=call)


def healthy(data: Data) -> Iterator[Expected]:
    yield Expected("healthy", np.arange(BLOCK, dtype=np.uint32) + data.bits("key", 1))
