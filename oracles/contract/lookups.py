from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

SEARCHES = [
    ("cuMemAllocAsync", 11020, "SUCCESS"),
    ("cuMemAllocAsync", 11010, "VERSION_NOT_SUFFICIENT"),  # just after it was found, so that a cache by name shows
    ("cuDriverGetVersion", 12000, "SUCCESS"),  # which has no per-thread variant
    ("cuGetProcAddress", 12000, "SUCCESS"),
    ("cuMemAllo", 12000, "SYMBOL_NOT_FOUND"),
    ("cuMemAllocate", 12000, "SYMBOL_NOT_FOUND"),
    ("malloc", 12000, "SYMBOL_NOT_FOUND"),  # which dlsym would find
]


def search(data: Data, flags: int) -> Iterator[Expected]:
    for name, version, found in SEARCHES:
        asked, there = {"name": name, "version": version}, found == "SUCCESS"
        yield Expected("status", "CUDA_SUCCESS" if there else {"CUDA_SUCCESS", "CUDA_ERROR_NOT_FOUND"}, **asked)
        yield Expected("search", found, **asked)
        yield Expected("pointer", "given" if there else "null", **asked)


def old_search(data: Data) -> Iterator[Expected]:
    for name, version, found in SEARCHES:
        yield Expected(
            "status", "CUDA_SUCCESS" if found == "SUCCESS" else "CUDA_ERROR_NOT_FOUND", name=name, version=version
        )


def future(data: Data) -> Iterator[Expected]:
    yield Expected("status", "CUDA_ERROR_INVALID_VALUE")


def export_table(data: Data) -> Iterator[Expected]:
    yield Expected("first_word_as_on_nvidia", "a count of bytes")
    refusals = {f"CUDA_ERROR_{name}" for name in ("INVALID_VALUE", "NOT_FOUND", "NOT_SUPPORTED", "UNKNOWN")}
    for identifier in ("unknown", "off_by_a_byte"):
        yield Expected("refused_as_on_nvidia", refusals, identifier=identifier)
