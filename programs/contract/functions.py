"""The attributes of functions and of a library's kernels, and the occupancy that follows from them."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Kernel, Skip, program
from gpuvet.oracles.contract import functions as oracle
from gpuvet.oracles.contract.functions import CLUSTER, DYNAMIC, LARGE, SMALL, STATIC
from gpuvet.programs.support import entries, images
from gpuvet.programs.support.lanes import Lane
from gpuvet.programs.support.relations import must

_PREFIXES = {"function": "cuFunc", "kernel": "cuKernel"}
_AXES = [f"REQUIRED_CLUSTER_{axis}" for axis in ("WIDTH", "HEIGHT", "DEPTH")]
_LIBRARIES, _CLUSTERS = ["libraries"], ["libraries", "clusters"]
_SizeToShared = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)


class Loaded:
    """A kernel of a library that is loaded for this case alone, by both of its handles."""

    def __init__(self, gpu: Gpu, name: str = "plain", library: Any = None) -> None:
        self._gpu, self.library = gpu, library or images.library(gpu, gpu.image.code)
        kernel = gpu.cu.cuLibraryGetKernel(self.library, name.encode())
        self.handles = {"kernel": kernel, "function": gpu.cu.cuKernelGetFunction(kernel)}

    def get(self, handle: str, attribute: str) -> int:
        arguments = (_named(attribute), self.handles[handle], *[self._gpu.device] * (handle == "kernel"))
        return getattr(self._gpu.cu, f"{_PREFIXES[handle]}GetAttribute")(*arguments)

    def set(self, handle: str, attribute: str, value: int, may_fail: bool = False) -> Any:
        calls = self._gpu.code if may_fail else self._gpu.cu
        if handle == "kernel":
            return calls.cuKernelSetAttribute(_named(attribute), value, self.handles[handle], self._gpu.device)
        return calls.cuFuncSetAttribute(self.handles[handle], _named(attribute), value)

    def by(self, handle: str) -> Kernel:
        return images.kernel(self._gpu, self.handles[handle])

    def report(self, handle: str, grid: Any = 1, shared: int = 0) -> Any:
        self.by(handle).grid(grid, 1, shared)(out := self._gpu.alloc(4))
        return self._gpu.download(out)


def _named(attribute: str) -> Any:
    return getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")


def _call(name: str) -> Callable[[dict[str, Any]], list[str]]:
    return lambda case: [_PREFIXES[case["handle"]] + name]


@program(oracle=oracle.declared, cases={"handle": _PREFIXES}, needs=_LIBRARIES, covers=_call("GetAttribute"))
def declared(gpu: Gpu, data: Data, handle: str) -> Iterator[Any]:
    """What the source decides cannot be set, and reads as the source has it."""
    kernel = Loaded(gpu, "bounded")
    for name in oracle.DECLARED:
        yield kernel.set(handle, name, 32, may_fail=True)
        yield kernel.get(handle, name)


@program(oracle=oracle.compiled_for, cases={"handle": _PREFIXES}, needs=[*_LIBRARIES, "sm_70"])
def compiled_for(gpu: Gpu, data: Data, handle: str) -> Iterator[Any]:
    """A kernel tells the target and the bound on threads that its own PTX gave. Libraries choose their code by them."""
    for target, threads in oracle.TARGETS.items():
        ptx = f"{images.PTX_HEADER}.visible .entry plain() .maxntid {threads} {{ ret; }}\0".replace("_50", f"_{target}")
        kernel = Loaded(gpu, library=images.library(gpu, ptx.encode()))
        yield from (kernel.get(handle, name) for name in ("PTX_VERSION", "MAX_THREADS_PER_BLOCK"))


@program(
    oracle=oracle.settable,
    cases={"handle": _PREFIXES, "attribute": oracle.SETTABLE},
    needs=lambda case: _CLUSTERS if "CLUSTER" in case["attribute"] else _LIBRARIES,
    covers=_call("SetAttribute"),
)
def settable(gpu: Gpu, data: Data, handle: str, attribute: str) -> Iterator[Any]:
    """A function follows either setter and a CUkernel only its own. No other function or later load does."""
    library = gpu.cu.cuLibraryLoadData(gpu.image.code, None, None, 0, None, None, 0)
    kernel, sibling, twin = Loaded(gpu, "plain", library), Loaded(gpu, "bounded", library), Loaded(gpu)
    for value in oracle.SETTABLE[attribute][1:]:
        kernel.set(handle, attribute, value)
        yield from (kernel.get(view, attribute) for view in _PREFIXES)
        yield from (other.get(handle, attribute) for other in (sibling, twin))
    gpu.cu.cuLibraryUnload(library)
    yield Loaded(gpu).get(handle, attribute)


@program(oracle=oracle.precedence, cases={"first": _PREFIXES}, needs=[*_LIBRARIES, "large_shared"])
def precedence(gpu: Gpu, data: Data, first: str) -> Iterator[Any]:
    """cuFuncSetAttribute overrides cuKernelSetAttribute, whichever comes first and whichever handle is launched."""
    kernel = Loaded(gpu)
    for handle in sorted(_PREFIXES, key=first.__ne__):
        kernel.set(handle, DYNAMIC, SMALL if handle == "function" else LARGE)
    for handle in _PREFIXES:
        yield kernel.get(handle, DYNAMIC)
        yield kernel.by(handle).attempt(1, 1, gpu.alloc(4), shared=SMALL + 1)
        yield kernel.report(handle, shared=SMALL)[0]


@program(oracle=oracle.shared, cases={"handle": _PREFIXES}, needs=_LIBRARIES, covers=_call("SetCacheConfig"))
def shared(gpu: Gpu, data: Data, handle: str) -> Iterator[Any]:
    """Both handles launch with all the shared memory that either asked for, whatever cache is preferred."""
    kernel, most = Loaded(gpu), gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - STATIC
    yield kernel.set(handle, DYNAMIC, most + 1, may_fail=True)
    kernel.set(handle, DYNAMIC, most)
    prefer, device = getattr(gpu.cu, f"{_PREFIXES[handle]}SetCacheConfig"), [gpu.device] * (handle == "kernel")
    for config in driver.CUfunc_cache:
        prefer(kernel.handles[handle], config, *device)
        yield np.array([most - int(kernel.report(launched, shared=most)[0]) for launched in _PREFIXES], np.int64)


def _largest_cluster(gpu: Gpu, kernel: Loaded, handle: str = "function") -> int:
    config = entries.configuration(Lane(gpu, "null"), (48, 1, 3), (128, 1, 1))
    return gpu.cu.cuOccupancyMaxPotentialClusterSize(kernel.by(handle).handle, config)


@program(oracle=oracle.cluster, cases={"set_by": [*_PREFIXES, "source"]}, needs=_CLUSTERS)
def cluster(gpu: Gpu, data: Data, set_by: str) -> Iterator[Any]:
    """A required size of cluster shapes a launch that names none."""
    if 1 < (most := _largest_cluster(gpu, Loaded(gpu))) < np.prod(CLUSTER):
        raise Skip(f"this GPU allows clusters of at most {most} blocks")
    kernel = Loaded(gpu, "clustered" if set_by == "source" else "plain")
    for axis, length in zip(_AXES, CLUSTER, strict=True) if set_by != "source" else ():
        kernel.set(set_by, axis, length)
    yield np.array([kernel.get("function", axis) for axis in _AXES], np.int64)
    yield kernel.report("kernel", (4, 2, 6))[1:]
    yield kernel.by("function").attempt((4, 2, 5), 1, gpu.alloc(4))


@program(oracle=oracle.fixed_cluster, cases={"handle": _PREFIXES}, needs=_CLUSTERS, level="full")
def fixed_cluster(gpu: Gpu, data: Data, handle: str) -> Iterator[Any]:
    """A size of cluster that the source gives cannot be changed, and is the largest. Without one, none is counted."""
    fixed, config = Loaded(gpu, "clustered"), entries.configuration(Lane(gpu, "null"), (48, 1, 3), (128, 1, 1))
    yield fixed.set(handle, _AXES[0], 1, may_fail=True)
    largest = _largest_cluster(gpu, fixed, handle)
    yield "required" if largest == np.prod(CLUSTER) else "portable" if largest == 8 else largest
    yield gpu.code.cuOccupancyMaxActiveClusters(Loaded(gpu).by(handle).handle, config)


@program(oracle=oracle.room_for_blocks, needs=_LIBRARIES, level="full")
def room_for_blocks(gpu: Gpu, data: Data) -> Iterator[Any]:
    """With the shared memory that is said to allow four blocks, four are resident."""
    function = Loaded(gpu).handles["function"]
    gpu.cu.cuFuncSetAttribute(function, _named(DYNAMIC), gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - STATIC)
    available = gpu.cu.cuOccupancyAvailableDynamicSMemPerBlock(function, 4, 128)
    yield gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 128, available)


def _resident(gpu: Gpu, kernel: Loaded, handle: str, call: Any, flags: tuple[int, ...]) -> Iterator[str]:
    """The blocks fit the threads, registers and shared memory, and follow the function's limit on the last."""
    threads, blocks, registers, room = (
        gpu.attribute(f"MAX_{what}_PER_MULTIPROCESSOR") for what in ("THREADS", "BLOCKS", "REGISTERS", "SHARED_MEMORY")
    )
    hungry, optin = Loaded(gpu, "hungry", kernel.library), gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - STATIC
    each = 128 * hungry.get("function", "NUM_REGS")
    for who, size, shared, limit, least, most in [
        (kernel, 256, 0, 0, min(blocks, threads // 256), threads // 256),
        (hungry, 128, 0, 0, registers // (each + 128 * 8), registers // max(1, each)),  # they are given in eights
        (kernel, 32, 20_000, 20_000, room // (20_000 + STATIC + 2048), room // (20_000 + STATIC)),
        (kernel, 32, optin, 20_000, 0, 0),
        (kernel, 32, optin, optin, 1, 1),
    ]:
        who.set(handle, DYNAMIC, limit)
        if not must(least <= (said := call(who.by(handle).handle, size, shared, *flags)), said <= most):
            yield f"{said} blocks of {size} threads and {shared} of {limit} shared bytes, not {least} to {most}"


def _suggested(gpu: Gpu, kernel: Loaded, handle: str, call: Any, flags: tuple[int, ...]) -> Iterator[str]:
    """No block within the limit keeps more threads resident than the suggested one, whose grid fills the device."""
    function, resident = kernel.by(handle).handle, gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
    for fixed, per_thread, limit in [(0, 0, 0), (0, 0, 96), (40_000, 0, 128), (40_000, 150, 0)]:
        callback = _SizeToShared(per_thread.__mul__)
        address = ctypes.cast(callback, ctypes.c_void_p).value if per_thread else 0
        grid, block = call(function, address, fixed, limit, *flags)
        fits = {n: resident(function, n, per_thread * n or fixed) for n in range(32, (limit or 1024) + 1, 32)}
        best = max(n * blocks for n, blocks in fits.items())
        if block * fits.get(block, 0) != best or grid != fits.get(block, 0) * gpu.attribute("MULTIPROCESSOR_COUNT"):
            asked = f"{per_thread} shared bytes a thread" if per_thread else f"{fixed} shared bytes"
            yield f"{grid} blocks of {block} for {asked} and a limit of {limit}, where {best} threads fit on each"


def _available(gpu: Gpu, kernel: Loaded, handle: str, call: Any, flags: tuple[int, ...]) -> Iterator[str]:
    """The shared memory that is said to leave room for so many blocks is their share of what there is."""
    room = gpu.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR")
    kernel.set(handle, DYNAMIC, gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - STATIC)
    for blocks in (1, 2, 5, 8):
        if not 0 <= room // blocks - STATIC - (said := call(kernel.by(handle).handle, blocks, 128)) <= 2048:
            yield f"{said} bytes for each of {blocks} blocks, out of {room}"


def _cluster_size(gpu: Gpu, kernel: Loaded, handle: str, call: Any, flags: tuple[int, ...]) -> Iterator[str]:
    """The size is portable until more is allowed, and a cluster of that size runs."""
    for allowed, most in enumerate((8, 1024)):
        kernel.set(handle, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", allowed)
        if not 1 < (size := _largest_cluster(gpu, kernel, handle)) <= most:
            yield f"clusters of {size} blocks, with NON_PORTABLE_CLUSTER_SIZE_ALLOWED at {allowed}"
            return
        out, shape = gpu.alloc(4), (size, 1, 1)
        entries.launch(Lane(gpu, "null"), "ex", kernel.by(handle), shape, (128, 1, 1), out, cluster=shape)
        if (ran := gpu.download(out)[1]) != size:
            yield f"clusters of {size} blocks, which run as {ran}"


def _clusters(gpu: Gpu, kernel: Loaded, handle: str, call: Any, flags: tuple[int, ...]) -> Iterator[str]:
    """Pairs of blocks fill most of the room that single blocks would, and no more."""
    function = kernel.by(handle).handle
    for axis, length in zip(_AXES, (2, 1, 1), strict=True):
        kernel.set(handle, axis, length)
    for block, shared in ((512, 0), (32, 45_000)):
        room = gpu.cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, block, shared)
        room *= gpu.attribute("MULTIPROCESSOR_COUNT")
        said = call(function, entries.configuration(Lane(gpu, "null"), (4096, 1, 1), (block, 1, 1), shared))
        if not room // 4 <= said <= room // 2:
            yield f"{said} pairs of blocks of {block} threads and {shared} shared bytes, where {room} blocks fit"


_OCCUPANCY = {
    "MaxActiveBlocksPerMultiprocessor": _resident,
    "MaxActiveBlocksPerMultiprocessorWithFlags": _resident,
    "MaxPotentialBlockSize": _suggested,
    "MaxPotentialBlockSizeWithFlags": _suggested,
    "AvailableDynamicSMemPerBlock": _available,
    "MaxPotentialClusterSize": _cluster_size,
    "MaxActiveClusters": _clusters,
}


@program(
    oracle=oracle.consistent,
    cases={"of": _OCCUPANCY, "handle": _PREFIXES},
    needs=lambda case: _CLUSTERS if "Cluster" in case["of"] else _LIBRARIES,
    covers=lambda case: [f"cuOccupancy{case['of']}"],
)
def occupancy(gpu: Gpu, data: Data, of: str, handle: str) -> Iterator[Any]:
    """Each answer agrees with the device's limits, the function's attributes and the other answers."""
    call, flags = getattr(gpu.cu, f"cuOccupancy{of}"), [(0,), (1,)] if of.endswith("Flags") else [()]
    yield "; ".join(line for each in flags for line in _OCCUPANCY[of](gpu, Loaded(gpu), handle, call, each)) or "none"
