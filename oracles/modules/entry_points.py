from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.errors import faults
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 51_003  # words: three rows, each of more than 64 KiB
FINDERS = ["dlsym", "cuGetProcAddress_v2"]
DEFAULTS = ["legacy", "per_thread"]
FILLED = 101  # words that each of three fills covers


def _worked(data: Data) -> Expected:
    x = step(data.bits("x", N), 1)
    x[: 3 * FILLED] = np.repeat(np.array([0x11111111, 0x22332233, 0x44556677], np.uint32), FILLED)
    return Expected("worked", step(x, 2))


def blocking(data: Data, by: str, default: str) -> Iterator[Expected]:
    yield _worked(data)
    yield Expected("cuMemGetAddressRange", True)
    yield Expected("cuDeviceTotalMem", True)


def queued(data: Data, by: str, default: str) -> Iterator[Expected]:
    for wait in ("cuStreamSynchronize", "cuStreamQuery", "cuEventRecord"):
        yield Expected("worked", _worked(data).value, awaited_by=wait)


def captured(data: Data, by: str) -> Iterator[Expected]:
    yield Expected("nothing_ran_in_the_capture", True)
    yield _worked(data)


def not_found(data: Data, why: str) -> Iterator[Expected]:
    yield Expected("status", {"CUDA_SUCCESS", "CUDA_ERROR_NOT_FOUND"})
    yield Expected("pointer", 0)
    yield Expected("search", {"unknown": "SYMBOL_NOT_FOUND", "too_new": "VERSION_NOT_SUFFICIENT"}[why])


def served(data: Data) -> Iterator[Expected]:
    yield Expected("past_the_layer", "none")


def fault(data: Data, kind: str, seen_by: str) -> Iterator[Expected]:
    yield from faults.fault(data, kind, seen_by)
    for by in FINDERS:
        for default in DEFAULTS:
            yield Expected("cuStreamSynchronize", faults.codes(kind), by=by, default=default)
