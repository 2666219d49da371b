"""Launches that are lost, repeated, reordered or given the wrong shape."""

from typing import Any

from .fault import Call, Reply, fault

# cuLaunchKernel's arguments, by position.
FUNCTION, GRID_X, GRID_Y, GRID_Z, BLOCK_X, BLOCK_Y, BLOCK_Z, SHARED, STREAM, PARAMETERS, EXTRA = range(11)


def _changed(call: Call, args: tuple[Any, ...], position: int, value: Any) -> Reply:
    return call.instead(*args[:position], value, *args[position + 1 :])


@fault("cuLaunchKernel")
def launch_256th_lost(call: Call, *args: Any) -> Reply | None:
    """The 256th launch of a process is lost."""
    return call.succeed() if call.n == 256 else None


@fault("cuLaunchKernel")
def launch_4096th_repeated(call: Call, *args: Any) -> Reply | None:
    """The 4,096th launch of a process is sent twice."""
    if call.n == 4096:
        call.instead(*args)
    return None


@fault("cuLaunchKernel")
def grid_x_in_16_bits(call: Call, *args: Any) -> Reply | None:
    """A grid is cut to 65,535 blocks in x."""
    return _changed(call, args, GRID_X, 65535) if 65535 < args[GRID_X] < 1 << 31 else None


@fault("cuLaunchKernel")
def grid_z_ignored(call: Call, *args: Any) -> Reply | None:
    """The third dimension of a grid is not passed on."""
    return _changed(call, args, GRID_Z, 1) if 1 < args[GRID_Z] <= 65535 else None


@fault("cuLaunchKernel")
def block_loses_partial_warp(call: Call, *args: Any) -> Reply | None:
    """A block's width is rounded down to whole warps."""
    width = args[BLOCK_X]
    return _changed(call, args, BLOCK_X, width & ~31) if 32 < width < 1024 and width % 32 else None
