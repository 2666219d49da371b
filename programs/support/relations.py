"""Figures that differ from device to device cannot be yielded, so they are held to each other."""

from itertools import pairwise

from gpuvet import Wrong
from gpuvet.guest_runner.record.answers import as_int, must

__all__ = ["as_int", "ascending", "must", "same"]


def ascending(*terms: tuple[str, int] | int) -> None:
    """Each term, a number or a named one, is at most the next."""
    named = [term if isinstance(term, tuple) else ("", term) for term in terms]
    for low, high in pairwise(named):
        if not must(low[1] <= high[1]):
            shown = [f"{name} ({value})" if name else str(value) for name, value in (low, high)]
            raise Wrong(f"{shown[0]} is more than {shown[1]}")


def same(what: str, got: object, other: str, wanted: object) -> None:
    if not must(got == wanted):
        raise Wrong(f"{what} is {got!r}, but {other} is {wanted!r}")
