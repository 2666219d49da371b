"""Seeded choices that favour the sizes and offsets at which drivers go wrong."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Choices:
    def __init__(self, seed: int) -> None:
        # Of random's methods, only this one is promised to give the same values in every version of Python.
        self.fraction = random.Random(seed).random

    def below(self, limit: int) -> int:
        return int(self.fraction() * limit)

    def chance(self, probability: float) -> bool:
        return self.fraction() < probability

    def one(self, things: Sequence[T]) -> T:
        return things[int(self.fraction() * len(things))]

    def some(self, things: Sequence[T]) -> list[T]:
        """All, about half, or a few. A sequence that leaves most calls out goes deep into the rest."""
        share = self.one((1, 0.5, 0.15))
        return [thing for thing in things if self.chance(share)] or [self.one(things)]

    def shuffled(self, things: Sequence[T]) -> list[T]:
        return sorted(things, key=lambda _: self.fraction())

    def value(self, size: int) -> int:
        """Of so many bytes. Drivers have short cuts for zeros and for equal bytes."""
        limit = 1 << 8 * size
        return self.one((0, 0, limit - 1)) if self.chance(0.25) else self.below(limit)

    def size(self, most: int, large: bool = False) -> int:
        """From 1 to `most`: all of it, beside a power of two, or anything. If `large`, in the top eighth."""
        if large:
            return most - self.offset(most // 8)
        way = self.fraction()
        if way < 0.2:
            return most
        if way < 0.5:
            return max(1, min(most, (1 << self.below(most.bit_length())) + self.below(3) - 1))
        return 1 + self.below(most) if way < 0.8 else int(most ** self.fraction())

    def offset(self, most: int) -> int:
        """From 0 to `most`: either end, aligned, or anything."""
        way = self.fraction()
        if way < 0.4:
            return 0 if way < 0.25 else most
        return self.below(most + 1) & (-256 if way < 0.55 else -1)
