import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gpuvet.errors import Broken


def interrupt_on_termination() -> None:
    """Makes SIGTERM and SIGHUP end a run as Ctrl-C does: in order, leaving no process behind."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
                signal.signal(number, signal.default_int_handler)


@contextmanager
def time_limit(seconds: float, what: str) -> Iterator[None]:
    """Raises Broken in Python code that takes longer. It does nothing where the alarm is not ours to set."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        yield
        return

    def late(*_: object) -> None:
        raise Broken(f"{what} did not end in {seconds:g} s on the host")

    signal.signal(signal.SIGALRM, late)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
