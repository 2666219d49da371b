"""A call's status, by name."""

from cuda.bindings import driver

_NAMES = {int(code): code.name for code in driver.CUresult}


def status_name(status: int) -> str:
    # Not cuGetErrorName: that is a call to the driver under test.
    return _NAMES.get(status) or f"CUDA_ERROR_{status}"


class Status(str):
    """A status's name that remembers its call, so that a check which fails on it can say which call that was."""

    call = ""
