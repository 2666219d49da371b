"""What a source file's text says about it, without running or compiling it."""

import ast
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gpuvet.errors import UserError
from gpuvet.files import fingerprint

_USES_PROGRAM = re.compile(rb"^\s*@(\w+\.)*program\b|\bprogram\(", re.MULTILINE)
_IMPORTS_PROGRAM = re.compile(rb"^\s*from\s+gpuvet\s+import\s*(\([^)]*|(\\\r?\n|[^#\n])*)\bprogram\b", re.MULTILINE)
_COMMENT_OR_LITERAL = re.compile(
    rb"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL
)
_MAIN = re.compile(rb"(?<![.:])(?<!->)\bmain[\s)]*\(|#\s*define\s[^\n]*\bmain[ \t\r]*$", re.MULTILINE)
_ON_DEVICE = re.compile(rb"\b__(device|global)__\b")
_NAMED_FILE = re.compile(rb'^\s*#\s*(?:include|define\s+\w+)\s*["<]([^">\n]+)[">]', re.MULTILINE)
_HASHED_BYTES = 64 << 20  # a data file may hold gigabytes; past this, only its size counts


def read(path: Path) -> bytes:
    try:
        return path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def declares_program(path: Path) -> bool:
    """Other .py files in a folder are not imported to find out: they may be scripts that do anything."""
    text = read(path)
    return b"gpuvet" in text and bool(_USES_PROGRAM.search(text) or _IMPORTS_PROGRAM.search(text))


def redefined(path: Path) -> list[str]:
    """The decorated functions that a later one of the same name replaces."""
    functions = [node for node in ast.parse(read(path)).body if isinstance(node, ast.FunctionDef)]
    counts = Counter(node.name for node in functions)
    return sorted({node.name for node in functions if node.decorator_list and counts[node.name] > 1})


def with_includes(path: Path) -> list[Path]:
    """A C++ file, then the user's files that it includes, directly or not."""
    found = [path]
    for file in found:  # which grows meanwhile
        for name in map(os.fsdecode, _NAMED_FILE.findall(read(file))):
            nearby = (Path(os.path.realpath(folder / name.replace("\0", ""))) for folder in (file.parent, path.parent))
            included = next(filter(os.path.isfile, nearby), None)
            if included and included not in found:
                found.append(included)
    return found


def has_main(path: Path) -> bool:
    """Whatever its return type, and also if a macro names it or an included file holds it."""
    # Beside a .py it is that program's kernels, which may come from a file that has a main() for other builds.
    for text in map(read, [path] if path.with_suffix(".py").exists() else with_includes(path)):
        if b"main" in (joined := re.sub(rb"\\\r?\n", b"", text)):
            code = _COMMENT_OR_LITERAL.sub(b" ", joined)
            if any(_MAIN.search(part) and not _ON_DEVICE.search(part) for part in re.split(rb"[;{}]", code)):
                return True
    return False


def digest(paths: Iterable[Path]) -> str:
    """Of the contents alone, so that it is the same in every checkout."""
    return fingerprint(*sorted(map(_digest_one, set(filter(os.path.isfile, paths)))))


def _digest_one(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return f"{path.stat().st_size} {hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()}"
    except OSError:
        return "unreadable"  # the case that needs it says so
