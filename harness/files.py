"""Reading the text files that users type or save, and the host's cache."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from gpuvet.errors import UserError

MAX_TEXT = 64 << 20


class Versioned(msgspec.Struct):
    format: int


V = TypeVar("V", bound=Versioned)


def read_text(path: Path, limit: int = MAX_TEXT) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > limit:
        raise UserError(f"{path} is larger than the limit of {limit >> 20} MiB")
    return text


def write_text(path: Path, text: str, mode: str = "w") -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def replace_text(path: Path, text: str) -> None:
    """Like write_text, but a write that fails, as on a full disk, leaves what the file held."""
    if not path.is_file() or path.is_relative_to("/dev"):
        return write_text(path, text)
    real = path.resolve()
    draft = real.with_name(f".gpuvet-draft-{os.getpid()}")
    try:
        real.open("a").close()  # a rename alone would replace a read-only file
        draft.write_text(text, encoding="utf-8")
        shutil.copymode(real, draft)
        draft.replace(real)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def read_json(path: Path, kind: type[V], newest: int, limit: int = MAX_TEXT, advice: str = "") -> V:
    """The format is read first, so that a newer file is not taken for a damaged one."""
    text = read_text(path, limit)
    try:
        if (found := msgspec.json.decode(text, type=Versioned).format) > newest:
            raise UserError(f"{path}: format {found} needs a newer gpuvet; this one reads {newest}")
        return msgspec.json.decode(text, type=kind)
    except msgspec.MsgspecError as error:
        raise UserError(f"{path} is damaged: {error}{advice}") from None


def fingerprint(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        raw = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(b"%d:" % len(raw) + raw)
    return digest.hexdigest()[:32]


def cached(kind: str, key: str, make: Callable[[Path], object]) -> Path:
    """The cache's folder for this key. `make` fills it the first time; other runs never see it half made."""
    folder = platformdirs.user_cache_path("gpuvet") / kind / key
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
        try:
            make(draft)
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # else another run got there first
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
