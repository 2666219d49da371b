"""The order of cases. What most drivers get wrong, and most cases rely on, comes first."""

from gpuvet.suite.cases import Case, PythonCase

_AREAS = (
    "bringup p2 copies memory launches execution apps errors ordering fuzz modules graphs contract nvml lifecycle "
    "runtime compiler defects"
)
_PLACES = {name: place for place, name in enumerate(_AREAS.split())}
# These check each of a process's first thousands of calls, for a fault that strikes once. So they begin a process.
COUNTING = ("copies", "launches", "ordering", "graphs")


def area(case: Case) -> str:
    return case.id.partition("/")[0]


def place(case: Case) -> tuple[int, bool]:
    """An area ends with the cases that need a process of their own, so that they do not cut a shared one in two."""
    if not (isinstance(case, PythonCase) and case.program.module):
        return _PLACES.get(area(case), len(_PLACES)), False
    # The smoke level's fault stays among its cases, so that it shows the device to work afterwards.
    last = (case.spec.faults or case.spec.fresh) and case.level != "smoke" and area(case) in _PLACES
    return _PLACES.get(area(case), len(_PLACES)), last
