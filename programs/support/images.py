"""Every call that loads an image of kernels, and the options that those calls take."""

import struct
import tempfile
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Gpu, Kernel, Skip
from gpuvet.guest_runner.api import routes
from gpuvet.guest_runner.api.values import KernelParameter
from gpuvet.oracles.data import Array
from gpuvet.programs.support import fat_binaries

PTX_HEADER = ".version 6.3\n.target sm_50\n.address_size 64\n"  # which every driver compiles, for every GPU
UNWRITTEN = routes.UNWRITTEN
FROM_FILE = ("cuModuleLoad", "cuLibraryLoadFromFile", "cuLinkAddFile")
_PTX_INPUT, _FAT_INPUT = 1, 2  # of CUjitInputType


class Options:
    """CU_JIT_ options by the rest of their names. Calls write into `values`, which the bindings would hide."""

    def __init__(self, gpu: Gpu, **given: int | Array) -> None:
        self._given = given
        if missing := [name for name in given if not hasattr(driver.CUjit_option, f"CU_JIT_{name}")]:
            raise Skip(f"CU_JIT_{missing[0]} needs newer cuda-bindings")
        self.keys = [getattr(driver.CUjit_option, f"CU_JIT_{name}") for name in given]
        self.values = np.array([v.ctypes.data if isinstance(v, np.ndarray) else v for v in given.values()], np.uint64)
        self.arguments = (len(given), self.keys, self.values) if given else (0, 0, 0)
        gpu.defer(id, self)  # a link or a library writes its outputs later

    def output(self, name: str, code: str = "I") -> Any:
        return struct.unpack_from(code, self.values.data, 8 * list(self._given).index(name))[0]


def file(gpu: Gpu, code: bytes | Array) -> bytes:
    """The path of a file that holds it until the case ends, since a lazy loader may read it until the unload."""
    made = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
    gpu.defer(made.close)
    made.write(bytes(code))
    return made.name.encode()


def module(gpu: Gpu, source: Any, by: str = "cuModuleLoadData", *options: Any) -> Any:
    made = getattr((gpu.via("dlsym", or_else=True) if options else gpu).cu, by)(source, *options)
    gpu.defer(gpu.cu.cuModuleUnload, made)
    return made


def library(gpu: Gpu, source: Any, by: str = "cuLibraryLoadData", options: Options | None = None) -> Any:
    count, keys, values = options.arguments if options else (0, None, None)
    made = getattr((gpu.via("dlsym", or_else=True) if options else gpu).cu, by)(
        source, keys, values, count, None, None, 0
    )
    gpu.defer(gpu.cu.cuLibraryUnload, made)
    return made


def link(gpu: Gpu, options: Options | None = None) -> Any:
    made = gpu.via("dlsym", or_else=True).cu.cuLinkCreate(*(options or Options(gpu)).arguments)
    gpu.defer(gpu.cu.cuLinkDestroy, made)
    return made


def add(gpu: Gpu, state: Any, by: str, code: bytes | Array, options: Options | None = None) -> None:
    """Adds PTX or a fat binary to a link."""
    kind = _FAT_INPUT if bytes(code).startswith(fat_binaries.MAGIC) else _PTX_INPUT
    source = (file(gpu, code),) if by in FROM_FILE else (code, len(code), b"input")
    getattr(gpu.via("dlsym", or_else=True).cu, by)(state, kind, *source, *(options or Options(gpu)).arguments)


def load(gpu: Gpu, by: str, code: bytes, options: Options | None = None) -> Any:
    """A module, by way of any call that takes an image or options. The call's own copy of `code` is then wiped."""
    copy = np.frombuffer(code, np.uint8).copy()
    if by.startswith("cuLink"):
        state = link(gpu, options if by == "cuLinkCreate" else None)
        add(gpu, state, "cuLinkAddData", copy) if by == "cuLinkCreate" else add(gpu, state, by, copy, options)
        copy[:] = 0
        return module(gpu, int(gpu.cu.cuLinkComplete(state)[0]))
    source = file(gpu, code) if by in FROM_FILE else copy
    if by.startswith("cuLibrary"):
        owner = library(gpu, source, by, options)
        copy[:] = 0
        return gpu.cu.cuLibraryGetModule(owner)
    made = module(gpu, source, by, *((options or Options(gpu)).arguments if by == "cuModuleLoadDataEx" else ()))
    copy[:] = 0
    return made


def architecture_at(cubin: bytes) -> int:
    """Which byte holds a cubin's architecture: 90 for sm_90. It moved with version 8 of the format."""
    return 49 if cubin[8] >= 8 else 48


def kernel(gpu: Gpu, handle: Any, name: str = "kernel") -> Kernel:
    """For a function or a CUkernel whose one parameter is a pointer."""
    return Kernel(gpu.door, name, driver.CUfunction(int(handle)), [KernelParameter("out", 8, 8, False)])


def run(gpu: Gpu, owner: Any, name: str, out: Buffer) -> Array:
    """What one thread of such a kernel in a module leaves in `out`."""
    kernel(gpu, gpu.cu.cuModuleGetFunction(owner, name.encode()), name).grid(1, 1)(out)
    return gpu.download(out)
