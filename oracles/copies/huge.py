from collections.abc import Iterator
from itertools import product

import numpy as np

from gpuvet.oracles.copies.plans import Box, Fill, noise
from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.pattern import pattern, sampled, windows
from gpuvet.oracles.results import Expected

FORMS = ("sync", "async")
LEAD = 512  # bytes of background before and after what a call writes
TILE = 3 << 18  # fits a cache, and divides neither 2^31 nor 2^32: an offset that wraps meets other bytes
PIECE = 48  # bytes in a small transfer


def background(data: Data, start: int, nbytes: int) -> Array:
    return pattern(data.key("background"), start, nbytes)


def box_past(nbytes: int, call: str, item: int = 1) -> Box:
    """A box of somewhat more bytes, with no gaps in it, in as many dimensions as the call has."""
    row = (1 << 16) + 512
    if "3D" in call:
        return Box(LEAD, row, 255, nbytes // (255 * row) + 2, row, 255)
    if "2D" in call:
        return Box(LEAD, row, nbytes // row + 2, pitch=row)
    return Box(LEAD, nbytes + 4099 * item)


def fill_past(data: Data, call: str, bits: int, nbytes: int) -> Fill:
    item = bits // 8
    return Fill(box_past(nbytes, call, item), int(noise(data, item).view(f"u{item}")[0]), item)


def _filled(data: Data, fill: Fill) -> Iterator[Expected]:
    box, item = fill.target, fill.itemsize
    parts = [fill.bytes(length + item)[start % item :][:length] for start, length in windows(data, box.end - LEAD)]
    for form in FORMS:
        yield Expected("end", np.concatenate([fill.bytes(LEAD), background(data, box.end, LEAD)]), form=form)
        yield Expected("before", background(data, 0, LEAD), form=form)
        yield Expected("filled", "intact", form=form)
        yield Expected("windows", np.concatenate(parts), form=form)


def fills(data: Data, call: str, bits: int, bytes_log2: int) -> Iterator[Expected]:
    return _filled(data, fill_past(data, call, bits, 1 << bytes_log2))


def aliased_fill(data: Data) -> Iterator[Expected]:
    fill = fill_past(data, "cuMemsetD", 32, 4 << 32)
    for form in FORMS:
        end = np.concatenate([fill.bytes(LEAD), background(data, fill.target.end % (1 << 32), LEAD)])
        yield Expected("end", end, form=form)
        yield Expected("filled", "intact", form=form)


def copies(data: Data, call: str, bytes_log2: int) -> Iterator[Expected]:
    end, key = box_past(1 << bytes_log2, call).end, data.key("source")
    for form in FORMS:
        last = pattern(key, end - 2 * LEAD, LEAD)
        yield Expected("end", np.concatenate([last, background(data, end, LEAD)]), form=form)
        yield Expected("before", background(data, 0, LEAD), form=form)
        yield Expected("copied", "intact", form=form)
        yield Expected("windows", sampled(data, key, end - LEAD), form=form)


def far_boxes(call: str) -> list[Box]:
    """Small boxes that reach past 2^31 and 2^32 by their offset, their pitch or the size of their slices."""
    if "2D" not in call and "3D" not in call:
        return [Box(edge + offset, PIECE) for edge in (1 << 31, 1 << 32) for offset in (-20, 4100)]
    pitches = [(1 << 30) + 512, (1 << 31) - 512, (1 << 31) + 1024, (1 << 32) + 1536]
    boxes = [
        Box(8192 * i, PIECE, h, pitch=p, rows=h) for i, (p, h) in enumerate(zip(pitches, (5, 3, 3, 2), strict=True), 2)
    ]
    boxes.append(Box(0, PIECE, 2, pitch=1 << 16, rows=(1 << 16) + 4, x=8, y=(1 << 16) + 1))
    if "3D" in call:
        boxes.append(Box(0, PIECE, 2, 2, pitch=1 << 16, rows=(1 << 15) + 2, x=2048, z=1))
        boxes.append(Box(0, PIECE, 1, 2, pitch=1 << 16, rows=(1 << 16) + 3, x=4096))
    return boxes


def row_starts(box: Box) -> list[int]:
    return [box.first + (z * box.rows + y) * box.pitch for z in range(box.depth) for y in range(box.height)]


def far_copies(data: Data, call: str) -> Iterator[Expected]:
    for form, box in product(FORMS, far_boxes(call)):
        fields = {"form": form, "first": box.first, "pitch": box.pitch, "rows": box.rows}
        yield Expected("read", np.concatenate([background(data, at, PIECE) for at in row_starts(box)]), **fields)
        yield Expected("written", noise(data, len(row_starts(box)) * PIECE), **fields)
    yield Expected("the_rest", "intact")


def far_fill(data: Data, box: Box, bits: int) -> Fill:
    return fill_past(data, "", bits, 0)._replace(target=box)


def far_fills(data: Data, call: str) -> Iterator[Expected]:
    for form, bits, box in product(FORMS, (8, 16, 32), far_boxes(call)):
        want = far_fill(data, box, bits).bytes(len(row_starts(box)) * PIECE)
        yield Expected("written", want, form=form, bits=bits, first=box.first, pitch=box.pitch)
    yield Expected("the_rest", "intact")


OVERLONG = ("cuMemcpyHtoD", "cuMemcpyDtoH", "cuMemcpy")


def overlong(data: Data) -> Iterator[Expected]:
    for form, call in product((*FORMS, "ptds", "ptsz"), OVERLONG):
        yield Expected("past_the_end", "refused", call=call, form=form)


def host_size(bytes_log2: int) -> int:
    return (1 << bytes_log2) + 4099


def host_transfers(data: Data, bytes_log2: int, **_: object) -> Iterator[Expected]:
    size = host_size(bytes_log2)
    last = pattern(data.key("up"), (size - LEAD) % TILE, LEAD)
    yield Expected("end_of_upload", np.concatenate([last, background(data, size, LEAD)]))
    yield Expected("uploaded", "intact")
    yield Expected("wrong_in_download", "none")
    yield Expected("end_of_download", pattern(data.key("down"), (size - LEAD) % TILE, LEAD))


def bandwidth(data: Data, mib: int) -> Iterator[Expected]:
    yield Expected("copied", "intact")
    yield Expected("windows", sampled(data, data.key("source"), mib << 20))
