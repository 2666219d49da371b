"""A folder of expectations records the cases that existed when it was made.

That tells a case that is newer than the folder from one that was lost from it, or was never emitted.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from gpuvet.files import Versioned, read_json, replace_text

NAME = "gpuvet-manifest.json"
FORMAT = 1


class _Manifest(Versioned):
    cases: list[str]


def read(folder: Path) -> set[str] | None:
    path = folder / NAME
    if not (path.exists() or path.is_symlink()):
        return None
    return set(read_json(path, _Manifest, FORMAT, advice=". Restore it, or emit to a new folder").cases)


def write(folder: Path, ids: Iterable[str]) -> None:
    encoded = msgspec.json.encode(_Manifest(FORMAT, sorted(ids)))
    replace_text(folder / NAME, msgspec.json.format(encoded, indent=1).decode() + "\n")
