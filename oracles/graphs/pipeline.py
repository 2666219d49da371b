"""Models of the work that both captured and hand-built graphs do."""

from dataclasses import dataclass

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.ordering.models import host_step, word
from gpuvet.oracles.step import step

WORDS = 1024
FILLED = 17
COPIED = 64
NODES = 40
CHANGEABLE = ("kernel", "fill", "copy", "host")


@dataclass(frozen=True)
class Recipe:
    """The settings of a pipeline: upload, kernel, fill, copy, download, host function. No two of those commute."""

    kernel: tuple[int, int]  # key, words stepped
    fill: tuple[int, int]  # value, first word
    copy: int  # first word of the source; the destination is the buffer's end
    host: int  # the word that the host function steps


def recipe(data: Data, second: bool = False) -> Recipe:
    if second:
        return Recipe((word(data, "key 2"), 899), (word(data, "fill 2"), 140), copy=111, host=WORDS - 20)
    return Recipe((word(data, "key"), 700), (word(data, "fill"), 130), copy=100, host=WORDS - 10)


def piped(x: Array, *recipes: Recipe, host: bool = True) -> Array:
    """The host's words after one run of the pipeline for each recipe."""
    for each in recipes:
        (key, stepped), (value, first), x = each.kernel, each.fill, x.copy()
        x[:stepped] = step(x[:stepped], key)
        x[first : first + FILLED] = value
        x[-COPIED:] = x[each.copy : each.copy + COPIED]
        if host:
            x = host_step(x, each.host)
    return x


def parents(data: Data) -> list[list[int]]:
    """A seeded graph without cycles: for each node, up to three earlier ones."""
    picks = data.bits("parents", (NODES, 3)).tolist()
    return [sorted({pick % node for pick in picks[node][: node % 4]}) for node in range(NODES)]


def combined(data: Data, x: Array) -> Array:
    x = x.copy()
    for node, earlier in enumerate(parents(data)):
        x[node : node + 1] = step(x[node : node + 1], node, *x[np.array(earlier, int)].tolist())
    return x
