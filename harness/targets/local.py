"""Targets reached through a subprocess: this machine, or whatever a prefix such as `docker exec -i NAME` leads to."""

import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from gpuvet.errors import Broken
from gpuvet.guest_runner.supervisor.wire import Clip
from gpuvet.shell import stop
from gpuvet.targets.transport import Pipe, Transport


class Drain:
    """Reads a stream to its end in the background, since unread output blocks its writer."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._clip = Clip(4096)
        self._thread = threading.Thread(target=self._run, args=(read,), daemon=True)
        self._thread.start()

    def _run(self, read: Callable[[int], bytes]) -> None:
        with suppress(OSError):
            while data := read(1 << 16):
                self._clip.add(data)

    def text(self) -> str:
        self._thread.join(0.5)
        return self._clip.text().strip()


class ProcessPipe:
    def __init__(self, argv: list[str]) -> None:
        pipe = subprocess.PIPE
        try:
            # Its own session, so that Ctrl-C reaches the harness alone, which then ends things in order.
            self._process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        except OSError as error:
            raise Broken(f"cannot start {argv[0]}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input, errors = self._process.stdin, self._process.stderr
        self.reader: IO[bytes] = self._process.stdout
        self._errors = Drain(lambda size: os.read(errors.fileno(), size))
        self._ended = False

    def write(self, data: bytes) -> None:
        if self._ended:
            raise BrokenPipeError
        view = memoryview(data)
        while view:  # unbuffered, so that end_input() never waits for a blocked writer's lock
            view = view[os.write(self._input.fileno(), view) :]

    def end_input(self) -> None:
        self._ended = True
        self._input.close()

    def close(self, patience: float = 0) -> None:
        stop(self._process, patience)
        self.end_input()

    def complaints(self) -> str:
        return self._errors.text()


class ProcessTransport(Transport):
    def __init__(self, prefix: list[str]) -> None:
        self._prefix = prefix

    def open(self, argv: list[str]) -> Pipe:
        return ProcessPipe([*self._prefix, *argv])

    def shell(self, scratch: Path) -> list[str]:
        return [*self._prefix, "sh", "-c"]
