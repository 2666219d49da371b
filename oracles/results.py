"""What an oracle expects, and the RESULT line that an expected or an observed value makes."""

import hashlib
from typing import Any
from urllib.parse import quote

import numpy as np

from gpuvet.oracles.data import Array
from gpuvet.oracles.mismatch import Mismatch, as_bytes, compare_arrays
from gpuvet.oracles.within import Within


class Expected:
    """One value that a sound device gives: an array, bytes, a string, a number, a set of them, or a Within."""

    def __init__(self, name: str, value: Any, /, **fields: object) -> None:
        if reserved := {"bad", "digest", "value"} & fields.keys():
            raise ValueError(f"a RESULT line already has the field {min(reserved)}=")
        self.name = name
        self.value: Any = value if isinstance(value, Within) else _plain(value)
        self.fields = fields

    def line(self) -> str:
        """For a Within, the lines of its values follow."""
        if isinstance(self.value, Within):
            return self.value.expected(self._check())
        return self._line(self.value, bad=0)

    def observe(self, actual: Any) -> tuple[str, Mismatch | None]:
        """The line for what a program really got, and how that differs from the expected value."""
        if isinstance(self.value, Within):  # the host judges, since this side's numpy may round differently
            return self.value.observed(self._check(), actual), None
        actual = _plain(actual)
        if isinstance(actual, np.ndarray) != isinstance(self.value, np.ndarray):
            raise TypeError(f"{self.name}: of the oracle's value and the program's, only one is an array")
        if isinstance(actual, np.ndarray):
            mismatch = compare_arrays(self.name, self.value, actual)
            return self._line(actual, mismatch.count if mismatch else 0), mismatch
        allowed = self.value if isinstance(self.value, frozenset) else [self.value]
        if _word(actual) in map(_word, allowed):
            return self.line(), None
        wanted = " or ".join(sorted(map(str, allowed)))
        summary = f"{self.name}: expected {wanted}, got {actual}"
        if wanted == "none":  # the program looked for a fault, and has told it in words
            summary = f"the check {self.name} found a fault: {actual}"
        return self._line(actual, bad=1), Mismatch(1, summary)

    def _check(self) -> str:
        return " ".join([_word(self.name), *(f"{key}={_word(field)}" for key, field in self.fields.items())])

    def _line(self, value: Any, bad: int) -> str:
        last = f"digest={digest(value)}" if isinstance(value, np.ndarray) else f"value={_word(value)}"
        return f"RESULT {self._check()} bad={bad} {last}"


class Verdict(str):
    """A program's words about an array that it downloaded. It keeps the array, so `gpuvet diagnose` can write C."""

    sound: str  # the words for the right array
    found: Array
    right: Array


def verdict(words: str, sound: str, found: Array, right: Array) -> Verdict:
    """`words` if the array is wrong, and else `sound`."""
    made = Verdict(sound if np.array_equal(found, right) else words)
    made.sound, made.found, made.right = sound, found, right
    return made


def digest(array: Array) -> str:
    return hashlib.sha256(as_bytes(array).data).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, (set, frozenset)):
        return frozenset(value)
    if isinstance(value, (np.ndarray, str, int, float)):
        return value
    raise TypeError(f"a result is an array, bytes, a string or a number, not {type(value).__name__}")


def _word(value: object) -> str:
    if isinstance(value, frozenset):
        return "|".join(sorted(map(_word, value)))
    return quote(str(value), safe="/:+()[]<>")
