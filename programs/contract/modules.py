"""Each loader with each kind of image, the variables of each load, lists of kernels, and lazy loading."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.contract import modules as oracle
from gpuvet.oracles.contract.modules import FIRST, GLOBALS, STAMP, VARIABLES
from gpuvet.programs.support import fat_binaries as fat
from gpuvet.programs.support import images
from gpuvet.programs.support.kinds import peek
from gpuvet.programs.support.pages import host_array
from gpuvet.programs.support.work import create_context, enter_primary

_FAT = ["fat_cubin", "fat_ptx", "fat_mixed", "fat_foreign_and_ptx", "fat_lz4", "fat_lz4_ptx", "fat_zstd"]
_ALL = ["cubin", "ptx", *_FAT]
_IMAGES = {
    "cuModuleLoad": _ALL,
    "cuModuleLoadData": _ALL,
    "cuModuleLoadDataEx": _ALL,
    "cuModuleLoadFatBinary": _FAT,
    "cuLibraryLoadData": _ALL,
    "cuLibraryLoadFromFile": _ALL,
    "cuLinkAddData": ["ptx", "fat_ptx", "fat_foreign_and_ptx"],  # a link takes only cubins that were compiled for it
    "cuLinkAddFile": ["ptx", "fat_ptx", "fat_foreign_and_ptx"],
}
_FINDERS = {
    "module": ["cuModuleGetFunctionCount", "cuModuleEnumerateFunctions", "cuFuncGetName", "cuModuleGetFunction"],
    "library": ["cuLibraryGetKernelCount", "cuLibraryEnumerateKernels", "cuKernelGetName", "cuLibraryGetKernel"],
}
_PRESERVED = (None, None, 0, [1], [1], 1)  # no JIT options, and CU_LIBRARY_BINARY_IS_PRESERVED
_NO_OPTIONS = (None, None, 0, None, None, 0)


def _image(gpu: Gpu, kind: str) -> bytes:
    cubin, ptx = gpu.image.cubin, gpu.image.ptx
    own = int(re.findall(rb"\.target sm_(\d+)", ptx)[0])
    # For another generation of GPU, by its ELF flags. Its stamp shows if it is run all the same.
    other, at = 50 if own // 10 == 6 else 60, images.architecture_at(cubin)
    foreign = (cubin[:at] + bytes([other]) + cubin[at + 1 :]).replace(struct.pack("I", STAMP), bytes(4))
    plain = {"cubin": cubin, "ptx": ptx, "foreign_cubin": foreign}
    plain["managed_ptx"] = ptx.replace(b".global .align", b".global .attribute(.managed) .align")
    entries: dict[str, list[tuple[Any, ...]]] = {
        "fat_cubin": [(cubin, own)],
        "fat_ptx": [(ptx, own)],
        "fat_mixed": [(foreign + bytes(1 << 20), other), (ptx, own), (cubin, own), (foreign, other)],
        "fat_foreign_and_ptx": [(foreign, other), (ptx, own)],
        "fat_foreign": [(foreign, other)],
        "fat_lz4": [(cubin, own, "lz4")],
        "fat_lz4_ptx": [(ptx, own, "lz4")],
        "fat_zstd": [(cubin, own, "zstd")],
    }
    return plain.get(kind) or fat.of(*(fat.entry(*parts) for parts in entries[kind]))


def _needs(case: dict[str, Any]) -> list[str]:
    words = " ".join(map(str, case.values())).lower()
    wanted = {"librar": "libraries", "ptx": "ptx_and_cubin", "zstd": "zstd_images", "managed": "managed"}
    return ["libcuda", *(feature for word, feature in wanted.items() if word in words)]


@program(
    oracle=oracle.loaded,
    cases=[{"by": by, "image": image} for by, kinds in _IMAGES.items() for image in kinds],
    needs=_needs,
    covers=lambda case: [] if re.search("Link|Ex$", case["by"]) else [case["by"]],
)
def loaded(gpu: Gpu, data: Data, by: str, image: str) -> Iterator[Any]:
    """The loader picks code for this GPU and sets its variables, and the caller may reuse the image's memory."""
    yield images.run(gpu, images.load(gpu, by, _image(gpu, image)), "gather", gpu.alloc(FIRST.size))


@program(oracle=oracle.loaded, needs=["libraries"])
def wrapped_as_on_nvidia(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Not promised, but the runtime loads nvcc's wrapper around a fat binary as a library, and keeps it in place."""
    code = np.frombuffer(_image(gpu, "fat_cubin"), np.uint8)
    wrapper = np.frombuffer(fat.wrapper(code.ctypes.data), np.uint8)
    gpu.defer(id, (code, wrapper))
    library = gpu.via("dlsym").cu.cuLibraryLoadData(wrapper, *_PRESERVED)
    gpu.defer(gpu.cu.cuLibraryUnload, library)
    yield images.run(gpu, gpu.cu.cuLibraryGetModule(library), "gather", gpu.alloc(FIRST.size))


def _finder(case: dict[str, Any]) -> list[str]:
    if case["through"] == "module":
        return ["cuModuleGetGlobal"]
    return ["cuLibraryGetManaged" if case["image"] == "managed_ptx" else "cuLibraryGetGlobal"]


@program(
    oracle=oracle.variables,
    cases={"through": _FINDERS, "image": ["cubin", "ptx", "managed_ptx"]},
    needs=_needs,
    covers=_finder,
)
def variables(gpu: Gpu, data: Data, through: str, image: str) -> Iterator[Any]:
    """Each load has its own variables, which start as declared or as zero, also where an earlier load wrote."""
    cu, code, out = gpu.cu, _image(gpu, image), gpu.alloc(FIRST.size)
    in_library, owners = through == "library", []
    managed = GLOBALS if image == "managed_ptx" else {}
    find = {name: cu.cuLibraryGetManaged if name in managed else cu.cuLibraryGetGlobal for name in VARIABLES}
    for load in ("first", "beside_a_written_one", "after_both_were_unloaded"):
        owners.append(owner := cu.cuLibraryLoadData(code, *_NO_OPTIONS) if in_library else cu.cuModuleLoadData(code))
        module = cu.cuLibraryGetModule(owner) if in_library else owner
        yield images.run(gpu, module, "gather", out)
        places = {name: (find[name] if in_library else cu.cuModuleGetGlobal)(owner, name.encode()) for name in find}
        yield np.array([size for _, size in places.values()], np.uint64)
        if not all(address for address, _ in places.values()):
            raise Wrong("the search for a variable returned success and a null pointer")
        gpu.sync()
        yield np.concatenate(
            [
                host_array(address, size // 4, np.uint32)
                if name in managed
                else peek(gpu, address, size // 4, np.uint32)
                for name, (address, size) in places.items()
            ]
        )
        yield places["aligned"][0] % 256
        words = data.bits(load, FIRST.size)
        for address, size in places.values():
            cu.cuMemcpyHtoD(address, words, size)
            words = words[size // 4 :]
        yield images.run(gpu, module, "gather", out)
        while owners and load != "first":
            (cu.cuLibraryUnload if in_library else cu.cuModuleUnload)(owners.pop())


@program(oracle=oracle.over_aligned, needs=["libcuda"], level="full")
def over_aligned(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Variables have their declared alignment also where it is more than an allocation's."""
    declared = "".join(f".global .align 1024 .b8 v{at}[12];\n" for at in range(8))
    module = images.module(gpu, f"{images.PTX_HEADER}{declared}\0".encode())
    yield all(gpu.cu.cuModuleGetGlobal(module, b"v%d" % at)[0] % 1024 == 0 for at in range(8))


def _numbered(names: list[str]) -> bytes:
    """PTX in which each kernel writes its place in the list."""
    body = "(.param .u64 out) { .reg .u64 p; ld.param.u64 p, [out]; st.global.u32 [p], %d; ret; }\n"
    return (images.PTX_HEADER + "".join(f".entry {name}{body % at}" for at, name in enumerate(names)) + "\0").encode()


@program(
    oracle=oracle.listed,
    cases={"through": _FINDERS, "kernels": [1, 70]},
    needs=["libraries"],
    covers=lambda case: _FINDERS[case["through"]],
)
@program(oracle=oracle.listed, cases={"through": _FINDERS, "kernels": [4200]}, needs=["libraries"], level="full")
def listed(gpu: Gpu, data: Data, through: str, kernels: int) -> Iterator[Any]:
    """Every kernel is counted, listed within the room given, named in full, and runs by either of its handles."""
    count, each, name_of, by_name = (getattr(gpu.via("dlsym").cu, name) for name in _FINDERS[through])
    names = oracle.names(kernels)
    owner = (images.library if through == "library" else images.module)(gpu, _numbered(names))
    yield count(owner)
    for room in (kernels - 1, kernels + 3):
        given = each(room, owner) if room else []
        handles = [handle for handle in given if int(handle) not in (0, images.UNWRITTEN)]
        yield len(set(map(int, handles)))
    named = {(name_of(handle) or b"").decode(errors="replace"): handle for handle in handles}
    yield "\n".join(sorted(named)).encode()
    for find in (named.get, lambda name: by_name(owner, name.encode())):
        out = gpu.alloc(kernels)
        for at, name in enumerate(names):
            images.kernel(gpu, find(name)).grid(1, 1)(out[at:])
        yield gpu.download(out)


@program(
    oracle=oracle.lazy,
    needs=["libraries"],
    covers=["cuModuleGetLoadingMode", "cuFuncIsLoaded", "cuFuncLoad", "cuFuncGetModule"],
)
@program(
    oracle=oracle.lazy, cases={"mode": ["EAGER", "LAZY"]}, needs=["libraries"], fresh=True, context=False, level="full"
)
def lazy(gpu: Gpu, data: Data, mode: str = "") -> Iterator[Any]:
    """The mode is the environment's. A function is unloaded only if that is lazy, and until it is loaded or run."""
    if mode:
        os.environ["CUDA_MODULE_LOADING"] = mode
        enter_primary(gpu)

    def state(function: Any) -> str:
        return gpu.cu.cuFuncIsLoaded(function).name.removeprefix("CU_FUNCTION_LOADING_STATE_")

    modules, out = [images.module(gpu, _numbered(["a", "b"])) for _ in range(2)], gpu.alloc(2)
    first, second = sorted(gpu.cu.cuModuleEnumerateFunctions(2, modules[0]), key=gpu.cu.cuFuncGetName)
    said = gpu.cu.cuModuleGetLoadingMode().name.split("_")[2]
    yield said if said == "LAZY" or state(first) == "LOADED" else f"{said}, with a function that is {state(first)}"
    for _ in range(2):
        gpu.cu.cuFuncLoad(first)
        yield state(first)
    for at, function in enumerate((first, second)):
        images.kernel(gpu, function).grid(1, 1)(out[at:])
    yield state(second)
    yield gpu.download(out)
    yield all(int(gpu.cu.cuFuncGetModule(gpu.cu.cuModuleGetFunction(m, b"a"))) == int(m) for m in modules)


_REFUSED: dict[str, Callable[[Gpu, Any], Any]] = {
    "foreign_cubin": lambda g, _: g.code.cuModuleLoadData(_image(g, "foreign_cubin")),
    "foreign_fat_binary": lambda g, _: g.code.cuModuleLoadFatBinary(_image(g, "fat_foreign")),
    "missing_library": lambda g, _: g.code.cuLibraryLoadFromFile(b"/nonexistent/gpuvet", *_NO_OPTIONS),
    "missing_link_input": lambda g, _: g.code.cuLinkAddFile(
        images.link(g), driver.CUjitInputType.CU_JIT_INPUT_PTX, b"/nonexistent/gpuvet", 0, None, None
    ),
    "preserved_file": lambda g, _: g.via("dlsym").code.cuLibraryLoadFromFile(images.file(g, g.image.code), *_PRESERVED),
    "unload_library_module": lambda g, library: g.code.cuModuleUnload(g.cu.cuLibraryGetModule(library)),
    "unknown_kernel": lambda g, library: g.code.cuLibraryGetKernel(library, b"gathe"),
    "unknown_global": lambda g, library: g.code.cuLibraryGetGlobal(library, b"absent"),
    "unknown_managed": lambda g, library: g.code.cuLibraryGetManaged(library, b"absent"),
    "unknown_unified_function": lambda g, library: g.code.cuLibraryGetUnifiedFunction(library, b"absent"),
}


@program(oracle=oracle.refused, cases={"call": list(_REFUSED)[:-1]}, needs=["libraries"])
@program(oracle=oracle.refused, cases={"call": ["unknown_unified_function"]}, needs=["libraries"], level="full")
def refused(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """Each refusal has the status that cuda.h gives it."""
    yield _REFUSED[call](gpu, images.library(gpu, gpu.image.code))


@program(oracle=oracle.not_unified, needs=["libraries"], covers=["cuLibraryGetUnifiedFunction"])
def not_unified(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel is not handed out as a unified function."""
    yield gpu.code.cuLibraryGetUnifiedFunction(images.library(gpu, gpu.image.code), b"gather")


@program(oracle=oracle.contexts, needs=["libraries", "second_context"], level="full")
def contexts(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One CUkernel runs in each context, with that context's variables, and outlives any of them."""
    library = images.library(gpu, gpu.image.code)
    gather = images.kernel(gpu, gpu.cu.cuLibraryGetKernel(library, b"gather")).grid(1, 1)
    gpu.cu.cuMemcpyHtoD(gpu.cu.cuLibraryGetGlobal(library, b"stamp")[0], data.bits("stamp", 1), 4)
    other = create_context(gpu)
    gather(address := gpu.cu.cuMemAlloc(FIRST.nbytes))
    seen = peek(gpu, address, FIRST.size, np.uint32)
    gpu.cu.cuCtxDestroy(other)
    yield seen
    gather(out := gpu.alloc(FIRST.size))
    yield gpu.download(out)
