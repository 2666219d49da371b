"""Barriers, shuffles, votes and traps. By the time one of these runs, its lanes have all arrived."""

from functools import partial
from typing import Any

import numpy as np

from ..memory import Array
from .instruction import U32, Action, Instruction
from .threads import Threads


def warp_bits(threads: Threads, lanes: Array) -> Array:
    """For each active lane, a mask of the given lanes that are in its warp."""
    masks = np.bincount(threads.warp[lanes], 1 << (threads.thread[lanes] & 31), threads.blocks * 32)
    return masks.astype(U32)[threads.pick(threads.warp)]


def _count(threads: Threads, barrier: Array, condition: Array) -> Array:
    block = threads.pick(threads.block)
    return np.bincount(block, threads.spread(condition))[block].astype(U32)


def _ballot(threads: Threads, condition: Array, members: Array) -> Array:
    return warp_bits(threads, threads.active[threads.spread(condition)]) & members


def _shuffle(mode: str, threads: Threads, value: Array, distance: Array, control: Array, _: Array) -> Any:
    lane, distance, segment = threads.pick(threads.thread) & 31, distance & 31, control >> 8 & 31
    bound = (lane & segment) | (control & 31 & ~segment)
    if mode == "idx":
        source = (lane & segment) | (distance & ~segment)
    else:
        source = {"up": np.subtract, "down": np.add, "bfly": np.bitwise_xor}[mode](lane, distance)
    valid = source >= bound if mode == "up" else source <= bound
    first = threads.pick(threads.warp) * 32
    offered = np.full(threads.blocks * 1024, 0xCDCDCDCD, U32)  # what an absent lane gives is undefined
    offered[first + lane] = value
    return offered[first + np.where(valid, source, lane)], valid


def _trap(threads: Threads) -> None:
    raise threads.fault("LAUNCH_FAILED", threads.active[0], "executed a trap")


# Each with its signature, and what must gather first: the block, the warp, or the warp at this very instruction.
OPERATIONS: dict[str, tuple[Any, str, str]] = {
    "bar": (lambda *_: (), "=u", "block"),
    "bar.warp": (lambda *_: (), "=u", "warp"),
    "bar.red.popc": (_count, "u=up", "block"),
    "bar.red.or": (lambda threads, barrier, condition: _count(threads, barrier, condition) > 0, "p=up", "block"),
    "bar.red.and": (lambda threads, barrier, condition: _count(threads, barrier, ~condition) == 0, "p=up", "block"),
    "vote.ballot": (_ballot, "u=pu", "exchange"),
    "vote.any": (lambda threads, condition, members: _ballot(threads, condition, members) != 0, "p=pu", "exchange"),
    "vote.all": (lambda threads, condition, members: _ballot(threads, ~condition, members) == 0, "p=pu", "exchange"),
    **{f"shfl.{mode}": (partial(_shuffle, mode), "up=uuuu", "exchange") for mode in ("up", "down", "bfly", "idx")},
    "activemask": (lambda threads: warp_bits(threads, threads.active), "u=", ""),
    "nanosleep": (lambda *_: (), "=u", ""),
    **dict.fromkeys(["membar", "fence"], (lambda threads: (), "=", "")),
    "trap": (_trap, "=", ""),
}
OPERATIONS |= {form.replace("bar", "barrier"): row for form, row in OPERATIONS.items() if form.startswith("bar")}
NAMES = {form.partition(".")[0] for form in OPERATIONS}


def build(instruction: Instruction) -> tuple[Action, str]:
    function, signature, meeting = instruction.look_up(OPERATIONS)
    if instruction.name == "shfl" and len(instruction.operands) == 5:  # its second result is optional
        instruction.operands.insert(1, "_")
    return instruction.compute(function, signature), meeting
