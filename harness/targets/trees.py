"""Sets of files to put on a target, named by their content."""

import functools
import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import gpuvet
from gpuvet import guest_runner, oracles, programs
from gpuvet.errors import Broken
from gpuvet.files import fingerprint


@dataclass(frozen=True)
class Tree:
    key: str
    files: dict[str, Path]  # by their names on the target
    named_at: int = field(default_factory=time.time_ns)

    def check(self) -> None:
        """Refuses files that changed after the key was made: later runs would trust them under that key."""
        for path in self.files.values():
            if self.named_at < path.stat().st_ctime_ns <= time.time_ns():
                raise Broken(f"{path} changed during the run")


def tree(files: dict[str, Path]) -> Tree:
    parts = []
    for name, path in sorted(files.items()):
        with path.open("rb") as file:
            parts.append((name, os.access(path, os.X_OK), hashlib.file_digest(file, "sha256").digest()))
    return Tree(fingerprint(parts), files)


def under(folder: Path, paths: Iterable[Path], prefix: str = "") -> dict[str, Path]:
    return {prefix + str(path.relative_to(folder)): path for path in paths if path.is_file()}


@functools.cache
def cache_tree(folder: Path) -> Tree:
    """A folder of the host's cache, whose name already stands for its content."""
    return Tree(folder.name, under(folder, folder.rglob("*")))


@functools.cache
def runner_tree() -> Tree:
    """The part of gpuvet that runs on a target."""
    files = {"gpuvet/__init__.py": Path(gpuvet.__file__)}
    for package in (guest_runner, oracles, programs):
        folder = Path(package.__path__[0])
        files |= under(
            folder, [*folder.rglob("*.py"), *folder.rglob("*.json")], package.__name__.replace(".", "/") + "/"
        )
    return tree(files)
