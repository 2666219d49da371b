"""What gpuvet adds to a driver call, in microseconds. It is a program, so any release can run it:

gpuvet run --target local benchmarks/calls.py -s
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Expected, Gpu, program

_ROUNDS, _CALLS = 41, 200


def oracle(data: Data) -> Iterator[Expected]:
    yield Expected("synchronised", "CUDA_SUCCESS")


def _microseconds(gpu: Gpu, call: Callable[..., object], args: tuple[Any, ...]) -> float:
    gpu.sync()
    start = time.perf_counter()
    for _ in range(_CALLS):
        call(*args)
    return (time.perf_counter() - start) * 1e6 / _CALLS


@program(oracle=oracle)
def run(gpu: Gpu, data: Data) -> Iterator[Any]:
    x, stream, event, kernel = gpu.alloc(1024), gpu.stream(), gpu.event(), gpu.kernels.add
    arguments, box = kernel.arguments(x, x, 1, 1024), driver.CUDA_MEMCPY2D()
    box.srcMemoryType = box.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
    box.srcDevice, box.dstDevice, box.srcPitch, box.dstPitch = x.ptr, x.ptr + 2048, 64, 64
    box.WidthInBytes, box.Height = 32, 4
    calls = {
        "cuCtxSynchronize": (),
        "cuCtxGetCurrent": (),
        "cuDeviceGetAttribute": (driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_WARP_SIZE, gpu.device),
        "cuEventRecord": (event, stream),
        "cuMemsetD32Async": (x.ptr, 7, 1024, stream),
        "cuMemcpy2DAsync": (box, stream),
        "cuLaunchKernel": (kernel.handle, 4, 1, 1, 256, 1, 1, 0, stream, arguments.address, 0),
    }
    for name, args in calls.items():
        ours, bare = getattr(gpu.cu, name), getattr(driver, name)
        gpu.metric(
            name, [_microseconds(gpu, ours, args) - _microseconds(gpu, bare, args) for _ in range(_ROUNDS)], "us"
        )
    yield gpu.code.cuCtxSynchronize()
