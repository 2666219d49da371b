"""Finding and killing all that a process has started."""

import os
import signal
from collections.abc import Container
from contextlib import suppress
from pathlib import Path


def descendants(root: int, spared: Container[int] = ()) -> set[int]:
    """The processes below `root`, but for `spared` and those below them."""
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        return set()  # no /proc, or that of another pid namespace, whose numbers mean other processes here
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):
            parent = int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(name))
    found = [root]
    for pid in found:
        found += [child for child in children.pop(pid, []) if child not in spared]
    return set(found[1:])


def kill_descendants(spared: Container[int] = ()) -> None:
    """Of this process, which must adopt orphans. Round after round, since one may fork before it is killed."""
    killed: set[int] = set()
    while found := descendants(os.getpid(), spared) - killed:
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found
