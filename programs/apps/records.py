"""A stream of variable-length records, expanded into padded matrices through a device table of pointers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.apps import records as oracle
from gpuvet.oracles.apps.records import LONGEST, padded
from gpuvet.oracles.data import Array

_BATCH = 500  # records
_BATCH_WORDS = _BATCH * (2 + 1 + max(LONGEST))


def _batches(kinds: Array, lengths: Array, words: Array) -> Iterator[tuple[int, Array]]:
    """How many records each batch has, and its words: every record's offset and row, then the records."""
    rows = np.zeros(kinds.size, np.uint32)
    for kind in range(len(LONGEST)):
        rows[kinds == kind] = np.arange(np.count_nonzero(kinds == kind))
    framed = np.column_stack([(kinds | lengths << 8).astype(np.uint32), words])
    for first in range(0, kinds.size, _BATCH):
        part = slice(first, first + _BATCH)
        sizes = lengths[part] + 1
        places = np.column_stack([2 * sizes.size + np.cumsum(sizes) - sizes, rows[part]]).astype(np.uint32)
        yield sizes.size, np.concatenate([places.ravel(), framed[part][np.arange(framed.shape[1]) < sizes[:, None]]])


@program(oracle=oracle.matrices, cases={"n": [0, 1, 37, 4097], "memory": ["plain"]})
@program(oracle=oracle.matrices, cases={"n": [2500], "memory": ["pooled"]}, needs=["pools"])
@program(oracle=oracle.matrices, cases={"n": [100_003], "memory": ["plain"]}, level="full")
def run(gpu: Gpu, data: Data, n: int, memory: str) -> Iterator[Any]:
    """Batches go up through two staging buffers that take turns; every matrix equals the CPU's, padding included."""
    kinds, lengths, words = oracle.records(data, n)
    shapes = {kind: (padded(int(np.sum(kinds == kind))), padded(LONGEST[kind])) for kind in oracle.wanted(data)}
    matrices = {kind: gpu.alloc(shape) for kind, shape in shapes.items()}
    entries = np.zeros((len(LONGEST), 2), np.uint64)
    for kind, matrix in matrices.items():
        entries[kind] = matrix.ptr, matrix.shape[1]
    table, skipped, expand = gpu.upload(entries), gpu.alloc(1), gpu.kernels.expand
    lanes = [(gpu.stream(), gpu.event(), gpu.pinned(_BATCH_WORDS), gpu.alloc(_BATCH_WORDS)) for _ in range(2)]
    for buffer in (*matrices.values(), skipped):
        gpu.cu.cuMemsetD32(buffer, 0, buffer.size)
    gpu.sync()

    for index, (count, batch) in enumerate(_batches(kinds, lengths, words)):
        stream, uploaded, staging, fixed = lanes[index % 2]
        gpu.cu.cuEventSynchronize(uploaded)
        staging[: batch.size] = batch
        there = gpu.cu.cuMemAllocAsync(batch.nbytes, stream) if memory == "pooled" else fixed
        gpu.cu.cuMemcpyHtoDAsync(there, staging, batch.nbytes, stream)
        gpu.cu.cuEventRecord(uploaded, stream)
        expand.cover(8 * count, stream=stream)(table, there, there, count, skipped)
        if memory == "pooled":
            gpu.cu.cuMemFreeAsync(there, stream)
    for stream, *_ in lanes:
        gpu.cu.cuStreamSynchronize(stream)
    yield from map(gpu.download, matrices.values())
    yield gpu.download(skipped)[0]
