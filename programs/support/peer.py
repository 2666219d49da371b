"""Another process on the same GPU. For cases with fresh=True and context=False, before they first call the driver."""

import os
import signal
import traceback
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from typing import Any, NoReturn

from gpuvet import Gpu, Skip
from gpuvet.guest_runner import linux
from gpuvet.guest_runner.errors import Blocked, CallFailed, NotSetUp, Wrong
from gpuvet.guest_runner.supervisor import ring

Script = Generator[Any, Any, None]
_LOOK_SECONDS = 0.05


class Peer:
    """Runs `script`: what it yields is heard, and what it is told is the value of that yield.

    A wait for the peer is recorded as the call that the peer is in, so it has the deadline of any driver call, and
    a hang names that call. If the peer dies, this process dies the same way, with the call named too.
    """

    def __init__(self, gpu: Gpu, name: str, script: Script) -> None:
        assert not gpu.door.driver.ring.used, "a process that has called the driver must not fork"
        self._door, self._driver, self._name = gpu.door, gpu.door.driver, name
        calls = ring.create()
        self._calls = ring.Ring(calls)
        os.close(calls)
        self._pipe, far_end = Pipe()
        linux.flush_output()
        self._pid = os.fork()
        if not self._pid:
            self._pipe.close()
            self._pipe = far_end
            self._serve(script)
        far_end.close()
        gpu.defer(self.kill)

    def tell(self, message: Any = None) -> None:
        with suppress(ConnectionError):  # the next wait says how it died
            self._pipe.send(message)

    def hear(self) -> Any:
        self._wait()
        try:
            value = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._die_as(self._reap())
        if isinstance(value, Exception):
            raise type(value)(f"in the {self._name}, {value}", *value.args[1:])
        return value

    def ask(self, message: Any = None) -> Any:
        self.tell(message)
        return self.hear()

    def exit(self) -> None:
        """Lets it leave through C's exit() from where it stands, with nothing released."""
        self.tell(SystemExit)
        if status := self._reap():
            self._die_as(status)

    def kill(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            self._reap(" (sent SIGKILL)")

    def _serve(self, script: Script) -> NoReturn:
        linux.die_with_parent()
        self._driver.ring, self._driver.trace = self._calls, None
        try:
            message = None
            while message is not SystemExit:
                self._pipe.send(script.send(message))
                message = self._pipe.recv()
            self._calls.begin("exit(0)")
            linux.exit_like_c(0)
        except (Skip, Blocked, Wrong, CallFailed, NotSetUp) as error:
            self._pipe.send(error)
        except Exception as error:
            where = "".join(traceback.format_tb(error.__traceback__))
            self._pipe.send(RuntimeError(f"{error!r}\n{where}"))
        finally:
            os._exit(1)

    def _in_flight(self) -> tuple[int, str]:
        flying = ((number, text) for number, status, text in self._calls.calls() if status == ring.IN_FLIGHT)
        number, text = next(flying, (0, "own code"))
        return number, f"the {self._name}'s {text}"

    def _wait(self, note: str = "") -> None:
        """Until the peer has spoken or died."""
        while True:
            done, call = self._pipe.poll(), self._in_flight()
            self._driver.ring.use(*self._calls.functions())
            if done:
                return
            self._door.recorded(call[1] + note, partial(self._wait_during, call))

    def _wait_during(self, call: tuple[int, str]) -> None:
        while not self._pipe.poll(_LOOK_SECONDS) and self._in_flight() == call:
            pass

    def _reap(self, note: str = "") -> int:
        self._wait(note)
        _, status = self._door.recorded(f"the {self._name}'s teardown{note}", lambda: os.waitpid(self._pid, 0))
        self._pid = 0
        return os.waitstatus_to_exitcode(status)

    def _die_as(self, status: int) -> NoReturn:
        self._driver.ring.begin(self._in_flight()[1])
        if status < 0:
            with suppress(OSError):  # SIGKILL has no handler to remove
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status)
