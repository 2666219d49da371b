from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

STAMP = 0x5EED1234
GLOBALS = {"stamp": [STAMP], "scalar": [0], "blank": [0] * 1100, "partly": [1, 2, 3] + [0] * 297, "aligned": [0] * 3}
VARIABLES = GLOBALS | {"blank_constant": [0] * 70, "squares": [1, 4, 9, 16]}
FIRST = np.array([word for words in VARIABLES.values() for word in words], np.uint32)
REFUSALS = {
    "foreign_cubin": "NO_BINARY_FOR_GPU",
    "foreign_fat_binary": "NO_BINARY_FOR_GPU",
    "missing_library": "FILE_NOT_FOUND",
    "missing_link_input": "FILE_NOT_FOUND",
    "preserved_file": "INVALID_VALUE",
    "unload_library_module": "NOT_PERMITTED",
    "unknown_kernel": "NOT_FOUND",
    "unknown_global": "NOT_FOUND",
    "unknown_managed": "NOT_FOUND",
    "unknown_unified_function": "NOT_FOUND",
}


def loaded(data: Data, **case: str) -> Iterator[Expected]:
    yield Expected("first_values", FIRST)


def variables(data: Data, through: str, image: str) -> Iterator[Expected]:
    for load in ("first", "beside_a_written_one", "after_both_were_unloaded"):
        yield Expected("seen_by_a_kernel", FIRST, load=load)
        yield Expected("sizes", np.array([4 * len(words) for words in VARIABLES.values()], np.uint64), load=load)
        yield Expected("seen_by_the_host", FIRST, load=load)
        yield Expected("misalignment", 0, load=load)
        yield Expected("written", data.bits(load, FIRST.size), load=load)


def over_aligned(data: Data) -> Iterator[Expected]:
    yield Expected("all_aligned", True)


def names(count: int) -> list[str]:
    """Some are mangled, very long, or alike but for their ends or their case."""
    long = "_ZN7cutlass6KernelI" + "N4cute5tupleIJ" * 300
    odd = ["k", "K", "_Z5scaleIfLi4EEvPT_", "$with$dollars", f"{long}a", f"{long}b"]
    return [*odd, *(f"k{index}" for index in range(count))][:count]


def listed(data: Data, through: str, kernels: int) -> Iterator[Expected]:
    yield Expected("count", kernels)
    for room in ("less", "more"):
        yield Expected("handles_written", kernels - (room == "less"), room=room)
    yield Expected("names", "\n".join(sorted(names(kernels))).encode())
    for found in ("in_the_list", "by_name"):
        yield Expected("ran", np.arange(kernels, dtype=np.uint32), found=found)


def lazy(data: Data, mode: str = "") -> Iterator[Expected]:
    yield Expected("mode", mode or {"EAGER", "LAZY"})
    for after in ("cuFuncLoad", "cuFuncLoad_again", "a_launch"):
        yield Expected("state", "LOADED", after=after)
    yield Expected("ran", np.arange(2, dtype=np.uint32))
    yield Expected("cuFuncGetModule_gives_the_owners", True)


def refused(data: Data, call: str) -> Iterator[Expected]:
    yield Expected("status", f"CUDA_ERROR_{REFUSALS[call]}")


def not_unified(data: Data) -> Iterator[Expected]:
    yield Expected("status", {"CUDA_ERROR_NOT_FOUND", "CUDA_ERROR_INVALID_VALUE"})


def contexts(data: Data) -> Iterator[Expected]:
    yield Expected("in_a_new_context", FIRST)
    yield Expected("in_the_first_context", np.concatenate([data.bits("stamp", 1), FIRST[1:]]))
