"""The ways a case ends early. Any other exception is a bug in the program, and reads `broken`."""

from collections.abc import Callable
from typing import Any


class Skip(Exception):
    """The case cannot run here; the message says what is missing."""


class Blocked(Exception):
    """The case came to a function that a failed bring-up rung has barred. It takes the function, and the reason."""


class PrintedElsewhere(Exception):
    """Nothing that a kernel printed came to this process. The host looks for `lines` in the target's printf_log."""

    def __init__(self, lines: list[str], may_be_remote: bool) -> None:
        super().__init__(f"none of the {len(lines)} lines that the kernel printed came to the process")
        self.lines, self.may_be_remote = lines, may_be_remote


class Wrong(Exception):
    """The driver returned success and broke a promise."""

    details: tuple[str, ...] | None = None  # to show below the message, in place of where it was raised
    # For `gpuvet diagnose`: does the least that shows it again, and gives an Expected with the bytes that came back.
    witness: Callable[[], tuple[Any, Any] | None] | None = None
    narrower: dict[str, Any] | None = None  # or: with these parameters too, the case does only the part that failed


class CallFailed(Exception):
    """A driver call returned an error, or is missing from the library."""

    details: tuple[str, ...] | None = None

    def __init__(self, message: str, call: str = "", status: str = "") -> None:
        super().__init__(message, call, status)  # all three, so that pickle can carry it between processes
        self.message, self.call, self.status = message, call, status

    def __str__(self) -> str:
        return self.message


class NotSetUp(Exception):
    """The target cannot be tested as it is configured. The driver is not to blame."""
