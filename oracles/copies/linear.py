from collections.abc import Iterator
from itertools import product

import numpy as np

from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.plans import Box, Copies, Copy, Fill, Fills
from gpuvet.oracles.data import Data
from gpuvet.oracles.pattern import WINDOW, pattern
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 32, 63, 64, 100, 255, 256, 257, 1000, 1024, 4095, 4096, 4097)
N = 4096  # words in the checks of order
RELAYS = 6
REUSES = 4


@plans.once
def sweep(data: Data, sizes: str) -> Copies:
    """Small: each size aligned and not, then across page edges, then about 2^16."""
    if sizes == "large":
        shapes = [(1 << 20, 0, 0), ((1 << 21) + 4099, 3, 9)]  # size, offset in the source, offset in the target
    else:
        sources, targets = data.ints("offsets", (2, len(SIZES)), 1, 32).tolist()
        shapes = [(size, 0, 0) for size in SIZES] + list(zip(SIZES, sources, targets, strict=True))
        shapes += [(2, 4095, 0), (4098, 4095, 1), (4096, 4, 0), (4096, 0, 8), (1 << 16, 0, 0), ((1 << 16) + 1, 1, 2)]
    origins = [Box(4096 * (index % 5) + offset, size) for index, (size, offset, _) in enumerate(shapes)]
    places = plans.lay_out([Box(offset, size) for size, _, offset in shapes])
    return plans.plan_copies(data, list(map(Copy, places, origins)))


def copies(data: Data, sizes: str = "small", forms: str = "both", **_: object) -> Iterator[Expected]:
    return plans.outcome(sweep(data, sizes), forms)


KINDS = {
    "common": ("pageable", "pinned", "registered", "managed", "device"),
    "device": ("pinned", "device", "pool", "virtual"),
}


@plans.once
def pair(data: Data) -> Copies:
    return plans.plan_copies(data, [Copy(Box(512, 4096), Box(0, 4096)), Copy(Box(5003, 4099), Box(5, 4099))])


def every_pair(data: Data, kinds: str) -> Iterator[Expected]:
    for form, source, target in product(plans.FORMS["both"], KINDS[kinds], KINDS[kinds]):
        yield Expected("copied", pair(data).target, form=form, source=source, target=target)


@plans.once
def fill_sweep(data: Data, bits: int, sizes: str) -> Fills:
    item = bits // 8
    if sizes == "large":
        shapes = [(0, (1 << 20) // item), (3, (1 << 21) // item + 4099)]  # offset and count, in elements
    else:
        offsets = data.ints("offsets", len(SIZES), 1, 32).tolist()
        shapes = [(0, count) for count in SIZES] + list(zip(offsets, SIZES, strict=True))
        shapes += [(offset, 37) for offset in range(16)] + [(1, (1 << 16) + 1)]
    return plans.plan_fills(data, plans.lay_out([Box(offset * item, count * item) for offset, count in shapes]), item)


def fills(data: Data, bits: int, sizes: str = "small", forms: str = "both", **_: object) -> Iterator[Expected]:
    return plans.outcome(fill_sweep(data, bits, sizes), forms)


@plans.once
def crowd(data: Data, count: int) -> Copies:
    """Small copies at every pair of alignments, 48 bytes apart."""
    sizes = data.ints("sizes", count, 1, 25).tolist()
    steps = [Copy(Box(64 + 48 * i + i % 16, size), Box(i // 16 + i % 16 * 16, size)) for i, size in enumerate(sizes)]
    return plans.plan_copies(data, steps)


def many(data: Data, count: int, **_: object) -> Iterator[Expected]:
    return plans.outcome(crowd(data, count), "both")


@plans.once
def fill_crowd(data: Data, bits: int, count: int) -> Fills:
    item = bits // 8
    sizes = data.ints("sizes", count, 1, 7).tolist()
    return plans.plan_fills(data, [Box(64 + 48 * i + i % 4 * item, size * item) for i, size in enumerate(sizes)], item)


def many_fills(data: Data, bits: int, count: int) -> Iterator[Expected]:
    return plans.outcome(fill_crowd(data, bits, count), "both")


def relay(data: Data, **_: object) -> Iterator[Expected]:
    yield Expected("relayed", step(data.bits("x", N), *range(RELAYS)))


def source_reused(data: Data, size: int, **_: object) -> Iterator[Expected]:
    yield Expected("stale_upload", "none", size=size)
    yield Expected("last_bytes", pattern(data.key("source"), 0, min(size, WINDOW)) + np.uint8(REUSES - 1))


_PLAIN = (
    ("cuMemcpyHtoD", "device", "pinned"),
    ("cuMemcpyDtoH", "pinned", "device"),
    ("cuMemcpyDtoD", "device", "device"),
    ("cuMemcpy", "device", "pinned"),
    ("cuMemcpy", "pinned", "device"),
    ("cuMemcpy", "device", "device"),
    ("cuMemcpy2D", "device", "pinned"),
    ("cuMemcpy2D", "pinned", "device"),
    ("cuMemcpy2D", "device", "device"),
    ("cuMemcpy3D", "device", "pinned"),
    ("cuMemcpy3D", "pinned", "device"),
    ("cuMemcpy3D", "device", "device"),
    ("cuMemcpyDtoH", "pageable", "device"),
)
ORDERED = {"plain": _PLAIN, "peer": (("cuMemcpyPeer", "device", "device"), ("cuMemcpy3DPeer", "device", "device"))}
WHOLE = Box(0, 4 * N)
ROWS = Box(0, 512, 4 * N // 512, pitch=512, rows=4 * N // 512)


def copies_in_order(data: Data, form: str, calls: str = "plain") -> Iterator[Expected]:
    for index, (call, target, source) in enumerate(ORDERED[calls]):
        yield Expected("in_order", step(data.bits("x", N), index), call=call, source=source, target=target)


def ordered_fills(data: Data) -> list[Fill]:
    values = plans.noise(data, 4, "value")
    return [Fill(box, int(values.view(f"u{item}")[0]), item) for box in (WHOLE, ROWS) for item in (1, 2, 4)]


def fills_in_order(data: Data, form: str) -> Iterator[Expected]:
    for fill in ordered_fills(data):
        words = fill.bytes(4 * N).view(np.uint32)
        yield Expected("in_order", step(words, 1), bits=8 * fill.itemsize, rows=fill.target.height)


def batched(data: Data) -> Copies:
    plan = sweep(data, "small")
    return plan._replace(steps=[copy for copy in plan.steps if copy.target.width])


def batch(data: Data) -> Iterator[Expected]:
    return plans.outcome(batched(data), "async")
