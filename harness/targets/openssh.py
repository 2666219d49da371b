"""What OpenSSH's own tools know better than paramiko: ~/.ssh/config, known_hosts and jump hosts."""

import os
import pwd
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gpuvet import config
from gpuvet.errors import Broken


@dataclass
class Route:
    host: str
    port: int
    user: str
    key_name: str  # as known_hosts spells it
    known_hosts: list[Path]
    identities: list[Path]
    agent: bool
    proxy: list[str]  # a command whose standard input and output lead to the host

    def __str__(self) -> str:
        return f"{self.user}@{self.host} port {self.port}"


def route(target: config.Ssh) -> Route:
    # ssh looks in the account's home, not $HOME; everything else here follows $HOME.
    account, home = Path(pwd.getpwuid(os.getuid()).pw_dir), Path.home()
    file = target.ssh_config or (home / ".ssh/config" if home != account and (home / ".ssh/config").exists() else None)
    ssh = ["ssh", *(["-F", str(file)] if file else [])]
    given = [*(["-p", str(target.port)] if target.port else []), *(["-l", target.user] if target.user else [])]
    done = _run([*ssh, "-G", *given, "--", target.host])
    if done.returncode:
        raise Broken(f"ssh cannot work out how to reach {target.host!r}: {done.stderr.strip()}")
    pairs = [line.partition(" ")[::2] for line in done.stdout.splitlines()]
    settings = dict(pairs)
    host, port, user = settings["hostname"], int(settings["port"]), settings["user"]

    def expand(text: str) -> str:
        tokens = {"h": host, "p": str(port), "r": user, "n": target.host, "d": str(home), "%": "%"}
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def path(text: str) -> Path:
        return Path(expand(text.replace(f"{account}/.ssh/", "~/.ssh/", 1))).expanduser()

    proxy = []
    if jumps := settings.get("proxyjump"):
        *earlier, last = jumps.split(",")
        options = ["-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=yes"]
        proxy = [*ssh, *options, *(["-J", ",".join(earlier)] if earlier else []), "-W", f"[{host}]:{port}"]
        proxy += ["--", last if last.startswith("ssh://") else f"ssh://{last}"]
    elif command := settings.get("proxycommand"):
        proxy = ["sh", "-c", "exec " + expand(command)]
    files = f"{settings['userknownhostsfile']} {settings['globalknownhostsfile']}".split()
    identities = [path(value) for key, value in pairs if key == "identityfile"]
    return Route(
        host,
        port,
        user,
        key_name=settings.get("hostkeyalias") or (host if port == 22 else f"[{host}]:{port}"),
        known_hosts=[target.known_hosts] if target.known_hosts else [path(name) for name in files],
        identities=[target.identity_file] if target.identity_file else [key for key in identities if key.exists()],
        agent=settings["identitiesonly"] != "yes",
        proxy=proxy,
    )


@dataclass(frozen=True)
class KnownKey:
    kind: str
    base64: str
    file: Path
    revoked: bool


def known_keys(way: Route) -> list[KnownKey]:
    keys = []
    for file in filter(Path.is_file, way.known_hosts):
        for line in _run(["ssh-keygen", "-F", way.key_name, "-f", str(file)]).stdout.splitlines():
            words = line.split()
            marker = words.pop(0) if line.startswith(("@", "#")) else ""
            if marker in ("", "@revoked") and len(words) >= 3:
                keys.append(KnownKey(words[1], words[2], file, revoked=bool(marker)))
    return keys


def verify(way: Route, known: list[KnownKey], kind: str, base64: str, fingerprint: str) -> None:
    """Raises Broken, with the way to mend it, unless the host's key is trusted."""
    about = f"the host key of {way.key_name} ({kind} {fingerprint})"
    if revoked := [key for key in known if key.revoked and key.base64 == base64]:
        raise Broken(f"{about} is revoked in {revoked[0].file}")
    trusted = [key for key in known if not key.revoked]
    if any(key.base64 == base64 for key in trusted):
        return
    file = shlex.quote(str(trusted[0].file if trusted else way.known_hosts[0]))
    trust = f"echo {shlex.quote(f'{way.key_name} {kind} {base64}')} >> {file}"
    check = "Compare it with `ssh-keygen -lf` of the guest's key in /etc/ssh. If they agree:"
    if trusted:
        forget = f"ssh-keygen -R {shlex.quote(way.key_name)} -f {file}"
        raise Broken(f"{about} has changed from the one in {file}.\n{check}\n  {forget}\n  {trust}")
    raise Broken(f"{about} is unknown.\n{check}\n  {trust}")


def _run(argv: list[str]) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=30, check=False
        )
    except FileNotFoundError:
        raise Broken(f"SSH targets need {argv[0]} on the host: apt-get install openssh-client") from None
    except subprocess.TimeoutExpired:
        raise Broken(f"{shlex.join(argv)} did not end") from None
