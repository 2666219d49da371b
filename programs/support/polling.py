"""Waiting by asking again and again."""

import time
from collections.abc import Callable

from cuda.bindings import driver

from gpuvet import Wrong
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.status import status_name

_NOT_READY = int(driver.CUresult.CUDA_ERROR_NOT_READY)


def poller(door: Door, query: str, *args: object, may_fail: bool = False, seconds: float = 30) -> Callable[[], str]:
    """A function that repeats the query for as long as it is not ready, and gives the last status's name."""
    ask = door.prepare(query, *args, allowed=None if may_fail else _NOT_READY)

    def poll() -> str:
        deadline = time.monotonic() + seconds
        while (status := ask()) == _NOT_READY:
            if time.monotonic() > deadline:
                raise Wrong(f"{query} still returns CUDA_ERROR_NOT_READY after {seconds:g} s")
        return status_name(status)

    return poll
