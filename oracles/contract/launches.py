from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

# The (size, alignment) of each kernel's parameters. The second is where it writes the others.
LAYOUTS = {
    "mixed": [
        *zip((1, 8, 2, 3, 4, 1, 8, 6, 32, 1, 12, 24, 257), (1, 8, 2, 1, 4, 1, 8, 2, 16, 1, 4, 8, 1), strict=True)
    ],
    "aligned": [(1, 1), (8, 8), (128, 64), (1, 1), (32, 32)],
    "many": [(1, 1), (8, 8), *[(2, 2)] * 256],
}
ENTRIES = ("kernel", "ex", "cooperative", "kernel_extra", "ex_extra")
BLOCKS, THREADS = 12, 32


def arguments(data: Data, kernel: str, entry: str) -> list[bytes]:
    sizes = np.delete([size for size, _ in LAYOUTS[kernel]], 1)
    return [part.tobytes() for part in np.split(data.bits(entry, int(sizes.sum()), np.uint8), sizes.cumsum()[:-1])]


def entries(kernel: str) -> tuple[str, ...]:
    """Where a parameter that is aligned to more than 16 bytes lies in one buffer depends on the GPU."""
    return ENTRIES[:3] if kernel == "aligned" else ENTRIES


def parameters(data: Data, kernel: str, handle: str) -> Iterator[Expected]:
    for entry in entries(kernel):
        yield Expected("echo", b"".join(arguments(data, kernel, entry)), entry=entry)


def layout(data: Data, kernel: str, handle: str) -> Iterator[Expected]:
    places, end = [], 0
    for size, alignment in LAYOUTS[kernel]:
        places.append((start := end + -end % alignment, size))
        end = start + size
    yield Expected("offsets_and_sizes", np.array(places, np.uint64))
    yield Expected("past_the_last", "CUDA_ERROR_INVALID_VALUE")


def no_parameters(data: Data) -> Iterator[Expected]:
    yield Expected("launches", np.array([3], np.uint32))


def attribute(data: Data, attribute: str) -> Iterator[Expected]:
    yield Expected("stepped", step(data.bits("x", 2 * BLOCKS * THREADS), 1, 2))


def captured(data: Data, attribute: str) -> Iterator[Expected]:
    yield Expected("fields_that_differ", "none")
