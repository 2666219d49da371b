"""The descriptor of a 2D or 3D copy."""

from typing import Any, NamedTuple

from cuda.bindings import driver

_TYPES = {kind.name.removeprefix("CU_MEMORYTYPE_").lower(): kind for kind in driver.CUmemorytype}
_PLACES = {"host": "Host", "device": "Device", "unified": "Device", "array": "Array"}
_MEMBERS = {
    (prefix, memory): [
        prefix + name for name in ("MemoryType", place, "Pitch", "XInBytes", "Y", "Height", "Z", "Context")
    ]
    for prefix in ("dst", "src")
    for memory, place in _PLACES.items()
}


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
        values = _TYPES[side.memory], side.at, side.pitch, side.x, side.y
        deep = () if depth is None else (side.rows, side.z, side.context)
        for name, value in zip(_MEMBERS[prefix, side.memory], values + deep, strict=False):
            if value:
                setattr(made, name, value)
    return made
