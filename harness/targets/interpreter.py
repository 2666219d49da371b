"""Puts the user's relocatable Python on a target that has none, through its shell and tar."""

import functools
import io
import os
import re
import tarfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from gpuvet import progress
from gpuvet.errors import Broken
from gpuvet.files import fingerprint
from gpuvet.targets.transport import Pipe, Transport

_COMPLETE = ".gpuvet-whole"  # the archive's last member: tar can take a cut stream for a finished one
_MAX_BYTES = 4 << 30
# The folder appears by one rename, which fails if another run got there first. An abandoned upload is renamed
# before it is removed: its owner may be alive in another pid namespace, and must not publish half of it.
_SCRIPT = f"""
set -e
case $1 in "~" | "~/"*) root=$HOME${{1#"~"}} ;; /*) root=$1 ;; *) root=$PWD/$1 ;; esac
root=$root/pythons
if [ ! -e "$root/$2/{_COMPLETE}" ]; then
    upload=$root/upload-$$
    trap 'rm -rf "$upload"' EXIT
    trap 'exit 1' HUP PIPE TERM
    rm -rf "$upload"
    for old in "$root"/upload-*; do
        if [ -e "$old" ] && [ ! -e "/proc/${{old##*-}}" ] && mv "$old" "$upload"; then rm -rf "$upload"; fi
    done
    mkdir -p "$upload/$2"
    printf '\\ngpuvet-send\\n'
    (cd "$upload/$2" && tar -xf -)
    [ -e "$upload/$2/{_COMPLETE}" ]
    sync 2>/dev/null || :
    mv "$upload/$2" "$root" || [ -e "$root/$2/{_COMPLETE}" ]
fi
printf '\\ngpuvet-ready %s\\n' "$root/$2"
"""


class Contents(NamedTuple):
    key: str
    python: str  # its path inside
    size: int


def ship(source: Path, transport: Transport, workdir: str, seconds: float) -> str:
    """The interpreter's path on the target. Gives up after `seconds` with no progress."""
    contents = examine(source)
    pipe = transport.open(["sh", "-c", _SCRIPT, "sh", workdir, contents.key])
    watchdog = _Watchdog(pipe, seconds)
    try:
        while line := pipe.reader.readline(4096):
            if line == b"gpuvet-send\n":
                with suppress(BrokenPipeError):  # the shell's complaint says why
                    _send(source, _Upload(pipe, watchdog.feed, progress.meter(source.name, contents.size)))
                pipe.end_input()
            elif line.startswith(b"gpuvet-ready "):
                return f"{os.fsdecode(line[:-1].partition(b' ')[2])}/{contents.python}"
    finally:
        watchdog.done.set()
        pipe.end_input()
        pipe.close(patience=3)
    why = f"no progress in {seconds:g} s" if watchdog.fired else pipe.complaints() or "the upload was cut"
    raise Broken(f"cannot put the interpreter {source} in {workdir} on the target: {why}")


@functools.cache
def examine(source: Path) -> Contents:
    listing, pythons, size = [], [], 0
    try:
        for member, _ in _members(source):
            if PurePosixPath(member.name).is_absolute() or ".." in PurePosixPath(member.name).parts:
                raise Broken(f"the interpreter {source} holds a path that leads outside it: {member.name}")
            listing.append((member.name, member.size, member.mtime, member.mode, member.linkname))
            if not member.issym() and re.search(r"(^|/)bin/python3(\.\d+t?)?$", member.name):
                pythons.append(member.name)
            size += member.size
            if size > _MAX_BYTES:
                raise Broken(f"the interpreter {source} is larger than the limit of {_MAX_BYTES >> 30} GiB")
    except OSError as error:
        raise Broken(f"cannot read the interpreter {source}: {error}") from None
    except (tarfile.TarError, EOFError, zlib.error):
        raise Broken(f"the interpreter {source} is not a folder or a whole tar archive (plain, gz, bz2, xz)") from None
    if not pythons:
        raise Broken(f"the interpreter {source} holds no bin/python3 of its own (a virtual environment does not)")
    return Contents(fingerprint(listing), min(pythons, key=len), size)


def _members(source: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    if not source.is_dir():
        with tarfile.open(source) as archive:
            for member in archive:
                yield member, archive.extractfile(member) if member.isfile() else None
        return
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as describer:
        for path in sorted(source.rglob("*")):
            member = describer.gettarinfo(path, str(path.relative_to(source)))
            if member and member.isfile():
                with path.open("rb") as file:
                    yield member, file
            elif member and not member.isdir():  # not folders: writing __pycache__ changes their times, and so the key
                yield member, None


def _send(source: Path, upload: Any) -> None:
    with tarfile.open(fileobj=upload, mode="w|", format=tarfile.GNU_FORMAT, bufsize=1 << 15) as archive:
        for member, file in _members(source):
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            archive.addfile(member, file)
        archive.addfile(tarfile.TarInfo(_COMPLETE))


class _Upload(NamedTuple):
    pipe: Pipe
    feed: Callable[[], None]
    meter: Callable[[int], None]

    def write(self, data: bytes) -> None:
        self.pipe.write(data)
        self.feed()
        self.meter(len(data))


class _Watchdog:
    """Closes a pipe that has made no progress, which frees whoever waits on it."""

    def __init__(self, pipe: Pipe, seconds: float) -> None:
        self.done = threading.Event()
        self.fired = False
        self.feed()
        threading.Thread(target=self._watch, args=(pipe, seconds), daemon=True).start()

    def feed(self) -> None:
        self._fed = time.monotonic()

    def _watch(self, pipe: Pipe, seconds: float) -> None:
        while not self.fired and not self.done.wait(1):
            if time.monotonic() - self._fed > seconds:
                self.fired = True
                pipe.close()
