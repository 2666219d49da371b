"""The cases of one [executables.NAME] table."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from gpuvet import config
from gpuvet.suite.cases import NativeCase, Program

_LIBRARY = re.compile(r"\.so(\.\d+)*$")


def cases(name: str, entry: config.Executable, file: Path) -> list[NativeCase]:
    """`file` is the config file. A pattern that matches nothing stays one case, which is then broken."""
    found = _matches(entry)
    named = {f"{name}.{label}": replace(entry, path=path) for label, path in found.items()} or {name: entry}
    made = []
    for label, each in named.items():
        beside = [path for pattern in each.beside if each.path for path in sorted(each.path.parent.glob(pattern))]
        program = Program(f"executables/{label}", each.path or file)
        made.append(NativeCase(program.id, program, replace(each, files=[*each.files, *beside]), from_source=False))
    return made


def _matches(entry: config.Executable) -> dict[str, Path]:
    """By their names, or by their whole paths below the pattern's folder where names recur."""
    if not entry.path or entry.path.exists() or not glob.has_magic(str(entry.path)):
        return {}
    root = next(folder for folder in entry.path.parents if folder.is_dir())
    paths = [
        path
        for path in sorted(root.glob(str(entry.path.relative_to(root))))
        if path.is_file() and os.access(path, os.X_OK) and not _LIBRARY.search(path.name)
        if not any(fnmatchcase(part, pattern) for pattern in entry.exclude for part in path.relative_to(root).parts)
    ]
    names = [_label(path.name) for path in paths]
    found: dict[str, Path] = {}
    for name, path in zip(names, paths, strict=True):
        label = name if names.count(name) == 1 else _label("-".join(path.relative_to(root).parts))
        while label in found:
            label += "_"
        found[label] = path
    return found


def _label(name: str) -> str:
    return re.sub(r"[^\w+-]", "_", name, flags=re.ASCII)
