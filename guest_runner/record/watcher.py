"""The calls that diagnosis adds to a case: a wait after each piece of work, and reads of device memory."""

import re
import time
from collections.abc import Callable
from typing import Any

from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.values import number
from gpuvet.guest_runner.buffers import poisoned
from gpuvet.guest_runner.errors import CallFailed, Skip
from gpuvet.guest_runner.faults import gpu_waits
from gpuvet.oracles.data import Array

_QUEUES = re.compile(r"^cuMem(cpy|set|.*Async)|^cuLaunch|^cuGraph(Launch|Upload)|^cuStream(Write|Batch|AddCall|Attach)")
_PATIENCE = 3  # seconds for which queued work may run before it counts as waiting for a later call
_LEAST_POLLS = 100
_NOT_READY = "CUDA_ERROR_NOT_READY"
_HARMLESS = ("CUDA_SUCCESS", "CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_INVALID_HANDLE", "CUDA_ERROR_NOT_SUPPORTED")


class Watcher:
    def __init__(self, door: Door, waits: int, tell: Callable[..., None]) -> None:
        """It waits after the first `waits` pieces of work."""
        self._door, self._waits, self._tell = door, waits, tell
        self._captures: set[int] = set()
        self._work = 0  # pieces so far, after which a wait was possible
        self._closed = False
        self.idle = True  # every piece so far has been waited for
        self.error = ""  # that the last wait gave

    @property
    def capturing(self) -> bool:
        return bool(self._captures)

    @property
    def waiting(self) -> bool:
        """Whether a wait would follow the next piece of work."""
        return self.idle and not self._captures and self._work < self._waits

    def close(self, why: str) -> None:
        """From here on queued work may depend on a later call, so no more waits are added."""
        if not self._closed:
            self._closed, self.idle = True, False
            self._tell(gate=why)

    def before(self, name: str, args: tuple[Any, ...]) -> None:
        try:
            if name in gpu_waits.WATCHED and gpu_waits.waits(name, args):
                self.close(f"{name} makes the GPU wait for a value")
        except (AttributeError, IndexError, TypeError):
            self.close(f"{name} may make the GPU wait for a value")

    def after(self, name: str, text: str, stream: Any, status: int) -> dict[str, Any]:
        """If the call queued work: its number, and whether it was waited for."""
        if name.startswith("cuStreamBeginCapture") and not status:
            self._captures.add(number(stream))
        elif name == "cuStreamEndCapture":
            self._captures.discard(number(stream))
        if status or self._closed or not _QUEUES.search(name) or (self._captures and self._captured(stream)):
            return {}
        self.idle = self.waiting and self._wait(name, stream)
        self._work += 1
        self._tell(work=self._work, text=text)
        return {"work": self._work, "waited": self.idle}

    def read(self, address: int, size: int) -> Array | None:
        landing = poisoned(size)
        return landing if self._status("cuMemcpyDtoH", landing, address, size) == "CUDA_SUCCESS" else None

    def _captured(self, stream: Any) -> bool:
        """A stream may have joined another's capture."""
        if number(stream) in self._captures:
            return True
        try:
            status, outputs = self._door.attempt("cuStreamIsCapturing", stream)
        except (CallFailed, Skip):
            return False
        return status == "CUDA_SUCCESS" and bool(int(outputs[0]))

    def _wait(self, name: str, stream: Any) -> bool:
        """Asks first, since a wait for work that a later call releases would never end. Then waits in two ways."""
        deadline, polls = time.monotonic() + _PATIENCE, 0
        while (status := self._status("cuStreamQuery", stream)) == _NOT_READY:
            if (polls := polls + 1) > _LEAST_POLLS and time.monotonic() > deadline:
                self.close(f"the work of {name} did not end by itself in {_PATIENCE} s")
                return False
        statuses = (status, self._status("cuStreamSynchronize", stream), self._status("cuCtxSynchronize"))
        self.error = statuses[2] if statuses[2] not in _HARMLESS and statuses[1] == statuses[2] else ""
        return True

    def _status(self, name: str, *args: Any) -> str:
        try:
            return str(self._door.entry(name).status(*args))
        except (CallFailed, Skip):  # the driver lacks it
            return "CUDA_ERROR_NOT_SUPPORTED"
