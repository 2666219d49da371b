"""The oracles of the fuzzer's programs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Expected
from gpuvet.oracles.fuzz.generate import generate
from gpuvet.oracles.fuzz.model import expectations
from gpuvet.oracles.fuzz.steps import Step

# What each case of the standard level needs. A sequence depends on its case, never on the device.
USES = {
    "plain": ("unified_addressing",),
    "memory": ("unified_addressing", "pools", "mapped_host", "host_register", "concurrent_managed"),
    "graphs": ("unified_addressing", "graphs"),
}
_SCALES = [(300, 250), (5000, 250), (70_000, 80)]


def fixed(data: Data, uses: str) -> list[Step]:
    return [step for scale in _SCALES for step in generate(data.key(str(scale)), USES[uses], scale)]


def seeded(data: Data, uses: str) -> Iterator[Expected]:
    return expectations(fixed(data, uses))


def given(data: Data, steps: list[list[Any]]) -> Iterator[Expected]:
    return expectations(map(Step._make, steps))


def summed(data: Data, packed: list[str], sums: list[int]) -> Iterator[Expected]:
    """`sums` is from checksums(), on the host."""
    yield Expected("checks", np.array(sums, np.uint32))


def trial(data: Data, steps: list[list[Any]]) -> Iterator[Expected]:
    yield Expected("wrong_checks", 0)
