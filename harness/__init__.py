"""gpuvet validates CUDA drivers. These names are all that a program needs, and the whole Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuvet.guest_runner.buffers import Buffer, poisoned
    from gpuvet.guest_runner.errors import CallFailed, Skip, Wrong
    from gpuvet.guest_runner.gpu import Gpu
    from gpuvet.guest_runner.kernels import Kernel
    from gpuvet.guest_runner.program import program
    from gpuvet.oracles.data import Data
    from gpuvet.oracles.results import Expected
    from gpuvet.oracles.within import Within

__all__ = [
    "Buffer",
    "CallFailed",
    "Data",
    "Expected",
    "Gpu",
    "Kernel",
    "Skip",
    "Within",
    "Wrong",
    "poisoned",
    "program",
]

_HOMES = {
    "Buffer": "guest_runner.buffers",
    "CallFailed": "guest_runner.errors",
    "Data": "oracles.data",
    "Expected": "oracles.results",
    "Gpu": "guest_runner.gpu",
    "Kernel": "guest_runner.kernels",
    "Skip": "guest_runner.errors",
    "Within": "oracles.within",
    "Wrong": "guest_runner.errors",
    "poisoned": "guest_runner.buffers",
    "program": "guest_runner.program",
}


def __getattr__(name: str) -> Any:
    # On demand, so that the command line starts without numpy.
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuvet' has no attribute {name!r}")
    return getattr(import_module(f"gpuvet.{_HOMES[name]}"), name)
