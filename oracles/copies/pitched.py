from collections.abc import Iterator

from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.plans import Box, Copies, Copy, Fills
from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

# (width, height, depth)
FLAT = {
    "small": [(1, 1, 1), (1, 9, 1), (3, 2, 1), (16, 16, 1), (61, 7, 1), (512, 4, 1), (513, 3, 1), (4097, 2, 1)],
    "large": [(5, 257, 1), (65_537, 2, 1), (3, 65_537, 1), (4099, 515, 1)],
}
SOLID = {
    "small": [(1, 1, 1), (1, 1, 5), (3, 2, 2), (16, 4, 4), (61, 7, 3), (512, 2, 2), (513, 1, 3), (33, 5, 1)],
    "large": [(5, 2, 257), (65_537, 1, 2), (1, 65_537, 2), (1027, 63, 33)],
}
EMPTY = [(0, 2, 1), (8, 0, 1)]


def _volume(shape: tuple[int, int, int], spare: list[int], solid: bool, step: int) -> Box:
    width, height, depth = shape
    x, y, z, columns, rows = spare
    pitch = plans.round_up(max(1, x + width + columns), step)
    return Box(0, width, height, depth, pitch, max(1, y + height + rows), x, y, z * solid)


@plans.once
def boxes(data: Data, call: str, source: str, target: str, shapes: str, inner: bool = False) -> Copies:
    """Each shape with seeded offsets and padding; small ones also with no padding on one side, the other or both."""
    solid = "3D" in call
    # Within the device cuMemcpy2D may refuse a pitch unlike those of cuMemAllocPitch.
    step = 512 if call == "cuMemcpy2D" and source == target == "device" else 1
    listed = [shape for shape in (SOLID if solid else FLAT)[shapes] if shape[1] * step < 1 << 20]
    padding = [(1, 1), (0, 1), (1, 0), (0, 0)] if shapes == "small" else [(1, 1)]
    plan = [(shape, padded) for shape in listed for padded in padding] + [(shape, (1, 1)) for shape in EMPTY]
    spares = data.ints("spare", (len(plan), 2, 5), 1, [4, 2][shapes == "large"] + 1)
    spares[:, :, 2] = [1, 2] if shapes == "small" else [0, 1]
    targets, sources = (
        [
            _volume(shape, (spares[index, side] * padded[side]).tolist(), solid, step)
            for index, (shape, padded) in enumerate(plan)
        ]
        for side in (0, 1)
    )
    return plans.plan_copies(
        data, list(map(Copy, plans.lay_out(targets), plans.lay_out(sources) if inner else sources))
    )


def unified_within(data: Data, call: str, source: str, target: str) -> Iterator[Expected]:
    return plans.outcome(boxes(data, call, source, target, "small", inner=True), "both")


def copies(
    data: Data, call: str, source: str, target: str, shapes: str = "small", forms: str = "both"
) -> Iterator[Expected]:
    return plans.outcome(boxes(data, call, source, target, shapes), forms)


@plans.once
def rectangles(data: Data, bits: int, shapes: str) -> Fills:
    item = bits // 8
    planned = []
    for width, height, _ in FLAT[shapes] + EMPTY:
        count = width // item | 1 if width * height > 1 << 20 else width
        planned.append(Box(item * (height % 4), count * item, height, pitch=(count + 1 + height % 3) * item))
        if shapes == "small":
            planned.append(Box(0, count * item, height, pitch=max(1, count) * item))
            planned.append(Box(0, count * item, height, pitch=plans.round_up(count * item + 1, 512)))
    return plans.plan_fills(data, plans.lay_out(planned), item)


def fills(data: Data, bits: int, shapes: str = "small", forms: str = "both") -> Iterator[Expected]:
    return plans.outcome(rectangles(data, bits, shapes), forms)


@plans.once
def crowd(data: Data, count: int) -> Copies:
    widths = data.ints("widths", count, 1, 9).tolist()
    targets = [Box(64 + 40 * i, width, 2, pitch=16, rows=2) for i, width in enumerate(widths)]
    return plans.plan_copies(data, [Copy(box, box._replace(start=i, pitch=11)) for i, box in enumerate(targets)])


def many(data: Data, count: int, **_: object) -> Iterator[Expected]:
    return plans.outcome(crowd(data, count), "both")


ARRAY_ROUTES = (
    ("pageable", "array"),
    ("pinned", "array"),
    ("device", "array"),
    ("array", "array"),
    ("array", "device"),
    ("array", "pinned"),
    ("array", "pageable"),
)
EXTENTS = {1: (3072, 1, 1), 2: (512, 19, 1), 3: (512, 7, 5)}  # bytes, rows and slices of each array


def array_copy(data: Data, dimensions: int, element: int) -> Copy:
    """An inner part of one volume, to another place in a second of the same extent."""
    width, rows, slices = EXTENTS[dimensions]
    whole = Box(0, width - 9 * element, max(1, rows - 3), max(1, slices - 2), width, rows)
    x = int(data.ints("x", 1, 1, 5)[0])
    target = whole._replace(x=x * element, y=2 * (rows > 1), z=int(slices > 1))
    return Copy(target, whole._replace(x=(x + 3) * element, y=int(rows > 1), z=2 * (slices > 1)))


def arrays(data: Data, dimensions: int, element: int) -> Iterator[Expected]:
    width, rows, slices = EXTENTS[dimensions]
    nbytes = width * rows * slices
    want = plans.copied(plans.noise(data, nbytes), [array_copy(data, dimensions, element)], nbytes)
    for form in plans.FORMS["both"]:
        for source, target in ARRAY_ROUTES:
            yield Expected("target", want, form=form, source=source, to=target)


def pitches(data: Data) -> Iterator[Expected]:
    yield Expected("bad_allocation", "none")
