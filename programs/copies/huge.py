"""Copies and fills whose sizes, counts, offsets and pitches pass 2^31 and 2^32; and the rates of plain copies."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gpuvet import CallFailed, Data, Gpu, program
from gpuvet.oracles.copies import huge as oracle
from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.huge import FORMS, LEAD, PIECE, TILE
from gpuvet.oracles.copies.plans import Box, Copy, Fill, round_up
from gpuvet.oracles.mismatch import HOST_POISON
from gpuvet.oracles.pattern import pattern as pattern_bytes
from gpuvet.programs.copies.expanse import GRID, count_right, paint, take_rows, tiled_host
from gpuvet.programs.copies.issuer import Issuer, issuers
from gpuvet.programs.support import kinds, pattern
from gpuvet.programs.support.kinds import Block, peek
from gpuvet.programs.support.timing import rates

CALLS = ("cuMemcpyDtoD", "cuMemcpy", "cuMemcpyPeer", "cuMemcpy2D", "cuMemcpy3D")
FAR = (1 << 32) + (1 << 20)
REPEATS = 8


def _word(fill: Fill) -> int:
    return int(fill.bytes(8).view(np.uint64)[0])


@program(oracle=oracle.fills, cases={"call": ["cuMemsetD"], "bits": [8], "bytes_log2": [31, 32]})
@program(oracle=oracle.fills, cases={"call": ["cuMemsetD"], "bits": [16, 32], "bytes_log2": [33]})
@program(oracle=oracle.fills, cases={"call": ["cuMemsetD2D"], "bits": [8, 16, 32], "bytes_log2": [32]})
@program(oracle=oracle.fills, cases={"call": ["cuMemsetD"], "bits": [32], "bytes_log2": [34]}, level="full")
def fills(gpu: Gpu, data: Data, call: str, bits: int, bytes_log2: int) -> Iterator[Any]:
    """A fill of gigabytes sets every element and stops at its end."""
    fill = oracle.fill_past(data, call, bits, 1 << bytes_log2)
    size = fill.target.end - LEAD
    block = Block(gpu, "device", round_up(size + 2 * LEAD, 16))
    for issuer in issuers(gpu, "both"):
        paint(block, data)
        issuer.fill(block, fill)
        issuer.wait()
        yield peek(gpu, block.ptr + size, 2 * LEAD)
        yield peek(gpu, block.ptr, LEAD)
        yield count_right(gpu, "count_equal", block.ptr + LEAD, size, _word(fill))
        yield pattern.sample(gpu, data, block.ptr + LEAD, size)


@program(oracle=oracle.aliased_fill, needs=["virtual_memory"])
def aliased_fill(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A fill of more than 2^32 words reaches its end; its 16 GiB are the same 128 MiB mapped over and over."""
    fill, tile, properties = oracle.fill_past(data, "cuMemsetD", 32, 4 << 32), 128 << 20, kinds.physical_properties(gpu)
    body, tail = 4 << 32, max(1 << 16, kinds.granularity(gpu))
    gpu.require_memory(tile + tail)
    start = gpu.cu.cuMemAddressReserve(body + tail, 0, 0, 0)
    gpu.defer(gpu.cu.cuMemAddressFree, start, body + tail)
    for size, offsets in ((tile, range(0, body, tile)), (tail, range(body, body + 1))):
        handle = gpu.cu.cuMemCreate(size, properties, 0)
        gpu.defer(gpu.cu.cuMemRelease, handle)
        for offset in offsets:
            gpu.cu.cuMemMap(start + offset, size, 0, handle, 0)
            gpu.defer(gpu.cu.cuMemUnmap, start + offset, size)
    kinds.set_access(gpu, start, body + tail)
    for issuer in issuers(gpu, "both"):
        paint(Block(gpu, "virtual", tile + tail, at=start + body - tile), data, "body")
        paint(Block(gpu, "virtual", tail, at=start + body), data)
        issuer.fill(Block(gpu, "virtual", body + tail, at=start), fill)
        issuer.wait()
        yield peek(gpu, start + fill.target.end - LEAD, 2 * LEAD)
        yield count_right(gpu, "count_equal", start + body - tile, tile + fill.target.end - body, _word(fill))


@program(
    oracle=oracle.copies,
    cases=[{"call": call, "bytes_log2": 32} for call in CALLS] + [{"call": CALLS[0], "bytes_log2": 31}],
    needs=kinds.needs(),
)
def copies(gpu: Gpu, data: Data, call: str, bytes_log2: int) -> Iterator[Any]:
    """A copy of gigabytes within the device puts every byte in its place and stops at its end."""
    box = oracle.box_past(1 << bytes_log2, call)
    size = box.end - LEAD
    nbytes = round_up(size + 2 * LEAD, 16)
    gpu.require_memory(2 * nbytes)
    source, target = Block(gpu, "device", nbytes), Block(gpu, "device", nbytes)
    paint(source, data, "source")
    for issuer in issuers(gpu, "both"):
        paint(target, data)
        issuer.copy(call, target, source, Copy(box, box._replace(start=0)))
        issuer.wait()
        yield peek(gpu, target.ptr + size, 2 * LEAD)
        yield peek(gpu, target.ptr, LEAD)
        yield pattern.verify(gpu, target.ptr + LEAD, size // 16 * 16, data.key("source"))
        yield pattern.sample(gpu, data, target.ptr + LEAD, size)


def _whole_or_by_rows(gpu: Gpu, far: Box, near: Box, issue: Callable[[Box, Box], None]) -> None:
    """A pitch beyond the device's limit may be refused. It may not be accepted and then cut short."""
    try:
        issue(far, near)
    except CallFailed as error:
        refused = error.status == "CUDA_ERROR_INVALID_VALUE"
        if not refused or far.pitch <= gpu.attribute("MAX_PITCH"):
            raise
        for starts in zip(oracle.row_starts(far), oracle.row_starts(near), strict=True):
            issue(*(Box(start, PIECE, pitch=512, rows=1) for start in starts))


@program(
    oracle=oracle.far_copies,
    cases=[{"call": call} for call in ("cuMemcpyHtoD", *CALLS[:2], *CALLS[3:])],
    needs=kinds.needs(),
)
def far_copies(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """Small copies to and from places more than 2^31 and 2^32 bytes into an allocation touch those places alone."""
    block = Block(gpu, "device", FAR)
    small = Block(gpu, "device" if call == "cuMemcpyDtoD" else "pageable", 8 * PIECE)
    paint(block, data)

    def read(issuer: Issuer, far: Box, near: Box) -> None:
        issuer.copy(call.replace("HtoD", "DtoH"), small, block, Copy(near, far))

    def write(issuer: Issuer, far: Box, near: Box) -> None:
        issuer.copy(call, block, small, Copy(far, near))

    for issuer, box in product(issuers(gpu, "both"), oracle.far_boxes(call)):
        packed = Box(0, PIECE, box.height, box.depth, PIECE, box.height)
        small.poison()
        _whole_or_by_rows(gpu, box, packed, partial(read, issuer))
        issuer.wait()
        yield small.read()[: packed.end]
        small.write(plans.noise(data, small.nbytes))
        _whole_or_by_rows(gpu, box, packed, partial(write, issuer))
        issuer.wait()
        yield take_rows(block, data, box)
    yield pattern.verify(gpu, block.ptr, FAR, data.key("background"))


@program(oracle=oracle.far_fills, cases={"call": ["cuMemsetD", "cuMemsetD2D"]})
def far_fills(gpu: Gpu, data: Data, call: str) -> Iterator[Any]:
    """Small fills whose offsets or pitches pass 2^31 and 2^32 touch their own rows alone."""
    block = Block(gpu, "device", FAR)
    paint(block, data)

    def write(issuer: Issuer, bits: int, far: Box, _: Box) -> None:
        issuer.fill(block, oracle.far_fill(data, far, bits))

    for issuer, bits, box in product(issuers(gpu, "both"), (8, 16, 32), oracle.far_boxes(call)):
        _whole_or_by_rows(gpu, box, box, partial(write, issuer, bits))
        issuer.wait()
        yield take_rows(block, data, box)
    yield pattern.verify(gpu, block.ptr, FAR, data.key("background"))


@program(oracle=oracle.overlong, needs=["libcuda", "unified_addressing"])
def overlong(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A host transfer that runs just past the end of 4 GiB is refused: a driver that accepts it has cut its size."""
    device, size = Block(gpu, "device", FAR + (1 << 20)), FAR + (1 << 20) + 4099
    host = tiled_host(gpu, size, populate=False)[0]
    for issuer, call in product([*issuers(gpu, "both"), *issuers(gpu, "per_thread")], oracle.OVERLONG):
        target, source = (host, device) if call == "cuMemcpyDtoH" else (device, host)
        try:
            issuer.call(call, target.ptr, source.ptr, size)
            yield f"{issuer.name(call)} accepted {size} bytes for an allocation of {device.nbytes}"
        except CallFailed as error:
            yield "refused" if error.status == "CUDA_ERROR_INVALID_VALUE" else str(error)


@program(
    oracle=oracle.host_transfers,
    cases=[{"form": "sync", "bytes_log2": 32}, {"form": "async", "bytes_log2": 26}],
    needs=["libcuda"],
)
@program(oracle=oracle.host_transfers, cases={"form": FORMS, "bytes_log2": [31]}, level="full")
@program(oracle=oracle.host_transfers, cases={"form": ["async"], "bytes_log2": [32]}, level="full")
def host_transfers(gpu: Gpu, data: Data, form: str, bytes_log2: int) -> Iterator[Any]:
    """An upload and a download of gigabytes arrive whole. The host's side is one small file mapped over and over."""
    size, issuer = oracle.host_size(bytes_log2), Issuer(gpu, form)
    device = Block(gpu, "device", round_up(size + LEAD, 16))
    host, tiles = tiled_host(gpu, size)
    copy, values = Copy(Box(0, size), Box(0, size)), pattern_bytes(data.key("up"), 0, TILE)
    for tile in tiles.values():
        tile[:] = values
    paint(device, data)
    issuer.copy("cuMemcpyHtoD", device, host, copy)
    issuer.wait()
    yield peek(gpu, device.ptr + size - LEAD, 2 * LEAD)
    yield count_right(gpu, "count_periodic", device.ptr, size, data.key("up"), TILE // 16)

    gpu.kernels.fill_periodic.grid(*GRID)(device.ptr, device.nbytes // 16, data.key("down"), TILE // 16)
    for tile in tiles.values():
        tile[:] = HOST_POISON
    gpu.sync()
    issuer.copy("cuMemcpyDtoH", host, device, copy)
    issuer.wait()
    want, faults = pattern_bytes(data.key("down"), 0, TILE), []
    for offset, tile in tiles.items():
        want[size - offset :] = HOST_POISON  # past the end, in the last tile alone
        if (fault := plans.difference(want, tile)) != "none":
            faults.append(f"in the {TILE} bytes from {offset} on: {fault}")
    yield faults[0] if faults else "none"
    yield host.host()[-LEAD:]


@program(oracle=oracle.bandwidth, cases={"mib": [64]}, needs=["libcuda"])
def host_bandwidth(gpu: Gpu, data: Data, mib: int) -> Iterator[Any]:
    """Measures downloads to and uploads from pinned memory, and checks what made the round trip."""
    nbytes, key = mib << 20, data.key("source")
    source, host, target = Block(gpu, "device", nbytes), Block(gpu, "pinned", nbytes), Block(gpu, "device", nbytes)
    pattern.fill(gpu, source.ptr, nbytes, key)
    target.poison()
    down = rates(gpu, [(nbytes, lambda: gpu.cu.cuMemcpyDtoHAsync(host.ptr, source.ptr, nbytes, 0))] * REPEATS)
    up = rates(gpu, [(nbytes, lambda: gpu.cu.cuMemcpyHtoDAsync(target.ptr, host.ptr, nbytes, 0))] * REPEATS)
    yield pattern.verify(gpu, target.ptr, nbytes, key)
    yield pattern.sample(gpu, data, target.ptr, nbytes)
    gpu.metric("upload_pinned", up, "GB/s")
    gpu.metric("download_pinned", down, "GB/s")


@program(oracle=oracle.bandwidth, cases={"mib": [1024]})
def device_bandwidth(gpu: Gpu, data: Data, mib: int) -> Iterator[Any]:
    """Measures copies within the device, as bytes read plus written, and checks what they copied."""
    nbytes, key = mib << 20, data.key("source")
    gpu.require_memory(2 * nbytes)
    source, target = Block(gpu, "device", nbytes), Block(gpu, "device", nbytes)
    pattern.fill(gpu, source.ptr, nbytes, key)
    target.poison()
    across = rates(gpu, [(2 * nbytes, lambda: gpu.cu.cuMemcpyDtoDAsync(target.ptr, source.ptr, nbytes, 0))] * REPEATS)
    yield pattern.verify(gpu, target.ptr, nbytes, key)
    yield pattern.sample(gpu, data, target.ptr, nbytes)
    gpu.metric("device_copy", across, "GB/s")
