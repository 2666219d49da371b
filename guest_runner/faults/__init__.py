"""Faults for --inject, one file an area. Each is a mistake that a driver or a remoting layer can really make."""

from collections.abc import Callable
from typing import Any

from . import copies, fills, launches, ordering  # noqa: F401  (importing an area registers its faults)
from .fault import FAULTS, Fault
from .seam import Injected

__all__ = ["FAULTS", "Fault", "inject"]


def inject(name: str, backend: Any, fired: Callable[[], None]) -> Any:
    """`backend` with one fault in it. `fired` is called each time that the fault changes what a call does."""
    return Injected(backend, FAULTS[name], fired)
