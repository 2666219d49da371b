"""What each crossing must leave in memory, and what the crossings that did not have in common."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.contract.crossing_factors import OPERATIONS, Crossing, choose, direction
from gpuvet.oracles.copies.plans import Box, Copy, Fill, noise, once
from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.ordering.models import host_step
from gpuvet.oracles.results import Expected

# Bytes in each side's memory. While the operation is pending, the host writes the destination's first STRIPE bytes,
# and another stream those after BODY.
SIZE, STRIPE = 8192, 256
HALF, BODY = SIZE // 2, SIZE - STRIPE
# Every box lies across the middle, where a page ends. Only a pitch that cuMemAllocPitch gives suits every 2D copy.
SHAPES = {
    "line": Copy(Box(2564, 3004), Box(2051, 3004)),
    "plane": Copy(Box(512, 300, 4, pitch=1024, x=20, y=2), Box(1024, 300, 4, pitch=512, x=7, y=5)),
    "volume": Copy(Box(512, 100, 3, 3, 256, 5, 12, 1, 2), Box(768, 100, 3, 3, 192, 6, 33, 2, 1)),
    "state": Copy(Box(HALF - 4, 8), Box(0, 0)),
}
_PLACES = 4093  # in the noise, 16 bytes apart


class Starts(NamedTuple):
    """Where in the noise one crossing's contents are taken from. A pair is the destination's and the source's."""

    initial: list[int]
    overwritten: list[int]
    bystander: int


def starts(index: int) -> Starts:
    places = [(5 * index + part) * 613 % _PLACES * 16 for part in range(5)]
    return Starts(places[:2], places[2:4], places[4])


class Seen(NamedTuple):
    """Each side once the wait is over, and again when the host has overwritten them and waited in other ways."""

    destination: Array
    source: Array
    last_destination: Array
    last_source: Array
    bystander: Array  # what the other stream downloaded


# What it means if each part of what was seen is wrong.
MEANINGS = (
    "the data was not all there after the wait",
    "bytes around the destination changed",
    "the source changed",
    "another stream's work in flight was lost or changed",
    "another stream's download in flight was lost or changed",
    "a later wait changed the destination, which the host had overwritten",
    "a later wait changed the source, which the host had overwritten",
)


def parts(crossing: Crossing, seen: Seen) -> tuple[Array, ...]:
    box = SHAPES[OPERATIONS[crossing.operation].shape].target
    around, last = seen.destination.copy(), seen.last_destination
    result = box.within(around).flatten()
    box.within(around)[...] = 0
    return result, around, seen.source, last[BODY:], seen.bystander, last[:BODY], seen.last_source


def checksums(crossing: Crossing, seen: Seen) -> list[int]:
    return [zlib.crc32(part.data) for part in parts(crossing, seen)]


class Plan:
    def __init__(self, data: Data, uses: str, cover: str) -> None:
        self.crossings = choose(data, uses, cover)
        self.noise = noise(data, 16 * _PLACES + SIZE)
        self._value = data.key("value")
        self.checksums = [checksums(crossing, self.model(index)) for index, crossing in enumerate(self.crossings)]

    def value(self, unit: int) -> int:
        """For a fill."""
        return self._value % (1 << 8 * unit)

    def model(self, index: int) -> Seen:
        name = self.crossings[index].operation
        operation, at = OPERATIONS[name], starts(index)
        places = (*at.initial, *at.overwritten, at.bystander)
        before, source, new, new_source, bystander = (self.noise[place : place + BODY] for place in places)
        after, boxes = before.copy(), SHAPES[operation.shape]
        result = boxes.target.within(after)
        if operation.unit:
            result[...] = Fill(boxes.target, self.value(operation.unit), operation.unit).bytes(boxes.target.width)
        elif name == "cuLaunchHostFunc":
            result[...] = host_step(result)
        elif name == "cuLaunchKernel":
            result += boxes.source.within(source)
        else:
            result[...] = boxes.source.within(source)
        if self.crossings[index].source == "none":
            source = new_source = source[:0]
        last = np.concatenate([new[:HALF], after[HALF:], bystander[:STRIPE]])
        return Seen(after, source, last, new_source, bystander[:STRIPE])


plan = once(Plan)


def crossed(data: Data, uses: str, cover: str, only: tuple[int, str] | None = None) -> Iterator[Expected]:
    made = plan(data, uses, cover)
    if only:
        yield Expected(only[1], getattr(made.model(only[0]), only[1]))
    else:
        yield Expected("checksums", np.array(made.checksums, np.uint32), crossings=len(made.crossings))


def blame(crossings: Sequence[Crossing], failures: Mapping[int, str]) -> str:
    """Names the factors that tell the failing crossings from the others. `failures` says what went wrong, by index."""
    alike, failing = list(map(_traits, crossings)), [_traits(crossings[index]) for index in failures]
    # Every failing crossing meets each of these: it has one of these values of that factor.
    conditions = [(factor, set().union(*(each[factor] for each in failing))) for factor in failing[0]]
    conditions += [("side", {kind}) for kind in sorted(set.intersection(*(each["side"] for each in failing)))]
    shared = []
    while True:
        left = [[each for each in alike if each[factor] & values] for factor, values in conditions]
        # The logarithm of the chance that so many failures would keep to these values by accident.
        # Any few failures have some set of values, so a set counts only below one chance in ten.
        odds = [
            math.log10(len(some) / len(alike)) * max(0, len(failing) - len(values)) + (len(values) > 1)
            for some, (_, values) in zip(left, conditions, strict=True)
        ]
        if min(odds) >= 0:
            break
        (factor, values), alike = conditions[best := odds.index(min(odds))], left[best]
        shared.append(f"{factor}={'|'.join(sorted(values))}")
    first, why = next(iter(failures.items()))
    among = " ".join(["crossings with", *shared]) if shared else "crossings"
    return f"{len(failing)} of the {len(alike)} {among} failed; the first, {crossings[first]}: {why}"


def _traits(crossing: Crossing) -> dict[str, set[str]]:
    sides = crossing.source, crossing.destination
    own = {factor: {value} for factor, value in crossing._asdict().items()}
    return own | {"direction": {direction(*sides)}, "side": set(sides)}
