"""New lines of the kernel's log, each with what can be proven about the process that it names."""

import os
import re
from collections.abc import Container
from pathlib import Path

_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # fixed by the kernel; logged pids belong to it
_BATCH = 500


class KernelLog:
    def __init__(self) -> None:
        """Raises OSError where the log cannot be read."""
        self._fd = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._fd, 0, os.SEEK_END)

    def fileno(self) -> int:
        return self._fd

    def read(self, sessions: Container[int]) -> list[tuple[str, bool]]:
        """(line, whether its pid is alive outside `sessions`) for the next new lines; [] if there are none."""
        lines: list[tuple[str, bool]] = []
        while len(lines) < _BATCH:
            try:
                record = os.read(self._fd, 8192).decode(errors="replace")
            except BlockingIOError:
                break
            except BrokenPipeError:
                record = ";gpuvet: kernel log lines were overwritten before they were read"
            if not record:
                break
            line = record.partition(";")[2].partition("\n")[0]
            lines.append((line, _foreign(line, sessions)))
        return lines


def _foreign(line: str, sessions: Container[int]) -> bool:
    named = re.search(r"\bpid=([1-9]\d{0,6})\b(?:, name=([^,]+))?", line)
    try:
        if not named or str(Path("/proc/self/ns/pid").readlink()) != _FIRST_PID_NAMESPACE:
            return False
        # A name that does not match means the pid was reused, or is not this kernel's at all.
        if named[2] and named[2] != Path(f"/proc/{named[1]}/comm").read_text(errors="replace").rstrip("\n"):
            return False
        session = os.getsid(int(named[1]))
        return session != 0 and session not in sessions  # 0: a kernel thread, which may be working for us
    except OSError:
        return False
