"""The descriptor of a 2D or 3D copy."""

from typing import Any, NamedTuple

from cuda.bindings import driver

_TYPES = {kind.name.removeprefix("CU_MEMORYTYPE_").lower(): kind for kind in driver.CUmemorytype}
_PLACES = {"host": "Host", "device": "Device", "unified": "Device", "array": "Array"}


class Side(NamedTuple):
    memory: str  # host, device, unified or array
    at: Any  # an address, or the array
    pitch: int = 0
    rows: int = 0  # from one slice to the next
    x: int = 0  # bytes
    y: int = 0
    z: int = 0
    context: Any = None  # for a copy between peers


def copy_2d(dst: Side, src: Side, width: int, height: int = 1) -> Any:
    return _described(driver.CUDA_MEMCPY2D(), dst, src, width, height, None)


def copy_3d(dst: Side, src: Side, width: int, height: int = 1, depth: int = 1) -> Any:
    """A CUDA_MEMCPY3D_PEER if the sides name their contexts."""
    made = driver.CUDA_MEMCPY3D() if dst.context is None else driver.CUDA_MEMCPY3D_PEER()
    return _described(made, dst, src, width, height, depth)


def _described(made: Any, dst: Side, src: Side, width: int, height: int, depth: int | None) -> Any:
    made.WidthInBytes, made.Height = width, height
    if depth is not None:
        made.Depth = depth
    for prefix, side in (("dst", dst), ("src", src)):
        members = {"MemoryType": _TYPES[side.memory], _PLACES[side.memory]: side.at}
        members |= {"Pitch": side.pitch, "XInBytes": side.x, "Y": side.y}
        if depth is not None:
            members |= {"Height": side.rows, "Z": side.z, "Context": side.context}
        for name, value in members.items():
            if value:
                setattr(made, prefix + name, value)
    return made
