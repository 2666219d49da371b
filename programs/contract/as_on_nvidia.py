"""What cuda.h does not promise, but NVIDIA's driver does and applications rely on."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, Skip, poisoned, program
from gpuvet.oracles.contract import as_on_nvidia as oracle
from gpuvet.oracles.contract.as_on_nvidia import N
from gpuvet.programs.support.boxes import Side, copy_2d, copy_3d
from gpuvet.programs.support.kinds import pointer_attribute
from gpuvet.programs.support.lanes import Lane, delay

_NEEDS = ["unified_addressing", "libcuda"]
_EMPTY: dict[str, Callable[[Gpu], str]] = {
    "cuMemAllocHost": lambda gpu: gpu.code.cuMemFreeHost(gpu.cu.cuMemAllocHost(0)),
    "cuMemHostAlloc": lambda gpu: gpu.code.cuMemFreeHost(gpu.cu.cuMemHostAlloc(0, 0)),
    "cuPointerGetAttributes": lambda gpu: gpu.code.cuPointerGetAttributes(1, [pointer_attribute("MEMORY_TYPE")], 0),
    "cuMemcpyHtoD": lambda gpu: gpu.code.cuMemcpyHtoD(0, 0, 0),
    "cuMemcpyDtoH": lambda gpu: gpu.code.cuMemcpyDtoH(0, 0, 0),
    "cuMemcpyDtoDAsync": lambda gpu: gpu.code.cuMemcpyDtoDAsync(0, 0, 0, 0),
    "cuMemcpyAsync": lambda gpu: gpu.code.cuMemcpyAsync(0, 0, 0, 0),
    "cuMemsetD8Async": lambda gpu: gpu.code.cuMemsetD8Async(0, 0, 0, 0),
}
_BOXES = ("cuMemcpy2D", "cuMemcpy2DUnaligned", "cuMemcpy2DAsync", "cuMemcpy3D", "cuMemcpy3DAsync")


def _copy_row(gpu: Gpu, call: str, to: Side, source: Side, stream: Any = 0) -> None:
    described = (copy_2d if "2D" in call else copy_3d)(to, source, 4 * N)
    getattr(gpu.cu, call)(described, *[stream] * call.endswith("Async"))


def _pageable_is_out_of_reach(gpu: Gpu) -> None:
    if gpu.attribute("PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES"):
        raise Skip("this GPU uses the host's page tables")


@program(oracle=oracle.accepted, cases={"call": _EMPTY}, needs=_NEEDS)
def empty(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """No bytes and a null address are accepted, which is what an empty tensor has."""
    yield _EMPTY[call](gpu)
    yield gpu.download(gpu.upload(data.bits("x", N)))


@program(oracle=oracle.copied, cases={"call": _BOXES}, needs=_NEEDS)
def no_pitch(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """A copy of one row may leave its pitches at zero."""
    source, to = gpu.upload(data.bits("x", N)), gpu.alloc(N)
    _copy_row(gpu, call, Side("device", to.ptr), Side("device", source.ptr))
    yield gpu.download(to)


@program(oracle=oracle.stepped, cases={"call": ["cuMemcpyDtoHAsync", "cuMemcpyAsync", "cuMemcpy2DAsync"]}, needs=_NEEDS)
def pageable_download(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """An asynchronous download to pageable memory has arrived when its call returns."""
    _pageable_is_out_of_reach(gpu)
    x, lane, host = gpu.upload(data.bits("x", N)), Lane(gpu), poisoned(N, np.uint32)
    gpu.defer(id, host)  # a late download must not land in freed memory
    gpu.sync()
    lane.late_step(x, 1)
    if "2D" in call:
        _copy_row(gpu, call, Side("host", host.ctypes.data, 4 * N), Side("device", x.ptr, 4 * N), lane.stream)
    else:
        getattr(gpu.cu, call)(host.ctypes.data, x.ptr, x.nbytes, lane.stream)
    yield host.copy()


@program(oracle=oracle.pageable_fill, needs=_NEEDS)
def pageable_fill(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A fill of ordinary host memory is refused, and leaves it as it was."""
    _pageable_is_out_of_reach(gpu)
    host = data.bits("x", N).copy()
    yield gpu.code.cuMemsetD8(host.ctypes.data, 1, host.nbytes)
    gpu.sync()
    yield host


@program(oracle=oracle.stepped, needs=_NEEDS)
def early_unload(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel runs to its end though its module is unloaded meanwhile, as a garbage collector may do."""
    x, module, stream = gpu.upload(data.bits("x", N)), gpu.load(), gpu.stream()
    gpu.sync()
    module.slow_step.cover(N, stream=stream)(x, 1, N, delay(gpu, 10))
    gpu.cu.cuModuleUnload(module.handle)
    gpu.cu.cuStreamSynchronize(stream)
    yield gpu.download(x)
