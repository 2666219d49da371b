"""The values that forms are given: edges, crossed, and random ones that are often near an edge or a tie."""

import functools
from collections.abc import Sequence

import numpy as np

from gpuvet import Data
from gpuvet.oracles.compiler.values import FORMATS, Type, typed
from gpuvet.oracles.data import Array

LANES = 1024
_CROSSED = 736  # lanes at most
_COUNTS = [0, 1, 31, 32, 8, 33, 64, 63, -1, 2, 3, 7, 15, 16, 17, 24, 65, 255, 256, 257, -2, -3, -32, 1 << 31]


@functools.cache
def edges(kind: Type) -> Array:
    """The most telling come first, since a form with many operands has room for few."""
    one, top = typed(kind.element), 1 << kind.bits - 1
    if kind.is_float:
        fraction, _, largest = FORMATS[kind.element]
        step, tiny = 2.0**-fraction, kind.tiny
        values = [0.0, -1, 1 + step, np.nan, np.inf, -0.0, tiny * step, -largest, tiny, 1, -np.inf, largest, 0.5, 3]
        values += [1 - step / 2, -tiny * step, tiny * (1 - step), -tiny, step / 2, -step / 2, -1 - step, 1.5, 2.5, -0.5]
        values += [2, -2.5, 0.1, 448, 464, 57344, 61440, 65504, 65520, 2.0**-25, 2.0**-150, 2.0**-126 - 2.0**-151]
        ends = [2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
        values += [near for end in ends for near in (end, -end, end - 0.5, end * (1 - step / 2), -end * (1 + step))]
        with np.errstate(all="ignore"):
            raw = one.encode(one.rounded(np.array(values), 0, "rz"))
        raw = np.append(raw, np.array([2 * top - 1, int(raw[4]) | 1], np.uint64))  # a negative and a signalling NaN
    else:
        values = [0, 1, -1, top, top - 1, 2, -2, top + 1, 0x0123456789ABCDEF, 3, -13, 6, 0x5555555555555555]
        values += [(1 << bits) - less for bits in (7, 8, 15, 16, 23, 24, 31, 32) for less in (0, 1)]
        values += [-(1 << bits) - less for bits in (7, 15, 31) for less in (0, 1)]
        raw = one.encode(np.array(_COUNTS if kind.name == "count" else values, object))
    raw = np.array(list(dict.fromkeys(raw.tolist())), np.uint64)
    return raw | np.roll(raw, -1) << np.uint64(kind.bits) if kind.elements == 2 else raw


def random(data: Data, label: str, kind: Type, n: int) -> Array:
    if kind.elements == 2:
        low, high = random(data, label, typed(kind.element), 2 * n).reshape(2, n)
        return low | high << np.uint64(kind.bits)
    raw, way, place, scale = data.bits(label, (4, n), np.uint64)
    one, way, place = np.uint64(1), way % np.uint64(8), place % np.uint64(kind.bits)
    tie = (raw >> place | one) << place
    if kind.is_float:
        fraction, least, _ = FORMATS[kind.element]
        reach = np.minimum(np.where(way % np.uint64(2), 66, 6), -least)
        exponent = 1 - least + (scale >> one).astype(np.int64) % (2 * reach + 1) - reach
        others = np.uint64((1 << kind.bits - 1) + (1 << fraction) - 1)
        shaped = np.where(way < 4, tie, raw) & others | exponent.astype(np.uint64) << np.uint64(fraction)
    elif kind.name == "count":
        shaped = scale % np.where(way < 4, 33, 70).astype(np.uint64)
    else:
        small = raw.view(np.int64) >> 63 - place.astype(np.int64)
        shaped = np.select([way == 2, way == 3], [tie, raw], small.view(np.uint64))
    edge = edges(kind)[scale % np.uint64(edges(kind).size)]
    return np.select([way < 2, way == 7], [edge, raw], shaped) & np.uint64((1 << kind.bits) - 1)


def crossed(data: Data, kinds: Sequence[Type], together: bool) -> Array:
    """A row for each operand."""
    rows = np.array([random(data, f"{at} {kind.name}", kind, LANES) for at, kind in enumerate(kinds)])
    each = int(_CROSSED ** (1 / max(1, sum(kind.bits > 1 for kind in kinds))))
    while (grids := np.meshgrid(*(edges(kind)[:each] for kind in kinds)))[0].size > _CROSSED:
        each -= 1
    rows[:, : grids[0].size] = [grid.ravel() for grid in grids]
    if together:  # for votes and matches: a block that agrees on 0, one that has a dissenter, and one that agrees on 1
        rows[:, -192:] = [np.repeat(edges(kind)[[0, 0, 1]], 64) for kind in kinds]
        rows[:, -65] = rows[:, -1]
    return rows
