"""The model of programs/include/step.cuh."""

import numpy as np

from gpuvet.oracles.data import Array


def step(x: Array, *keys: int) -> Array:
    """uint32 values after one step for each key, in order."""
    for key in keys:
        x = (x ^ (x >> np.uint32(15)) ^ np.uint32(key)) * np.uint32(0x2C1B3C6D) + np.uint32(1)
    return x
