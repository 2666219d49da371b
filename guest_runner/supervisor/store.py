"""Folders of shipped files, named by their content. One appears whole or not at all."""

import fcntl
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_MANIFEST = ".sizes.json"


class Store:
    def __init__(self, workdir: str) -> None:
        self.root = Path(workdir).expanduser().absolute() / "trees"
        self._upload: Path | None = None
        self._lock: int | None = None
        self._error: OSError | None = None

    def has(self, key: str) -> bool:
        # Sizes are checked because a kernel panic can keep a rename and lose the data written before it.
        try:
            sizes = json.loads((self.root / key / _MANIFEST).read_text())
            return all((self.root / key / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def append(self, name: str, data: bytes, executable: bool) -> None:
        """Adds to a file of the upload under way. Errors wait for commit(), so the host need not."""
        if self._error:
            return
        try:
            if self._upload is None:
                self._upload = self._begin()
            path = self._upload / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(data)
            if executable:
                path.chmod(0o755)
        except OSError as error:
            self._error = error

    def commit(self, key: str, sizes: dict[str, int]) -> None:
        try:
            self.append(_MANIFEST, json.dumps(sizes).encode(), executable=False)
            if self._error or not self._upload:
                raise self._error or OSError("nothing was uploaded")
            if (self.root / key).exists() and not self.has(key):
                shutil.rmtree(self.root / key, ignore_errors=True)
            self._upload.rename(self.root / key)
        except OSError:
            if not self.has(key):  # else another run got there first
                raise
        finally:
            self.abandon()

    def abandon(self) -> None:
        if self._upload:
            shutil.rmtree(self._upload, ignore_errors=True)
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)
        self._upload = self._error = None

    def _begin(self) -> Path:
        """An upload is locked while its supervisor lives, so any that is not was cut, and is removed."""
        self.root.mkdir(parents=True, exist_ok=True)
        turn = _lock(self.root, wait=True)  # or a new upload could be removed before it is locked
        try:
            for old in self.root.glob("upload-*"):
                if (held := _lock(old, wait=False)) is not None:
                    shutil.rmtree(old, ignore_errors=True)
                    os.close(held)
            upload = Path(tempfile.mkdtemp(prefix="upload-", dir=self.root))
            self._lock = _lock(upload, wait=False)
            return upload
        finally:
            if turn is not None:
                os.close(turn)


def _lock(folder: Path, wait: bool) -> int | None:
    """The descriptor that holds the lock. None if another does, or the file system has no such locks."""
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return fd
        os.close(fd)
    return None
