"""The model of copies and fills: which bytes one reads and writes."""

import re
from typing import Any, NamedTuple

import numpy as np

from gpuvet.guest_runner.api.values import number
from gpuvet.oracles.data import Array

_LINEAR = re.compile(r"cuMemcpy(HtoD|DtoH|DtoD|Peer)?(Async)?")
_PITCHED = re.compile(r"cuMemcpy[23]D(Unaligned|Peer)?(Async)?")
_FILL = re.compile(r"cuMemsetD(?:2D)?(8|16|32)(Async)?")
_HOST, _ARRAY = 1, 3  # of CUmemorytype


class Box(NamedTuple):
    base: int  # the address that the call was given
    start: int
    width: int
    height: int = 1
    depth: int = 1
    pitch: int = 0
    rows: int = 0  # in a slice

    @property
    def end(self) -> int:
        return self.start + ((self.depth - 1) * self.rows + self.height - 1) * self.pitch + self.width

    def starts(self) -> Array:
        return (
            self.start + np.add.outer(np.arange(self.depth) * self.rows, np.arange(self.height)) * self.pitch
        ).ravel()


class Move(NamedTuple):
    target: Box | None  # None for an array, whose layout is the driver's secret
    source: Box | None
    value: bytes = b""  # of a fill


def move(name: str, given: dict[str, Any]) -> Move | None:
    args = list(given.values())
    if _LINEAR.fullmatch(name):
        to, start = number(args[0]), number(args[2 if "Peer" in name else 1])
        return Move(Box(to, to, size := int(given["ByteCount"])), Box(start, start, size))
    if _PITCHED.fullmatch(name) and hasattr(args[0], "getPtr"):
        return Move(_side(args[0], "dst"), _side(args[0], "src"))
    if found := _FILL.fullmatch(name):
        to, unit = number(args[0]), int(found[1]) // 8
        pitch, value, count, height = map(int, args[1:5] if "2D" in name else (0, *args[1:3], 1))
        return Move(Box(to, to, count * unit, height, 1, pitch), None, value.to_bytes(8, "little")[:unit])
    if re.match("cuMemcpy(.toA|Ato)", name):
        to, start = (number(given.get(f"{side}Host") or given.get(f"{side}Device")) for side in ("dst", "src"))
        size = int(given["ByteCount"])
        return Move(Box(to, to, size) if to else None, Box(start, start, size) if start else None)
    return None


def _side(copy: Any, side: str) -> Box | None:
    def member(name: str) -> int:
        return number(getattr(copy, side + name, 0))

    if member("MemoryType") == _ARRAY:
        return None
    base, pitch, rows = member("Host" if member("MemoryType") == _HOST else "Device"), member("Pitch"), member("Height")
    start = base + (member("Z") * rows + member("Y")) * pitch + member("XInBytes")
    return Box(base, start, copy.WidthInBytes, copy.Height, getattr(copy, "Depth", 1), pitch, rows)
