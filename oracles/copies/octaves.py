from collections.abc import Iterator
from typing import NamedTuple

from gpuvet.oracles.copies import plans
from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.pattern import pattern
from gpuvet.oracles.results import Expected

EDGE = 64  # bytes at each end of a span that the host looks at
_ALIGNED = 512


class Span(NamedTuple):
    """Bytes that hold the pattern of `key`, or zeros if that is 0, and where they start in two blocks."""

    size: int
    key: int
    source: int = _ALIGNED
    target: int = _ALIGNED

    def bytes(self, start: int, nbytes: int) -> Array:
        return pattern(self.key, start, nbytes) * bool(self.key)


def spans(data: Data, top: int) -> list[Span]:
    """In each octave up to 2^top: the power of two, and an odd size that is aligned in every other octave."""
    shapes = []
    for log2 in (2, 5, 9, *range(13, top + 1)):
        shapes.append((1 << log2, 0, 0))
        shapes.append(((5 << log2 - 2) + 13, 3, 9) if log2 % 2 else ((3 << log2 - 1) + 3, 0, 0))
    keys = (data.bits("keys", len(shapes)) | 1).tolist()
    listed = [Span(size, key, _ALIGNED + a, _ALIGNED + b) for (size, a, b), key in zip(shapes, keys, strict=True)]
    # Zeros invite a driver to skip the work.
    return [Span(1 << min(top, 21), 0), Span(12_288, 0), *listed]


def room(listed: list[Span]) -> int:
    return max(span.size for span in listed) + 8 * _ALIGNED


def every_size(data: Data, top: int, **_: object) -> Iterator[Expected]:
    for form in plans.FORMS["both"]:
        yield Expected("wrong_call", "none", form=form)
    yield Expected("start_of_last", spans(data, top)[-1].bytes(0, 1))
