"""CUDA arrays of any shape and format."""

from typing import Any

from cuda.bindings import driver

from gpuvet import Gpu, poisoned
from gpuvet.oracles.contract.arrays import Shape
from gpuvet.oracles.data import Array
from gpuvet.programs.support.boxes import Side, copy_3d
from gpuvet.programs.support.structs import filled


def array_format(name: str) -> Any:
    return getattr(driver.CUarray_format, f"CU_AD_FORMAT_{name}")


def described(shape: Shape) -> Any:
    made = driver.CUDA_ARRAY3D_DESCRIPTOR()
    made.Width, made.Height, made.Depth, made.Flags, _, made.NumChannels = shape
    made.Format = array_format(shape.format)
    return made


def new_array(gpu: Gpu, shape: Shape) -> Any:
    gpu.defer(gpu.cu.cuArrayDestroy, array := gpu.cu.cuArray3DCreate(described(shape)))
    return array


def new_mipmap(gpu: Gpu, shape: Shape, levels: int) -> Any:
    gpu.defer(gpu.cu.cuMipmappedArrayDestroy, mipmap := gpu.cu.cuMipmappedArrayCreate(described(shape), levels))
    return mipmap


def put(gpu: Gpu, array: Any, texels: Array) -> Any:
    """The texels' first three axes are depth, height and width. Gives the array."""
    gpu.cu.cuMemcpy3D(copy_3d(Side("array", array), on_host(texels), *_extent(texels)))
    return array


def get(gpu: Gpu, array: Any, like: Array) -> Array:
    texels = poisoned(like.shape, like.dtype)
    gpu.cu.cuMemcpy3D(copy_3d(on_host(texels), Side("array", array), *_extent(texels)))
    return texels


def on_host(texels: Array) -> Side:
    return Side("host", texels.ctypes.data, *_extent(texels)[:2])


def _extent(texels: Array) -> tuple[int, int, int]:
    return texels[0, 0].nbytes, texels.shape[1], texels.shape[0]


def resource(handle: Any) -> Any:
    """Of an array or a mipmapped array."""
    made, kinds = driver.CUDA_RESOURCE_DESC(), driver.CUresourcetype
    if isinstance(handle, driver.CUarray):
        return filled(made, resType=kinds.CU_RESOURCE_TYPE_ARRAY, res__array__hArray=handle)
    return filled(made, resType=kinds.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, res__mipmap__hMipmappedArray=handle)
