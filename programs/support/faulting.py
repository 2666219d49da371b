"""Provoking a device fault. The program's .cu must include faulting.cuh; oracles/errors/faults.py is the model.

A fault ends its process, so programs that have one to spare end with a fault of their own kind.
"""

from collections.abc import Callable, Iterator

from gpuvet import Gpu, poisoned
from gpuvet.oracles.errors.faults import LATER, WAITS
from gpuvet.programs.support.polling import poller


def provoke(gpu: Gpu, kind: str, seen_by: str) -> Iterator[str]:
    """The launch's code, the code with which `seen_by` ends, and whether every later call repeats that."""
    word, pinned, kernel = gpu.alloc(2), gpu.pinned(2), gpu.kernels.by_name[f"fault_{kind}"]
    stream, event, code = gpu.stream(flags=0), gpu.event(), gpu.code
    calls: dict[str, Callable[[], str]] = {
        "cuCtxSynchronize": code.cuCtxSynchronize,
        "cuStreamSynchronize": lambda: code.cuStreamSynchronize(stream),
        "cuEventSynchronize": lambda: code.cuEventSynchronize(event),
        "cuStreamQuery": lambda: code.cuStreamQuery(stream),
        "cuEventQuery": lambda: code.cuEventQuery(event),
        "cuMemcpyDtoH": lambda: code.cuMemcpyDtoH(poisoned(4), word, 4),
        "cuMemAlloc": lambda: code.cuMemAlloc(4096),
        "cuMemcpyHtoD": lambda: code.cuMemcpyHtoD(word, pinned, 4),
        "cuMemcpyDtoHAsync": lambda: code.cuMemcpyDtoHAsync(pinned, word, 4, stream),
        "cuMemsetD8": lambda: code.cuMemsetD8(word, 0, 4),
        "cuLaunchKernel": lambda: gpu.kernels.gpuvet_stall.attempt(1, 1, 0),
        "cuModuleLoadData": lambda: code.cuModuleLoadData(gpu.image.code),
    }
    gpu.sync()
    gpu.stall(stream)  # so that the event is recorded before the fault is known
    yield kernel.attempt(1, 1, word, 0, stream=stream)
    code.cuEventRecord(event, stream)
    queried = {"cuStreamQuery": stream, "cuEventQuery": event}.get(seen_by)
    yield (reported := (poller(gpu.door, seen_by, queried, may_fail=True) if queried is not None else calls[seen_by])())
    for name in (*WAITS, *LATER):
        again = calls[name]()
        yield "the_same_code" if again == reported else f"{again} from {name} after {reported}"
