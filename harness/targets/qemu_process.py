"""One QEMU process: its command line, its QMP monitor, and its end."""

import itertools
import json
import os
import queue
import re
import shlex
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuvet import config
from gpuvet.errors import Broken

# Only gpuvet holds this shell's input open. However gpuvet ends, the subshell then kills the process group,
# which holds QEMU even behind a wrapper script. The monitor comes as standard output and moves to descriptor 4.
_GUARD = 'exec 3<&0 4>&1 </dev/null >&2; (read -r _ <&3; kill -9 0) 4>&- & exec "$@" 3<&-'
_DEATHS = {
    "GUEST_PANICKED": "the guest's kernel panicked",
    "GUEST_CRASHLOADED": "the guest's kernel panicked",
    "RESET": "the guest was reset",
}
DISK = "gpuvet-disk"
_QUIT_SECONDS = 3
_KILL_SECONDS = 30  # giving back the pinned memory of a guest with a passed-through device is slow


def command_line(target: config.Qemu, console: Path) -> list[str]:
    try:
        extra = shlex.split(target.args) if isinstance(target.args, str) else target.args
    except ValueError as error:
        raise Broken(f"the target's args cannot be split into words: {error}") from None
    if {"-daemonize", "--daemonize"} & set(extra):
        raise Broken("take -daemonize out of the target's args: gpuvet could not end such a QEMU")
    for key in ("image", "kernel", "initrd"):
        if (path := getattr(target, key)) and not path.exists():
            raise Broken(f"the target's {key} does not exist: {path}")
    binary = os.path.expanduser(target.binary)  # noqa: PTH111  (Path would drop a leading ./)
    if not shutil.which(target.cwd / binary if "/" in binary else binary):
        raise Broken(f"cannot find the program {binary}. Name QEMU in the target's binary, or: apt install qemu-system")

    # A later -m, -smp or -cpu replaces these, but QEMU refuses to be told its accelerator in two ways.
    argv = [binary, "-nodefaults", "-display", "none", "-m", "2G", "-smp", "2", "-cpu", "max"]
    if not any(re.search(r"^--?(accel|enable-kvm)$|(^|,)accel=", word) for word in extra):
        argv += ["-accel", "kvm", "-accel", "tcg"]
    disk = f"if=none,id={DISK},snapshot=on,file={_escape(target.image)}"
    argv += ["-drive", disk + (f",format={_escape(target.format)}" if target.format else "")]
    argv += ["-device", f"virtio-blk-pci,drive={DISK}"]
    # Port 0 lets the kernel choose, so that two runs never race for one.
    network = f"user,id=gpuvet-net,restrict={'off' if target.network else 'on'},hostfwd=tcp:127.0.0.1:0-:22"
    argv += ["-netdev", network, "-device", "virtio-net-pci,netdev=gpuvet-net,romfile="]
    argv += ["-device", "pvpanic-pci", "-action", "panic=none"]
    argv += ["-chardev", f"file,id=gpuvet-console,append=on,path={_escape(console)}"]
    argv += ["-serial", "chardev:gpuvet-console"]
    argv += ["-chardev", "socket,id=gpuvet-qmp,fd=4", "-mon", "chardev=gpuvet-qmp,mode=control"]
    for key in ("kernel", "initrd", "append"):
        if value := getattr(target, key):
            argv += [f"-{key}", str(value)]
    return argv + extra


def _escape(value: Path | str) -> str:
    return str(value).replace(",", ",,")


class QemuProcess:
    def __init__(self, argv: list[str], cwd: Path, log: Path, on_death: Callable[["QemuProcess"], None]) -> None:
        self.death = ""
        self.dead = threading.Event()
        self.booted = False  # before then a reset is no death: firmware and first boots do it
        self._on_death = on_death
        self._answers: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._tickets = itertools.count()
        self._monitor, far = socket.socketpair()
        with far, log.open("ab") as output:
            self._process = subprocess.Popen(
                ["sh", "-c", _GUARD, "qemu", *argv],
                stdin=subprocess.PIPE,
                stdout=far.fileno(),
                stderr=output,
                cwd=cwd,
                start_new_session=True,
            )
        self._send("qmp_capabilities")
        threading.Thread(target=self._listen, daemon=True).start()

    def ssh_port(self, seconds: float) -> int | None:
        """None if QEMU has ended, or does not answer."""
        table = self._ask("info usernet", seconds) or ""
        found = re.search(r"\(gpuvet-net\).*?HOST_FORWARD\] +\d+ +127\.0\.0\.1 +(\d+) ", table, re.DOTALL)
        return int(found[1]) if found else None

    def examine(self, seconds: float) -> str:
        """Why the guest is not running, or "" if it is. A stuck device model takes the monitor down with it."""
        if not self.death:
            status = self._ask("info status", seconds)
            if status is None:
                self._die("QEMU itself does not answer")
            elif "paused" in status:
                self._die(f"QEMU has stopped the guest ({status.strip()})")
        return self.death

    def call(self, command: str, seconds: float, arguments: dict[str, Any] | None = None) -> Any:
        """What a QMP command returns. Raises Broken with QEMU's error, or if it has ended or is late."""
        ticket, deadline = next(self._tickets), time.monotonic() + seconds
        self._send(command, arguments, ticket)
        try:
            while answer := self._answers.get(timeout=max(0, deadline - time.monotonic())):
                if answer["id"] == ticket and "error" in answer:
                    raise Broken(f"QEMU answers {command} with: {answer['error']['desc']}")
                if answer["id"] == ticket:
                    return answer["return"]
        except queue.Empty:
            raise Broken(f"QEMU did not answer {command} in time") from None
        self._answers.put(None)  # for the next caller
        raise Broken(self.death)

    def human(self, line: str, seconds: float) -> str:
        """What a command of the human monitor prints."""
        return self.call("human-monitor-command", seconds, {"command-line": line})

    def stop(self) -> None:
        """Asks first, so that QEMU's devices can let go of the host's."""
        assert self._process.stdin
        try:
            self._send("quit")
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_QUIT_SECONDS)
        finally:
            if self._process.returncode is None:  # the guard would do it, unless it too has been stopped
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_KILL_SECONDS)
            self._monitor.close()

    def _ask(self, command: str, seconds: float) -> str | None:
        with suppress(Broken):
            return self.human(command, seconds)
        return None

    def _send(self, command: str, arguments: dict[str, Any] | None = None, ticket: int = -1) -> None:
        request = {"execute": command, "arguments": arguments or {}, "id": ticket}
        with suppress(OSError):
            self._monitor.sendall(json.dumps(request).encode() + b"\n")

    def _listen(self) -> None:
        with suppress(OSError, ValueError), self._monitor.makefile("rb") as lines:
            for message in map(json.loads, lines):
                event = message.get("event")
                if "id" in message:
                    self._answers.put(message)
                elif event == "SHUTDOWN":
                    self._die("the guest powered off" if message["data"]["guest"] else "QEMU was told to quit")
                elif event in _DEATHS and (self.booted or event != "RESET"):
                    self._die(_DEATHS[event])
        status = self._process.wait()
        names = {-known: known.name for known in signal.Signals}
        self._die(f"QEMU was killed by {names[status]}" if status in names else f"QEMU exited with status {status}")
        self._answers.put(None)

    def _die(self, cause: str) -> None:
        if not self.death:
            self.death = cause
            self.dead.set()
            self._on_death(self)
