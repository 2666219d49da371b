"""How a call or a kernel fails. Codes are CUresult names without their CUDA_ERROR_ prefix."""

from ..errors import Skip


class Refused(Exception):
    """The call returns an error, and the context lives."""

    def __init__(self, code: str = "INVALID_VALUE") -> None:
        self.code = code


class Fault(Exception):
    """Work failed on the device, and the error sticks."""

    def __init__(self, code: str, explanation: str) -> None:
        super().__init__(explanation)
        self.code = code


def require(condition: object, code: str = "INVALID_VALUE") -> None:
    if not condition:
        raise Refused(code)


def lacks(what: str) -> Skip:
    return Skip(f"the software device lacks {what}")
