"""Linear copies and fills: every call, direction and kind of memory, at many sizes and alignments, and in order."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.copies import linear as oracle
from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.linear import N
from gpuvet.oracles.copies.plans import Box, Copy, Fill
from gpuvet.oracles.pattern import WINDOW, pattern
from gpuvet.programs.copies.issuer import Issuer, check_copies, check_fills, fill_call
from gpuvet.programs.memory.kinds import Block, gated

FORMS = ("sync", "async")
PER_THREAD = ("ptds", "ptsz")
WIDTHS = (8, 16, 32)


def _routes(call: str, *pairs: str) -> list[dict[str, Any]]:
    return [{"call": call, "source": pair.split()[0], "target": pair.split()[1]} for pair in pairs]


def _cross(cases: list[dict[str, Any]], forms: tuple[str, ...], **more: Any) -> list[dict[str, Any]]:
    return [{**case, "form": form, **more} for case in cases for form in forms]


PLAIN = [
    *_routes("cuMemcpyHtoD", "pageable device"),
    *_routes("cuMemcpyDtoH", "device pageable"),
    *_routes("cuMemcpyDtoD", "device device"),
]
MAIN = [
    *PLAIN,
    *_routes("cuMemcpyHtoD", "pinned device"),
    *_routes("cuMemcpyDtoH", "device pinned"),
    *_routes("cuMemcpy", "pageable device", "device pinned", "device device"),
    *_routes("cuMemcpyPeer", "device device"),
]
OTHER = [
    *_routes("cuMemcpyHtoD", "registered device", "combined pool"),
    *_routes("cuMemcpyDtoH", "virtual registered"),
    *_routes("cuMemcpyDtoD", "pool managed"),
    *_routes("cuMemcpy", "pinned virtual", "device pageable", "pageable pinned", "managed pageable"),
]
FILLS = [{"bits": bits, "target": "device"} for bits in WIDTHS]
OTHER_FILLS = [{"bits": 8, "target": "pinned"}, {"bits": 16, "target": "managed"}, {"bits": 32, "target": "pool"}]
CROWDED = _cross(PLAIN, ("sync",)) + _cross(MAIN[2:5], ("async",))


@gated(oracle.copies, _cross(MAIN + OTHER, FORMS) + _cross([*PLAIN, *MAIN[-2:]], PER_THREAD))
def copies(gpu: Gpu, data: Data, call: str, source: str, target: str, form: str) -> Iterator[Any]:
    """Copies of 0 to 65,537 bytes, aligned or not, move those bytes and change no others."""
    return check_copies(Issuer(gpu, form), data, call, target, source, oracle.sweep(data))


@gated(oracle.large, MAIN)
def large(gpu: Gpu, data: Data, call: str, source: str, target: str) -> Iterator[Any]:
    """Copies of some MiB, which a driver may cut into pieces, arrive whole and change nothing beside them."""
    nbytes = oracle.LARGE[-1][0] + 1024
    origin, landing, values = (
        Block(gpu, source, nbytes),
        Block(gpu, target, nbytes),
        pattern(data.key("source"), 0, nbytes),
    )
    origin.write(values)
    verdict = "none"
    for size, start, offset in oracle.LARGE:
        copy = Copy(Box(offset, size), Box(start, size))
        landing.nbytes = size + 1024  # no more is poisoned and read than this size needs
        want = plans.copied(values, [copy], landing.nbytes)
        for issuer in (Issuer(gpu, form) for form in FORMS):
            landing.poison()
            issuer.copy(call, landing, origin, copy)
            issuer.wait()
            got = landing.read()
            if verdict == "none":
                verdict = plans.blame(issuer.name(call), [copy], want, got)
    yield verdict
    yield got[copy.target.end - WINDOW : copy.target.end]


@gated(oracle.fills, _cross(FILLS, FORMS + PER_THREAD) + _cross(OTHER_FILLS, FORMS))
def fills(gpu: Gpu, data: Data, bits: int, target: str, form: str) -> Iterator[Any]:
    """Fills of 0 to 65,537 elements, at every alignment, set those elements and no others."""
    return check_fills(Issuer(gpu, form), target, oracle.fill_sweep(data, bits))


@program(oracle=oracle.large_fills, cases={"bits": WIDTHS})
def large_fills(gpu: Gpu, data: Data, bits: int) -> Iterator[Any]:
    """Fills of some MiB set their first and last elements, all between, and nothing beside them."""
    item, verdict = bits // 8, "none"
    value = int(plans.noise(data, item).view(f"u{item}")[0])
    for size, offset, _ in oracle.LARGE[1:]:
        fill = Fill(Box(offset * item, plans.round_up(size, item)), value, item)
        want = plans.filled([fill])
        landing = Block(gpu, "device", want.size)
        for issuer in (Issuer(gpu, form) for form in FORMS):
            landing.poison()
            issuer.fill(landing, fill)
            issuer.wait()
            if verdict == "none":
                verdict = plans.blame(issuer.name(fill_call(fill)), [fill], want, landing.read())
    yield verdict


@gated(oracle.many, [{**case, "count": 4200} for case in CROWDED])
@gated(oracle.many, _cross(MAIN, FORMS, count=66_000), level="full")
def many(gpu: Gpu, data: Data, call: str, source: str, target: str, form: str, count: int) -> Iterator[Any]:
    """Of thousands of small copies in a row, at every pair of alignments, none is lost or misplaced."""
    return check_copies(Issuer(gpu, form), data, call, target, source, oracle.crowd(data, count))


@program(oracle=oracle.many_fills, cases={"bits": WIDTHS, "form": FORMS, "count": [1100]})
@program(oracle=oracle.many_fills, cases={"bits": WIDTHS, "form": FORMS, "count": [66_000]}, level="full")
def many_fills(gpu: Gpu, data: Data, bits: int, form: str, count: int) -> Iterator[Any]:
    """Of a long row of small fills, none is lost or takes another's value."""
    return check_fills(Issuer(gpu, form), "device", oracle.fill_crowd(data, bits, count))


@gated(oracle.copies_in_order, _cross([{}], (*FORMS, "ptsz")), needs=["unified_addressing", "mapped_host"])
def copies_in_order(gpu: Gpu, data: Data, form: str) -> Iterator[Any]:
    """A copy comes after the kernel that makes its source, and before the one that spoils it."""
    issuer, x = Issuer(gpu, form), gpu.upload(data.bits("x", N))
    step = gpu.kernels.step.cover(N, stream=issuer.stream)
    pairs = [(Block(gpu, target, 4 * N), Block(gpu, source, 4 * N)) for _, target, source in oracle.ORDERED]
    for block in (block for pair in pairs for block in pair):
        block.poison()
    at_return = {}
    for index, ((call, _, _), (landing, origin)) in enumerate(zip(oracle.ORDERED, pairs, strict=True)):
        if form == "sync" or not index:  # a synchronous copy waits the stall out
            gpu.stall(issuer.stream, calls=4 if form == "sync" else 8 * len(pairs))
        box = oracle.ROWS if call[-2:] in ("2D", "3D") else oracle.WHOLE
        step(origin.ptr, x, index, N)
        issuer.copy(call, landing, origin, Copy(box, box))
        if form == "sync" and landing.on_host:  # such a copy has ended when it returns
            at_return[landing] = landing.read()
        step(origin.ptr, x, 99, N)
    issuer.wait()
    for landing, _ in pairs:
        yield at_return.get(landing, landing.read()).view(np.uint32)


@gated(oracle.fills_in_order, _cross([{}], (*FORMS, "ptsz")))
def fills_in_order(gpu: Gpu, data: Data, form: str) -> Iterator[Any]:
    """A fill comes after the kernel before it and before the kernel after it."""
    issuer, planned = Issuer(gpu, form), oracle.ordered_fills(data)
    step, blocks = gpu.kernels.step.cover(N, stream=issuer.stream), [Block(gpu, "device", 4 * N) for _ in planned]
    for block in blocks:
        block.poison()
    gpu.stall(issuer.stream, calls=6 * len(planned))
    for block, fill in zip(blocks, planned, strict=True):
        step(block.ptr, block.ptr, 0, N)
        issuer.fill(block, fill)
        step(block.ptr, block.ptr, 1, N)
    issuer.wait()
    for block in blocks:
        yield block.read().view(np.uint32)


@gated(oracle.relay, [{"through": kind} for kind in ("pinned", "registered")])
def relay(gpu: Gpu, data: Data, through: str) -> Iterator[Any]:
    """A download feeds an upload on one stream, so the upload must read its source when it runs, not when queued."""
    x, y, middle, stream = gpu.upload(data.bits("x", N)), gpu.alloc(N), Block(gpu, through, 4 * N), gpu.stream()
    middle.poison()
    gpu.sync()
    gpu.stall(stream, calls=4 * oracle.RELAYS)
    for turn in range(oracle.RELAYS):
        size = 2 * N >> 2 * turn  # small uploads are the ones that a driver is tempted to take at once
        gpu.kernels.step.cover(N, stream=stream)(x, x, turn, N)
        for start, length in ((0, size), (size, 4 * N - size)):
            gpu.cu.cuMemcpyDtoHAsync(middle.ptr + start, x.ptr + start, length, stream)
            gpu.cu.cuMemcpyHtoDAsync(y.ptr + start, middle.ptr + start, length, stream)
        x, y = y, x
    gpu.cu.cuStreamSynchronize(stream)
    yield gpu.download(x)


REUSED = _cross(_routes("cuMemcpyHtoD", "pageable device"), FORMS) + _cross(MAIN[3:4] + MAIN[5:6], ("sync",))


@gated(oracle.source_reused, [{**case, "size": size} for case in REUSED for size in (1000, 1_100_000)])
def source_reused(gpu: Gpu, data: Data, call: str, source: str, target: str, form: str, size: int) -> Iterator[Any]:
    """The source of an upload that is synchronous, or from pageable memory, may change as soon as the call returns."""
    issuer, values = Issuer(gpu, form), pattern(data.key("source"), 0, size)
    origin, landing = Block(gpu, source, size), Block(gpu, target, size * oracle.REUSES)
    landing.poison()
    origin.write(values)
    gpu.stall(issuer.stream)
    for turn in range(oracle.REUSES):
        issuer.copy(call, landing, origin, Copy(Box(turn * size, size), Box(0, size)))
        origin.host()[:] += 1
    issuer.wait()
    got = landing.read()
    yield plans.difference(np.concatenate([values + np.uint8(turn) for turn in range(oracle.REUSES)]), got)
    yield got[-size:][:WINDOW]


@program(oracle=oracle.batch, needs=["batch_copies"])
def batch(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One cuMemcpyBatchAsync does each of its copies."""
    planned, stream = oracle.batched(data), gpu.stream()
    origin = Block(gpu, "pinned", plans.room([copy.source for copy in planned]))
    landing = Block(gpu, "device", plans.room([copy.target for copy in planned]))
    origin.write(values := plans.noise(data, origin.nbytes))
    landing.poison()
    attributes = driver.CUmemcpyAttributes()
    attributes.srcAccessOrder = driver.CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    targets = [driver.CUdeviceptr(landing.ptr + copy.target.start) for copy in planned]
    sources = [driver.CUdeviceptr(origin.ptr + copy.source.start) for copy in planned]
    sizes = [copy.target.width for copy in planned]
    gpu.cu.cuMemcpyBatchAsync(targets, sources, sizes, len(sizes), [attributes], [0], 1, stream)
    gpu.cu.cuStreamSynchronize(stream)
    got = landing.read()
    yield plans.blame("cuMemcpyBatchAsync's copy", planned, plans.copied(values, planned, landing.nbytes), got)
    yield got
    yield plans.difference(values, origin.read())
