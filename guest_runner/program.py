"""The @program decorator, and loading the file that uses it, on host and target alike."""

import importlib
import importlib.util
import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.features import FEATURES
from gpuvet.oracles.results import Expected

LEVELS = ("smoke", "standard", "full")
RUNGS = ("init", "context", "allocate", "copy", "load", "launch")

Params = dict[str, Any]
Names = Sequence[str] | Callable[[Params], Sequence[str]]  # for every case, or by a case's parameters
Oracle = Callable[..., Iterable[Expected]]
Run = TypeVar("Run", bound=Callable[..., Iterator[Any]])


@dataclass(frozen=True)
class Spec:
    oracle: Oracle
    cases: list[Params]
    level: str
    needs: tuple[str, ...]
    after: tuple[str, ...]
    timeout: float
    context: bool
    fresh: bool
    faults: bool
    covers: tuple[str, ...]
    declared_in: str  # a module's name
    files: tuple[str, ...] = ()


def program(
    *,
    oracle: Oracle,
    cases: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]] = ({},),
    level: str = "standard",
    needs: Names = (),
    after: Sequence[str] = RUNGS,
    timeout: float | None = None,
    context: bool = True,
    fresh: bool = False,
    faults: bool = False,
    covers: Names = (),
    files: Sequence[str] = (),
) -> Callable[[Run], Run]:
    """Makes cases of `function(gpu, data, **params)`, which yields one value for each that the oracle expects.

    cases: lists of values to cross, or one mapping for each case.
    needs: features without which the cases skip, or a function that gives them from a case's parameters.
    after: the bring-up rungs whose failure blocks them.
    timeout: seconds for a case: 120, or 600 at the full level. One driver call may take 30, or a quarter if more.
    context: False to start with no context made current, and no synchronisation at the end.
    fresh: each case gets a process in which the driver has not been called, and which ends with it.
    faults: each case faults the device on purpose, so its process ends and the Xids of a faulty program are allowed.
        They skip where others use the GPU.
    covers: the driver's functions that the check proves, given as `needs` is. The selftest holds it to that.
    files: data files or folders, relative to the program's file. They go to the target; `data.file(name)` finds one.

    Stack the decorator to give some cases other settings.
    """
    if isinstance(cases, Mapping):
        cases = [dict(zip(cases, values, strict=True)) for values in itertools.product(*cases.values())]
    if not cases:
        raise ValueError("cases= is empty")
    if isinstance(files, str) or not all(isinstance(name, str) for name in files):
        raise ValueError("files= must be a list of names")
    listed = [dict(params) for params in cases]
    groups = [[params] for params in listed] if callable(needs) or callable(covers) else [listed]
    _checked("level", [level], LEVELS)
    for key, value in (item for params in cases for item in params.items()):
        if type(value) not in (int, bool, float, str) or not re.fullmatch(r"[\w.+-]+", str(value), re.ASCII):
            raise ValueError(f"{key}={value!r} cannot go in a case id: use a number, or letters, digits and _.+-")
    timeout = timeout or (600 if level == "full" else 120)  # a shared GPU can take a time slice for every call
    caller = sys._getframe(1).f_globals["__name__"]
    implied = ("device_faults",) if faults else ()
    made = []
    for group in groups:
        features = _checked("feature", needs(group[0]) if callable(needs) else needs, FEATURES) + implied
        proven = _checked("function", covers(group[0]) if callable(covers) else covers, ())
        rungs = _checked("rung", after, RUNGS)
        made.append(
            Spec(oracle, group, level, features, rungs, timeout, context, fresh, faults, proven, caller, (*files,))
        )

    def mark(function: Run) -> Run:
        vars(function).setdefault("gpuvet_specs", [])[:0] = made
        return function

    return mark


def _checked(kind: str, given: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    for name in [given] if isinstance(given, str) else given:
        if isinstance(given, str) or not (table.declared(name) if kind == "function" else name in known):
            raise ValueError(f"{name!r} must be a {kind} in a list; the {kind}s are {', '.join(known) or 'in cuda.h'}")
    return tuple(given)


def specs(module: ModuleType) -> Iterator[tuple[str, int, Spec]]:
    """(function's name, which of its decorators, spec), in the file's order."""
    last_names = {id(value): (name, value) for name, value in vars(module).items()}
    for name, value in last_names.values():
        for index, spec in enumerate(getattr(value, "gpuvet_specs", ())):
            if module.__name__ in (value.__module__, spec.declared_in):  # not another file's, merely imported
                yield name, index, spec


def load(where: str, roots: Sequence[str] = ()) -> tuple[ModuleType, list[Path]]:
    """Imports a built-in program by name, or a user's by path. Also gives the user's files that it imported."""
    if not roots:
        return importlib.import_module(where), []
    name = "gpuvet_user_" + re.sub(r"\W", "_", where)
    spec = importlib.util.spec_from_file_location(name, where)
    assert spec and spec.loader
    before, path = set(sys.modules), sys.path[:]
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path[:0] = roots
    try:
        spec.loader.exec_module(module)
    finally:
        own = {new: sys.modules[new] for new in set(sys.modules) - before - {name} if _under(new, roots)}
        sys.path[:] = path
        # Forgotten, so that another folder's `helpers` or `oracles` is not taken for this one's.
        for new in own:
            del sys.modules[new]
    files = [where, *(getattr(imported, "__file__", None) for imported in own.values())]
    return module, [Path(file) for file in files if file]


def _under(name: str, roots: Sequence[str]) -> bool:
    """Whether the module was found through one of the roots, not merely in an environment that lies below one."""
    top = sys.modules.get(name.partition(".")[0])
    places = getattr(top, "__path__", None) or [getattr(top, "__file__", None) or "/"]
    return any(str(Path(place).parent) in roots for place in places)
