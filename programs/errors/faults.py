"""Each kind of device fault has its code, every way to wait reports it, and it sticks."""

from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, program
from gpuvet.oracles.errors import faults as oracle
from gpuvet.programs.support.faulting import provoke

_FAULTS = [
    {"kind": "illegal_load", "seen_by": "cuMemcpyDtoH"},
    {"kind": "illegal_atomic", "seen_by": "cuEventQuery"},
    {"kind": "shared_range", "seen_by": "cuStreamQuery"},
    {"kind": "misaligned", "seen_by": "cuCtxSynchronize"},
    {"kind": "trap", "seen_by": "cuEventSynchronize"},
    {"kind": "assert", "seen_by": "cuStreamSynchronize"},
]


# At the standard level errors/bad_calls, lifecycle/contexts and modules/entry_points each end with one kind.
@program(oracle=oracle.fault, cases=_FAULTS, faults=True, level="full")
def run(gpu: Gpu, data: Data, kind: str, seen_by: str) -> Iterator[Any]:
    """The first call that waits for a faulting kernel returns the fault's code, and so does every call after it."""
    yield from provoke(gpu, kind, seen_by)
