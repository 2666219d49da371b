"""gpuvet validates CUDA drivers. These names are all that a program needs, and the whole Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuvet.guest_runner.buffers import Buffer
    from gpuvet.guest_runner.errors import Skip
    from gpuvet.guest_runner.gpu import Gpu
    from gpuvet.guest_runner.program import program
    from gpuvet.oracles.data import Data
    from gpuvet.oracles.results import Expected

__all__ = ["Buffer", "Data", "Expected", "Gpu", "Skip", "program"]

_HOMES = {
    "Buffer": "guest_runner.buffers",
    "Data": "oracles.data",
    "Expected": "oracles.results",
    "Gpu": "guest_runner.gpu",
    "Skip": "guest_runner.errors",
    "program": "guest_runner.program",
}


def __getattr__(name: str) -> Any:
    # On demand, so that the command line starts without numpy.
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuvet' has no attribute {name!r}")
    return getattr(import_module(f"gpuvet.{_HOMES[name]}"), name)
