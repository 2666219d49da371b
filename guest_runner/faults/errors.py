"""Errors that are swallowed, forgotten or given the wrong code."""

from typing import Any

from .fault import Call, Reply, fault

_WAITS = "cuCtxSynchronize cuStreamSynchronize cuEventSynchronize"


@fault(_WAITS)
def device_fault_reported_once(call: Call, *args: Any) -> Reply | None:
    """An illegal address is reported by one synchronise, and the next succeeds."""
    if not call.returned("ILLEGAL_ADDRESS"):
        return None
    if "reported" in call.state:
        return call.succeed()
    call.state["reported"] = True
    return None


@fault(_WAITS, silent=False)
def misaligned_called_illegal(call: Call, *args: Any) -> Reply | None:
    """A misaligned address is reported as an illegal one."""
    return call.refuse("ILLEGAL_ADDRESS") if call.returned("MISALIGNED_ADDRESS") else None


@fault(_WAITS)
def device_assert_swallowed(call: Call, *args: Any) -> Reply | None:
    """A kernel's failed assertion is not reported."""
    return call.succeed() if call.returned("ASSERT") else None


@fault("cuLaunchKernel")
def bad_launch_accepted(call: Call, *args: Any) -> Reply | None:
    """Launches are sent without waiting for an answer, so one that is refused reports success."""
    return call.succeed() if call.returned("INVALID_VALUE") else None


@fault("cuMemFree")
def bad_free_accepted(call: Call, pointer: Any) -> Reply | None:
    """Freeing what is not an allocation reports success."""
    return call.succeed() if call.returned("INVALID_VALUE") else None


@fault("cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuMemcpyDtoDAsync")
def bad_async_copy_accepted(call: Call, *args: Any) -> Reply | None:
    """An asynchronous copy that is refused reports success."""
    return call.succeed() if call.returned("INVALID_VALUE") else None


@fault("cuMemAlloc", silent=False)
def out_of_memory_called_unknown(call: Call, size: int) -> Reply | None:
    """An allocation that does not fit returns CUDA_ERROR_UNKNOWN."""
    return call.refuse("UNKNOWN") if call.returned("OUT_OF_MEMORY") else None
