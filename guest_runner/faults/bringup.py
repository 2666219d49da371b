"""A device that describes itself wrongly, or cannot start."""

from typing import Any

from cuda.bindings import driver

from .fault import GIB, KIB, Call, Reply, fault


@fault("cuDeviceTotalMem", memory=4 * GIB)
def total_memory_in_32_bits(call: Call, device: Any) -> Reply | None:
    """cuDeviceTotalMem is served by its first version, which stops at 4 GiB."""
    code, total = call.reply()
    return call.succeed((1 << 32) - 1) if not code and total >= 1 << 32 else None


@fault("cuDeviceGetAttribute")
def shared_limit_overstated(call: Call, attribute: Any, device: Any) -> Reply | None:
    """The most shared memory for a block is given with the 1 KiB that the system keeps."""
    if attribute != driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return None
    code, limit = call.reply()
    return None if code else call.succeed(limit + KIB)


@fault("cuCtxGetCurrent", silent=False)
def current_context_forgotten(call: Call) -> Reply | None:
    """cuCtxGetCurrent is a stub that says there is none."""
    code, context = call.reply()
    return call.succeed(driver.CUcontext(0)) if not code and int(context) else None
