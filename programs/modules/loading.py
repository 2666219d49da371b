"""Every way to load code, its globals and constants, reloading, and the library API."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.modules import loading as oracle
from gpuvet.oracles.modules.loading import BANK, BANK_ROUNDS, LARGE, ODD, RELOADS, STAMP, N
from gpuvet.programs.support import images
from gpuvet.programs.support.kinds import peek
from gpuvet.programs.support.leaks import leak
from gpuvet.programs.support.pages import host_array

_LOADERS = ["cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoad"]
_LIBRARY_LOADERS = ["cuLibraryLoadData", "cuLibraryLoadFromFile"]
_NO_OPTIONS = (None, None, 0, None, None, 0)


def _load(gpu: Gpu, by: str, code: bytes) -> Any:
    if by == "cuLinkComplete":
        link = gpu.cu.cuLinkCreate(0, None, None)
        gpu.defer(gpu.cu.cuLinkDestroy, link)
        gpu.cu.cuLinkAddData(link, driver.CUjitInputType.CU_JIT_INPUT_PTX, code, len(code), b"loading", 0, None, None)
        return images.module(gpu, int(gpu.cu.cuLinkComplete(link)[0]))
    if by in images.FROM_FILE:
        code = images.file(gpu, code)
    if by in _LIBRARY_LOADERS:
        return gpu.cu.cuLibraryGetModule(images.library(gpu, code, by))
    if by == "cuModuleLoadDataEx":
        module = gpu.cu.cuModuleLoadDataEx(code, 1, [driver.CUjit_option.CU_JIT_MAX_REGISTERS], [64])
        gpu.defer(gpu.cu.cuModuleUnload, module)
        return module
    return images.module(gpu, code, by)


def _kernel(gpu: Gpu, module: Any, name: str) -> Any:
    return replace(gpu.kernels.by_name[name], handle=gpu.cu.cuModuleGetFunction(module, name.encode()))


def _stamped(gpu: Gpu, stamp: int) -> bytes:
    """The image with another first value for `stamp`. A driver that caches by size or by a prefix mistakes it."""
    code = gpu.image.code.replace(struct.pack("I", STAMP), struct.pack("I", stamp))
    return code.replace(b"= %d;" % STAMP, b"= %d;" % stamp)


@program(oracle=oracle.loaded, cases={"by": _LOADERS, "image": ["code"]})
@program(oracle=oracle.loaded, cases={"by": [*_LOADERS, "cuLinkComplete"], "image": ["ptx"]}, needs=["ptx_and_cubin"])
@program(oracle=oracle.loaded, cases={"by": _LIBRARY_LOADERS, "image": ["code"]}, needs=["libraries"])
@program(oracle=oracle.loaded, cases={"by": _LIBRARY_LOADERS, "image": ["ptx"]}, needs=["libraries", "ptx_and_cubin"])
def loaded(gpu: Gpu, data: Data, by: str, image: str) -> Iterator[Any]:
    """The device's own code and its PTX give the CPU's answer, whichever call loads them."""
    x, out = gpu.upload(data.bits("x", N)), gpu.alloc(N)
    _kernel(gpu, _load(gpu, by, getattr(gpu.image, image)), "mixture").cover(N)(out, x)
    yield gpu.download(out)


@program(oracle=oracle.first_value, cases={"variable": oracle.FIRST_VALUES})
def first_value(gpu: Gpu, data: Data, variable: str) -> Iterator[Any]:
    """A variable has its declared size and first value, even where an earlier load has overwritten its own."""
    nbytes = oracle.FIRST_VALUES[variable].nbytes
    earlier = gpu.cu.cuModuleLoadData(gpu.image.code)
    gpu.cu.cuMemsetD8(gpu.cu.cuModuleGetGlobal(earlier, variable.encode())[0], 0x77, nbytes)
    gpu.sync()
    gpu.cu.cuModuleUnload(earlier)
    address, size = gpu.cu.cuModuleGetGlobal(images.module(gpu, gpu.image.code), variable.encode())
    yield size
    yield peek(gpu, address, nbytes)


@program(oracle=oracle.variables, cases={"through": ["module"]})
@program(oracle=oracle.variables, cases={"through": ["library"]}, needs=["libraries"])
def variables(gpu: Gpu, data: Data, through: str) -> Iterator[Any]:
    """Copies and kernels see the same global variables."""
    if through == "library":
        owner, find = images.library(gpu, gpu.image.code), gpu.cu.cuLibraryGetGlobal
        module = gpu.cu.cuLibraryGetModule(owner)
    else:
        module = owner = images.module(gpu, gpu.image.code)
        find = gpu.cu.cuModuleGetGlobal
    large, odd, primes = (find(owner, name)[0] for name in (b"large", b"odd", b"primes"))
    gpu.cu.cuMemcpyHtoD(large, data.bits("large", LARGE), 4 * LARGE)
    gpu.cu.cuMemcpyHtoD(odd, data.bits("odd", ODD, np.uint8), ODD)
    _kernel(gpu, module, "step_globals").cover(LARGE)(5)
    yield peek(gpu, large, LARGE, np.uint32)
    yield peek(gpu, odd, ODD)
    yield peek(gpu, primes, oracle.PRIMES.size, np.uint32)


@program(oracle=oracle.constants, cases={"copy": ["cuMemcpyHtoDAsync", "cuMemcpyDtoDAsync"]})
def constants(gpu: Gpu, data: Data, copy: str) -> Iterator[Any]:
    """Each kernel on a stream reads the constants that were copied just before it, not stale or later ones."""
    module, values = images.module(gpu, gpu.image.code), data.bits("bank", BANK_ROUNDS * BANK)
    bank, read_bank = gpu.cu.cuModuleGetGlobal(module, b"bank")[0], _kernel(gpu, module, "read_bank")
    pinned, stream, outs = gpu.pinned(values.size), gpu.stream(), [gpu.alloc(BANK) for _ in range(BANK_ROUNDS)]
    pinned[:] = values
    source = pinned if copy == "cuMemcpyHtoDAsync" else gpu.upload(values)
    gpu.sync()
    gpu.stall(stream)
    for turn, out in enumerate(outs):
        getattr(gpu.cu, copy)(bank, source[turn * BANK :], out.nbytes, stream)
        read_bank.cover(BANK, stream=stream)(out, BANK)
    gpu.cu.cuStreamSynchronize(stream)
    yield from map(gpu.download, outs)


@program(oracle=oracle.side_by_side, cases={"modules": [2, 70]})
@program(oracle=oracle.side_by_side, cases={"modules": [1030]}, level="full")
def side_by_side(gpu: Gpu, data: Data, modules: int) -> Iterator[Any]:
    """Modules with the same names keep their own kernels and variables, also when others are unloaded."""
    gpu.require_memory(modules << 19)
    out = gpu.alloc(modules)
    handles = [gpu.cu.cuModuleLoadData(_stamped(gpu, stamp)) for stamp in oracle.stamps(data, modules)]
    ticks = [_kernel(gpu, module, "tick").grid(1, 1) for module in handles]
    for index, tick in enumerate(ticks):
        tick(out[index:])
    yield gpu.download(out)
    for module in handles[::2]:
        gpu.cu.cuModuleUnload(module)
    for index in range(1, modules, 2):
        gpu.defer(gpu.cu.cuModuleUnload, handles[index])
        ticks[index](out[index:])
    yield gpu.download(out)[1::2].copy()


@program(oracle=oracle.reloaded, cases={"times": [260]})
@program(oracle=oracle.reloaded, cases={"times": [4100]}, level="full")
def reloaded(gpu: Gpu, data: Data, times: int) -> Iterator[Any]:
    """An image that is loaded from the same host address as the last, which was unloaded, starts afresh."""
    out, place = gpu.alloc(times), np.empty(len(gpu.image.code), np.uint8)
    for index, stamp in enumerate(oracle.stamps(data, times)):
        place[:] = np.frombuffer(_stamped(gpu, stamp), np.uint8)
        module = gpu.cu.cuModuleLoadData(place)
        _kernel(gpu, module, "tick").grid(1, 1)(out[index:])
        gpu.sync()
        gpu.cu.cuModuleUnload(module)
    yield gpu.download(out)


@program(oracle=oracle.recycled)
def recycled(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel may get the handle of an unloaded one that had other parameters."""
    x, mixed, ticks, read = gpu.upload(data.bits("x", N)), gpu.alloc(N), gpu.alloc(RELOADS), gpu.alloc(RELOADS)
    loaded = []
    for index in range(RELOADS):
        loaded.append(module := gpu.cu.cuModuleLoadData(gpu.image.code))
        arguments = {"tick": (ticks[index:],), "read_bank": (read[index:], 1), "step_globals": (index,)}
        for name in sorted(arguments, reverse=bool(index % 2)):
            _kernel(gpu, module, name).grid(1, 1)(*arguments[name])
        _kernel(gpu, module, "mixture").cover(N)(mixed, x)
        gpu.sync()
        # One, two and three at a time, so that a driver's free handles change their order.
        while loaded and index % 6 in (0, 2, 5):
            gpu.cu.cuModuleUnload(loaded.pop(0))
    yield from map(gpu.download, (mixed, ticks, read))


@program(oracle=oracle.unload_leak, cases={"by": ["cuModuleUnload"]}, covers=["cuModuleUnload"])
@program(oracle=oracle.unload_leak, cases={"by": ["cuLibraryUnload"]}, needs=["libraries"], covers=["cuLibraryUnload"])
def unload_leak(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """Unloading gives back the memory of the variables."""

    def cycle() -> None:
        for _ in range(10):  # more than the 2 MiB by which free memory moves
            if by == "cuLibraryUnload":
                owner = gpu.cu.cuLibraryLoadData(gpu.image.code, *_NO_OPTIONS)
                gpu.cu.cuLibraryGetGlobal(owner, b"large")
            else:
                owner = gpu.cu.cuModuleLoadData(gpu.image.code)
                gpu.cu.cuModuleGetGlobal(owner, b"large")
            getattr(gpu.cu, by)(owner)

    yield leak(gpu, cycle)


@program(
    oracle=oracle.library_kernel,
    needs=["libraries"],
    covers=["cuLibraryGetModule", "cuKernelGetFunction", "cuKernelGetLibrary"],
)
def library_kernel(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A library's kernel, its function and its module's function are one kernel with one set of variables."""
    library, out = images.library(gpu, gpu.image.code), gpu.alloc(3)
    kernel = gpu.cu.cuLibraryGetKernel(library, b"tick")
    in_module = gpu.cu.cuModuleGetFunction(gpu.cu.cuLibraryGetModule(library), b"tick")
    for index, handle in enumerate([driver.CUfunction(int(kernel)), gpu.cu.cuKernelGetFunction(kernel), in_module]):
        replace(gpu.kernels.tick, handle=handle).grid(1, 1)(out[index:])
    yield gpu.download(out)
    yield peek(gpu, gpu.cu.cuLibraryGetGlobal(library, b"counter")[0], 1, np.uint32)
    yield int(gpu.cu.cuKernelGetLibrary(kernel)) == int(library)
    mixture, names = gpu.cu.cuLibraryGetKernel(library, b"mixture"), driver.CUfunction_attribute
    yield gpu.cu.cuKernelGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, mixture, gpu.device)
    dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    gpu.cu.cuKernelSetAttribute(dynamic, 4096, mixture, gpu.device)
    yield gpu.cu.cuFuncGetAttribute(dynamic, gpu.cu.cuKernelGetFunction(mixture))


@program(oracle=oracle.managed_variable, needs=["libraries", "managed", "ptx_and_cubin"])
def managed_variable(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The host and a kernel share a library's managed variable."""
    # Made managed here, not in the source, which must load on devices without managed memory too.
    plain = b".align 4 .u32 counter"
    library = images.library(gpu, gpu.image.ptx.replace(plain, b".attribute(.managed) " + plain))
    tick, out = _kernel(gpu, gpu.cu.cuLibraryGetModule(library), "tick"), gpu.alloc(1)
    address, size = gpu.cu.cuLibraryGetManaged(library, b"counter")
    if not address:
        raise Wrong("cuLibraryGetManaged returned success and a null pointer")
    yield size
    gpu.sync()
    counter = host_array(address, 1, np.uint32)
    yield counter
    counter[:] = data.bits("counter", 1)
    tick.grid(1, 1)(out)
    gpu.sync()
    yield counter


@program(oracle=oracle.listed, cases={"through": ["module", "library"]}, needs=["libraries"])
def listed(gpu: Gpu, data: Data, through: str) -> Iterator[Any]:
    """The driver lists every kernel once, with its name and the layout of its parameters."""
    cu = gpu.cu
    if through == "library":
        owner, count, each = (
            images.library(gpu, gpu.image.code),
            cu.cuLibraryGetKernelCount,
            cu.cuLibraryEnumerateKernels,
        )
        name, parameter = cu.cuKernelGetName, cu.cuKernelGetParamInfo
    else:
        owner, count, each = (
            images.module(gpu, gpu.image.code),
            cu.cuModuleGetFunctionCount,
            cu.cuModuleEnumerateFunctions,
        )
        name, parameter = cu.cuFuncGetName, cu.cuFuncGetParamInfo
    if (kernels := count(owner)) != len(gpu.image.signatures):
        raise Wrong(f"the {through} has {len(gpu.image.signatures)} kernels, and the driver counts {kernels}")
    found = {(name(handle) or b"").decode(errors="replace"): handle for handle in each(kernels, owner)}
    yield "+".join(sorted(found))
    yield "+".join("{}:{}".format(*parameter(found["step"], index)) for index in range(4))
