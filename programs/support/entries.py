"""One launch through any of the driver's entry points."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Data
from gpuvet.guest_runner.api.status import Status
from gpuvet.guest_runner.errors import CallFailed
from gpuvet.guest_runner.kernels import Kernel
from gpuvet.oracles.launches import launch as oracle
from gpuvet.programs.support.lanes import Lane

Three = Sequence[int]
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2


def attempt(
    lane: Lane,
    entry: str,
    kernel: Kernel,
    grid: Three,
    block: Three,
    *args: Buffer | np.generic | bytes,
    shared: int = 0,
    cluster: Three = (),
    attributes: Sequence[Any] = (),
) -> Status:
    """`entry` is kernel, ex or cooperative, and after an underscore `extra` or a launch attribute."""
    call, _, variant = entry.partition("_")
    arguments, packed = kernel.arguments(*args), _packed(kernel, args)
    size = ctypes.c_size_t(packed.size)
    extra = np.array([_BUFFER_POINTER, packed.ctypes.data, _BUFFER_SIZE, ctypes.addressof(size), _END], np.uint64)
    given = (0, extra) if variant == "extra" else (arguments.address, 0)
    if call == "kernel":
        status = lane.code.cuLaunchKernel(kernel.handle, *grid, *block, shared, lane.stream, *given)
    elif call == "cooperative":
        status = lane.code.cuLaunchCooperativeKernel(kernel.handle, *grid, *block, shared, lane.stream, given[0])
    else:
        config = configuration(lane, grid, block, shared)
        if attributes := [*attributes, *_attributes(lane, variant, cluster)]:
            config.attrs, config.numAttrs = attributes, len(attributes)
        status = lane.code.cuLaunchKernelEx(config, kernel.handle, *given)
    packed[:] = 0  # the driver must have taken its own copy
    return status


def configuration(lane: Lane, grid: Three, block: Three, shared: int = 0) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes, config.hStream = shared, lane.stream
    return config


def launch(lane: Lane, entry: str, kernel: Kernel, *args: Any, **options: Any) -> None:
    if (status := attempt(lane, entry, kernel, *args, **options)) != "CUDA_SUCCESS":
        raise CallFailed(f"{status.call} returned {status}", status.call, status)


def survey(lane: Lane, entry: str, data: Data, x: Buffer) -> None:
    """The launch that oracle.surveyed() models."""
    arguments = oracle.survey_arguments(data)
    launch(lane, entry, lane.gpu.kernels.survey, oracle.GRID, oracle.BLOCK, x, *arguments, shared=oracle.SHARED)


def _packed(kernel: Kernel, args: Sequence[Buffer | np.generic | bytes]) -> Any:
    """The arguments as the kernel lays them out."""
    packed = bytearray()
    for arg, parameter in zip(args, kernel.params, strict=True):
        value = np.uint64(arg.ptr) if isinstance(arg, Buffer) else arg
        packed += bytes(-len(packed) % parameter.alignment) + (value if isinstance(value, bytes) else value.tobytes())
    return np.frombuffer(packed, np.uint8)


def _attributes(lane: Lane, variant: str, cluster: Three) -> list[Any]:
    attribute, ids = driver.CUlaunchAttribute(), driver.CUlaunchAttributeID
    if cluster:
        attribute.id, size = ids.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, attribute.value.clusterDim
        size.x, size.y, size.z = cluster
    elif variant == "cooperative":
        attribute.id, attribute.value.cooperative = ids.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
    elif variant == "priority":
        attribute.id = ids.CU_LAUNCH_ATTRIBUTE_PRIORITY
        attribute.value.priority = lane.gpu.cu.cuCtxGetStreamPriorityRange()[1]
    else:
        return []
    return [attribute]
