"""A folder of expectations records the cases that existed when it was made.

That tells a case that is newer than the folder from one that was lost from it, or was never emitted.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from gpuvet.errors import UserError
from gpuvet.files import read_text, replace_text

NAME = "gpuvet-manifest.json"
FORMAT = 1


class _Version(msgspec.Struct):
    format: int


class _Manifest(_Version):
    cases: list[str]


def read(folder: Path) -> set[str] | None:
    path = folder / NAME
    if not (path.exists() or path.is_symlink()):
        return None
    text = read_text(path)
    try:
        if (found := msgspec.json.decode(text, type=_Version).format) > FORMAT:
            raise UserError(f"{path}: format {found} needs a newer gpuvet; this one reads {FORMAT}")
        return set(msgspec.json.decode(text, type=_Manifest).cases)
    except msgspec.MsgspecError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it, or emit to a new folder") from None


def write(folder: Path, ids: Iterable[str]) -> None:
    encoded = msgspec.json.encode(_Manifest(FORMAT, sorted(ids)))
    replace_text(folder / NAME, msgspec.json.format(encoded, indent=1).decode() + "\n")
