from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

# Where there are two, the code depends on the architecture.
CODES = {
    "illegal_load": ["ILLEGAL_ADDRESS"],
    "illegal_atomic": ["ILLEGAL_ADDRESS"],
    "misaligned": ["MISALIGNED_ADDRESS"],
    "trap": ["LAUNCH_FAILED", "ILLEGAL_INSTRUCTION"],
    "assert": ["ASSERT"],
    "shared_range": ["ILLEGAL_ADDRESS"],
    "address_space": ["INVALID_ADDRESS_SPACE"],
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


def fault(data: Data, kind: str, seen_by: str) -> Iterator[Expected]:
    codes = {f"CUDA_ERROR_{code}" for code in CODES[kind]}
    yield Expected("launch", codes | {"CUDA_SUCCESS"})
    yield Expected("reported", codes, by=seen_by)
    for call in (*WAITS, *LATER):
        yield Expected("sticks", "the_same_code", call=call)
