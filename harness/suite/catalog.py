"""Finding programs, built in or the user's, and choosing cases from them."""

import difflib
import inspect
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuvet import config, programs
from gpuvet.errors import UserError
from gpuvet.guest_runner.program import LEVELS, load, specs
from gpuvet.suite import sequences
from gpuvet.suite.cases import Case, NativeCase, Program, PythonCase

BUILT_IN = Path(programs.__path__[0]).resolve()
_FIRST = ("bringup", "p2")
_DECLARES = re.compile(rb"^\s*@(\w+\.)*program\b|\bprogram\(|^from gpuvet import [^#\n]*\bprogram\b", re.MULTILINE)
_HAS_MAIN = re.compile(rb"\bint\s+main\s*\(")


class Catalog:
    def __init__(self, settings: config.Config) -> None:
        self._config = settings
        self._loaded: dict[Path, list[Case]] = {}
        self._executables = [_executable(name, entry) for name, entry in settings.executables.items()]

    def everything(self) -> list[Case]:
        """The built-in and the configured cases, at every level."""
        found = [case for path in (BUILT_IN, *self._config.programs) for case in self._at(path)]
        return _ordered([*found, *self._executables])

    def select(self, args: Sequence[str], level: str) -> list[Case]:
        """Each argument is a path, the id of an area, program or case, or PATH::ID. An id narrows a path."""
        words = [word for arg in args for word in ([arg] if os.path.lexists(arg) else arg.split("::", 1))]
        by_path = [self._at(Path(word)) for word in words if os.path.lexists(word)]
        given = [case for cases in by_path for case in cases]
        named: list[Case] = []
        exact = set()
        for word in (word for word in words if not os.path.lexists(word)):
            name = re.sub(r"^(\.\./)+|(#\d+)?(@.*)?$|/$", "", word)  # as pytest prints it: by folder, round, target
            found = _named(name, given) or self._by_id(name)
            by_path = [cases for cases in by_path if not set(cases) & set(found)]
            exact |= {case for case in found if case.id == name and case.id != case.program.id}
            named += found
        chosen = [*(case for cases in by_path for case in cases), *named] if args else self.everything()
        # A native program that is named has one case, so naming it is as exact as naming that case.
        exact |= {case for case in chosen if isinstance(case, NativeCase) and case.id in args}
        return _ordered(case for case in chosen if case in exact or LEVELS.index(case.level) <= LEVELS.index(level))

    def _by_id(self, name: str) -> list[Case]:
        area, _, rest = name.partition("/")
        stem = re.split(r"[.\[]", rest)[0]
        # Only the file that the id points to, if there is one: the others need not even load.
        for folder in (BUILT_IN / area, Path(area), Path.cwd().parent / area):
            for path in (folder / f"{stem}.py", folder / f"{stem}.cu"):
                if stem and os.path.isfile(path) and (found := _named(name, self._file(path.resolve()))):  # noqa: PTH113
                    return found
        everything = self.everything()
        if found := _named(name, everything):
            return found
        close = difflib.get_close_matches(name, {n for case in everything for n in (case.id, case.program.id)}, 1)
        hint = f"did you mean {close[0]}?" if close else "`gpuvet list` shows the ids"
        raise UserError(f"{name} is no file, folder, program or case; {hint}")

    def _at(self, path: Path) -> list[Case]:
        if not path.exists():
            raise UserError(f"there is no program or folder {path}")
        path = path.resolve()
        if path.suffix == ".cu" and not _HAS_MAIN.search(_read(path)) and path.with_suffix(".py").exists():
            path = path.with_suffix(".py")
        cases = [case for file in (_walk(path) if path.is_dir() else [path]) for case in self._file(file)]
        cases += [case for case in self._executables if path == case.program.path.resolve()]
        if not cases:
            raise UserError(f"{path} holds no program: a .py that uses @program, or a .cu with a main()")
        return cases

    def _file(self, path: Path) -> list[Case]:
        if path not in self._loaded:
            self._loaded[path] = []
            if path.suffix == ".py" and _DECLARES.search(text := _read(path)) and b"gpuvet" in text:
                self._loaded[path] = list(_python(path, self._config.path.parent.resolve()))
            elif path.suffix == ".cu" and _HAS_MAIN.search(text := _read(path)):
                self._loaded[path] = [_native(path, text)]
            elif path.suffix.lower() == sequences.SUFFIX:
                self._loaded[path] = [sequences.regression(program_id(path), path)]
        return self._loaded[path]


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(parent, name) for name in sorted(files))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def _named(name: str, cases: Iterable[Case]) -> list[Case]:
    """By the whole id or by what comes before a `/`, `.` or `[` in it. The area may be left out."""
    pattern = re.compile(rf"([^/]*/)?{re.escape(name)}($|[/.\[])")
    return [case for case in cases if pattern.match(case.id)]


def _ordered(cases: Iterable[Case]) -> list[Case]:
    by_id: dict[str, Case] = {}
    for case in cases:
        if (other := by_id.setdefault(case.id, case)) is not case:
            raise UserError(f"two cases have the id {case.id}, in {other.program.path} and {case.program.path}")
    area = {name: place for place, name in enumerate(_FIRST)}
    return sorted(by_id.values(), key=lambda case: area.get(case.id.partition("/")[0], len(area)))


def program_id(path: Path) -> str:
    return "/".join(re.sub(r"[^\w+-]", "_", name, flags=re.ASCII) for name in (path.parent.name or "root", path.stem))


def _python(path: Path, project: Path) -> Iterator[PythonCase]:
    program = Program(program_id(path), path)
    if path.is_relative_to(BUILT_IN):
        program.module = ".".join([programs.__name__, *path.relative_to(BUILT_IN).with_suffix("").parts])
    else:
        inside = [folder for folder in path.parents if folder.is_relative_to(project)]
        program.roots = list(dict.fromkeys([*path.parents[:2], *inside]))
    try:
        module, program.files = load(program.module or str(path), [str(root) for root in program.roots])
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise UserError(f"cannot load {path}{line}: {type(error).__name__}: {error}") from None
    program.about = _first_paragraph(module)
    for name, index, spec in specs(module):
        stem = program.id if name == "run" else f"{program.id}.{name}"
        for params in spec.cases:
            values = "-".join(f"{key}={value}" for key, value in params.items())
            about = _first_paragraph(getattr(module, name))
            yield PythonCase(f"{stem}[{values}]" if values else stem, program, (name, index), spec, params, about)


def _first_paragraph(thing: object) -> str:
    return " ".join(inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0].split())


def _native(path: Path, text: bytes) -> NativeCase:
    comment = re.match(rb"// (?!SPDX)(.*)", text)
    program = Program(program_id(path), path, about=comment[1].decode(errors="replace").strip() if comment else "")
    if path.is_relative_to(BUILT_IN):
        return NativeCase(program.id, program, config.Executable(path=path), from_source=True, needs=("nvcc",))
    # The user asked for this one, so it runs at any level, and a missing nvcc is an error, not a skip.
    entry = config.Executable(path=path, level="smoke")
    return NativeCase(program.id, program, entry, from_source=True, needs=("libcuda",))


def _executable(name: str, entry: config.Executable) -> NativeCase:
    program = Program(f"executables/{name}", entry.path)
    return NativeCase(program.id, program, entry, from_source=False)
