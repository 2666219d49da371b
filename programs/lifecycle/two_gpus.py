"""Copies between two GPUs, and one GPU's kernels on the other's memory."""

from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, Skip, program
from gpuvet.oracles.lifecycle import two_gpus as oracle
from gpuvet.oracles.lifecycle.contexts import N
from gpuvet.programs.support.work import get, put


def _other(gpu: Gpu, data: Data) -> tuple[Any, Any, int]:
    """The other device, its context, and the input in its memory. It runs no kernel, so it may be of any kind."""
    device = gpu.cu.cuDeviceGet(0 if int(gpu.device) else 1)
    context = gpu.cu.cuDevicePrimaryCtxRetain(device)
    gpu.defer(gpu.cu.cuDevicePrimaryCtxRelease, device)
    gpu.cu.cuCtxPushCurrent(context)
    address = put(gpu, data.bits("x", N))
    gpu.defer(gpu.cu.cuMemFree, address)
    gpu.sync()
    gpu.cu.cuCtxPopCurrent()
    return device, context, address


def _get_there(gpu: Gpu, context: Any, address: int) -> Any:
    gpu.sync()
    gpu.cu.cuCtxPushCurrent(context)
    values = get(gpu, address)
    gpu.cu.cuCtxPopCurrent()
    return values


@program(
    oracle=oracle.copied,
    cases={"by": ["cuMemcpyPeer", "cuMemcpyPeerAsync", "cuMemcpyAsync"]},
    needs=["two_gpus", "unified_addressing"],
)
def copied(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """Data comes from the other GPU, is stepped and goes back, twice, all queued behind a stall."""
    _, context, theirs = _other(gpu, data)
    ours, stream = gpu.alloc(N), 0 if by == "cuMemcpyPeer" else gpu.stream()

    def copy(to: tuple[Any, Any], source: tuple[Any, Any]) -> None:
        ends = (to[0], source[0]) if by == "cuMemcpyAsync" else (*to, *source)
        getattr(gpu.cu, by)(*ends, ours.nbytes, *([] if by == "cuMemcpyPeer" else [stream]))

    gpu.sync()
    gpu.stall(stream)
    for key in (1, 2):
        copy((ours, gpu.context), (theirs, context))
        gpu.kernels.step.cover(N, stream=stream)(ours, ours, key, N)
        copy((theirs, context), (ours, gpu.context))
    yield _get_there(gpu, context, theirs)


@program(oracle=oracle.accessed, needs=["two_gpus", "unified_addressing"])
def accessed(gpu: Gpu, data: Data) -> Iterator[Any]:
    """With peer access on, a kernel reads and writes the other GPU's memory; it is turned on and off only once."""
    device, context, theirs = _other(gpu, data)
    if not gpu.cu.cuDeviceCanAccessPeer(gpu.device, device):
        raise Skip("cuDeviceCanAccessPeer says that the two GPUs cannot reach each other's memory")
    gpu.cu.cuCtxEnablePeerAccess(context, 0)
    yield gpu.code.cuCtxEnablePeerAccess(context, 0)
    gpu.kernels.step.cover(N)(theirs, theirs, 1, N)
    yield _get_there(gpu, context, theirs)
    gpu.cu.cuCtxDisablePeerAccess(context)
    yield gpu.code.cuCtxDisablePeerAccess(context)
