"""From the paths and ids on a command line to cases. Whatever they ask for is chosen, or a note says why not."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuvet.errors import UserError
from gpuvet.guest_runner.program import LEVELS
from gpuvet.suite.cases import Case
from gpuvet.suite.catalog import BUILT_IN, Catalog, ordered

Index = dict[str, list[Case]]
# They disturb a machine, or check a provider's promises, which are not CUDA's.
_ONLY_WHEN_NAMED = (BUILT_IN / "disruption", BUILT_IN / "tenants")


@dataclass
class Selection:
    cases: list[Case]
    above_level: int  # how many more were asked for
    notes: list[str]


def select(catalog: Catalog, args: Sequence[str], level: str) -> Selection:
    """Each argument is a path, the id of an area, program or case, or PATH::ID."""
    if not args:
        everything = _unasked(catalog.everything(), BUILT_IN)
        cases = _up_to(level, everything)
        return Selection(cases, len(everything) - len(cases), catalog.not_run(args))
    finder = _Finder(catalog, [arg for arg in args if os.path.lexists(arg)])
    asked = finder.resolve(args)
    chosen: list[Case] = []
    notes = []
    for arg, found in asked.items():
        within = _up_to(level, found)
        name = _plain_id(arg.rpartition("::")[2])
        # An area keeps to the level, unless it has cases at the full level alone.
        is_area = any(name == case.id.partition("/")[0] and case.level != "full" for case in found)
        if not within and not (os.path.isdir(arg) or is_area):  # noqa: PTH112
            # Named, so it runs. Its lowest level is enough: the full one may starve other tenants.
            within = _up_to(min((case.level for case in found), key=LEVELS.index), found)
        chosen += [*within, *(case for case in found if case.id == name != case.program.id)]
    cases = ordered(chosen)
    wanted = {case: None for found in asked.values() for case in found}
    running = {case.program for case in cases}
    if absent := list(dict.fromkeys(case.program.id for case in wanted if case.program not in running)):
        notes.append(f"not run, with no case at the {level} level: {', '.join(absent)}")
    return Selection(cases, len(wanted) - len(cases), [*finder.notes, *notes, *catalog.not_run(args)])


def _up_to(level: str, cases: Iterable[Case]) -> list[Case]:
    return [case for case in cases if LEVELS.index(case.level) <= LEVELS.index(level)]


def _unasked(cases: list[Case], folder: Path) -> list[Case]:
    """Without the areas that run only when named, if they merely lie in the folder."""
    unnamed = [area for area in _ONLY_WHEN_NAMED if folder in area.parents]
    return [case for case in cases if case.program.path.parent not in unnamed]


def _plain_id(word: str) -> str:
    """Without what pytest may print around an id: folders before it, and a round and a target after."""
    return re.sub(r"^(\.\./)+|(#\d+)?(@.*)?$|/$", "", word)


def _index(cases: Iterable[Case]) -> Index:
    """By the whole id, and by what comes before each `/`, `.` or `[` in it. The area may be left out."""
    index: Index = {}
    for case in cases:
        spellings = case.id, case.id.partition("/")[2]
        for name in {whole[: end.start()] for whole in spellings for end in re.finditer(r"[/.\[]|$", whole)}:
            index.setdefault(name, []).append(case)
    return index


class _Finder:
    def __init__(self, catalog: Catalog, paths: Sequence[str]) -> None:
        self._catalog = catalog
        self._by_path = {path: _unasked(catalog.at(Path(path)), Path(path).resolve()) for path in paths}
        self._in_paths = _index(case for cases in self._by_path.values() for case in cases)
        self._indexes: dict[tuple[Path, object], Index] = {}
        self.notes = [
            f"{name} is taken as your folder, not as the built-in area; name that as {BUILT_IN / name}"
            for name in map(os.path.relpath, paths)
            if name.isidentifier() and (BUILT_IN / name).is_dir() and Path(name).resolve() != BUILT_IN / name
        ]

    def resolve(self, args: Sequence[str]) -> dict[str, list[Case]]:
        """The cases of each argument. An id that only the paths hold narrows them, as in a reproduce line."""
        by_id: dict[str, list[Case]] = {}
        narrowing: set[Case] = set()
        for arg in (arg for arg in args if arg not in self._by_path):
            if "::" in arg:
                by_id[arg] = self._within(*arg.split("::", 1))
                continue
            name = _plain_id(arg)
            inside = self._in_paths.get(name, [])
            # With no area in it, the name may also mean something else, such as a built-in area.
            elsewhere = [] if inside and "/" in name else self._find(name, required=not inside)
            ids = {case.id for case in inside}
            by_id[arg] = [*inside, *(case for case in elsewhere if case.id not in ids)]
            if by_id[arg] == inside:
                narrowing.update(inside)
        whole = {path: cases for path, cases in self._by_path.items() if narrowing.isdisjoint(cases)}
        for path, cases in self._by_path.items():
            if path not in whole and (left := len(set(cases) - narrowing)):
                self.notes.append(f"not run: {left} of the {len(cases)} cases in {path}, which the ids given narrow")
        return whole | by_id

    def _within(self, where: str, word: str) -> list[Case]:
        if os.path.lexists(where):
            index = self._index_of(Path(where), self._catalog.at)
        else:
            index = _index(self._find(_plain_id(where), required=True))
        if not (found := index.get(_plain_id(word))):
            raise UserError(f"{where} holds no {word}; `gpuvet list --cases {where}` shows its ids")
        return found

    def _find(self, name: str, required: bool) -> list[Case]:
        area, _, rest = name.partition("/")
        stem = re.split(r"[.\[]", rest)[0]
        # Only the file that the id points to, if there is one: the others need not even load.
        for folder in (BUILT_IN / area, Path(area), Path("..", area)):
            for path in (folder / f"{stem}.py", folder / f"{stem}.cu"):
                exists = stem and os.path.isfile(path)  # noqa: PTH113
                if exists and (found := self._index_of(path, self._catalog.in_file).get(name)):
                    return found
        if name in self._everything or not required:
            return self._everything.get(name, [])
        ids = {each for case in self._catalog.everything() for each in (case.id, case.program.id)}
        close = difflib.get_close_matches(name, ids, 1)
        hint = f"did you mean {close[0]}?" if close else "`gpuvet list` shows the ids"
        raise UserError(f"{name} is no file, folder, program or case; {hint}")

    def _index_of(self, path: Path, load: Callable[[Path], list[Case]]) -> Index:
        if (path, load) not in self._indexes:
            self._indexes[path, load] = _index(load(path.resolve()))
        return self._indexes[path, load]

    @cached_property
    def _everything(self) -> Index:
        return _index(self._catalog.everything())
