"""How two arrays differ, bit for bit, told so that the pattern of the damage shows."""

from dataclasses import dataclass, field

import numpy as np

from gpuvet.oracles.data import Array

DEVICE_POISON = 0xCD
HOST_POISON = 0xEB
_FILLS = {
    DEVICE_POISON: "still hold the device's poison (0xcd): nothing wrote them",
    HOST_POISON: "still hold the host's poison (0xeb): nothing reached host memory",
    0: "are zero",
}
SHOWN = 5
BINS = 256


@dataclass
class Damage:
    """Where the wrong elements lie: a count for each equal slice, and one mark an element from the first on."""

    elements: int
    itemsize: int
    first: int
    last: int
    bins: list[int]
    close_up: str


@dataclass
class Mismatch:
    count: int
    summary: str
    details: list[str] = field(default_factory=list)
    damage: Damage | None = None


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def compare_arrays(name: str, expected: Array, actual: Array) -> Mismatch | None:
    if expected.dtype != actual.dtype:
        raise TypeError(f"{name}: the oracle's array is {expected.dtype} and the program's is {actual.dtype}")
    if expected.size != actual.size:
        count = abs(expected.size - actual.size)
        return Mismatch(count, f"{name}: expected {expected.size} elements, got {actual.size}")
    # A copy, because a faulty driver may still be writing to the original.
    want, copy = as_bytes(expected), bytearray(as_bytes(actual).data)
    if copy == want.data:  # by memcmp
        return None
    wrong = np.any((want != np.frombuffer(copy, np.uint8)).reshape(-1, expected.itemsize), axis=1)
    return describe(name, expected, np.frombuffer(copy, actual.dtype), wrong)


def describe(name: str, expected: Array, actual: Array, wrong: Array) -> Mismatch:
    """`wrong` is flat, with a flag for each element. The arrays may differ in type."""
    want, got = (as_bytes(array).reshape(-1, array.itemsize) for array in (expected, actual))
    where = np.flatnonzero(wrong)
    first, last = int(where[0]), int(where[-1])

    details = []
    for index in where[:SHOWN]:
        place = ", ".join(str(i) for i in np.unravel_index(index, expected.shape))
        shown = _element(want[index], expected), _element(got[index], actual)
        details.append(f"[{place}] expected {shown[0]}, actual {shown[1]}")
    if where.size > SHOWN:
        details.append(f"the wrong elements lie in bytes {first * got.shape[1]} to {(last + 1) * got.shape[1] - 1}")
    for byte, meaning in _FILLS.items():
        if filled := int(np.all(got[where] == byte, axis=1).sum()):
            details.append(f"{filled} of the {where.size} {meaning}")

    slices = min(BINS, expected.size)
    bins = np.bincount(where * slices // expected.size, minlength=slices).tolist()
    close_up = "".join("x" if mark else "." for mark in wrong[first : first + BINS])
    damage = Damage(expected.size, actual.itemsize, first, last, bins, close_up)
    return Mismatch(where.size, f"{name}: {where.size} of {expected.size} elements differ", details, damage)


def _element(raw: Array, like: Array) -> str:
    return f"{raw.view(like.dtype)[0]!s} (0x{raw[::-1].tobytes().hex()})"
