"""Targets reached by SSH: one paramiko connection, with one long-lived channel, for each pipe."""

import io
import logging
import os
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import IO, Any

import paramiko

from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.shell import stop
from gpuvet.targets import openssh
from gpuvet.targets.local import Drain
from gpuvet.targets.transport import Pipe, Transport

LOGIN_SECONDS = 20
_FAILURES = (paramiko.SSHException, OSError, EOFError)

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class SshTransport(Transport):
    def __init__(self, target: config.Ssh, scale: float) -> None:
        self._target = target
        self._seconds = LOGIN_SECONDS * scale

    def open(self, argv: list[str]) -> Pipe:
        return SshPipe(openssh.route(self._target), argv, self._seconds)


class SshPipe:
    def __init__(self, way: openssh.Route, argv: list[str], seconds: float) -> None:
        self._proxy: subprocess.Popen[bytes] | None = None
        self._proxy_errors: Drain | None = None
        self._socket = self._connect(way, seconds)
        self._transport = paramiko.Transport(self._socket)
        self._transport.banner_timeout = self._transport.auth_timeout = seconds
        self._channel: paramiko.Channel | None = None
        # Several of paramiko's waits ignore their timeouts on a frozen guest; closing the transport ends them all.
        timer = threading.Timer(seconds, self.close)
        timer.daemon = True
        timer.start()
        try:
            self._log_in(way, seconds)
            self._channel = self._transport.open_session(timeout=seconds)
            self._channel.exec_command(shlex.join(argv))
        except BaseException as error:
            late = not timer.is_alive()
            self.close()
            if not isinstance(error, _FAILURES):
                raise
            cause = f"no answer in {seconds:g} s" if late else str(error) or "the connection closed"
            raise Broken(f"cannot reach {way}: {(self._proxy_errors and self._proxy_errors.text()) or cause}") from None
        finally:
            timer.cancel()
        self._errors = Drain(self._channel.recv_stderr)
        self.reader: IO[bytes] = io.BufferedReader(_Received(self._channel, self._socket), 1 << 16)

    def _connect(self, way: openssh.Route, seconds: float) -> socket.socket:
        if way.proxy:
            near, far = socket.socketpair()
            with far:
                self._proxy = subprocess.Popen(
                    way.proxy, stdin=far.fileno(), stdout=far.fileno(), stderr=subprocess.PIPE, start_new_session=True
                )
            errors = self._proxy.stderr
            assert errors
            self._proxy_errors = Drain(lambda size: os.read(errors.fileno(), size))
            return near
        try:
            direct = socket.create_connection((way.host, way.port), seconds)
        except (OSError, UnicodeError) as error:
            raise Broken(f"cannot reach {way}: {error}") from None
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return direct

    def _log_in(self, way: openssh.Route, seconds: float) -> None:
        known = openssh.known_keys(way)
        # Ask first for a kind of key that we hold, or a host with several would look changed.
        kinds, options = {key.kind for key in known if not key.revoked}, self._transport.get_security_options()
        options.key_types = sorted(
            options.key_types, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in kinds
        )
        self._transport.start_client(timeout=seconds)
        key = self._transport.get_remote_server_key()
        openssh.verify(way, known, key.get_name(), key.get_base64(), key.fingerprint)

        tried: list[str] = []
        for identity in _identities(way, tried):
            with suppress(paramiko.AuthenticationException):
                self._transport.auth_publickey(way.user, identity)
            if self._transport.is_authenticated():
                return
        raise Broken(
            f"the login as {way} was refused. Keys tried: {'; '.join(tried) or 'none were found'}. "
            "Put a public key in that user's ~/.ssh/authorized_keys, and name it in identity_file or ssh-add it"
        )

    def write(self, data: bytes) -> None:
        assert self._channel
        try:
            for start in range(0, len(data), 1 << 15):  # one large sendall() copies its rest after each packet
                self._channel.sendall(data[start : start + (1 << 15)])
        except _FAILURES as error:
            raise BrokenPipeError(str(error)) from None

    def end_input(self) -> None:
        assert self._channel
        with suppress(*_FAILURES):
            self._channel.shutdown_write()

    def close(self, patience: float = 0) -> None:
        if patience and self._channel:
            self._channel.status_event.wait(patience)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._transport.close()
        self._socket.close()
        if self._proxy:
            stop(self._proxy, 0.5)

    def complaints(self) -> str:
        return self._errors.text()


class _Received(io.RawIOBase):
    def __init__(self, channel: paramiko.Channel, wire: socket.socket) -> None:
        self._channel = channel
        self._wire = wire

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._channel.recv(len(buffer))
        # sshd holds a small packet until the last is acknowledged, which Linux would put off for 40 ms.
        with suppress(OSError):
            self._wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        buffer[: len(data)] = data
        return len(data)


def _identities(way: openssh.Route, tried: list[str]) -> Iterator[paramiko.PKey]:
    locked = False
    for path in way.identities:
        try:
            key = paramiko.PKey.from_path(path)
        except OSError as error:
            tried.append(f"{path} ({error.strerror})")
        except (TypeError, ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
            tried.append(f"{path} (not a private key, or it has a passphrase: ssh-add it)")
            locked = True
        else:
            tried.append(str(path))
            yield key
    if way.agent or locked:
        with closing(paramiko.Agent()) as agent:
            for held in agent.get_keys():
                tried.append(f"the agent's {held.fingerprint}")
                yield held
