"""Loading code, and finding kernels, globals and entry points in it."""

import re
from typing import Any

from cuda.bindings import driver

from ..api.values import number
from .fault import SUCCESS, Call, Reply, fault

_UNINITIALISED = re.compile(rb"^\s*(?:\.visible\s+)?\.global\s[^=;]*?(\w+)(?:\[\d+\])*\s*;", re.MULTILINE)


@fault("cuModuleLoadData cuModuleUnload", history=True)
def reload_keeps_globals(call: Call, what: Any) -> Reply | None:
    """An unloaded module is cached, so that loading it again gives the globals that it was left with."""
    images, cached = call.state.setdefault("images", {}), call.state.setdefault("cached", {})
    if call.name == "cuModuleUnload":
        if number(what) not in images or images[number(what)] in cached:
            return None
        cached[images[number(what)]] = what
        return (SUCCESS,)  # not yet a change that anyone could see
    if not isinstance(what, bytes):
        return None
    if what in cached:
        return call.succeed(cached.pop(what))
    if not call.reply()[0]:
        images[number(call.reply()[1])] = what
    return None


@fault("cuModuleGetGlobal")
def global_size_rounded_up(call: Call, module: Any, name: bytes) -> Reply | None:
    """The size of a global is given with its padding to 256 bytes."""
    code, address, size = call.reply()
    return call.succeed(address, size + -size % 256) if not code and size % 256 else None


@fault("cuModuleGetFunction")
def unknown_kernel_found(call: Call, module: Any, name: bytes) -> Reply | None:
    """Asking for a kernel that the module lacks gives the last one that was found."""
    if call.returned("NOT_FOUND") and "last" in call.state:
        return call.succeed(call.state["last"])
    if not call.reply()[0]:
        call.state["last"] = call.reply()[1]
    return None


@fault("cuLibraryGetGlobal", needs="libcuda")
def library_global_is_a_copy(call: Call, library: Any, name: bytes) -> Reply | None:
    """cuLibraryGetGlobal gives a copy of the variable, which kernels never see."""
    code, address, size = call.reply()
    if code:
        return None
    real = call.fire()
    copy = real.cuMemAlloc(size)[1]
    real.cuMemcpyDtoD(copy, address, size)
    return call.succeed(copy, size)


@fault("cuGetProcAddress", needs="libcuda")
def per_thread_entry_points_are_legacy(call: Call, symbol: bytes, version: int, flags: Any) -> Reply | None:
    """cuGetProcAddress ignores the flag that asks for the per-thread default stream."""
    wanted = driver.CUdriverProcAddress_flags
    if int(flags) != int(wanted.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM):
        return None
    return call.instead(symbol, version, int(wanted.CU_GET_PROC_ADDRESS_LEGACY_STREAM))


@fault("cuModuleLoadFatBinary", needs="libcuda", silent=False)
def fat_binary_loader_missing(call: Call, image: Any) -> Reply | None:
    """cuModuleLoadFatBinary is not supported, though the other loaders are."""
    return call.refuse("NOT_SUPPORTED")


@fault("cuGetProcAddress", needs="libcuda")
def old_caller_gets_newest_capture_info(call: Call, symbol: bytes, version: int, flags: Any) -> Reply | None:
    """A caller built for CUDA 11 is given the newest signature of cuStreamGetCaptureInfo."""
    return call.instead(symbol, 12030, flags) if symbol == b"cuStreamGetCaptureInfo" and version < 12000 else None


@fault("cuModuleLoadDataEx", needs="libcuda")
def load_options_ignored(call: Call, image: Any, count: int, options: Any, values: Any) -> Reply | None:
    """cuModuleLoadDataEx ignores its options, so logs and output values are never written."""
    return call.instead(image, 0, [], []) if count else None


@fault("cuModuleLoadData cuModuleLoadDataEx", needs="libcuda")
def ptx_global_starts_dirty(call: Call, image: Any, *options: Any) -> Reply | None:
    """A PTX global with no initialiser does not start as zero."""
    names = _UNINITIALISED.findall(image) if isinstance(image, bytes) and not image.startswith(b"\x7fELF") else []
    if not names or call.reply()[0]:
        return None
    real = call.fire()
    for name in names:
        code, address, size = real.cuModuleGetGlobal(call.reply()[1], name)
        if not code:
            real.cuMemsetD8(address, 0x5A, size)
    real.cuCtxSynchronize()
    return None
