"""A call's status, by name."""

import re

from cuda.bindings import driver

_NAMES = {int(code): code.name for code in driver.CUresult}


def status_name(status: int) -> str:
    # Not cuGetErrorName: that is a call to the driver under test.
    return _NAMES.get(status) or f"CUDA_ERROR_{status}"


def in_words(message: str) -> str:
    """Explains the names that status_name() makes up. RESULT lines keep those."""

    def explained(found: re.Match[str]) -> str:
        number = int(found[1])
        return f"{number - (1 << 32) if number >> 31 == 1 else number}, which is not one of CUDA's statuses"

    return re.sub(r"\bCUDA_ERROR_(-?\d{1,20})\b(?: \(-?\d+\))?", explained, message)


class Status(str):
    """A status's name that remembers its call, so that a check which fails on it can say which call that was."""

    call = ""


class Accusation(str):
    """A program's words for wrong data that it lays to one call, which may be gone from the last on record."""

    call = ""
