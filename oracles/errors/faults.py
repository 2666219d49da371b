from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

# A trap's code depends on the architecture.
CODES = {
    "illegal_load": ["ILLEGAL_ADDRESS"],
    "illegal_atomic": ["ILLEGAL_ADDRESS"],
    "misaligned": ["MISALIGNED_ADDRESS"],
    "trap": ["LAUNCH_FAILED", "ILLEGAL_INSTRUCTION"],
    "assert": ["ASSERT"],
    "shared_range": ["ILLEGAL_ADDRESS"],
}
WAITS = (
    "cuCtxSynchronize",
    "cuStreamSynchronize",
    "cuEventSynchronize",
    "cuStreamQuery",
    "cuEventQuery",
    "cuMemcpyDtoH",
)
LATER = ("cuMemAlloc", "cuMemcpyHtoD", "cuMemcpyDtoHAsync", "cuMemsetD8", "cuLaunchKernel", "cuModuleLoadData")


def codes(kind: str) -> set[str]:
    return {f"CUDA_ERROR_{code}" for code in CODES[kind]}


def fault(data: Data, kind: str, seen_by: str) -> Iterator[Expected]:
    yield Expected("launch", codes(kind) | {"CUDA_SUCCESS"})
    yield Expected("reported", codes(kind), by=seen_by)
    for call in (*WAITS, *LATER):
        yield Expected("sticks", "the_same_code", call=call)
