"""What a failed rung of the ladder keeps other cases from using."""

from collections.abc import Iterable
from fnmatch import filter as matching
from typing import NamedTuple

from gpuvet.guest_runner.api import table
from gpuvet.result import DRIVER_FAULTS, Result

ABSENT = ("missing", "CUDA_ERROR_NOT_SUPPORTED")  # as a failed call's status
# The functions that a failure puts in doubt. Without `init` and `context`, nothing can run.
_SUBJECTS = {
    "allocate": "cuMemAlloc",
    "copy": "cuMemcpyHtoD cuMemcpyDtoH cuMemsetD8",
    "load": "cuModuleLoad* cuLibraryLoad*",
    "launch": "cuLaunch*Kernel* cuGraphAddKernelNode",
}


class Failure(NamedTuple):
    why: str
    barred: list[str]  # functions. With none, it stops each case before it starts


class Rungs:
    def __init__(self) -> None:
        self.failed: dict[str, Failure] = {}

    def note(self, result: Result) -> None:
        rung = result.key.case.rpartition(".")[2]
        if result.outcome in DRIVER_FAULTS:
            patterns = [result.failed_function] if result.failed_status in ABSENT else _SUBJECTS.get(rung, "").split()
            barred = [name for pattern in patterns for name in matching(table.FUNCTIONS, pattern)]
            self.failed[rung] = Failure(f"{result.key.case} ended as {result.outcome}: {result.summary}", barred)
        elif result.outcome == "pass":
            self.failed.pop(rung, None)

    def among(self, after: Iterable[str]) -> list[Failure]:
        return [self.failed[rung] for rung in after if rung in self.failed]
