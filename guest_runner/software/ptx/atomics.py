"""atom and red. Lanes that share an address take effect one after another, and each gets its own old value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..memory import Array
from ..stream_races import UPDATE
from .access import addressing, locate, report, watched
from .floats import flush
from .instruction import TYPES, Action, Instruction
from .threads import Threads

COMBINE: dict[str, Any] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, value: value,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _apply(operation: str, data: Array, index: Array, values: Array) -> Array:
    combine, old = COMBINE[operation], np.empty_like(values)
    order = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.diff(index[order], prepend=-1))
    counts = np.diff(starts, append=index.size)
    if starts.size < counts.max() and operation not in ("inc", "dec"):  # few addresses: take each whole
        for lanes in np.split(order, starts[1:]):
            states = np.concatenate([data[index[lanes[:1]]], values[lanes]])
            if operation != "exch":
                states = combine.accumulate(states, dtype=states.dtype)
            old[lanes], data[index[lanes[0]]] = states[:-1], states[-1]
        return old
    for turn in range(counts.max()):  # many addresses: one lane of each at a time
        starts, counts = starts[counts > turn], counts[counts > turn]
        lanes = order[starts + turn]
        old[lanes] = data[index[lanes]]
        data[index[lanes]] = combine(old[lanes], values[lanes])
    return old


def _compare_and_swap(data: Array, index: Array, expected: Array, values: Array) -> Array:
    old, pending = np.empty_like(values), np.arange(index.size)
    while pending.size:
        old[pending] = data[index[pending]]
        pending = pending[(old[pending] == expected[pending]) & (expected[pending] != values[pending])]
        winners = np.unique(index[pending], return_index=True)[1]
        data[index[pending[winners]]] = values[pending[winners]]
        pending = np.delete(pending, winners)
    return old


def _atomic(instruction: Instruction) -> Action:
    instruction.take("relaxed", "acquire", "release", "acq_rel")
    instruction.take("cta", "gpu", "sys")
    operation = instruction.take("cas", *COMBINE)
    instruction.support(operation and instruction.types)
    kind = instruction.types[0]
    result, place, *operands = instruction.operands if instruction.name == "atom" else ["_", *instruction.operands]
    write = instruction.writer(result, kind)
    space, address = addressing(instruction, place)
    readers = [instruction.reader(operand, kind) for operand in operands]

    def atomic(threads: Threads) -> None:
        old = np.empty(threads.active.size, kind)
        for piece in locate(threads, space, threads.spread(address(threads)), kind.itemsize, UPDATE):
            data, index = piece.data.view(kind), piece.offsets // kind.itemsize
            values = [threads.spread(read(threads))[piece.which] for read in readers]
            if operation == "cas":
                old[piece.which] = _compare_and_swap(data, index, *values)
            else:
                flushes = kind == TYPES["f32"] and piece.region  # as the hardware does in global memory
                old[piece.which] = _apply(operation, data, index, flush(values[0]) if flushes else values[0])
            # Peeking at a shared cell before a swap or a maximum is common and harmless; before a sum it is not.
            if watched(threads, piece) and (piece.region or operation in ("add", "inc", "dec", "xor")):
                report(threads, piece, UPDATE, kind.itemsize, data[index] != old[piece.which] if piece.region else None)
        write(threads, old)

    return atomic


BUILDERS: dict[str, Callable[[Instruction], Action]] = {"atom": _atomic, "red": _atomic}
