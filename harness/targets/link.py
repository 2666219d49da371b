"""The conversation with a supervisor: starting it, framing, and noticing that it has gone."""

import itertools
import math
import queue
import secrets
import shlex
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuvet.errors import Broken, Lost
from gpuvet.guest_runner import supervisor
from gpuvet.guest_runner.supervisor import wire
from gpuvet.targets.transport import Transport

TOO_OLD = "gpuvet needs Python 3.10 or newer"
# Any Python can parse this. The supervisor itself comes down the pipe, so it starts even on a full disk.
_LOADER = (
    f'import sys; sys.version_info >= (3, 10) or sys.exit("{TOO_OLD}, and this is " + sys.version.split()[0]); '
    "exec(eval(sys.stdin.buffer.readline()))"
)
_BOOT = """
sys.path[:] = filter(None, sys.path)
import types
package = sys.modules["supervisor"] = types.ModuleType("supervisor")
package.__path__ = []
for name, source in {sources!r}:
    module = sys.modules["supervisor." + name] = types.ModuleType("supervisor." + name)
    module.__package__ = "supervisor"
    exec(compile(source, name + ".py", "exec"), vars(module))
module.Supervisor({workdir!r}, {patience!r}).run()
"""
# Hands its streams to a supervisor that is on hold, and stays, since sshd would close them at its exit.
_CALL = """
import os, socket, struct
line = socket.socket(socket.AF_UNIX)
if line.connect_ex("\\0" + {name!r}):
    sys.exit({gone!r})
if struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1] != os.geteuid():
    sys.exit({gone!r})
socket.send_fds(line, [b"."], [0, 1, 2])
line.recv(1)
"""
_TICK = 0.25
_MAX_LOGIN_OUTPUT = 1 << 20

Packet = tuple[wire.Message, bytes]


class NoPython(Broken):
    """The pipe opened, but no supervisor answered."""


def command(program: str, *args: str) -> list[str]:
    """An argv whose program may start with the target's `~/`."""
    if program.startswith("~/"):
        return ["sh", "-c", f'exec "$HOME"/{shlex.join([program[2:], *args])}']
    return [program, *args]


def _boot(workdir: str, patience: float) -> str:
    folder = Path(supervisor.__file__).parent
    sources = [(name, (folder / f"{name}.py").read_text()) for name in supervisor.MODULES]
    return _BOOT.format(sources=sources, workdir=workdir, patience=patience)


class Link:
    def __init__(
        self, transport: Transport, python: str, workdir: str, start_seconds: float, silence: float, hold: str = ""
    ) -> None:
        """The link counts as lost after `silence` seconds without a beat. With `hold`, it joins that supervisor."""
        self._way = transport, python, workdir
        self._silence = silence
        self._hold = hold  # its name, while the supervisor sends nothing and expects nothing
        self._pipe = transport.open(command(python, "-c", _LOADER))
        self._events: queue.Queue[Packet | None] = queue.Queue(64)  # bounded: a flood is held on the target
        self._replies: queue.SimpleQueue[wire.Message | None] = queue.SimpleQueue()
        self._tickets = itertools.count()
        self._sending = threading.Lock()
        self._greeted = threading.Event()
        self._closed = threading.Event()
        self._silent_seconds = 0.0
        self._login_output = wire.Clip(1024)
        self.why_lost = ""
        self.round_trip = math.inf  # the least seconds that an answer has taken
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._watch_for_silence, args=(start_seconds, silence), daemon=True).start()

        boot = _CALL.format(name=hold, gone=wire.GONE) if hold else _boot(workdir, patience=max(30, 3 * silence))
        try:
            with suppress(OSError):
                self._pipe.write(ascii(boot).encode() + b"\n")
            self._greeted.wait()
        except BaseException:
            self.close()
            raise
        if self.why_lost:
            said = "\n".join(filter(None, [self._pipe.complaints(), self._login_output.text().strip()]))
            raise NoPython(f"cannot start {python} on the target: {said or self.why_lost}")
        threading.Thread(target=self._ping, daemon=True).start()

    def send(self, op: str, payload: bytes = b"", **fields: Any) -> None:
        try:
            with self._sending:
                self._pipe.write(wire.encode({"op": op, **fields}, payload))
        except (OSError, ValueError):
            self._lose("the link closed")
        self.check()

    def ask(self, op: str, seconds: float, **fields: Any) -> Any:
        """The supervisor's answer. Raises Broken if it is an error or is late."""
        ticket, start = next(self._tickets), time.monotonic()
        self.send(op, ticket=ticket, **fields)
        while True:
            try:
                reply = self._replies.get(timeout=max(0, start + seconds - time.monotonic()))
            except queue.Empty:
                raise Broken(f"the target did not answer {op!r} in {seconds:g} s") from None
            if reply is None:
                self.check()
            elif reply["ticket"] == ticket and "error" in reply:
                raise Broken(f"on the target: {reply['error']}")
            elif reply["ticket"] == ticket:
                self.round_trip = min(self.round_trip, time.monotonic() - start)
                return reply["value"]

    def receive(self, seconds: float) -> Packet | None:
        """The next event, or None after `seconds`. Events that came before a loss are all delivered first."""
        try:
            packet = self._events.get(timeout=0 if self.why_lost else max(0, seconds))
        except queue.Empty:
            packet = None
        if packet is None:
            self.check()
        return packet

    def hold(self, seconds: float) -> None:
        """The event "held" is the supervisor's last. For so long it then outlives silence, and this connection."""
        self._hold = f"gpuvet-{secrets.token_hex(16)}"
        self.send("hold", name=self._hold, seconds=seconds)

    def redial(self, seconds: float) -> "Link":
        """Another link to the supervisor that this one has put on hold."""
        return Link(*self._way, seconds, self._silence, self._hold)

    def resume(self) -> None:
        self._hold, self._silent_seconds = "", 0
        self.send("resume")

    def give_up(self, why: str) -> Lost:
        self.close()
        self.why_lost = why
        return Lost(why)

    def waiting(self) -> int:
        return self._events.qsize()

    def check(self) -> None:
        if self.why_lost:
            raise Lost(self.why_lost)

    def complaints(self) -> str:
        return self._pipe.complaints()

    def close(self) -> None:
        """At the end of its input the supervisor kills all that it started."""
        if not self._closed.is_set():
            timer = threading.Timer(5, self._pipe.close)  # ending the input can block on a frozen guest
            timer.daemon = True
            timer.start()
            self._closed.set()
            if self._hold:
                with suppress(Lost):
                    self.resume()
            self._pipe.end_input()
            self._pipe.close(patience=3)
            timer.cancel()

    def drop(self) -> None:
        """Ends the connection alone: a supervisor that is on hold, or has another, goes on."""
        self._closed.set()
        self._pipe.close()

    def _lose(self, why: str) -> None:
        self.why_lost = self.why_lost or why
        self._greeted.set()
        self._replies.put(None)
        with suppress(queue.Full):
            self._events.put_nowait(None)
        if not self._closed.is_set():
            self.drop()

    def _listen(self) -> None:
        why = "the link closed"
        try:
            skipped = 0
            while (line := self._pipe.reader.readline(4096)) != wire.GREETING:
                skipped += len(line)
                if not line or skipped > _MAX_LOGIN_OUTPUT:
                    raise EOFError
                self._login_output.add(line)
            self._silent_seconds = 0
            self._greeted.set()
            while True:
                message, payload = wire.read(self._pipe.reader)
                self._silent_seconds = 0
                if message["op"] == "reply":
                    self._replies.put(message)
                elif message["op"] != "beat":
                    self._deliver((message, payload))
        except (EOFError, OSError):
            pass
        except ValueError as error:
            why = str(error)
        finally:
            self._lose(why)

    def _deliver(self, packet: Packet) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                return self._events.put(packet, timeout=_TICK)
            self._silent_seconds = 0  # a full queue is the host's delay, not the target's silence

    def _watch_for_silence(self, start_seconds: float, silence: float) -> None:
        # Counted in ticks, not by the clock, so that a host that was suspended does not blame the target.
        while not self._closed.wait(_TICK):
            self._silent_seconds += 0 if self._hold and self._greeted.is_set() else _TICK
            if self._silent_seconds > (limit := silence if self._greeted.is_set() else start_seconds):
                self._lose(f"the target was silent for {limit:g} s")

    def _ping(self) -> None:
        with suppress(Lost):
            while not self._closed.wait(1):
                if not self._hold:
                    self.send("ping")
