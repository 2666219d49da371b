from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

WORDS = 72  # that the kernel holds in registers, if it may


def compiled(data: Data, by: str, options: str) -> Iterator[Expected]:
    yield Expected("reversed", data.bits("x", WORDS)[::-1].copy())
    yield Expected("limits_exceeded", "none")


def logs(data: Data, by: str, log: str, room: int) -> Iterator[Expected]:
    yield Expected("status", "CUDA_ERROR_INVALID_PTX" if log == "error" else "CUDA_SUCCESS")
    yield Expected("log", "text")
    yield Expected("bytes_written_past_the_room", 0)
    yield Expected("size_less_the_text", {0, 1})  # cuda.h leaves open whether the terminator counts
    yield Expected("wall_time", "written")


def linked(data: Data) -> Iterator[Expected]:
    for which, key in enumerate(data.bits("keys", 2)):
        yield Expected("size_fits_the_cubin", True, link=which)
        yield Expected("called", np.array([key ^ 7], np.uint32), link=which)


def target(data: Data, architecture: int) -> Iterator[Expected]:
    yield Expected("architecture", architecture)


def unresolved(data: Data) -> Iterator[Expected]:
    yield Expected("link", "refused")
    yield Expected("the_log_names_the_symbol", True)
