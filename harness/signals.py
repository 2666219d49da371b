import signal
import threading


def interrupt_on_termination() -> None:
    """Makes SIGTERM and SIGHUP end a run as Ctrl-C does: in order, leaving no process behind."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
                signal.signal(number, signal.default_int_handler)
