"""Floats that may differ a little from a reference. No digest can judge them, so they travel, and the host does."""

import base64
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpuvet.oracles import mismatch
from gpuvet.oracles.data import Array
from gpuvet.oracles.mismatch import Mismatch, as_bytes
from gpuvet.oracles.transcript import ARRAY, VALUES, check_name

MAX_ELEMENTS = 1 << 22  # in one case
_TYPES = (np.float16, np.float32, np.float64)
_WIDTH = 960  # characters a line, which consoles and syslog leave whole
_BOUNDS = ("rtol", "atol", "ulps")


class Within:
    """An element is right if it is at most `atol + rtol * |reference|` away, or at most `ulps` floats away.

    `ulps` counts floats of the result's type, from the reference rounded to that type. The reference may be wider.
    """

    def __init__(
        self, reference: ArrayLike, *, rtol: float | None = None, atol: float | None = None, ulps: float | None = None
    ) -> None:
        given = {name: value for name, value in zip(_BOUNDS, (rtol, atol, ulps), strict=True) if value is not None}
        if not given:
            raise ValueError("Within needs rtol=, atol= or ulps=")
        for name, value in given.items():
            if not isinstance(value, (int, float, np.integer, np.floating)) or not 0 <= value < math.inf:
                raise ValueError(f"Within's {name} must be one finite number, 0 or more, not {value!r:.40}")
        self.bounds = {name: float(value) for name, value in given.items()}
        array = np.asarray(reference)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"Within's reference must hold real numbers, not {array.dtype}")
        if not 0 < array.size <= MAX_ELEMENTS:
            raise ValueError(f"Within takes 1 to {MAX_ELEMENTS} elements, not {array.size}: check a sample of them")
        self.reference = np.atleast_1d(array if array.dtype in _TYPES else array.astype(np.float64))

    def expected(self, check: str) -> str:
        bounds = ",".join(f"{name}:{value!r}" for name, value in self.bounds.items())
        return "\n".join([f"RESULT {check} within={bounds} {_header(self.reference)}", *_encoded(self.reference)])

    def observed(self, check: str, actual: object) -> str:
        """The lines that carry a program's values. They do not depend on this side's reference, save for its size."""
        array = np.atleast_1d(np.asarray(actual))
        if array.dtype not in _TYPES:
            gave = array.dtype if isinstance(actual, (np.ndarray, np.generic)) else f"a {type(actual).__name__}"
            raise TypeError(f"{check}: Within judges float16, float32 or float64, and the program gave {gave}")
        values = _encoded(array) if array.size == self.reference.size else []
        return "\n".join([f"RESULT {check} {_header(array.reshape(-1))}", *values])

    def compare(self, name: str, actual: Array) -> Mismatch | None:
        reference = self.reference.reshape(-1)
        with np.errstate(all="ignore"):
            want, got, rounded = reference.astype(np.float64), actual.astype(np.float64), reference.astype(actual.dtype)
            close = np.abs(got - want) <= self.bounds.get("atol", 0) + self.bounds.get("rtol", 0) * np.abs(want)
        if "ulps" in self.bounds:
            close |= np.isfinite(rounded) & (_floats_apart(actual, rounded) <= min(int(self.bounds["ulps"]), 1 << 63))
        # An infinity matches only itself, or a reference that overflows to it.
        special = np.where(np.isnan(got), np.isnan(want), actual == rounded)
        right = np.where(np.isfinite(got), close & np.isfinite(want), special)
        idle = right & _untouched(actual) & (actual != rounded)
        if right.all() and not idle.any():
            return None
        bounds = ", ".join(f"{bound}={value:g}" for bound, value in self.bounds.items())
        found = mismatch.describe(name, self.reference, actual, ~right | idle)
        if right.all():
            found.summary += f": they are what a program that did nothing gives, and {bounds} cannot tell"
        else:
            found.summary += f" by more than {bounds}"
        return found


def judge(expected: Sequence[str], received: Sequence[str]) -> tuple[list[str], list[str], Mismatch | None]:
    """Both sides' lines without their values, ready to be compared as text, and how the first wrong array differs.

    An array that is right gets the expected line; a wrong one, a line like that of an exact result.
    """
    wanted, got, first = _records(expected), _records(received), None
    lines = [line for line, _ in got]
    for at, ((want, reference), (line, values)) in enumerate(zip(wanted, got, strict=False)):
        due, came, check = ARRAY.search(want), ARRAY.search(line), check_name(want)
        if not (due and due["bounds"] and came and check == check_name(line)):
            continue
        within, name = read(want, reference), check.split()[0]
        if (size := math.prod(_shape(came))) != within.reference.size:
            found: Mismatch | None = Mismatch(1, f"{name}: expected {within.reference.size} elements, got {size}")
        elif (actual := _decoded(came, values)) is None:
            found = Mismatch(size, f"{name}: its VALUES lines are damaged, missing or repeated")
        else:
            found = within.compare(name, actual.reshape(-1))
        lines[at] = f"RESULT {check} bad={found.count} {came['header']}" if found else want
        first = first or found
    return [line for line, _ in wanted], lines, first


def read(line: str, values: Sequence[str]) -> Within:
    """From an expected line and the VALUES lines after it."""
    found = ARRAY.search(line)
    if not found or (reference := _decoded(found, values)) is None:
        raise ValueError("its VALUES lines are damaged, missing or repeated")
    bounds = dict(bound.partition(":")[::2] for bound in found["bounds"].split(","))
    if not bounds.keys() <= set(_BOUNDS):
        raise ValueError(f"its bounds must be among {', '.join(_BOUNDS)}")
    return Within(reference, **{name: float(value) for name, value in bounds.items()})


def references(lines: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each expected line that has bounds, with its VALUES lines."""
    return ((line, values) for line, values in _records(lines) if (found := ARRAY.search(line)) and found["bounds"])


def _records(lines: Sequence[str]) -> list[tuple[str, list[str]]]:
    records: list[tuple[str, list[str]]] = []
    for line in lines:
        if line.startswith(VALUES) and records:
            records[-1][1].append(line)
        else:
            records.append((line, []))
    return records


def _header(array: Array) -> str:
    return f"values={array.dtype}[{'x'.join(map(str, array.shape))}]"


def _shape(found: re.Match[str]) -> list[int]:
    return [int(side) for side in found["shape"].split("x")]


def _encoded(array: Array) -> list[str]:
    text = base64.b64encode(as_bytes(array).data).decode()
    return [VALUES + text[at : at + _WIDTH] for at in range(0, len(text), _WIDTH)]


def _decoded(found: re.Match[str], values: Sequence[str]) -> Array | None:
    try:
        raw = base64.b64decode("".join(line.removeprefix(VALUES) for line in values), validate=True)
        return np.frombuffer(raw, found["type"]).reshape(_shape(found))
    except ValueError:
        return None


def _floats_apart(a: Array, b: Array) -> Array:
    """Floats of one sign are ordered as their bits are, and both zeros are at 0."""
    sizes = [np.abs(side).view(f"u{a.itemsize}").astype(np.uint64) for side in (a, b)]
    return np.where(np.signbit(a) == np.signbit(b), np.maximum(*sizes) - np.minimum(*sizes), sizes[0] + sizes[1])


def _untouched(actual: Array) -> Array:
    """The elements that look as if nothing wrote them: all of them, if all are zero or poison, and any that are poison.

    A float16 is poison by chance too often for one to count alone.
    """
    bits, ones = actual.view(f"u{actual.itemsize}"), int.from_bytes(b"\1" * actual.itemsize, "little")
    poison = (bits == mismatch.DEVICE_POISON * ones) | (bits == mismatch.HOST_POISON * ones)
    return (poison & (actual.itemsize > 2)) | np.all(poison | (bits == 0))
