"""One supervised process: its pipes, and what of its output goes to the host."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress

from . import ring, wire
from .bad_counts import BadCounts
from .patterns import Patterns

_WANTED = re.compile(f"(?m)RESULT|METRIC|^VALUES \\S+$|{wire.EVENT}|{wire.TRACED}|{wire.AWAITED}".encode())
_HINTS = (b"RESULT", b"METRIC", b"VALUES ", b"GPUVET")  # a wanted line has one, and these are quick to look for
_TRACE = (wire.TRACED.encode(), wire.AWAITED.encode())  # the host keeps none of these in memory, and paces them
_PASSED = re.compile(f'{wire.EVENT}.*, "passed": (\\d+)}}$'.encode())
_MAX_LINE = 1 << 20
_MAX_FORWARDED = 2 << 20  # of RESULT, METRIC and event lines in one case
_VALUES_DISCOUNT = 32  # so that a case may send 64 MiB of VALUES lines
_PIPE_READS = 17  # enough to empty a full pipe, and an end for a process that never stops writing


class Child:
    """Standard output is searched for our lines; the rest of it and standard error are clipped.

    Both are searched whole for a count of wrong values and for `patterns`, so that clipping cannot hide one.
    """

    def __init__(self, number: int, send: Callable[[wire.Message, bytes], None], patterns: list[str]) -> None:
        self.number = number
        self.pid = 0
        self._send = send
        stdin, self._stdin = os.pipe()
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        self.far_ends = [stdin, stdout, stderr, ring.create()]
        self.open = {self.stdout, self.stderr}
        self._ring = ring.Ring(self.far_ends[3])
        self._told: list[ring.Slot] = []
        self._counts = {self.stdout: BadCounts(), self.stderr: BadCounts()}
        self._patterns = {self.stdout: Patterns(patterns), self.stderr: Patterns(patterns)}
        self._output = wire.Clip()
        self._partial = b""
        self._lines: list[str] = []
        self._forwarded = 0
        self.held: dict[int, bytes] = {}  # requests, by the number of the one that must pass first
        self.passed = 0  # the number of the last that did
        self._writing = threading.Lock()
        for fd in self.open:
            os.set_blocking(fd, False)

    def write(self, data: bytes) -> None:
        """May block for as long as the process does not read."""
        if len(data) > 1:  # a new request, not the go-ahead for a traced call
            self._forwarded = 0
        with self._writing, suppress(OSError):
            while data and self._stdin >= 0:
                data = data[os.write(self._stdin, data) :]

    def close_input(self) -> None:
        with self._writing:
            if self._stdin >= 0:
                os.close(self._stdin)
                self._stdin = -1

    def drain(self) -> bool:
        """Reads what is waiting. True if there are lines for the host."""
        # Standard error last: it then holds all that was written before the last line that was read.
        for fd in (self.stdout, self.stderr):
            for _ in range(_PIPE_READS if fd in self.open else 0):
                try:
                    data = os.read(fd, 1 << 16)
                except BlockingIOError:
                    break
                if not data:
                    self.open.discard(fd)
                    break
                self._counts[fd].feed(data)
                self._patterns[fd].feed(data)
                if fd == self.stdout:
                    self._sift(data)
                else:
                    self._output.add(data)
        return bool(self._lines)

    def report(self, **extra: object) -> None:
        """Tells the host what is new, if anything is."""
        calls = self._ring.calls()
        output, dropped = self._output.take()
        if self._lines or output or extra or calls != self._told:
            news = {"op": "news", "child": self.number, "dropped": dropped, "calls": calls}
            news |= {"functions": self._ring.functions(), "step": self._ring.step(), "bad": self._take_bad_count()}
            flooded = self._forwarded > _MAX_FORWARDED
            self._send(
                {**news, "pid": self.pid, "length": len(output), "flooded": flooded, **extra},
                output + self._take_lines(),
            )
            self._told = calls

    def finish(self, status: int) -> None:
        self.drain()
        if self._partial:
            self._sift(b"\n")
        for fd in self._counts:
            self._counts[fd].feed(b"\n")
            self._patterns[fd].feed(b"\n")
        self.report(status=status, matched=self._patterns[self.stderr].found | self._patterns[self.stdout].found)
        os.close(self.stdout)
        os.close(self.stderr)
        # In a thread, because a process that inherited the pipe may be holding up a write.
        threading.Thread(target=self.close_input, daemon=True).start()

    def _take_bad_count(self) -> str:
        found = ""
        for counts in self._counts.values():
            found, counts.found = found or counts.found, ""
        return found

    def _take_lines(self) -> bytes:
        lines, self._lines = self._lines, []
        return "".join(lines).encode("latin-1")

    def _sift(self, data: bytes) -> None:
        whole, newline, self._partial = (self._partial + data).rpartition(b"\n")
        whole += newline
        if len(self._partial) > _MAX_LINE:
            whole, self._partial = whole + self._partial, b""
        if self._forwarded > _MAX_FORWARDED or not any(hint in whole for hint in _HINTS):
            self._output.add(whole)
            return
        for line in whole.splitlines(keepends=True):
            if _WANTED.search(line) and self._forwarded <= _MAX_FORWARDED:
                self._lines.append(line.rstrip(b"\n").decode("latin-1") + "\n")
                cost = 1 + len(line) // _VALUES_DISCOUNT if line.startswith(b"VALUES ") else len(line)
                self._forwarded += 0 if line.startswith(_TRACE) else cost
                if passed := _PASSED.match(line):
                    self.passed = int(passed[1])
            else:
                self._output.add(line)
