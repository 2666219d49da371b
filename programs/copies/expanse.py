"""Gigabytes to copy and fill: checking them on the device with huge.cu, and making them from little memory."""

import os

import numpy as np

from gpuvet import Data, Gpu
from gpuvet.oracles.copies.huge import PIECE, TILE, background, row_starts
from gpuvet.oracles.copies.plans import Box, round_up
from gpuvet.oracles.data import Array
from gpuvet.programs.support import pages, pattern
from gpuvet.programs.support.kinds import Block, peek
from gpuvet.programs.support.pages import host_array

GRID = (4096, 256)


def paint(block: Block, data: Data, label: str = "background") -> None:
    pattern.fill(block.gpu, block.ptr, block.nbytes, data.key(label))
    block.gpu.sync()


def count_right(gpu: Gpu, kernel: str, ptr: int, nbytes: int, *args: int) -> str:
    """Gives "intact", or where a counting kernel of huge.cu found something else. It sees whole 16 bytes only."""
    report, count = gpu.upload(np.array([0, 2**64 - 1], np.uint64)), nbytes // 16
    gpu.kernels.by_name[kernel].grid(*GRID)(ptr, count, report, *args)
    right, first = map(int, gpu.download(report))
    return (
        "intact" if right == count else f"{right} of {count} 16-byte words right, the first wrong at byte {16 * first}"
    )


def take_rows(block: Block, data: Data, box: Box) -> Array:
    """Reads the rows of a small box, and puts the background back so that all else can be verified at once."""
    rows = []
    for start in row_starts(box):
        rows.append(peek(block.gpu, block.ptr + start, PIECE))
        block.gpu.cu.cuMemcpyHtoD(block.ptr + start, background(data, start, PIECE), PIECE)
    block.gpu.sync()
    return np.concatenate(rows)


def tiled_host(gpu: Gpu, nbytes: int, populate: bool = True) -> tuple[Block, dict[int, Array]]:
    """Pageable memory that is one small file over and over, and its distinct tiles by their offsets.

    The tiles at the start, in the middle and at the end have pages of their own, so that what reached each can be told.
    """
    whole = round_up(nbytes, TILE)
    own = {0, nbytes // 2 // TILE * TILE, whole - TILE}
    address, fd = pages.reserve(gpu, whole), pages.memory_file("gpuvet-tile")
    gpu.defer(os.close, fd)
    os.posix_fallocate(fd, 0, TILE)
    host_array(pages.share(address + TILE, TILE, fd, populate), TILE)[:] = (
        0  # so that later mappings find the pages ready
    )
    for offset in range(0, whole, TILE):
        if offset in own:
            pages.renew(address + offset, TILE)
        else:
            pages.share(address + offset, TILE, fd, populate)
    tiles = {offset: host_array(address + offset, TILE) for offset in sorted({*own, TILE})}
    return Block(gpu, "pageable", nbytes, at=address), tiles
