"""Targets reached by SSH: one `ssh` process carries each pipe. When it cannot log in, its log tells why."""

import base64
import hashlib
import math
import os
import re
import shlex
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.guest_runner.supervisor.wire import Clip
from gpuvet.targets import openssh
from gpuvet.targets.local import ProcessPipe
from gpuvet.targets.openssh import Options, Route
from gpuvet.targets.transport import Pipe, Transport

LOGIN_SECONDS = 20
_LOGGED_IN = "gpuvet-logged-in"  # on both streams, what comes before it is a banner or a login script's
_ANNOUNCE = f'echo {_LOGGED_IN} >&2; echo {_LOGGED_IN}; exec "$@"'
_CHATTER = ("debug", "OpenSSH_", "Authenticated", "Transferred", "Bytes per")
_UNTRUSTED = "Host key verification failed"
_REFUSED = re.compile(r"^(?!debug).*(Permission denied \(|Too many authentication failures)", re.MULTILINE)


class SshTransport(Transport):
    def __init__(self, target: config.Ssh, scale: float) -> None:
        self._target = target
        self._seconds = LOGIN_SECONDS * scale
        self._route: Route | None = None

    def open(self, argv: list[str]) -> Pipe:
        self._route = openssh.route(self._target)
        return log_in(self._route, argv, self._seconds)

    def shell(self, scratch: Path) -> list[str]:
        assert self._route
        return self._route.command(scratch, {})


class _SshPipe(ProcessPipe):
    def complaints(self) -> str:
        return super().complaints().rpartition(_LOGGED_IN)[2].strip()


class _NoLogin(Exception):
    """What ssh logged, and what a proxy, a jump host or the login shell said."""

    def __init__(self, log: str, said: str) -> None:
        self.log = log
        errors = [line for line in log.splitlines() if line and not line.startswith(_CHATTER)]
        self.words = "\n".join([said, *errors]).strip() or "the connection closed"


def log_in(route: Route, argv: list[str], seconds: float) -> Pipe:
    """Raises Broken with the cause and its remedy."""
    try:
        try:
            return _attempt(route, {}, argv, seconds)
        except _NoLogin as failure:
            if not (route.retry and _REFUSED.search(failure.log)):
                raise
        pipe = _attempt(route, route.retry, argv, seconds)
        route.options |= route.retry  # for whoever takes this route next
        return pipe
    except _NoLogin as failure:
        if _UNTRUSTED in failure.log:
            raise Broken(_untrusted(route, failure, seconds)) from None
        if _REFUSED.search(failure.log):
            raise Broken(_refused(route, failure)) from None
        raise Broken(f"cannot reach {route.about}: {failure.words}") from None


def _attempt(route: Route, options: Options, argv: list[str], seconds: float) -> Pipe:
    # The link notices a dead guest long before this does. It ends an ssh that has outlived gpuvet.
    keepalive = {"ServerAliveInterval": str(math.ceil(seconds)), "ServerAliveCountMax": "3"}
    with scratch_folder() as folder:
        scratch = Path(folder)
        pipe = _SshPipe(
            [*route.command(scratch, keepalive | options), shlex.join(["sh", "-c", _ANNOUNCE, "sh", *argv])]
        )
        late, noise = threading.Event(), Clip(1024)

        def give_up() -> None:
            late.set()
            pipe.close()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            while line := pipe.reader.readline(4096):
                if line.endswith(f"{_LOGGED_IN}\n".encode()):
                    return pipe
                noise.add(line)
        except BaseException:
            pipe.close()
            raise
        finally:
            timer.cancel()
        pipe.close(patience=1)
        (scratch / "log").touch()
        log = (scratch / "log").read_text(errors="replace")
        for number, path in enumerate(route.identities):
            log = log.replace(f"{scratch}/key{number}", str(path))
        said = [f"no answer in {seconds:g} s" if late.is_set() else "", pipe.complaints(), noise.text().strip()]
        raise _NoLogin(log, "\n".join(filter(None, said)))


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """ssh puts its config file's path, unquoted, in the shell command that reaches a jump host."""
    plain = re.fullmatch(r"[\w/.-]+", tempfile.gettempdir())
    return tempfile.TemporaryDirectory(prefix="gpuvet-ssh-", dir=None if plain else "/tmp")


def _refused(route: Route, failure: _NoLogin) -> str:
    keys = re.findall(r"Will attempt key: (.*?)(?: | explicit)*$", failure.log, re.M)
    tried = [key for key in keys if "SHA256:" in key or os.path.exists(key)]  # noqa: PTH110  (it never raises)
    return (
        f"the login as {route.about} was refused. Keys tried: {'; '.join(tried) or 'none were found'}. "
        "Put a public key in that user's ~/.ssh/authorized_keys, and name it in identity_file or ssh-add it. "
        f"A key with a passphrase must be in the agent.\n{failure.words}"
    )


def _untrusted(route: Route, failure: _NoLogin, seconds: float) -> str:
    if re.search(r"^(?!debug).*(REVOKED HOST KEY|revoked by file)", failure.log, re.M):
        return f"the host key of {route.about} is revoked in {route.known_hosts[0]} or another file that ssh reads"
    if not (entry := _offered_key(route, seconds)):
        return f"the host key of {route.about} is not trusted:\n{failure.words}"
    name, kind, key = entry
    digest = base64.b64encode(hashlib.sha256(base64.b64decode(key)).digest()).decode().rstrip("=")
    about = f"the host key of {name} ({kind} SHA256:{digest})"
    changed = re.search(r"^Offending \S+ key in (.*):(\d+)", failure.log, re.M)
    file = shlex.quote(changed[1] if changed else str(route.known_hosts[0]))
    if file in (os.devnull, "none"):
        return f"{about} is unknown, and ssh is set to keep no known hosts. Name a file in the target's known_hosts"
    trust = f"echo {shlex.quote(' '.join(entry))} >> {file}"
    check = "Compare it with `ssh-keygen -lf` of the guest's key in /etc/ssh. If they agree:"
    if changed:
        forget = f"ssh-keygen -R {shlex.quote(name)} -f {file}"
        revoked = ", which is revoked" if _is_revoked(Path(changed[1]), int(changed[2])) else ""
        return f"{about} has changed from the one in {file}{revoked}.\n{check}\n  {forget}\n  {trust}"
    return f"{about} is unknown.\n{check}\n  {trust}"


def _is_revoked(known_hosts: Path, line_number: int) -> bool:
    """ssh asks a host for no key that is revoked, so one that has another kind too looks merely changed."""
    with suppress(OSError, IndexError):
        lines = [line.split() for line in known_hosts.read_bytes().split(b"\n")]
        return any(line[:1] == [b"@revoked"] and lines[line_number - 1][2] in line for line in lines)
    return False


def _offered_key(route: Route, seconds: float) -> list[str]:
    """The host's line for known_hosts, split. ssh logs only its fingerprint, so this connects again, with no key."""
    with scratch_folder() as folder:
        file = Path(folder, "known_hosts")
        file.touch()
        options = {"StrictHostKeyChecking": "accept-new", "HashKnownHosts": "no", "PreferredAuthentications": "none"}
        with suppress(_NoLogin):
            _attempt(route, options | openssh.trust_only([file]), ["true"], seconds).close()
        return file.read_text().split()[:3]
