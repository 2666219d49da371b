"""Faults for --inject, one file an area. Each is a mistake that a driver or a remoting layer can really make."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from . import (  # noqa: F401  (importing an area registers its faults)
    blind_first,
    blind_second,
    bringup,
    compiler,
    copies,
    crossings,
    errors,
    execution,
    fills,
    generic,
    graphs,
    launches,
    lifecycle,
    memory,
    modules,
    ordering,
    runtime,
)
from .fault import FAULTS, Fault
from .seam import Seam

__all__ = ["BY_CASE", "FAULTS", "SURVEY", "Fault", "Seam", "generic", "inject", "named"]

SURVEY = "(survey)"  # in place of a fault's name: change nothing, and note which faults would fire
BY_CASE = "(by case)"  # each case names a generic fault, or none


def named(name: str) -> Fault | None:
    return FAULTS.get(name) or generic.of(name.partition(":")[0]).get(name)


def inject(name: str, backend: Any, fired: Callable[[], None]) -> Seam:
    """One fault, to wrap functions in. `fired` is called when the fault first changes a call of a case."""
    if name == SURVEY:
        # A fault that needs libcuda may ask it what the software device cannot answer.
        return Seam(backend, [one for one in FAULTS.values() if backend is driver or "libcuda" not in one.needs], None)
    if name == BY_CASE:
        return Seam(backend, [], fired)
    fault = named(name)
    assert fault
    return Seam(backend, [fault], fired)
