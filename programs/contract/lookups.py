"""Finding the driver's functions by name and version, and its tables by identifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, Skip, Wrong, program
from gpuvet.oracles.contract import lookups as oracle
from gpuvet.programs.support.pages import host_array

_RUNTIME_TABLE = bytes.fromhex("6bd5fb6c5bf4e74a8987d93912fd9df9")
_LEGACY, _PER_THREAD = 1, 2


@program(
    oracle=oracle.search, cases={"flags": [0, _LEGACY, _PER_THREAD]}, needs=["libcuda"], covers=["cuGetProcAddress"]
)
def search(gpu: Gpu, data: Data, flags: int) -> Iterator[Any]:
    """A function is found by its whole name, from the very version that brought it, with each of the flags."""
    for name, version, _ in oracle.SEARCHES:
        status, (pointer, found) = gpu.via("dlsym").attempt("cuGetProcAddress", name.encode(), version, flags)
        yield status
        yield getattr(found, "name", str(found)).removeprefix("CU_GET_PROC_ADDRESS_")
        yield "given" if pointer and status == "CUDA_SUCCESS" else "null"


@program(oracle=oracle.old_search, needs=["libcuda"])
def old_search(gpu: Gpu, data: Data) -> Iterator[Any]:
    """CUDA 11's lookup has no output for the reason, so its status alone tells what it did not find."""
    for name, version, _ in oracle.SEARCHES:
        yield gpu.via("dlsym", 11030).code.cuGetProcAddress(name.encode(), version, _LEGACY)


@program(oracle=oracle.future, needs=["libcuda"])
def future(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A caller that is newer than the driver is refused, not handed a function that may take other parameters."""
    if (version := gpu.cu.cuDriverGetVersion()) < 13000:
        raise Skip("it needs a driver for CUDA 13.0")
    yield gpu.via("dlsym").code.cuGetProcAddress(b"cuMemAlloc", version + 1000, _LEGACY)


def _identifier(raw: bytes) -> Any:
    identifier = driver.CUuuid()
    host_array(identifier.getPtr(), len(raw))[:] = np.frombuffer(raw, np.uint8)
    return identifier


@program(oracle=oracle.export_table, needs=["libcuda"], covers=["cuGetExportTable"])
def export_table(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Not promised, but the runtime cannot start without its table, and learns what a driver lacks from a refusal."""
    address = int(gpu.cu.cuGetExportTable(_identifier(_RUNTIME_TABLE)))
    if not address or address % 8:
        raise Wrong(f"cuGetExportTable returned success and {address:#x} for the runtime's table")
    size = int(host_array(address, 1, np.uint64)[0])
    yield "a count of bytes" if size % 8 == 0 and 16 <= size <= 4096 else size
    for unknown in (bytes(range(16)), _RUNTIME_TABLE[:-1] + b"\0"):
        yield gpu.code.cuGetExportTable(_identifier(unknown))
