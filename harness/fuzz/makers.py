"""Processes of the host that make and model what a campaign will run, so that the target never waits for it."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

from gpuvet.guest_runner.linux import die_with_parent


class Makers:
    """They are forked, so start them before any thread."""

    def __init__(self, jobs: int | None) -> None:
        self.jobs = jobs or min(12, len(os.sched_getaffinity(0)))
        self.pool = ProcessPoolExecutor((2 * self.jobs + 2) // 3, multiprocessing.get_context("fork"), _detach)
        self.pool.submit(int)  # the first order forks them all

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)


def _detach() -> None:
    die_with_parent()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.setpgid(0, 0)  # out of Ctrl-C's reach
