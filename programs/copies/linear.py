"""Linear copies and fills: every call, direction and kind of memory, at many sizes and alignments, and in order."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.copies import linear as oracle
from gpuvet.oracles.copies import octaves, plans
from gpuvet.oracles.copies.linear import N
from gpuvet.oracles.copies.plans import Box, Copy
from gpuvet.oracles.pattern import WINDOW, pattern
from gpuvet.programs.copies.issuer import Issuer, check_copies, check_fills, issuers, twins
from gpuvet.programs.copies.octaves import Sweep
from gpuvet.programs.support import kinds
from gpuvet.programs.support.kinds import Block

FORMS = ("sync", "async")
WIDTHS = (8, 16, 32)


def _routes(call: str, *pairs: str) -> list[dict[str, Any]]:
    return [{"call": call, "source": pair.split()[0], "target": pair.split()[1]} for pair in pairs]


def _cross(cases: list[dict[str, Any]], forms: tuple[str, ...]) -> list[dict[str, Any]]:
    return [{**case, "form": form} for case in cases for form in forms]


def _with(cases: list[dict[str, Any]], **more: Any) -> list[dict[str, Any]]:
    return [{**case, **more} for case in cases]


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
    *_routes("cuMemcpy", "pageable pinned"),
]
FILLS = [{"bits": bits, "target": "device"} for bits in WIDTHS]
OTHER_FILLS = [{"bits": 8, "target": "pinned"}, {"bits": 16, "target": "managed"}, {"bits": 32, "target": "pool"}]
PINNED, GENERIC, PEER = MAIN[3:5], MAIN[5:8], MAIN[8:]


@program(
    oracle=oracle.copies,
    cases=MAIN + OTHER + _with(PLAIN + GENERIC[2:] + PEER, forms="per_thread"),
    needs=kinds.needs(),
    covers=lambda case: twins(case["call"]) if case in MAIN else [],
)
@program(oracle=oracle.copies, cases=_with(PLAIN + PINNED + GENERIC[:1] + PEER, sizes="large"), needs=kinds.needs())
@program(oracle=oracle.copies, cases=_with(GENERIC[1:] + OTHER, sizes="large"), needs=kinds.needs(), level="full")
def copies(
    gpu: Gpu, data: Data, call: str, source: str, target: str, sizes: str = "small", forms: str = "both"
) -> Iterator[Any]:
    """Copies of no bytes up to some MiB, aligned or not, move those bytes and change no others."""
    return check_copies(gpu, oracle.sweep(data, sizes), call, source, target, forms)


@program(
    oracle=oracle.every_pair, cases={"kinds": ["common"]}, needs=["unified_addressing", "host_register", "managed"]
)
@program(oracle=oracle.every_pair, cases={"kinds": ["device"]}, needs=["unified_addressing", "pools", "virtual_memory"])
def every_pair(gpu: Gpu, data: Data, kinds: str) -> Iterator[Any]:
    """The generic cuMemcpy finds its own way from each kind of memory to each other kind, and to the same."""
    plan = oracle.pair(data)
    origins = [Block(gpu, kind, plan.source.size) for kind in oracle.KINDS[kinds]]
    landings = [Block(gpu, kind, plan.target.size) for kind in oracle.KINDS[kinds]]
    for origin in origins:
        origin.write(plan.source)
    for issuer, origin, landing in product(issuers(gpu, "both"), origins, landings):
        landing.poison()
        for copy in plan.steps:
            issuer.copy("cuMemcpy", landing, origin, copy)
        issuer.wait()
        yield landing.read()


@program(
    oracle=oracle.fills,
    cases=FILLS + OTHER_FILLS + _with(FILLS, forms="per_thread") + _with(FILLS, sizes="large"),
    needs=kinds.needs(),
    covers=lambda case: twins(f"cuMemsetD{case['bits']}") if case in FILLS else [],
)
def fills(gpu: Gpu, data: Data, bits: int, target: str, sizes: str = "small", forms: str = "both") -> Iterator[Any]:
    """Fills of no elements up to some MiB, at every alignment, set those elements and no others."""
    return check_fills(gpu, oracle.fill_sweep(data, bits, sizes), target, forms)


@program(oracle=oracle.many, cases=_with(PLAIN[:1] + PINNED[1:] + PLAIN[2:], count=5100), needs=kinds.needs())
@program(oracle=oracle.many, cases=_with(MAIN, count=66_000), needs=kinds.needs(), level="full")
def many(gpu: Gpu, data: Data, call: str, source: str, target: str, count: int) -> Iterator[Any]:
    """Of thousands of small copies in a row, at every pair of alignments, none is lost or misplaced."""
    return check_copies(gpu, oracle.crowd(data, count), call, source, target, "both")


@program(oracle=oracle.many_fills, cases={"bits": WIDTHS, "count": [1100]})
@program(oracle=oracle.many_fills, cases={"bits": [8, 32], "count": [4000]}, needs=["libcuda"])
@program(oracle=oracle.many_fills, cases={"bits": WIDTHS, "count": [66_000]}, level="full")
def many_fills(gpu: Gpu, data: Data, bits: int, count: int) -> Iterator[Any]:
    """Of a long row of small fills, none is lost or takes another's value."""
    return check_fills(gpu, oracle.fill_crowd(data, bits, count), "device", "both")


def _sweeps(through: str, top: int, *calls: str) -> list[dict[str, Any]]:
    return [{"call": call, "through": through, "top": top} for call in calls]


SWEEPS = [
    *_sweeps("pageable", 24, "cuMemcpyHtoD"),
    *_sweeps("pinned", 27, "cuMemcpyHtoD"),
    *_sweeps("registered", 25, "cuMemcpy"),
    *_sweeps("pinned", 23, "cuMemcpy2D"),
    *_sweeps("device", 28, "cuMemcpyDtoD", "cuMemsetD8", "cuMemsetD16", "cuMemsetD32"),
]
FULL_SWEEPS = [
    *_sweeps("pageable", 28, "cuMemcpyHtoD", "cuMemcpy", "cuMemcpy2D"),
    *_sweeps("device", 28, "cuMemcpy", "cuMemcpy2D", "cuMemsetD2D8", "cuMemsetD2D32"),
]


@program(
    oracle=octaves.every_size,
    cases=_sweeps("pageable", 14, "cuMemcpyHtoD") + _sweeps("device", 16, "cuMemsetD8"),
    needs=kinds.needs(),
)
@program(oracle=octaves.every_size, cases=SWEEPS, needs=kinds.needs("libcuda"))
@program(oracle=octaves.every_size, cases=FULL_SWEEPS, needs=kinds.needs("libcuda"), level="full")
def every_size(gpu: Gpu, data: Data, call: str, through: str, top: int) -> Iterator[Any]:
    """In each octave of size up to 2^top, fills and copies there and back are whole, and in their stream's order."""
    return Sweep(gpu, data, call, through, top).run()


@program(
    oracle=oracle.copies_in_order,
    cases=_cross([{}], (*FORMS, "ptsz")),
    needs=kinds.needs("unified_addressing", "mapped_host"),
    covers=lambda case: ["cuMemcpy2DAsync", "cuMemcpy3DAsync"] if case["form"] == "async" else [],
)
@program(
    oracle=oracle.copies_in_order,
    cases={"form": ["async", "ptsz"], "calls": ["peer"]},
    needs=["libcuda", "unified_addressing", "mapped_host"],
    covers=["cuMemcpy3DPeerAsync"],
)
def copies_in_order(gpu: Gpu, data: Data, form: str, calls: str = "plain") -> Iterator[Any]:
    """A copy comes after the kernel that makes its source, and before the one that spoils it."""
    issuer, x = Issuer(gpu, form), gpu.upload(data.bits("x", N))
    step = gpu.kernels.step.cover(N, stream=issuer.stream)
    origins = {kind: Block(gpu, kind, 4 * N) for kind in ("device", "pinned")}
    pairs = [(Block(gpu, target, 4 * N), origins[source]) for _, target, source in oracle.ORDERED[calls]]
    for landing, _ in pairs:
        landing.poison()
    at_return = {}
    for index, ((call, _, _), (landing, origin)) in enumerate(zip(oracle.ORDERED[calls], pairs, strict=True)):
        if form == "sync" or not index:  # a synchronous copy may wait the stall out
            gpu.stall(issuer.stream, calls=4 if form == "sync" else 4 * len(pairs))
        box = oracle.ROWS if call.startswith(("cuMemcpy2D", "cuMemcpy3D")) else oracle.WHOLE
        step(origin.ptr, x, index, N)
        issuer.copy(call, landing, origin, Copy(box, box))
        if form == "sync" and landing.on_host:  # such a copy has ended when it returns
            at_return[landing] = landing.read()
        step(origin.ptr, x, 99, N)
    issuer.wait()
    for landing, _ in pairs:
        yield at_return.get(landing, landing.read()).view(np.uint32)


@program(oracle=oracle.fills_in_order, cases=_cross([{}], (*FORMS, "ptsz")), needs=kinds.needs())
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


@program(oracle=oracle.relay, cases=[{"through": kind} for kind in ("pinned", "registered")], needs=kinds.needs())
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


REUSED = _cross(_routes("cuMemcpyHtoD", "pageable device"), FORMS) + _cross(PINNED[:1], ("sync",))


@program(
    oracle=oracle.source_reused,
    cases=[{**case, "size": size} for case in REUSED for size in (1000, 300_000)],
    needs=kinds.needs(),
)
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


@program(oracle=oracle.batch, needs=["batch_copies"], covers=["cuMemcpyBatchAsync"])
def batch(gpu: Gpu, data: Data) -> Iterator[Any]:
    """One cuMemcpyBatchAsync does each of its copies."""
    plan, stream = oracle.batched(data), gpu.stream()
    origin, landing = Block(gpu, "pinned", plan.source.size), Block(gpu, "device", plan.target.size)
    origin.write(plan.source)
    landing.poison()
    attributes = driver.CUmemcpyAttributes()
    attributes.srcAccessOrder = driver.CUmemcpySrcAccessOrder.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    targets = [driver.CUdeviceptr(landing.ptr + copy.target.start) for copy in plan.steps]
    sources = [driver.CUdeviceptr(origin.ptr + copy.source.start) for copy in plan.steps]
    sizes = [copy.target.width for copy in plan.steps]
    gpu.cu.cuMemcpyBatchAsync(targets, sources, sizes, len(sizes), [attributes], [0], 1, stream)
    gpu.cu.cuStreamSynchronize(stream)
    got = landing.read()
    yield plans.blame("cuMemcpyBatchAsync's copy", plan.steps, plan.target, got)
    yield got
    yield plans.difference(plan.source, origin.read())
