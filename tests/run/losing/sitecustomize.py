"""On SIGUSR2, the software device of this process loses the state that the file `lose` names."""

import gc
import os
import signal
from pathlib import Path

saved = []


def find(name):
    return [each for each in gc.get_objects() if type(each).__name__ == name]


def regions(kind, size=None):
    found = [each for each in find("Memory") if hasattr(each, "regions")]
    return [each for each in found[0].regions.values() if each.kind == kind and size in (None, each.size)]


def flip(kind, size=None):
    for region in regions(kind, size and int(size)):
        region.data[region.size // 2] ^= 1


def save():
    saved[:] = [(region, region.data.copy()) for region in regions("managed")]


def restore():
    """As a migration does that misses the pages which were written while it copied."""
    for region, data in saved:
        region.data[:] = data


def queued_kernels():
    for work in find("Work"):
        if not work.done and "slow_step" in work.name:
            work.action = None


def event_times():
    for event in find("Event"):
        if getattr(event, "stamp", None):
            event.stamp[0] = 0.0


def lose(*_):
    order = Path(os.environ["LOSE"])
    name, *args = order.read_text().split()
    globals()[name](*args)
    order.unlink()


signal.signal(signal.SIGUSR2, lose)
