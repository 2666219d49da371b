"""Processes of the host that make and model what a campaign will run, so that the target never waits for it."""

import multiprocessing
import os
import signal


class Makers:
    """They are forked, so start them before any thread."""

    def __init__(self, jobs: int | None) -> None:
        self.jobs = jobs or min(12, len(os.sched_getaffinity(0)))
        self.pool = multiprocessing.get_context("fork").Pool((2 * self.jobs + 2) // 3, _detach)

    def close(self) -> None:
        self.pool.terminate()


def _detach() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.setpgid(0, 0)  # out of Ctrl-C's reach
