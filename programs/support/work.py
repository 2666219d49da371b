"""Work in contexts other than the one that `Gpu` looks after. The program's .cu must include step.cuh."""

from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Gpu
from gpuvet.oracles.data import Array
from gpuvet.oracles.lifecycle.contexts import N
from gpuvet.programs.support.kinds import peek


def create_context(gpu: Gpu, flags: int = 0) -> Any:
    no_parameters = [None] if driver.CUDA_VERSION >= 13000 else []
    return gpu.cu.cuCtxCreate(*no_parameters, flags, gpu.device)


def enter_primary(gpu: Gpu) -> None:
    gpu.cu.cuCtxSetCurrent(gpu.cu.cuDevicePrimaryCtxRetain(gpu.device))


def put(gpu: Gpu, values: Array) -> int:
    """Memory that only the end of its context frees, unless the caller does."""
    address = gpu.cu.cuMemAlloc(values.nbytes)
    gpu.cu.cuMemcpyHtoD(address, values, values.nbytes)
    return address


def get(gpu: Gpu, address: int, n: int = N) -> Array:
    return peek(gpu, address, n, np.uint32)


def stepped(gpu: Gpu, values: Array, key: int) -> int:
    """Loads, allocates, copies and launches in the current context. Gives the result's address."""
    address = put(gpu, values)
    gpu.load().step.cover(values.size)(address, address, key, values.size)
    return address
