"""The first steps of any CUDA program, one case each. A rung that fails blocks the cases that need it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.bringup import ladder as oracle


@program(oracle=oracle.init, level="smoke", after=[], context=False, covers=["cuInit"])
def init(gpu: Gpu, data: Data) -> Iterator[Any]:
    """cuInit succeeds, and there is a device with memory."""
    device = gpu.device
    yield gpu.cu.cuDeviceGetCount() > 0
    yield gpu.cu.cuDeviceTotalMem(device) > 0


@program(
    oracle=oracle.context,
    level="smoke",
    after=["init"],
    covers=["cuCtxGetCurrent", "cuCtxSetCurrent", "cuDevicePrimaryCtxRetain"],
)
def context(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The primary context can be made current and synchronised."""
    yield int(gpu.cu.cuCtxGetCurrent()) == int(gpu.context) != 0
    yield int(gpu.cu.cuCtxGetDevice()) == int(gpu.device)


@program(oracle=oracle.allocate, level="smoke", after=["init", "context"], covers=["cuMemAlloc"])
def allocate(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Two allocations do not overlap, and can be freed."""
    first, second = gpu.cu.cuMemAlloc(4096), gpu.cu.cuMemAlloc(4096)
    yield bool(first and second)
    yield abs(first - second) >= 4096
    gpu.cu.cuMemFree(first)
    gpu.cu.cuMemFree(second)


@program(oracle=oracle.copy, level="smoke", after=["init", "context", "allocate"], covers=["cuMemsetD8"])
def copy(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One page goes up and comes back, and is then filled."""
    page = gpu.upload(data.bits("x", 1024))
    yield gpu.download(page)
    gpu.cu.cuMemsetD8(page, data.key("byte") % 128, page.nbytes)
    yield gpu.download(page).view(np.uint8)


@program(oracle=oracle.load, level="smoke", after=["init", "context"])
def load(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A module loads, and each of its kernels has a handle of its own."""
    handles = [int(kernel.handle) for kernel in gpu.kernels.by_name.values()]
    yield all(handles) and len(set(handles)) == len(handles)


@program(oracle=oracle.launch, level="smoke", after=["init", "context", "allocate", "copy", "load"])
def launch(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One block of one kernel runs."""
    out = gpu.alloc(64)
    gpu.kernels.mark.grid(1, 64)(out, data.bits("key", 1)[0])
    gpu.sync()
    yield gpu.download(out)
