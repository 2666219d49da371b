"""How a command ends when gpuvet itself cannot go on. Statuses 0 and 1 are verdicts, so it is never one of them."""

import os
import sys
import traceback
from contextlib import suppress

from gpuvet import progress
from gpuvet.errors import Broken, UserError

BUG, USAGE_ERROR, INTERRUPTED, CLOSED_PIPE = 3, 4, 130, 141
CANNOT_BISECT = 125
EXPECTED = (UserError, Broken, OSError)  # those that need no traceback


def explain(error: BaseException) -> tuple[int, str]:
    """The exit status, and the message."""
    if isinstance(error, BrokenPipeError):
        return CLOSED_PIPE, "stopped, because whatever read the output has closed it"
    if isinstance(error, OSError):
        return (
            USAGE_ERROR,
            f"cannot read or write {error.filename or 'a file or the output'}: {error.strerror or error}",
        )
    if isinstance(error, EXPECTED):
        return USAGE_ERROR, str(error)
    return BUG, "this is a bug in gpuvet:\n" + "".join(traceback.format_exception(error)).rstrip()


def tell(status: int, message: str) -> None:
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:  # or Python would try again as it exits, with a traceback and a status of its own
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if status != CLOSED_PIPE:
        progress.say(message)
