"""A guest that gpuvet boots, reaches by SSH, restarts and shuts down."""

import getpass
import re
import shutil
import socket
import time
import weakref
from contextlib import suppress
from pathlib import Path

from gpuvet import config, progress
from gpuvet.errors import Broken
from gpuvet.targets import qemu_disruptions
from gpuvet.targets.kernel_log import last_words
from gpuvet.targets.openssh import MISSING, Route, quote_word, trust_only
from gpuvet.targets.qemu_process import QemuProcess, command_line
from gpuvet.targets.ssh import LOGIN_SECONDS, log_in
from gpuvet.targets.transport import Pipe, Refused, Transport

_KEY_BLOCK = re.compile(r"-----BEGIN SSH HOST KEY KEYS-----(.*?)-----END SSH HOST KEY KEYS-----", re.DOTALL)
_KEY = re.compile(r"(?:ssh-|ecdsa-)[\w-]+ AAAA[\w+/=]+")
_SETTLE_SECONDS = 0.5
_MONITOR_SECONDS = 2
_TAIL_BYTES = 1 << 20
_TAIL_LINES = 25


class QemuTransport(Transport):
    can_restart = True

    def __init__(self, target: config.Qemu, folder: Path, scale: float) -> None:
        self._target = target
        self._folder = folder.absolute()
        self._scale = scale
        self._console, self._log = self.logs = self._folder / "console.log", self._folder / "qemu.log"
        self._starts: dict[Path, int] = {}  # where this boot's part of each log begins
        self._qemu: QemuProcess | None = None
        self._port = 0
        self._pipes: weakref.WeakSet[Pipe] = weakref.WeakSet()
        self._route: Route | None = None

    def open(self, argv: list[str]) -> Pipe:
        if self._qemu is None:
            self.restart()
        assert self._qemu
        if self._qemu.death:
            raise Broken(self._qemu.death)
        self._pipes.add(pipe := self._log_in(argv))
        return pipe

    def shell(self, scratch: Path) -> list[str]:
        assert self._route
        return self._route.command(scratch, {"Port": str(self._port)})

    def disrupt(self, name: str, seconds: float) -> None:
        assert self._qemu
        ways = {"pause": qemu_disruptions.pause, "snapshot": qemu_disruptions.snapshot, "migrate": self._migrate}
        ways[name](self._qemu, seconds)

    def cause_of_death(self) -> str:
        return self._qemu.examine(_MONITOR_SECONDS * self._scale) if self._qemu else ""

    def restart(self) -> None:
        """A new process and a clean disk: the user's device may be stuck, and their driver may have harmed files."""
        self.close()
        argv = command_line(self._target, self._console)
        if not shutil.which("ssh"):
            raise Broken(MISSING)
        self._folder.mkdir(parents=True, exist_ok=True)
        for log in self.logs:
            log.touch()
            self._starts[log] = log.stat().st_size
        progress.say(f"booting {self._target.image.name}")
        self._qemu = QemuProcess(argv, self._target.cwd, self._log, self._close_pipes)
        try:
            self._await_login(self._qemu)
        except BaseException:
            self.close()
            raise
        self._qemu.booted = True

    def close(self) -> None:
        qemu, self._qemu = self._qemu, None
        if qemu:
            qemu.stop()

    def _migrate(self, source: QemuProcess, seconds: float) -> None:
        """To a second QEMU on this host, which then stands for the guest."""
        qemu_disruptions.refuse_if_blocked(source, seconds)
        argv = [*command_line(self._target, self._console), "-S", "-incoming", "defer"]
        said = self._log.stat().st_size
        spare = twin = QemuProcess(argv, self._target.cwd, self._log, self._close_pipes)
        try:
            if not (port := twin.ssh_port(seconds)):
                words = self._log.read_bytes()[said:].decode(errors="replace").strip().rpartition("\n")[2]
                kind = Refused if twin.death.startswith("QEMU exited") else Broken
                raise kind(f"a second QEMU does not start beside the first: {words or twin.death or 'no answer'}")
            qemu_disruptions.migrate(source, twin, seconds)
            self._qemu, self._port, twin.booted, spare = twin, port, True, source
        finally:
            spare.stop()

    def _close_pipes(self, dead: QemuProcess) -> None:
        """A panicked guest leaves its connection open, so the link would find out only by its silence."""
        if dead is self._qemu and (pipes := list(self._pipes)):
            time.sleep(_SETTLE_SECONDS)  # for the last news and the last console lines
            for pipe in pipes:
                pipe.close()

    def _await_login(self, qemu: QemuProcess) -> None:
        seconds, start = self._target.boot_timeout * self._scale, time.monotonic()
        self._port = qemu.ssh_port(seconds) or 0
        if not self._port:
            raise self._boot_failure(qemu.death or f"QEMU's monitor gave no SSH port in {seconds:g} s")
        # Connect afresh each time: TCP backs off for long if the guest's network is not up yet.
        while not _sshd_answers(self._port, max(1, (time.monotonic() - start) / 8)):
            if qemu.dead.wait(0.2) or time.monotonic() - start > seconds:
                raise self._boot_failure(self.cause_of_death() or f"no sshd answered in {seconds:g} s (boot_timeout)")
            if "Kernel panic - " in self._read_this_boot(self._console):  # pvpanic may not be loaded yet
                raise self._boot_failure("the guest's kernel panicked")
        # cloud-init may print the host's keys, and install the user's, some time after sshd has started.
        deadline = time.monotonic() + seconds / 4
        while True:
            try:
                return self._log_in(["true"]).close()
            except Broken as error:
                if qemu.dead.wait(1):
                    raise self._boot_failure(qemu.death) from None
                if time.monotonic() > deadline:
                    hint = "docs/guests.md tells how to trust a guest whose host key is new at each boot."
                    raise Broken(f"{error}\n{hint}") from None

    def _log_in(self, argv: list[str]) -> Pipe:
        target, own = self._target, Path.home() / ".ssh"
        name = "qemu-" + re.sub(r"[^a-z0-9.-]+", "-", target.image.name.lower())  # the port differs at each boot
        user = target.user or getpass.getuser()
        known_hosts = [target.known_hosts] if target.known_hosts else [own / "known_hosts", self._console_keys(name)]
        options = {"Port": str(self._port), "User": quote_word(user), "HostKeyAlias": name, **trust_only(known_hosts)}
        options["KexAlgorithms"] = "-sntrup*"  # slow in an emulated guest, and no use on loopback
        options["IdentitiesOnly"] = "yes"
        route = Route("127.0.0.1", f"{user}@127.0.0.1 port {self._port}", options, known_hosts, identities=[])
        if target.identity_file:
            route.identities = [target.identity_file]
        else:
            route.identities = [own / f"id_{kind}" for kind in ("ed25519", "ecdsa", "rsa", "ed25519_sk", "ecdsa_sk")]
            route.retry = {"IdentitiesOnly": "no"}
        self._route = route
        return log_in(route, argv, LOGIN_SECONDS * self._scale)

    def _console_keys(self, name: str) -> Path:
        """A known_hosts file of the keys that this boot has printed. Only the guest can write to its console."""
        file = self._folder / "known_hosts"
        if self._qemu and not self._qemu.booted:
            keys = _KEY.findall("\n".join(_KEY_BLOCK.findall(self._read_this_boot(self._console))))
            file.write_text("".join(f"{name} {key}\n" for key in keys))
        return file

    def _read_this_boot(self, log: Path) -> str:
        with log.open("rb") as file:
            file.seek(max(self._starts[log], log.stat().st_size - _TAIL_BYTES))
            return file.read(_TAIL_BYTES).decode(errors="replace")

    def _boot_failure(self, cause: str) -> Broken:
        console, log = self._read_this_boot(self._console), self._read_this_boot(self._log)
        # Quote QEMU only if it was QEMU that failed: its warnings do not explain a slow guest.
        evidence = (log if cause.startswith("QEMU") else "").strip() or console.strip()
        words = last_words(console) or evidence.rpartition("\n")[2][-300:] or "its console is empty"
        lines = [f"the guest did not boot: {cause}: {words}"]
        for title, text in (("QEMU said:", log), ("the console ended with:", console)):
            if text.strip():
                lines += [title, *(f"  {line[:300]}" for line in text.strip().splitlines()[-_TAIL_LINES:])]
        if not console.strip() and not cause.startswith("QEMU"):
            lines.append("Does its kernel have console=ttyS0? If KVM does not work here, put -accel tcg in args.")
        return Broken("\n".join(lines))


def _sshd_answers(port: int, seconds: float) -> bool:
    """QEMU accepts a connection whether or not anything in the guest listens."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), seconds) as connection:
        return bool(connection.recv(256))
    return False
