"""Barriers, shuffles and votes. By the time one of these actions runs, its lanes have all arrived."""

from collections.abc import Callable

import numpy as np

from ..memory import Array
from .instruction import PRED, U32, Action, Instruction
from .threads import Threads


def meeting(instruction: Instruction) -> str:
    if instruction.name in ("bar", "barrier"):
        return "warp" if "warp" in instruction.suffixes else "block"
    return "exchange" if instruction.name in ("shfl", "vote") else ""


def warp_bits(threads: Threads, lanes: Array) -> Array:
    """For each active lane, a mask of the given lanes that are in its warp."""
    masks = np.bincount(threads.warp[lanes], 1 << (threads.thread[lanes] & 31), threads.blocks * 32)
    return masks.astype(U32)[threads.pick(threads.warp)]


def _barrier(instruction: Instruction) -> Action:
    instruction.take("cta")
    instruction.take("aligned")
    if instruction.take("sync"):
        instruction.take("warp")
        instruction.support(len(instruction.operands) == 1)  # a barrier for part of a block has two
        return lambda threads: None
    mode = instruction.take("popc", "and", "or")
    instruction.support(instruction.take("red") and len(instruction.operands) == 3)
    write = instruction.writer(instruction.operands[0], instruction.types[0])
    read = instruction.reader(instruction.operands[2], PRED)

    def reduce(threads: Threads) -> None:
        block = threads.pick(threads.block)
        votes = np.bincount(block, threads.spread(read(threads)))[block].astype(U32)
        write(threads, {"popc": votes, "and": votes == np.bincount(block)[block], "or": votes > 0}[mode])

    return reduce


def _shuffle(instruction: Instruction) -> Action:
    mode = instruction.take("up", "down", "bfly", "idx")
    instruction.support(instruction.take("sync"))
    names = [*instruction.elements(0), "_"]
    write, write_valid = instruction.writer(names[0], U32), instruction.writer(names[1], PRED)
    readers = [instruction.reader(operand, U32) for operand in instruction.operands[1:4]]

    def shuffle(threads: Threads) -> None:
        value, distance, control = (read(threads).astype(np.int64) for read in readers)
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
        write(threads, offered[first + np.where(valid, source, lane)])
        write_valid(threads, valid)

    return shuffle


def _vote(instruction: Instruction) -> Action:
    mode = instruction.take("all", "any", "uni", "ballot")
    instruction.support(instruction.take("sync"))
    write = instruction.writer(instruction.operands[0], instruction.types[0])
    read, members = instruction.reader(instruction.operands[1], PRED), instruction.reader(instruction.operands[2], U32)

    def vote(threads: Threads) -> None:
        voters = warp_bits(threads, threads.active) & members(threads)
        ayes = warp_bits(threads, threads.active[threads.spread(read(threads))]) & voters
        results = {"ballot": ayes, "all": ayes == voters, "any": ayes != 0, "uni": (ayes == voters) | (ayes == 0)}
        write(threads, results[mode])

    return vote


def _active_mask(instruction: Instruction) -> Action:
    write = instruction.writer(instruction.operands[0], U32)
    return lambda threads: write(threads, warp_bits(threads, threads.active))


def _no_effect(instruction: Instruction) -> Action:
    """Memory is always coherent here, and no time passes."""
    instruction.take("sc", "acq_rel")
    instruction.take("cta", "gl", "gpu", "sys")
    return lambda threads: None


BUILDERS: dict[str, Callable[[Instruction], Action]] = {
    "bar": _barrier,
    "barrier": _barrier,
    "shfl": _shuffle,
    "vote": _vote,
    "activemask": _active_mask,
    "membar": _no_effect,
    "fence": _no_effect,
    "nanosleep": _no_effect,
}
