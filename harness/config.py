"""gpuvet.toml: targets, the user's programs and prebuilt executables."""

import platform
import re
import shlex
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from gpuvet import config_fleets, hosts
from gpuvet.config_tables import Table, convert, hint
from gpuvet.errors import UserError
from gpuvet.files import read_text
from gpuvet.stated import Expect

Seconds = Annotated[float, Meta(gt=0, le=1e6)]
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
Word = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Env = dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$")], Text]
DeviceName = Annotated[str, Meta(pattern=r"^(software|all|((?i:GPU|MIG)-)?[0-9a-fA-F-]{36})$")]

_NAME = re.compile(r"[\w.+-]+", re.ASCII)
_WIDE_RANGE = re.compile(r"\[[\d-]*(\d\d-|-\d\d|,)[\d,-]*\]")  # [1-4] means the same as a shell's pattern
_EXAMPLE = """\
[targets.{name}]
kind = "ssh"
host = "127.0.0.1"    # or an alias from ~/.ssh/config
port = 2222
user = "tester"
identity_file = "~/.ssh/id_ed25519"
"""


class Collector(Table):
    name: Word
    command: Word
    on: Literal["guest", "host"] = "guest"
    timeout: Seconds = 10


class Disruption(Table):
    command: Word | None = None  # on the host. One that is built in has none
    timeout: Seconds = 300


class Target(Table, kw_only=True):
    device: Annotated[int, Meta(ge=0)] | DeviceName = 0
    code: Literal["cubin", "ptx"] = "cubin"
    python: Word = "python3"
    workdir: Word = "~/.cache/gpuvet"
    env: Env = {}
    interpreter: Path | None = None
    wheels: Path | None = None
    shared: bool = False
    kernel_log: bool = True
    printf_log: Path | None = None
    follow: list[Path] = []
    collectors: list[Collector] = []
    disruptions: dict[str, Disruption] = {}
    neighbour: Word | None = None  # another target on the same GPU
    expect: Expect = msgspec.field(default_factory=Expect)
    recover: Word | None = None
    recover_timeout: Seconds = 120
    max_recoveries: Annotated[int, Meta(ge=0)] = 5


class Local(Target, kw_only=True):
    python: str = ""  # this interpreter
    workdir: str = ""  # the host's cache


class Command(Target, kw_only=True):
    prefix: str | list[Text]

    def __post_init__(self) -> None:
        if not self.argv:
            raise ValueError("prefix is empty")

    @property
    def argv(self) -> list[str]:
        return shlex.split(self.prefix) if isinstance(self.prefix, str) else self.prefix


class Login(Target, kw_only=True):
    user: Word | None = None
    identity_file: Path | None = None
    known_hosts: Path | None = None


class Ssh(Login, kw_only=True):
    host: Word
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    ssh_config: Path | None = None


class Qemu(Login, kw_only=True):
    image: Path
    format: Word | None = None
    binary: Word = f"qemu-system-{platform.machine()}"
    args: Text | list[Text] = []
    cwd: Path = Path()  # QEMU's working folder; in a file, that file's
    kernel: Path | None = None
    initrd: Path | None = None
    append: Text = ""
    network: bool = False
    boot_timeout: Seconds = 120


QEMU_DISRUPTIONS = ("pause", "snapshot", "migrate")
KINDS: dict[str, type[Target]] = {"local": Local, "ssh": Ssh, "qemu": Qemu, "command": Command}


class Executable(Table):
    path: Path | None = None  # on the host. It may be a pattern
    command: Text | list[Text] = []  # on the target
    args: list[Text] = []
    env: Env = {}
    files: list[Path] = []
    beside: list[Annotated[str, Meta(pattern=r"^[^/\x00][^\x00]*$")]] = []  # patterns, in the executable's own folder
    exclude: list[Word] = []
    must_match: list[Word] = []
    must_not_match: list[Word] = []
    expected: Path | None = None
    skip_code: Annotated[int, Meta(ge=1, le=255)] = 77
    timeout: Seconds = 60
    faults: bool = False
    level: Literal["smoke", "standard", "full"] = "standard"

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.argv):
            raise ValueError("it needs either a `path` on the host or a `command` on the target")
        if (self.beside or self.exclude) and not self.path:
            raise ValueError("`beside` and `exclude` go with `path`")
        for pattern in [*self.beside, str(self.path)]:
            if any("**" in part != "**" for part in pattern.split("/")) or not Path(pattern).parts:
                raise ValueError(f"{pattern!r} is no pattern of files: ** stands for folders, between slashes")
        for pattern in (*self.must_match, *self.must_not_match):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is no regular expression: {error}") from None

    @property
    def argv(self) -> list[str]:
        return shlex.split(self.command) if isinstance(self.command, str) else self.command


class _File(Table):
    targets: dict[str, dict[str, Any]] = {}
    programs: list[Path] = []
    executables: dict[str, dict[str, Any]] = {}


class Config(Struct):
    path: Path
    targets: dict[str, Target] = {}
    programs: list[Path] = []
    executables: dict[str, Executable] = {}
    fleets: dict[str, list[str]] = {}  # the targets that each entry of many hosts stands for

    def matching(self, pattern: str) -> list[str]:
        """The targets that a shell's pattern, a range or a fleet's name chooses. Any other name gives itself."""
        base, colon, index = pattern.partition(":")
        if pattern.startswith("ssh://") or not (base in self.fleets or set(base) & set("*?[")):
            return [pattern]
        try:
            patterns = hosts.expand(base) if _WIDE_RANGE.search(base) else [base]
        except ValueError as error:
            raise UserError(f"--target: {error}") from None
        entries = {name: [name] for name in self.targets} | self.fleets
        chosen: set[str] = set()
        for each in patterns:
            names = [each] if each in entries else [name for name in entries if fnmatchcase(name, each)]
            if not names:
                known = f"Its targets are {self._names()}" if entries else "It has no targets"
                raise UserError(f"{each[:50]!r} matches no target in {self.path}. {known}")
            chosen.update(target for name in names for target in entries[name])
        return [name + colon + index for name in self.targets if name in chosen]

    def _names(self, *first: str) -> str:
        names = hosts.fold(dict.fromkeys([*first, *self.fleets, *self.targets]))
        return ", ".join(names[:30]) + (f", {len(names) - 30} more" if names[30:] else "")

    def target(self, name: str) -> Target:
        """By name, by URL, or as NAME:N for device N of a target."""
        known: dict[str, Target] = {"local": Local(), "software": Local(device="software", kernel_log=False)}
        known |= self.targets
        if name.startswith("ssh://"):
            return _from_url(name)
        base, _, index = name.partition(":")
        if base in known and not index:
            return known[base]
        if base in known and re.fullmatch(r"\d{1,4}", index):
            software = known[base].device == "software"
            return known[base] if software else msgspec.structs.replace(known[base], device=int(index))
        if base in self.fleets:
            many = self.fleets[base]
            raise UserError(f"{base} stands for {len(many)} hosts; name one of them, such as {many[0]}")
        example = _EXAMPLE.format(name=name if re.fullmatch(r"[\w-]+", name) else "guest-vm")
        raise UserError(
            f"unknown target {name!r}{hint(name, [*known, *self.fleets])}. "
            f"The targets are {self._names('local', 'software')} "
            f"and ssh://[user@]host[:port].\nTo define it, write in {self.path}:\n\n{example}"
        )


def load(path: Path | None) -> Config:
    if path is None:
        path = Path("gpuvet.toml")
        if not path.exists():
            return Config(path.absolute())
    try:
        raw = tomllib.loads(read_text(path, 1 << 20))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: {error}") from None
    top = convert(raw, _File, path, "the top level")
    config = Config(path.absolute(), programs=top.programs)
    for name in (*top.targets, *top.executables):
        if not _NAME.fullmatch(name):
            raise UserError(f"{path}: the name {name!r} may hold only letters, digits and _.+-")
    taken = {name.lower(): name for name in top.targets}
    for entry, table in top.targets.items():
        where = f"[targets.{entry}]"
        if not table.keys() & {"hosts", "hosts_file"}:
            if entry in (".", "..", "journal.jsonl"):
                raise UserError(f"{path}: {where}: a run cannot have a folder of that name")
            config.targets[entry] = _target(table, path, where)
            continue
        members = config_fleets.members(table, path, where)
        config.fleets[entry] = [name for name, _ in members]
        if len(config.targets) + len(members) > hosts.MAX_HOSTS:
            raise UserError(f"{path}: {where} takes the file past the limit of {hosts.MAX_HOSTS} targets")
        for name, own in members:
            if other := taken.get(name.lower()):
                raise UserError(f"{path}: {where} names {name}, which [targets.{other}] has named already")
            taken[name.lower()] = entry
            config.targets[name] = _target(own, path, f"{where} for {name}")
    if "local" in config.targets and config.targets["local"].device == "software":
        raise UserError(f'{path}: [targets.local] cannot have device = "software"; give that target another name')
    for name in config.targets:
        _check_neighbour(config, name)
    for name, table in top.executables.items():
        config.executables[name] = convert(table, Executable, path, f"[executables.{name}]")
    return config


def _check_neighbour(config: Config, name: str) -> None:
    try:
        if (neighbour := config.targets[name].neighbour) == name:
            raise UserError("it is the target itself. For a second process on the target, leave `neighbour` out")
        if neighbour and config.target(neighbour).device == "all":
            raise UserError(f'it has device = "all"; name one device, such as {neighbour}:0')
    except UserError as error:
        raise UserError(f"{config.path}: the neighbour of {name}: {error}") from None


def _target(table: dict[str, Any], path: Path, where: str) -> Target:
    kind = str(table.pop("kind", "")).lower()
    if kind not in KINDS:
        found = f"; not {kind[:50]!r}" if kind else ""
        raise UserError(f"{path}: {where} needs a kind, one of: {', '.join(KINDS)}{found}")
    if kind == "qemu":
        table.setdefault("cwd", ".")
    listed = table.pop("disruptions", {})
    target = convert(table, KINDS[kind], path, where)
    target.disruptions = _disruptions(listed, QEMU_DISRUPTIONS if kind == "qemu" else (), path, where)
    here = f"cd {shlex.quote(str(path.absolute().parent))} || exit\n"
    target.recover = target.recover and here + target.recover
    for disruption in target.disruptions.values():
        disruption.command = disruption.command and here + disruption.command
    for collector in target.collectors:
        if collector.on == "host":
            collector.command = here + collector.command
    return target


def _disruptions(listed: object, built_in: tuple[str, ...], path: Path, where: str) -> dict[str, Disruption]:
    form = 'NAME = "command", or NAME = { command = "...", timeout = SECONDS }'
    if not isinstance(listed, dict):
        raise UserError(f"{path}: {where}: disruptions is a table of {form}")
    found = {name: Disruption() for name in built_in}
    for name, value in listed.items():
        place = f"the disruption {name[:50]!r} of {where}"
        if not _NAME.fullmatch(name) or len(name) > 50:
            raise UserError(f"{path}: {place}: a name may hold only 50 letters, digits and _.+-")
        found[name] = convert(value if isinstance(value, dict) else {"command": value}, Disruption, path, place)
        command = found[name].command
        if not (name in built_in if command is None else command.strip()):
            raise UserError(f"{path}: {place} has no command; write {form}")
    return found


def _from_url(url: str) -> Ssh:
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.path.strip("/") or parts.query or parts.password or parts.port == 0:
            raise ValueError("the form is ssh://[user@]host[:port]")
        # Not parts.hostname, which is lowered: aliases in ~/.ssh/config keep their case.
        host = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
        return Ssh(host=host, port=parts.port, user=parts.username)
    except ValueError as error:
        raise UserError(f"bad target URL: {error}") from None
