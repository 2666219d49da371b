"""Walking a folder of programs, and accounting for whatever in it does not run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuvet.errors import UserError
from gpuvet.suite import sequences, sources
from gpuvet.suite.cases import Case, NativeCase, PythonCase

_WHY_NOT_RUN = {".py": "no @program was found in it", ".cu": "no main() was found in it, and no program uses it"}
_WHY_NOT_RUN[".ptx"] = "its first line is not `// gpuvet-ptx 1`, as a saved kernel's is, and no program uses it"
_PROGRAM_SUFFIXES = (*_WHY_NOT_RUN, sequences.SUFFIX)
# Nobody expects these to run.
_QUIET_SUFFIXES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".md", ".rst", ".pyc", ".expected", ".toml")
_QUIET_NAMES = ("__init__.py", "conftest.py", "__pycache__", "README", "LICENSE", "Makefile")


def walk(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file with "", and each thing that is passed over with the reason."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: (os.path.isdir(entry), entry.name))  # noqa: PTH112
    except OSError as error:
        yield folder, f"cannot read it: {error.strerror}"
        return
    for entry in entries:
        path = Path(entry.path)
        if not os.path.isdir(path):  # noqa: PTH112
            special = os.path.exists(path) and not path.is_file()  # noqa: PTH110
            yield path, "it is not a plain file" if special else ""
        elif entry.name.startswith((".", "__")) or os.path.lexists(path / "pyvenv.cfg"):
            if any(file.suffix in _PROGRAM_SUFFIXES for file in path.glob("*")):
                yield path, "hidden folders and virtual environments are not searched"
        elif entry.is_symlink():
            yield path, "links to folders are not followed; name it as well"
        else:
            yield from walk(path)


def files_of(case: Case) -> list[Path]:
    """The user's files that a case is made from."""
    program = case.program
    if isinstance(case, PythonCase):
        own_kernels = program.kernels and program.kernels != sequences.KERNELS
        kernels = sources.with_includes(program.kernels) if program.kernels and own_kernels else []
        return [program.path, *program.files, *kernels]
    if case.from_source:
        return sources.with_includes(program.path)
    entry = case.executable
    named = filter(None, [entry.path, *entry.files, entry.expected])
    return [file for path in named for file in (path.rglob("*") if path.is_dir() else [path])]


def not_run(entries: Sequence[tuple[Path, str]], cases: Sequence[Case]) -> Iterator[str]:
    """A line for each of the `entries`, from walk(), that none of the `cases` uses. Likely programs come first."""
    one_a_program = {case.program: case for case in cases}.values()
    used = {os.path.realpath(file) for case in one_a_program for file in _files_if_readable(case)}
    loaded = {case.program.path for case in one_a_program if not isinstance(case, NativeCase)}
    for path, why in sorted(entries, key=lambda entry: not entry[1] and entry[0].suffix not in _PROGRAM_SUFFIXES):
        quiet = path.suffix in _QUIET_SUFFIXES or path.name in _QUIET_NAMES or path.name.startswith(".")
        if why or not (quiet or os.path.realpath(path) in used):
            why = why or _WHY_NOT_RUN.get(path.suffix, "it is no .py, .cu, .fuzz or .ptx file, and no program uses it")
            yield f"not run: {path}: {why}"
        elif path.suffix == ".py" and path in loaded:
            yield from (
                f"not run: the first {name}() in {path}: another replaces it" for name in sources.redefined(path)
            )


def _files_if_readable(case: Case) -> list[Path]:
    try:
        return files_of(case)
    except UserError:
        return [case.program.path]
