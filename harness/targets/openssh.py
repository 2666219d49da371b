"""Telling the `ssh` client how to log in to a target. It keeps the user's settings, but for those forced here."""

import os
import pwd
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from gpuvet import config
from gpuvet.errors import Broken

MISSING = "SSH targets need ssh on the host: apt-get install openssh-client"
_SYSTEM_CONFIG = "/etc/ssh/ssh_config"
# These head the config file, the one way to reach jump hosts too: ssh hands them its -F, and none of its -o.
_EVERY_HOP = "BatchMode yes\nStrictHostKeyChecking yes\nNoHostAuthenticationForLocalhost no\nUpdateHostKeys no\n"
# What would disturb the pipe, outlive it, or lend the target something of the host's.
_LAST_HOP = {
    "AddKeysToAgent": "no",
    "CheckHostIP": "no",
    "ClearAllForwardings": "yes",
    "ControlMaster": "no",
    "ControlPath": "none",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "Tunnel": "no",
}
# Likewise, but an ssh before 8.7 does not know them.
_LAST_HOP_IF_KNOWN = {"ForkAfterAuthentication": "no", "SessionType": "default", "StdinNull": "no"}

Options = dict[str, str]


@dataclass
class Route:
    host: str  # as the user would give it to ssh
    about: str  # for messages
    options: Options
    known_hosts: list[Path]  # the user's files; a new key belongs in the first
    identities: list[Path]  # tried before those of the config
    config: bytes = b""
    retry: Options = field(default_factory=dict)  # if any, a refused login is tried again with these instead

    def command(self, scratch: Path, options: Options) -> list[str]:
        """An ssh command line that lacks only the remote command. Its files are written to `scratch`."""
        (scratch / "config").write_bytes(_EVERY_HOP.encode() + self.config)
        argv = ["ssh", "-F", str(scratch / "config"), "-E", str(scratch / "log"), "-o", "LogLevel=DEBUG1"]
        for key, value in (_LAST_HOP | self.options | options).items():
            argv += ["-o", f"{key}={value}"]
        for number, path in enumerate(self.identities):
            argv += ["-o", f"IdentityFile={quote(_private(path, scratch / f'key{number}'))}"]
        return [*argv, "--", self.host]


def route(target: config.Ssh) -> Route:
    # ssh looks in the account's home. Everything else follows $HOME, so a .ssh there takes its place.
    account, home = Path(pwd.getpwuid(os.getuid()).pw_dir), Path.home()
    moved = home != account and (home / ".ssh").is_dir()
    file = target.ssh_config or (home / ".ssh/config" if moved and (home / ".ssh/config").exists() else None)
    pairs = _resolve(target, file)
    settings = dict(pairs)

    def at_home(name: str) -> Path:
        return Path(re.sub(rf"^(~|%d|{re.escape(str(account))})(?=/\.ssh/)", lambda _: str(home), name))

    options = {"User": quote_word(target.user)} if target.user else {}
    if target.port:
        options["Port"] = str(target.port)
    options |= {key: value for key, value in _LAST_HOP_IF_KNOWN.items() if key.lower() in settings}
    if "knownhostscommand" in settings and target.known_hosts:
        options["KnownHostsCommand"] = "none"
    # A shared connection skips the check of the host's key, so it comes second, when ours has passed that check.
    retry = {"ControlPath": quote(settings["controlpath"])} if "controlpath" in settings else {}

    known_hosts = [Path(name) for name in re.split(" (?=/)", settings["userknownhostsfile"])]
    if target.known_hosts:
        known_hosts = [target.known_hosts]
        options |= trust_only(known_hosts)
    elif moved and known_hosts != (translated := [at_home(str(path)) for path in known_hosts]):
        known_hosts = translated
        options["UserKnownHostsFile"] = " ".join(map(quote, known_hosts))

    identities = []
    if target.identity_file:
        # Alone at first: ssh would offer the agent's keys before it, and a server listens to only a few.
        identities, options["IdentitiesOnly"] = [target.identity_file], "yes"
        if settings["identitiesonly"] == "no":
            retry["IdentitiesOnly"] = "no"
    elif moved:
        named = (at_home(value) for key, value in pairs if key == "identityfile")
        identities = [path for path in named if path.is_relative_to(home / ".ssh") and path.exists()]

    own = file or account / ".ssh/config"
    # Copied, because Include refuses a file that the group can write to, and -F does not.
    text = own.read_bytes() if os.access(own, os.R_OK) else b""
    if not file:
        text += f"\nMatch all\nInclude {_SYSTEM_CONFIG}\n".encode()
    about = f"{settings['user']}@{settings['hostname']} port {settings['port']}"
    return Route(target.host, about, options, known_hosts, identities, text, retry)


def trust_only(files: list[Path]) -> Options:
    paths = " ".join(map(quote, files))
    return {"UserKnownHostsFile": paths, "GlobalKnownHostsFile": os.devnull, "VerifyHostKeyDNS": "no"}


def quote_word(text: str) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text))


def quote(path: Path | str) -> str:
    """For an option in which ssh expands % tokens."""
    return quote_word(str(path).replace("%", "%%"))


def _private(key: Path, copy: Path) -> Path:
    """ssh ignores a private key that others can read, as one from a checkout or a CI variable often is."""
    if not (key.is_file() and key.stat().st_mode & 0o077 and os.access(key, os.R_OK)):
        return key
    for ending in ("", ".pub", "-cert.pub"):
        if (part := Path(f"{key}{ending}")).is_file():
            Path(f"{copy}{ending}").touch(0o600)
            Path(f"{copy}{ending}").write_bytes(part.read_bytes())
    return copy


def _resolve(target: config.Ssh, file: Path | None) -> list[tuple[str, str]]:
    """The settings that plain ssh would use."""
    argv = ["ssh", "-G"]
    for flag, value in (("-F", file), ("-p", target.port), ("-l", target.user)):
        if value:
            argv += [flag, str(value)]
    argv += ["--", target.host]
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=30, check=False
        )
    except FileNotFoundError:
        raise Broken(MISSING) from None
    except subprocess.TimeoutExpired:
        raise Broken(f"{shlex.join(argv)} did not end") from None
    if done.returncode:
        raise Broken(f"ssh cannot work out how to reach {target.host!r}: {done.stderr.strip()}")
    return [line.partition(" ")[::2] for line in done.stdout.splitlines()]
