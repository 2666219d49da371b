from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected

LONGEST = (1, 3, 8, 17, 33, 64)  # words in a record of each kind


def records(data: Data, n: int) -> tuple[Array, Array, Array]:
    """Each record's kind and length, and a row of words of which it takes the first."""
    kinds = data.ints("kinds", n, 0, len(LONGEST))
    lengths = data.bits("lengths", n) % (np.array(LONGEST)[kinds] + 1)
    return kinds, lengths, data.bits("words", (n, max(LONGEST)))


def wanted(data: Data) -> list[int]:
    """The kinds that get a matrix: all but two."""
    return sorted(np.argsort(data.bits("wanted", len(LONGEST)), kind="stable")[2:].tolist())


def padded(n: int) -> int:
    return 1 << max(0, n - 1).bit_length()


def matrices(data: Data, n: int, memory: str) -> Iterator[Expected]:
    kinds, lengths, words = records(data, n)
    columns = np.arange(max(LONGEST), dtype=np.uint32)
    rows = words * (2 * columns + 1) * (columns < lengths[:, None])
    for kind in wanted(data):
        own = rows[kinds == kind, : LONGEST[kind]]
        matrix = np.zeros((padded(len(own)), padded(LONGEST[kind])), np.uint32)
        matrix[: len(own), : LONGEST[kind]] = own
        yield Expected("matrix", matrix, kind=kind)
    yield Expected("skipped", int(np.count_nonzero(~np.isin(kinds, wanted(data)))))
