"""Launches that are lost, repeated, reordered or given the wrong shape."""

import ctypes
from typing import Any

from cuda.bindings import driver

from ..api.values import number
from .fault import KIB, Call, Reply, fault

# cuLaunchKernel's arguments, by position.
FUNCTION, GRID_X, GRID_Y, GRID_Z, BLOCK_X, BLOCK_Y, BLOCK_Z, SHARED, STREAM, PARAMETERS, EXTRA = range(11)


def _changed(call: Call, args: tuple[Any, ...], position: int, value: Any) -> Reply:
    return call.instead(*args[:position], value, *args[position + 1 :])


def _parameters(call: Call, args: tuple[Any, ...]) -> list[bytes]:
    """The values that a launch was given, or none if they came some other way than by an array of pointers."""
    sizes = call.ledger.parameter_sizes(args[FUNCTION])
    if not (sizes and isinstance(args[PARAMETERS], int) and args[PARAMETERS]):
        return []
    pointers = (ctypes.c_void_p * len(sizes)).from_address(args[PARAMETERS])
    return list(map(ctypes.string_at, pointers, sizes)) if all(pointers) else []


def _with_parameters(call: Call, args: tuple[Any, ...], values: list[bytes]) -> Reply:
    pointers = (ctypes.c_char_p * len(values))(*values)
    return _changed(call, args, PARAMETERS, ctypes.addressof(pointers))


def _cut_parameters(call: Call, args: tuple[Any, ...], limit: int) -> Reply | None:
    """Zeroes what lies past the limit in any one parameter."""
    if max(call.ledger.parameter_sizes(args[FUNCTION]), default=0) <= limit:
        return None
    whole = _parameters(call, args)
    cut = [value[:limit].ljust(len(value), b"\0") for value in whole]
    return _with_parameters(call, args, cut) if cut != whole else None


@fault("cuLaunchKernel", history=True)
def launch_256th_lost(call: Call, *args: Any) -> Reply | None:
    """The 256th launch of a process is lost."""
    return call.succeed() if call.n == 256 else None


@fault("cuLaunchKernel", history=True)
def launch_4096th_repeated(call: Call, *args: Any) -> Reply | None:
    """The 4,096th launch of a process is sent twice."""
    if call.n == 4096:
        call.instead(*args)
    return None


@fault("cuLaunchKernel")
def grid_x_in_16_bits(call: Call, *args: Any) -> Reply | None:
    """A grid is cut to 65,535 blocks in x."""
    return _changed(call, args, GRID_X, 65535) if 65535 < args[GRID_X] < 1 << 31 else None


@fault("cuLaunchKernel", silent=False)
def grid_loses_last_block(call: Call, *args: Any) -> Reply | None:
    """A grid's width is passed as its last index, so one of several blocks never runs."""
    return _changed(call, args, GRID_X, args[GRID_X] - 1) if 1 < args[GRID_X] < 1 << 31 else None


@fault("cuLaunchKernel")
def grid_z_ignored(call: Call, *args: Any) -> Reply | None:
    """The third dimension of a grid is not passed on."""
    return _changed(call, args, GRID_Z, 1) if 1 < args[GRID_Z] <= 65535 else None


@fault("cuLaunchKernel")
def block_loses_partial_warp(call: Call, *args: Any) -> Reply | None:
    """A block's width is rounded down to whole warps."""
    width = args[BLOCK_X]
    if width < 32 or width % 32 == 0:
        return None
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
    most = call.tamper().cuFuncGetAttribute(limit, args[FUNCTION])[1] or 0
    # A block that is too large is still refused, or that alone would give the fault away.
    return _changed(call, args, BLOCK_X, width & ~31) if width * args[BLOCK_Y] * args[BLOCK_Z] <= most else None


@fault("cuLaunchKernel", history=True)
def launch_1000th_overtaken(call: Call, *args: Any) -> Reply | None:
    """The 1,000th launch of a process is held back until after the next one."""
    if call.n == 1000 and (values := _parameters(call, args)):
        call.state["held"] = args, values
        return call.succeed()
    if held := call.state.pop("held", None):
        call.reply()
        _with_parameters(call, *held)
    return None


@fault("cuLaunchKernel", needs="libcuda", history=True)
def launch_65536th_lost(call: Call, *args: Any) -> Reply | None:
    """A 16-bit sequence number wraps to zero, and that launch is taken for none."""
    return call.succeed() if call.n == 1 << 16 else None


@fault("cuLaunchKernel", silent=False, history=True)
def first_launch_only_loads(call: Call, *args: Any) -> Reply | None:
    """With lazy loading, the first launch of each kernel loads it and does not run it."""
    if number(args[FUNCTION]) in call.state:
        return None
    call.state[number(args[FUNCTION])] = True
    return call.succeed()


@fault("cuLaunchKernel")
def parameter_cut_at_1k(call: Call, *args: Any) -> Reply | None:
    """Only the first 1,024 bytes of a parameter are sent."""
    return _cut_parameters(call, args, KIB)


@fault("cuLaunchKernel", needs="large_params")
def parameter_cut_at_4k(call: Call, *args: Any) -> Reply | None:
    """Only the first 4,096 bytes of a parameter are sent, the limit before CUDA 12.1."""
    return _cut_parameters(call, args, 4 * KIB)


@fault("cuLaunchKernel cuFuncSetAttribute")
def shared_memory_capped(call: Call, *args: Any) -> Reply | None:
    """A launch gets at most 48 KiB of dynamic shared memory, though the kernel opted in to more."""
    function = number(args[FUNCTION])
    if call.name == "cuLaunchKernel":
        opted_in = 48 * KIB < args[SHARED] <= call.state.get(function, 0)
        return _changed(call, args, SHARED, 48 * KIB) if opted_in else None
    if args[1] == driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES and not call.reply()[0]:
        call.state[function] = args[2]
    return None


@fault("cuLaunchCooperativeKernel", needs="cooperative")
def cooperative_launch_loses_block(call: Call, *args: Any) -> Reply | None:
    """A cooperative launch keeps one block back for the driver's own use."""
    return _changed(call, args, GRID_X, args[GRID_X] - 1) if args[GRID_X] > 1 else None


@fault("cuLaunchKernelEx", needs="clusters")
def cluster_size_ignored(call: Call, config: Any, function: Any, parameters: Any, extra: Any) -> Reply | None:
    """cuLaunchKernelEx is passed to cuLaunchKernel, which has no place for the size of a cluster."""
    cluster = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    if not (config and config.numAttrs and any(attribute.id == cluster for attribute in config.attrs)):
        return None
    shape = [getattr(config, f"{part}Dim{axis}") for part in ("grid", "block") for axis in "XYZ"]
    return call.fire().cuLaunchKernel(function, *shape, config.sharedMemBytes, config.hStream, parameters, extra)
