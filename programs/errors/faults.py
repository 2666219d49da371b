"""Each kind of device fault has its code, every way to wait reports it, and it sticks."""

from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, program
from gpuvet.oracles.errors import faults as oracle
from gpuvet.programs.errors.faulting import provoke

_ON_ANY_DEVICE = [
    {"kind": "illegal_load", "seen_by": "cuMemcpyDtoH"},
    {"kind": "illegal_atomic", "seen_by": "cuEventQuery"},
    {"kind": "shared_range", "seen_by": "cuStreamQuery"},
    {"kind": "misaligned", "seen_by": "cuCtxSynchronize"},
    {"kind": "trap", "seen_by": "cuEventSynchronize"},
]
_ON_HARDWARE = {"kind": ["address_space"], "seen_by": ["cuCtxSynchronize"]}


@program(oracle=oracle.fault, cases={"kind": ["assert"], "seen_by": ["cuEventSynchronize"]}, faults=True)
@program(oracle=oracle.fault, cases=_ON_ANY_DEVICE, faults=True, level="full")
@program(oracle=oracle.fault, cases=_ON_HARDWARE, faults=True, level="full", needs=["libcuda"])
def run(gpu: Gpu, data: Data, kind: str, seen_by: str) -> Iterator[Any]:
    """The first call that waits for a faulting kernel returns the fault's code, and so does every call after it."""
    yield from provoke(gpu, kind, seen_by)
