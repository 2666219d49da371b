"""Turning a table of gpuvet.toml into a struct, with errors that name the key."""

import difflib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gpuvet.errors import UserError


class Table(Struct, forbid_unknown_fields=True, kw_only=True):
    """Fields of type Path are relative to the config file."""


T = TypeVar("T", bound=Table)


def convert(raw: dict[str, Any], table: type[T], path: Path, where: str) -> T:
    def to_path(_: type, value: Any) -> Path:
        if not isinstance(value, str) or "\0" in value:
            raise TypeError("Expected a path in quotes")
        try:
            return path.absolute().parent / Path(value).expanduser()
        except RuntimeError:
            raise ValueError(f"No such user's home: {value}") from None

    keys = list(table.__struct_fields__)
    for key in raw.keys() - keys:
        raise UserError(f"{path}: {where} has the unknown key {key!r}{hint(key, keys)}. Known: {', '.join(keys)}")
    try:
        return msgspec.convert(raw, table, dec_hook=to_path)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        if problem.endswith("`device`"):
            problem = 'device must be an index, a UUID, "all" or "software"'
        raise UserError(f"{path}: {where}: {problem}") from None


def hint(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f" (did you mean {close[0]!r}?)" if close else ""
