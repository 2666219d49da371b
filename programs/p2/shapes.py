"""1D, 2D and 3D launches with ragged edges. Each thread proves its coordinates, and that it ran once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import shapes as oracle

SHAPES = [
    ("1", "1"),
    ("1000", "33"),
    ("5000", "1024"),
    ("70001", "1"),
    ("129x67", "16x16"),
    ("3x2100", "1x1024"),
    ("2x65535", "2x1"),
    ("37x21x11", "8x4x2"),
    ("10x9x200", "3x5x64"),
    ("1x2x4099", "1x1x1"),
]


@program(oracle=oracle.run, cases=[{"extent": extent, "block": block} for extent, block in SHAPES], level="smoke")
def run(gpu: Gpu, data: Data, extent: str, block: str) -> Iterator[Any]:
    size = oracle.dims(extent)
    seen, dimensions = gpu.alloc((*size[::-1], 6)), gpu.alloc(6)
    runs, outside = gpu.upload(np.zeros(size[::-1], np.uint32)), gpu.upload(np.zeros(1, np.uint32))
    launch = gpu.kernels.locate.grid(oracle.grid_for(extent, block), oracle.dims(block))
    launch(seen, runs, dimensions, outside, *size, data.bits("key", 1)[0])
    yield gpu.download(seen)
    yield gpu.download(runs)
    yield gpu.download(dimensions)
    yield gpu.download(outside)[0]
