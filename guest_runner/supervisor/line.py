"""The supervisor's line to the host, which the host may put on hold and take up again by another connection.

On hold nothing is sent, so a connection that breaks loses nothing, and a guest that is rewound says nothing twice.
"""

import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from . import wire

_MAX_HELD = 64 << 20  # past this, whoever sends waits


class Connection:
    def __init__(self, reading: int, writing: int, errors: int, caller: socket.socket | None = None) -> None:
        self.reader = os.fdopen(reading, "rb")
        self.errors = errors
        self._writer = os.fdopen(writing, "wb")
        self._caller = caller  # the process that lent these files, and lives until this closes

    def write(self, data: bytes) -> None:
        self._writer.write(data)
        self._writer.flush()

    def hang_up(self) -> None:
        """Lets the caller go. Its sshd would otherwise wait for ever on a connection whose far end has vanished."""
        if self._caller:
            self._caller.close()

    def close(self) -> None:
        os.close(self.errors)
        self.reader.close()
        with suppress(OSError):  # it may hold what could not be written
            self._writer.close()
        self.hang_up()


class Line:
    def __init__(self) -> None:
        self.current = Connection(os.dup(0), os.dup(1), os.dup(2))
        os.dup2(2, 1)
        self._turn = threading.Condition()
        self._held: bytearray | None = None

    @property
    def on_hold(self) -> bool:
        return self._held is not None

    def send(self, message: wire.Message, payload: bytes = b"") -> None:
        with self._turn:
            self._turn.wait_for(lambda: len(self._held or b"") < _MAX_HELD)
            if self._held is None:
                self.current.write(wire.encode(message, payload))
            elif message["op"] != "beat":
                self._held += wire.encode(message, payload)

    def hold(self) -> None:
        with self._turn:
            self._held = bytearray()

    def take_calls(self, name: str, seconds: float, on_call: Callable[[Connection], None]) -> None:
        """Until the hold ends. Raises TimeoutError if it does not."""
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("\0" + name)  # no file, so a full disk does not matter
            listener.listen()
            listener.settimeout(wire.BEAT_SECONDS)
            with self._turn:
                if (held := self._held) is None:
                    return
                self.current.write(wire.encode({"op": "held"}))
            # Counted in beats, not by the clock, which may jump when a guest wakes.
            for _ in range(int(seconds / wire.BEAT_SECONDS)):
                if self._held is not held:
                    return
                with suppress(OSError):
                    if connection := _accept(listener):
                        on_call(connection)
        if self._held is held:
            raise TimeoutError(wire.HOST_SILENT)

    def tell_time(self, connection: Connection, ticket: int) -> None:
        """The one answer that a hold lets through, by the connection that asked."""
        with self._turn:
            connection.write(wire.encode({"op": "reply", "ticket": ticket, "value": time.monotonic()}))

    def resume(self, connection: Connection) -> None:
        with self._turn:
            if connection is not self.current:
                self.current.hang_up()
            held, self._held, self.current = self._held, None, connection
            for fd in (1, 2):
                os.dup2(connection.errors, fd)
            connection.write(bytes(held or b""))
            self._turn.notify_all()

    def needs(self, connection: Connection) -> bool:
        return connection is self.current and not self.on_hold


def _accept(listener: socket.socket) -> Connection | None:
    """A caller of our own user hands over its standard streams."""
    caller = listener.accept()[0]
    caller.settimeout(5)
    _, user, _ = struct.unpack("iII", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if user == os.geteuid() and len(fds := socket.recv_fds(caller, 1, 3)[1]) == 3:
        connection = Connection(fds[0], fds[1], fds[2], caller)
        connection.write(b"\n" + wire.GREETING)
        return connection
    caller.close()
    return None
