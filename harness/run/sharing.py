"""Which cases may run in one process. A new one costs as much as a hundred cases."""

from collections.abc import Iterable, Iterator

from gpuvet.result import Result
from gpuvet.suite import order
from gpuvet.suite.cases import Case, PythonCase

# The driver refused the call before it did anything, so the process is as it was.
REFUSALS = ("missing", "CUDA_ERROR_NOT_SUPPORTED", "CUDA_ERROR_NOT_INITIALIZED")


def allowed(isolate: str, first: Case, case: Case, following: Case) -> bool:
    """Whether `following` may inherit the process that `first` began, after `case`."""
    if not (isinstance(case, PythonCase) and isinstance(following, PythonCase)):
        return False
    if isolate == "case" or case.spec.faults or case.spec.fresh or following.spec.fresh:
        return False
    if isolate == "auto" and following.spec.faults and following.program.module:
        return False  # after a fault nothing is released, so what the earlier cases did to that would go unseen
    if "jit" in following.needs and "jit" not in first.needs:  # the driver learns that its cache is off as it starts
        return False
    if isolate == "run" or following.program is case.program:
        return True
    if order.area(following) in order.COUNTING and order.area(following) != order.area(case):
        return False
    return isolate == "auto" and all(map(leaves_no_trace, (case, following)))


def processes(isolate: str, cases: Iterable[Case]) -> Iterator[list[Case]]:
    """The cases of each process, if they all pass."""
    own: list[Case] = []
    for case in cases:
        if own and not allowed(isolate, own[0], own[-1], case):
            yield own
            own = []
        own.append(case)
    yield own


def leaves_no_trace(case: PythonCase) -> bool:
    """A built-in program leaves its process as it found it, unless it loads a framework."""
    return bool(case.program.module) and "pytorch" not in case.needs


def outlives(result: Result, case: PythonCase, following: PythonCase) -> bool:
    """Whether the process is fit for `following` after this failure, once it has tidied up.

    After wrong data only the same check may follow, which the fault has most likely spoiled as well.
    """
    if case is following or not case.program.module:
        return False
    if result.outcome == "wrong":
        return case.spec is following.spec
    return result.outcome == "error" and result.failed_status in REFUSALS
