"""Lengths of time as people write them, such as 90s, 8h or 1h30m."""

import re

from gpuvet.errors import UserError

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_NAMES = ("d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
_FORM = re.compile("".join(rf"(?:(\d{{1,9}}(?:\.\d{{1,9}})?) ?(?:{name}) ?)?" for name in _NAMES), re.I | re.ASCII)
_LONGEST = 365 * _UNITS["d"]


def parse(text: str) -> float:
    """In seconds. A bare number is refused: 8 could mean any unit."""
    found = _FORM.fullmatch(text.strip())
    if not found or not any(found.groups()):
        raise UserError(f"--duration={text[:50]} is not a time with its unit, such as 90s, 5m, 8h, 1h30m or 2d")
    seconds = sum(float(count or 0) * unit for count, unit in zip(found.groups(), _UNITS.values(), strict=True))
    if not 1 <= seconds <= _LONGEST:
        raise UserError(f"--duration={text[:50]} must be from 1s to {words(_LONGEST)}")
    return seconds


def words(seconds: float) -> str:
    """In its two largest units."""
    left, parts = int(seconds), list[str]()
    for name, unit in _UNITS.items():
        count, left = divmod(left, unit)
        if count or parts:
            parts.append(f"{count}{name}" if count else "")
    return "".join(parts[:2]) or "0s"
