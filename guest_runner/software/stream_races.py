"""Finds work on two streams that touches the same bytes with nothing to order it, whichever happened to run first."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from .memory import Array, Region
from .status import Fault

READ, WRITE, UPDATE = "reads", "writes", "atomically updates"
REMEMBERED = 256  # touches kept for each region and stream


class Footprint:
    """The bytes that one piece of work touched, as sorted runs of offsets into each region."""

    def __init__(self) -> None:
        self.runs: list[tuple[Region, str, Array, Array]] = []
        self.masks: dict[tuple[Region, str], Array] = {}

    def mark(self, region: Region, kind: str, offsets: Array, width: int) -> None:
        if (region, kind) not in self.masks:
            self.masks[region, kind] = np.zeros(region.size + 32, bool)
        for step in range(0, width, 8):
            size = min(width, 8)
            self.masks[region, kind].view(f"u{size}")[(offsets + step) // size] = int.from_bytes(b"\1" * size, "big")

    def all_runs(self) -> list[tuple[Region, str, Array, Array]]:
        runs = list(self.runs)
        for (region, kind), mask in self.masks.items():
            if kind == READ and (region, UPDATE) in self.masks:
                continue  # a compare-and-swap loop starts with a plain read
            edges = np.flatnonzero(np.diff(mask, prepend=False))
            if edges.size:
                runs.append((region, kind, edges[::2], edges[1::2]))
        return runs


class Touch(NamedTuple):
    name: str
    kind: str
    serial: int
    horizon: int  # work submitted after this serial came once the touch was over
    starts: Array
    ends: Array
    low: int
    high: int

    def clash(self, other: "Touch") -> int | None:
        """The first offset at which the two conflict."""
        if self.kind == other.kind != WRITE or self.high <= other.low or other.high <= self.low:
            return None
        nearest = np.minimum(np.searchsorted(other.ends, self.starts, "right"), other.ends.size - 1)
        starts = np.maximum(self.starts, other.starts[nearest])
        common = starts[starts < np.minimum(self.ends, other.ends[nearest])]
        return int(common[0]) if common.size else None


class History:
    def __init__(self) -> None:
        self.touches: dict[Region, dict[object, deque[Touch]]] = defaultdict(dict)

    def add(self, name: str, footprint: Footprint, stream: object, clock: dict[object, int], horizon: int) -> None:
        for region, kind, starts, ends in footprint.all_runs():
            touch = Touch(name, kind, clock[stream], horizon, starts, ends, int(starts[0]), int(ends[-1]))
            for other, touches in self.touches[region].items():
                for earlier in reversed(touches):
                    if earlier.serial <= clock.get(other, 0) or earlier.horizon < touch.serial:
                        break
                    if (offset := touch.clash(earlier)) is not None:
                        raise Fault(
                            "LAUNCH_FAILED",
                            f"stream race: {name} {kind} byte {region.origin + offset - region.base} of {region}, "
                            f"which {earlier.name} {earlier.kind}; no event or synchronisation orders the two",
                        )
            self.touches[region].setdefault(stream, deque(maxlen=REMEMBERED)).append(touch)
