"""Finding programs, built in or the user's, and loading their cases."""

import inspect
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from gpuvet import config, programs
from gpuvet.errors import UserError
from gpuvet.guest_runner.program import load, specs
from gpuvet.suite import disruptions, executables, folders, kernels, order, sequences, sources
from gpuvet.suite.cases import Case, NativeCase, Program, PythonCase

BUILT_IN = Path(programs.__path__[0]).resolve()


class Catalog:
    def __init__(self, settings: config.Config) -> None:
        self._config = settings
        self._loaded: dict[Path, list[Case]] = {}
        self.executables = [
            case for each in settings.executables.items() for case in executables.cases(*each, settings.path)
        ]

    def everything(self) -> list[Case]:
        """The built-in and the configured cases, at every level."""
        found = [case for path in (BUILT_IN, *self._config.programs) for case in self.at(path)]
        return ordered([*found, *self.executables])

    def known_ids(self) -> set[str]:
        """Of everything(), and of all else loaded so far. A file that fails to load is an error only if it is run."""
        for root in (BUILT_IN, *self._config.programs):
            for path, passed_over in folders.walk(root.resolve()) if root.is_dir() else [(root.resolve(), "")]:
                with suppress(UserError):
                    if not passed_over:
                        self.in_file(path)
        return {case.id for case in chain(*self._loaded.values(), self.executables)}

    def built_in_ids(self) -> set[str]:
        return {case.id for case in self.at(BUILT_IN)}

    def select(self, args: Sequence[str], level: str) -> list[Case]:
        """For callers with no use for the selection's notes."""
        from gpuvet.suite.selection import select

        return select(self, args, level).cases

    def at(self, path: Path) -> list[Case]:
        """The cases of a file or folder that the user named."""
        if not os.path.exists(path):  # noqa: PTH110
            raise UserError(f"there is no program or folder {path}")
        path = path.resolve()
        if path.is_dir():
            cases = [case for file, passed_over in folders.walk(path) if not passed_over for case in self.in_file(file)]
        else:
            is_kernels = path.suffix == ".cu" and path.with_suffix(".py").exists() and not sources.has_main(path)
            path = path.with_suffix(".py") if is_kernels else path
            cases = [case for case in self.executables if path == case.program.path.resolve()]
            cases += self.in_file(path, named=not cases)
        if not cases:
            why = f"{path} holds no program: a .py that uses @program, or a .cu with a main()"
            if (area := BUILT_IN / path.name) != path and area.is_dir():
                why += f". For the built-in area of that name, give {area}"
            raise UserError("\n".join([why, *self.not_run([str(path)])[:10]]))
        return cases

    def in_file(self, path: Path, named: bool = False) -> list[Case]:
        """A .py that the user `named` is imported even if its text shows no program."""
        if path not in self._loaded:
            if path.suffix == ".py" and (named or sources.declares_program(path)):
                self._loaded[path] = list(_python(path, self._config))
            elif path.suffix == ".cu" and sources.has_main(path):
                self._loaded[path] = [_native(path)]
            elif path.suffix.lower() == sequences.SUFFIX:
                self._loaded[path] = [sequences.regression(program_id(path), path)]
            elif kernels.is_saved(path):
                self._loaded[path] = [kernels.regression(program_id(path), path)]
        return self._loaded.get(path, [])

    def not_run(self, args: Sequence[str]) -> list[str]:
        """What is in the user's folders and files among `args`, or else the configured ones, and makes no case."""
        paths = dict.fromkeys(Path(os.path.realpath(arg)) for arg in args or self._config.programs)
        own = [path for path in paths if os.path.exists(path) and not path.is_relative_to(BUILT_IN)]  # noqa: PTH110
        entries = [entry for path in own for entry in (folders.walk(path) if path.is_dir() else [(path, "")])]
        cases = [case for path, cases in self._loaded.items() if not path.is_relative_to(BUILT_IN) for case in cases]
        return list(folders.not_run(entries, [*cases, *self.executables])) if entries else []


def ordered(cases: Iterable[Case]) -> list[Case]:
    by_id: dict[str, Case] = {}
    for case in cases:
        if (other := by_id.setdefault(case.id, case)) is not case:
            raise UserError(f"two cases have the id {case.id}, in {other.program.path} and {case.program.path}")
    return sorted(by_id.values(), key=order.place)


def program_id(path: Path) -> str:
    return "/".join(re.sub(r"[^\w+-]", "_", name, flags=re.ASCII) for name in (path.parent.name or "root", path.stem))


def _python(path: Path, file: config.Config) -> Iterator[PythonCase]:
    program, project = Program(program_id(path), path), file.path.parent.resolve()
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
        program.files += _data_files(program, spec.files)
        stem = program.id if name == "run" else f"{program.id}.{name}"
        cases = spec.cases
        if program.module.startswith(disruptions.AREA):
            cases = [{disruptions.PARAMETER: by, **params} for by in disruptions.of_config(file) for params in cases]
        for params in cases:
            values = "-".join(f"{key}={value}" for key, value in params.items())
            about = _first_paragraph(getattr(module, name))
            yield PythonCase(f"{stem}[{values}]" if values else stem, program, (name, index), spec, params, about)


def _data_files(program: Program, names: Sequence[str]) -> Iterator[Path]:
    for name in names:
        path = Path(os.path.normpath(program.path.parent / name))
        if not path.exists():
            raise UserError(f"{program.path} names {name} in files=, and there is no {path}")
        if os.path.isabs(name) or not path.is_relative_to(program.base):  # noqa: PTH117
            raise UserError(f"{program.path} names {name} in files=: give a relative path within {program.base}")
        yield from path.rglob("*") if path.is_dir() else [path]


def _first_paragraph(thing: object) -> str:
    return " ".join(inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0].split())


def _native(path: Path) -> NativeCase:
    comment = re.match(rb"// (?!SPDX)(.*)", sources.read(path))
    program = Program(program_id(path), path, about=comment[1].decode(errors="replace").strip() if comment else "")
    if path.is_relative_to(BUILT_IN):
        return NativeCase(program.id, program, config.Executable(path=path), from_source=True, needs=("nvcc",))
    # The user asked for this one, so it runs at any level, and a missing nvcc is an error, not a skip.
    entry = config.Executable(path=path, level="smoke")
    return NativeCase(program.id, program, entry, from_source=True, needs=("libcuda",))
