"""The build cache. A build is reused only while the compiler would find and read the same files.

Compilers report the files that they read, but not those that they looked for in vain. So a record also keeps each
name by which a file may have been asked for, and the folders searched: a new file under such a name is a change.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR, S_ISLNK
from typing import NamedTuple

import platformdirs

from gpuvet.files import cached, fingerprint

_LARGE = 16 << 10  # a larger file is known by its inode and ctime, which is quicker than reading it
_CLOCK_TICK = 0.02  # file times lag the clock by less than this
_TURN_SECONDS = 60  # a run that was stopped while it compiled holds up others no longer than this
# Names that a compiler may not report: one that was only tested for, or was skipped under `#pragma once`.
_NAMED = re.compile(rb'(?:has_include\w*\s*\(|#\s*include\w*)\s*["<]([^">\n\0]+)[">]', re.IGNORECASE)
# What may depend on a file that is neither reported nor named: __has_include through a macro, and .incbin.
_UNTRACEABLE = re.compile(
    rb'has_include(?:_next)?\s*\(\s*[^\s"<]|define\s+\w+\s+__has_include\w*+(?!\s*\()|\.incbin\b', re.IGNORECASE
)
# CCCL's wrapper, whose uses the patterns above match by its name.
_WRAPPER = re.compile(rb"define\s+\w*has_include\((\w+)\)\s+(?:__has_include\(\1\)|0)", re.IGNORECASE)


class Inputs(NamedTuple):
    files: list[Path]  # all that the compiler read; none if it did not say
    folders: list[Path]  # its search path


class _Record(NamedTuple):
    files: list[str]
    folders: list[str]
    names: list[str]

    def paths(self) -> list[Path]:
        """The files that were read, and every file that one of the names now leads to."""
        by_first_part: dict[str, list[str]] = {}
        for name in self.names:
            by_first_part.setdefault(name.partition("/")[0], []).append(name)
        candidates = set(by_first_part.get("", []))  # absolute
        for folder in self.folders:
            with suppress(OSError):
                for entry in (".", "..", *os.listdir(folder)):  # noqa: PTH208  (a Path for each entry is slow)
                    candidates.update(f"{folder}/{name}" for name in by_first_part.get(entry, []))
        return [Path(path) for path in sorted({*self.files, *filter(os.path.isfile, candidates)})]


def build(kind: str, key: str, compile_into: Callable[[Path], Inputs]) -> Path:
    """A folder of what `compile_into` makes, named by its content. `key` stands for the compiler and its options."""
    root = platformdirs.user_cache_path("gpuvet") / kind
    record_file = root / f"{key}.json"
    if folder := _kept(record_file):
        return folder

    root.mkdir(parents=True, exist_ok=True)
    with _in_turn(root / f"{key}.lock"), tempfile.TemporaryDirectory(prefix="draft-", dir=root) as scratch:
        if folder := _kept(record_file):
            return folder
        draft, output = Path(scratch, "record"), Path(scratch, "output")
        output.mkdir()
        started = time.time_ns()
        time.sleep(_CLOCK_TICK)
        inputs = compile_into(output)
        name = fingerprint(key, *(part for file in sorted(output.iterdir()) for part in (file.name, file.read_bytes())))
        folder = cached(kind, name, lambda empty: shutil.copytree(output, empty, dirs_exist_ok=True))
        # In any doubt, such as a file that has gone, no record is kept and the next run compiles again.
        with suppress(OSError):
            if record := _record(inputs):
                paths = record.paths()
                draft.write_text(json.dumps([name, _state(paths), record]))
                if not any(_changed_since(started, path) for path in paths):
                    draft.replace(record_file)
    return folder


def _kept(record_file: Path) -> Path | None:
    with suppress(OSError, ValueError, TypeError):
        name, state, lists = json.loads(record_file.read_bytes())
        folder: Path = record_file.parent / name
        if _state(_Record(*lists).paths()) == state and folder.is_dir():
            return folder
    return None


@contextmanager
def _in_turn(path: Path) -> Iterator[None]:
    """A fleet's workers all want the same build at once. One makes it, which spares the rest its time and memory."""
    with path.open("a") as file:
        deadline = time.monotonic() + _TURN_SECONDS
        with suppress(OSError):  # the lock only saves work, so a file system may lack it
            while not _lock(file.fileno()) and time.monotonic() < deadline:
                time.sleep(0.05)
        yield


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _record(inputs: Inputs) -> _Record | None:
    """None if what the build depends on cannot be known."""
    files = set(inputs.files)
    names = {str(Path(*file.parts[start:])) for file in files for start in range(1, len(file.parts))}
    for file in files:
        text = file.read_bytes()
        if not text.startswith((b"\x7fELF", b"!<arch>")):
            if _UNTRACEABLE.search(_WRAPPER.sub(b"", text)):
                return None
            names.update(map(os.fsdecode, _NAMED.findall(text)))
    folders = {*inputs.folders, *(file.parent for file in files)}
    return _Record(sorted(map(str, files)), sorted(map(str, folders)), sorted(names)) if files else None


def _state(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        stat = path.stat()
        digest.update(b"%b\0%d\0" % (bytes(path), stat.st_size))
        digest.update(b"%d %d" % (stat.st_ino, stat.st_ctime_ns) if stat.st_size > _LARGE else path.read_bytes())
    return digest.hexdigest()


def _changed_since(moment: int, path: Path) -> bool:
    """Whether the file was written or replaced, or a link or a folder on the way to it was."""
    for step in (path, *path.parents):
        stat = step.lstat()
        # A folder that gains an entry has both times set. One that is moved into place has only its ctime set.
        only_gained = S_ISDIR(stat.st_mode) and stat.st_mtime_ns > moment
        if moment < stat.st_ctime_ns <= time.time_ns() and not only_gained:
            return True
        if S_ISLNK(stat.st_mode) and _changed_since(moment, step.parent / step.readlink()):
            return True
    return False
