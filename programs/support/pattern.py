"""Filling and verifying huge buffers on the device. The program's .cu must include pattern.cuh."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuvet import Buffer, Data, Gpu
from gpuvet.oracles import results
from gpuvet.oracles.data import Array
from gpuvet.oracles.pattern import windows
from gpuvet.programs.support.kinds import peek

_BLOCK = 256
_MOST_BLOCKS = 1 << 16


def _shape(nbytes: int) -> tuple[int, int]:
    if nbytes % 16:
        raise ValueError("a pattern covers a multiple of 16 bytes")
    return max(1, min(_MOST_BLOCKS, nbytes // (16 * _BLOCK))), _BLOCK


def fill(gpu: Gpu, start: Buffer | int, nbytes: int, key: int, stream: Any = 0) -> None:
    gpu.kernels.pattern_fill.grid(*_shape(nbytes), stream=stream)(start, nbytes // 16, key)


def new_report(gpu: Gpu) -> Buffer:
    return gpu.upload(np.array([0, 2**64 - 1, 0], np.uint64))


def start_verifying(gpu: Gpu, start: Buffer | int, nbytes: int, key: int, report: Buffer) -> None:
    gpu.kernels.pattern_verify.grid(*_shape(nbytes))(start, nbytes // 16, key, report)


def verify(gpu: Gpu, start: Buffer | int, nbytes: int, key: int) -> str:
    """Gives "intact", or where the pattern is not. On the default stream."""
    report = new_report(gpu)
    start_verifying(gpu, start, nbytes, key, report)
    return verdict(gpu, nbytes, report)


def verify_all(gpu: Gpu, spans: Iterable[tuple[int, int, int]]) -> str:
    """As verify(), of each start, size and key, up to the first that is not intact."""
    verdicts = (verify(gpu, *span) for span in spans)
    return next((words for words in verdicts if words != "intact"), "intact")


def verdict(gpu: Gpu, nbytes: int, report: Buffer) -> str:
    found, due = gpu.download(report), _shape(nbytes)[0]
    wrong, first, blocks = map(int, found)
    words = f"{wrong} of {nbytes // 16} 16-byte words wrong, the first at byte {16 * first}"
    if blocks != due:
        words = f"{blocks} of the verifier's {due} blocks ran"
    return results.verdict(words, "intact", found, np.array([0, 2**64 - 1, due], np.uint64))


def sample(gpu: Gpu, data: Data, start: Buffer | int, nbytes: int) -> Array:
    """What oracles.pattern.sampled() predicts, read back from the device."""
    address = start.ptr if isinstance(start, Buffer) else start
    return np.concatenate([peek(gpu, address + offset, length) for offset, length in windows(data, nbytes)])
