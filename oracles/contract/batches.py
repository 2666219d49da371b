from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.contract.arrays import Shape
from gpuvet.oracles.data import Data
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

POISON = np.uint32(DEVICE_POISON * 0x01010101)
SLOT = 4  # words that each copy has to itself; it moves from one to three
# Access order, source and target, for each run of copies in one batch.
RUNS = (
    ("STREAM", "device", "pinned"),
    ("DURING_API_CALL", "pageable", "device"),
    ("STREAM", "pinned", "device"),
    ("ANY", "pageable", "device"),
    ("DURING_API_CALL", "pinned", "device"),
    ("STREAM", "device", "device"),
)
VOLUME = Shape(13, 7, 5)
EXTENT, FROM, TO = (6, 4, 3), (5, 1, 2), (2, 3, 1)  # x, y and z, in words
ROUTES = [(source, target) for source in ("device", "array", "pinned") for target in ("device", "array", "packed")]
PAGE = 1 << 16  # bytes; a multiple of every host's page
# The pages of each range in a batch, where each is sent, and where each page was then last sent.
RANGES, SENT = ((0, 1), (1, 3), (4, 5), (6, 7), (5, 6)), {0: "device", 2: "host", 4: "device"}
LAST = ("device", "device", "device", "nowhere", "host", "device", "host", "nowhere")
# For a range that has had all advice and a prefetch, and for a larger one.
ANSWERS = {
    "READ_MOSTLY": ("1", "0"),
    "PREFERRED_LOCATION": ("host", "nowhere"),
    "ACCESSED_BY": ("device+nowhere+nowhere", "nowhere+nowhere+nowhere"),
    "LAST_PREFETCH_LOCATION": ("device", "nowhere"),
    "PREFERRED_LOCATION_TYPE": ("2", "0"),  # CUmemLocationType
    "LAST_PREFETCH_LOCATION_TYPE": ("1", "0"),
}


def lengths(data: Data, count: int) -> list[int]:
    return data.ints("lengths", count, 1, SLOT).tolist()


def copies(data: Data, runs: int, count: int) -> Iterator[Expected]:
    moved = np.arange(SLOT) < np.array(lengths(data, count))[:, None]
    for run, (order, source, target) in enumerate(RUNS[:runs]):
        x = data.bits(f"x{run}", (count, SLOT))
        x = step(x, run) if order == "STREAM" else x
        yield Expected("target", np.where(moved, x, POISON), order=order, source=source, to=target)


def boxes(data: Data) -> Iterator[Expected]:
    taken, given = (
        tuple(slice(at, at + n) for at, n in zip(corner, EXTENT, strict=True))[::-1] for corner in (FROM, TO)
    )
    box = VOLUME.texels(data)[taken]
    for source, target in ROUTES:
        want = np.full_like(VOLUME.texels(data), POISON)
        if target == "packed":
            want.reshape(-1)[: box.size] = box.reshape(-1)
        else:
            want[given] = box
        yield Expected("target", want, source=source, to=target)


def managed(data: Data, call: str) -> Iterator[Expected]:
    if "Prefetch" in call:
        yield Expected("last_prefetch", "+".join(LAST))
    x = data.bits("x", (len(LAST), PAGE // 4))
    spared = [page for page, place in enumerate(LAST) if place == "nowhere" or "Discard" not in call]
    yield Expected("not_discarded", step(x, 0)[spared])
    yield Expected("written_afterwards", step(x, 1))


def ranges(data: Data) -> Iterator[Expected]:
    for column, pages in enumerate(("advised", "only_partly_advised")):
        for name, answers in ANSWERS.items():
            yield Expected(name, answers[column], pages=pages)
