"""Runs a command under the tracer, and passes on what its processes write. harness/shim/ring.c is the other end."""

import mmap
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuvet.guest_runner.errors import NotSetUp
from gpuvet.guest_runner.linux import adopt_orphans
from gpuvet.guest_runner.supervisor.family import descendants, kill_descendants

_WRITTEN, _TAKEN, _WANTED, _PID = range(4)
_HEADER, _ROOM = 4096, 4 << 20
_PART = 1 << 18  # bytes in one line to the host
_LOOK_SECONDS = 0.25  # between looks for a hang
_GRACE_SECONDS = 2  # for processes that outlive the command

Write = Callable[[str, bool], None]  # a line, and whether to wait until the host has it


class _Ring:
    def __init__(self, path: Path, number: int) -> None:
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), 0)
        path.unlink()
        self._number = number
        self._words = memoryview(self._map)[:32].cast("Q")
        self._times = memoryview(self._map)[32:_HEADER].cast("d")

    def drain(self, write: Write) -> bool:
        taken, written = self._words[_TAKEN], self._words[_WRITTEN]
        for start in range(taken, written, _PART):
            at, end = start % _ROOM, min(start + _PART, written)
            part = self._map[_HEADER + at : _HEADER + at + end - start]
            part += self._map[_HEADER : _HEADER + end - start - len(part)]
            # A line to the host has no line break, and the trace has no tab.
            write(f"{self._number} " + part.decode("ascii").replace("\n", "\t"), start < self._words[_WANTED] <= end)
            self._words[_TAKEN] = end
        return written > taken

    def seconds_in_call(self) -> float:
        """Or the longest that a thread has polled in vain."""
        *starts, polling = self._times
        return max([polling, *(time.monotonic() - start for start in starts if start)])

    def alive(self) -> bool:
        """A ring that is let go of too soon would leave its process waiting for ever."""
        if not (pid := self._words[_PID]):  # read once: the process may be writing it now
            return True
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            return fields[0] != b"Z" or int(fields[17]) > 1  # its other threads may outlive the first
        return False


class _Rings:
    def __init__(self, folder: Path, write: Write) -> None:
        self._folder, self._write = folder, write
        self._live: list[_Ring] = []
        self._count = 0

    def drain(self) -> bool:
        for path in sorted(self._folder.glob("[0-9]*")):
            if path.stat().st_size == _HEADER + _ROOM:
                self._count += 1
                self._live.append(_Ring(path, self._count))
        return any([ring.drain(self._write) for ring in self._live])  # noqa: C419  (every one)

    def in_use(self) -> bool:
        return any(ring.alive() for ring in self._live)

    def longest_call(self) -> float:
        """Of those in flight. It lets go of the rings of processes that have ended."""
        ended = [ring for ring in self._live if not ring.alive()]
        self.drain()
        self._live = [ring for ring in self._live if ring not in ended]
        return max((ring.seconds_in_call() for ring in self._live), default=0)


def run(
    write: Write,
    argv: list[str],
    cwd: str | None,
    env: dict[str, str | None],
    preload: list[str],
    options: str,
    call_limit: float,
    limit: float | None,
) -> dict[str, Any]:
    """A variable that is None is unset. Gives the fields of trace.folder.Ending."""
    adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="gpuvet-") as name:
        links = [Path(name, Path(library).name) for library in preload]  # LD_PRELOAD cannot hold a space
        for link, library in zip(links, preload, strict=True):
            link.symlink_to(library)
        whole = os.environ | env | {"GPUVET_TRACE": name, "GPUVET_TRACE_OPTIONS": f"{call_limit} {options}"}
        whole["LD_PRELOAD"] = " ".join([*map(str, links), whole.get("LD_PRELOAD") or ""]).strip()
        rings, start = _Rings(Path(name), write), time.monotonic()
        try:
            process = subprocess.Popen(argv, cwd=cwd, env={k: v for k, v in whole.items() if v is not None})
        except OSError as error:
            raise NotSetUp(f"cannot start {argv[0]} on the target: {error.strerror}") from None
        longest, stopped, next_look, ended = 0.0, "", 0.0, 0.0
        while not stopped:
            if not rings.drain():
                time.sleep(0.001)
            if process.poll() is not None:
                ended = ended or time.monotonic()
                if not _anyone_left() or time.monotonic() > ended + _GRACE_SECONDS:
                    break
            elif time.monotonic() > next_look:
                next_look = time.monotonic() + _LOOK_SECONDS
                if (longest := max(longest, rings.longest_call())) > call_limit:
                    stopped = f"a call did not return in {call_limit:g} s"
                elif limit and time.monotonic() - start > limit:
                    stopped = f"it was still running after {limit:g} s"
        left = 0 if stopped else len(descendants(os.getpid()))
        if left and rings.in_use():
            stopped = f"a process that uses the driver outlived it by {_GRACE_SECONDS} s"
        kill_descendants()
        rings.drain()
    status = -signal.SIGKILL if stopped else process.returncode
    seconds = (ended or time.monotonic()) - start
    return {"status": status, "stopped": stopped, "seconds": seconds, "longest_call": longest, "left": left}


def _anyone_left() -> bool:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return bool(descendants(os.getpid()))
