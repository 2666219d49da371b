"""An entry of gpuvet.toml that stands for many hosts."""

import re
from pathlib import Path
from typing import Any

from gpuvet import hosts
from gpuvet.config_tables import Table, convert
from gpuvet.errors import UserError
from gpuvet.files import read_text

_HOST = re.compile(r"(?<!\$)\{host\}")  # ${host} is the shell's


class _Fleet(Table):
    """The keys by which one entry stands for many hosts."""

    hosts: str | list[str] = []
    hosts_file: Path | None = None
    name: str = "{host}"
    per_host: dict[str, dict[str, Any]] = {}


def members(table: dict[str, Any], path: Path, where: str) -> list[tuple[str, dict[str, Any]]]:
    """The name and the table of each target that an entry of many hosts stands for."""
    fleet = convert({key: table.pop(key) for key in _Fleet.__struct_fields__ if key in table}, _Fleet, path, where)
    if str(table.get("kind")).lower() == "ssh":
        table.setdefault("host", "{host}")
    written = [(text, where) for text in ([fleet.hosts] if isinstance(fleet.hosts, str) else fleet.hosts)]
    if fleet.hosts_file:
        lines = enumerate(read_text(fleet.hosts_file, 1 << 20).split("\n"), 1)
        written += [(line.partition("#")[0], f"{fleet.hosts_file}, line {number}") for number, line in lines]
    tables: dict[str, dict[str, Any]] = {}
    place = where
    try:
        for text, place in written:  # noqa: B007  (an error names the place)
            for host in hosts.expand(text.strip()) if text.strip() else ():
                hosts.check(host)
                if host in tables:
                    raise ValueError(f"{host} is listed twice")
                if len(tables) == hosts.MAX_HOSTS:
                    raise ValueError(f"more than the limit of {hosts.MAX_HOSTS} hosts")
                tables[host] = dict(table)
        place = where
        if not tables:
            raise ValueError("it lists no host")
        for text, own in fleet.per_host.items():
            for host in hosts.expand(text):
                if host not in tables:
                    raise ValueError(f"per_host has {host[:50]!r}, which is none of its hosts")
                for key, value in own.items():
                    usual = tables[host].get(key)
                    both = isinstance(usual, dict) and isinstance(value, dict)
                    tables[host][key] = usual | value if both else value
        found = [(_fill(fleet.name, host), _fill(own, host)) for host, own in tables.items()]
        for name, own in found:
            hosts.check(name)
            if re.fullmatch(r"[0-9]{1,9}", str(own.get("port"))):  # it may be "22{host}"
                own["port"] = int(own["port"])
    except ValueError as error:
        raise UserError(f"{path}: {place}: {error}") from None
    return found


def _fill(value: Any, host: str) -> Any:
    if isinstance(value, dict):
        return {key: _fill(each, host) for key, each in value.items()}
    if isinstance(value, list):
        return [_fill(each, host) for each in value]
    return _HOST.sub(host, value) if isinstance(value, str) else value
