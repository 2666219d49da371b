"""The arrays, texture objects and tensor maps through which kernels reach memory."""

import ctypes
from typing import Any

from cuda.bindings import driver

from gpuvet import Buffer, Gpu
from gpuvet.oracles.contract.arrays import Shape
from gpuvet.oracles.data import Array
from gpuvet.programs.support import arrays
from gpuvet.programs.support.boxes import Side, copy_3d

FLOAT = driver.CUarray_format.CU_AD_FORMAT_FLOAT
_KINDS = driver.CUresourcetype


def linear_resource(words: Buffer) -> Any:
    resource = driver.CUDA_RESOURCE_DESC()
    resource.resType, linear = _KINDS.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
    linear.devPtr, linear.sizeInBytes, linear.numChannels = words.ptr, words.nbytes, 1
    linear.format = driver.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT32
    return resource


def pitched_resource(gpu: Gpu, texels: Array) -> Any:
    height, width = texels.shape[-2:]
    address, pitch = gpu.cu.cuMemAllocPitch(4 * width, height, 4)
    gpu.defer(gpu.cu.cuMemFree, address)
    gpu.cu.cuMemcpy3D(copy_3d(Side("device", address, pitch, height), arrays.on_host(texels), 4 * width, height))
    resource = driver.CUDA_RESOURCE_DESC()
    resource.resType, plane = _KINDS.CU_RESOURCE_TYPE_PITCH2D, resource.res.pitch2D
    plane.devPtr, plane.format, plane.numChannels = address, FLOAT, 1
    plane.width, plane.height, plane.pitchInBytes = width, height, pitch
    return resource


def array_resource(gpu: Gpu, texels: Array, flags: int = 0) -> Any:
    """A CUDA array of floats, from texels of shape (depth, height, width). A depth of one makes it 2D."""
    depth, height, width = texels.shape
    array = arrays.new_array(gpu, Shape(width, height, 0 if depth == 1 else depth, flags, "FLOAT"))
    return arrays.resource(arrays.put(gpu, array, texels))


def texture(gpu: Gpu, resource: Any, edge: str = "clamp", blend: bool = False, flags: int = 0, border: int = 0) -> int:
    """A texture object, which the caller destroys."""
    sampling = driver.CUDA_TEXTURE_DESC()
    sampling.addressMode = [getattr(driver.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{edge.upper()}")] * 3
    sampling.filterMode = getattr(driver.CUfilter_mode, f"CU_TR_FILTER_MODE_{'LINEAR' if blend else 'POINT'}")
    sampling.flags, sampling.borderColor = flags, [float(border)] * 4
    return int(gpu.cu.cuTexObjectCreate(resource, sampling, None))


def tensor_map(gpu: Gpu, matrix: Buffer, width: int, tile: tuple[int, int]) -> Any:
    """A map of tiles over the first `width` words of each row."""
    height, pitch = matrix.shape
    return gpu.cu.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT32,
        2,
        matrix.ptr,
        [driver.cuuint64_t(width), driver.cuuint64_t(height)],
        [driver.cuuint64_t(4 * pitch)],
        [driver.cuuint32_t(length) for length in reversed(tile)],
        [driver.cuuint32_t(1), driver.cuuint32_t(1)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


def by_value(tensor_map: Any) -> bytes:
    return ctypes.string_at(tensor_map.getPtr(), 128)
