"""What the page needs to draw where a buffer's wrong bytes lie, and the same in words."""

import math
from itertools import pairwise

from gpuvet.oracles.mismatch import BINS
from gpuvet.result import Damage


def picture(damage: Damage) -> dict[str, str] | None:
    """None for a record that describes no buffer: it comes from the target."""
    if not (0 <= damage.first <= damage.last < damage.elements and 0 < len(damage.bins) <= min(BINS, damage.elements)):
        return None
    close_up, size = damage.close_up[:BINS], damage.itemsize
    return {
        "words": _shape(damage),
        "heights": _heights(damage),
        "end": f"{damage.elements * size:,} bytes",
        "marks": "".join("9" if mark == "x" else "0" for mark in close_up),
        "from": f"byte {damage.first * size:,}",
        "to": f"byte {(damage.first + len(close_up)) * size - 1:,}",
    }


def _heights(damage: Damage) -> str:
    """A digit for each slice: 0 only if none of it is wrong, and 9 only if all of it is."""
    slices = len(damage.bins)
    edges = [-(-index * damage.elements // slices) for index in range(slices + 1)]
    digits = ""
    for wrong, (start, end) in zip(damage.bins, pairwise(edges), strict=True):
        digits += "9" if wrong >= end - start else str(math.ceil(8 * max(0, wrong) / (end - start)))
    return digits


def _shape(damage: Damage) -> str:
    count, size = sum(damage.bins), damage.itemsize
    start, end = damage.first * size, (damage.last + 1) * size
    if count == damage.elements:
        return f"All {end:,} bytes lie in wrong elements."
    if count == 1:
        return f"One element, at byte {start:,}."
    if count < (span := damage.last - damage.first + 1):
        period = _period(damage.close_up[: min(BINS, span)])
        stride = f" They start with a stride of {period * size:,} bytes." if period else ""
        return f"{count:,} of the {span:,} elements from byte {start:,} to byte {end - 1:,}.{stride}"
    if damage.last == damage.elements - 1:
        return f"The tail: the last {end - start:,} bytes, from byte {start:,} on."
    if damage.first == 0:
        return f"The head: the first {end:,} bytes."
    return f"One block of {end - start:,} bytes, from byte {start:,} ({start:#x}) on."


def _period(marks: str) -> int:
    """The distance at which the marks repeat, at least three times; or 0."""
    if "." in marks:
        for period in range(2, len(marks) // 3 + 1):
            if marks[period:] == marks[:-period]:
                return period
    return 0
