"""Tensor maps: a load follows every argument that the map was encoded with."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Data, Gpu, Wrong, program
from gpuvet.oracles.contract import tensor_maps as oracle
from gpuvet.oracles.contract.tensor_maps import LOADS, Load
from gpuvet.programs.support.descriptors import by_value

_CALLS = {"tiled": "cuTensorMapEncodeTiled", "im2col": "cuTensorMapEncodeIm2col"}


def _arguments(load: Load, tensor: Buffer, promotion: int = 0) -> list[Any]:
    rank, strides = len(load.sizes), np.cumprod([tensor.dtype.itemsize, *tensor.shape[::-1]])[1:-1].tolist()
    box: list[Any] = [list(map(driver.cuuint32_t, load.box))]
    if load.corners:
        box = [*([corner] * (rank - 2) for corner in load.corners), *load.box]
    return [
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{load.type}"),
        rank,
        tensor.ptr,
        list(map(driver.cuuint64_t, load.sizes)),
        list(map(driver.cuuint64_t, strides or [0])),
        *box,
        list(map(driver.cuuint32_t, load.steps[:rank])),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{load.swizzle}B' if load.swizzle else 'NONE'}"),
        driver.CUtensorMapL2promotion(promotion),
        driver.CUtensorMapFloatOOBfill(int(load.nan)),
    ]


@program(oracle=oracle.loads, cases={"form": LOADS}, needs=["bulk_tensor"], covers=lambda case: [_CALLS[case["form"]]])
def loads(gpu: Gpu, data: Data, form: str) -> Iterator[Any]:
    """Boxes of each rank and type arrive with their steps and swizzle, and with zeros or NaNs beyond the edges."""
    for index, load in enumerate(LOADS[form]):
        tensor, out = gpu.upload(load.tensor(data)), gpu.alloc(oracle.ROOM, np.uint8)
        encoded = by_value(getattr(gpu.cu, _CALLS[form])(*_arguments(load, tensor, promotion=index % 4)))
        if not any(encoded):  # a load through it would fault the device
            raise Wrong(f"{_CALLS[form]} returned success and a map of zeros")
        place = struct.pack("5i2H", *(*load.at, 0, 0, 0, 0)[:5], *load.offsets)
        rank, nbytes = len(load.sizes) * (-1 if load.corners else 1), len(load.elements()) * tensor.dtype.itemsize
        gpu.kernels.load_box.grid(1, 128)(encoded, rank, place, nbytes, out)
        landed = gpu.download(out)
        if load.nan:
            np.nan_to_num(landed[:nbytes].view(tensor.dtype), copy=False, nan=-1)
        yield landed


@program(oracle=oracle.refusals, needs=["bulk_tensor"])
def refusals(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A map that breaks one of the documented limits is refused."""
    for change in oracle.ILLEGAL:
        load = LOADS["tiled"][0]._replace(**change)
        yield gpu.code.cuTensorMapEncodeTiled(*_arguments(load, gpu.alloc(load.tensor(data).shape, np.uint8)))
