"""Loads, stores and atomics: finds the bytes behind each lane's address, or faults."""

from typing import Any, NamedTuple

import numpy as np

from ..memory import GAP, Array, Region
from ..streams import READ, UPDATE, WRITE
from .floats import flush
from .instruction import ORDERS, S64, TYPES, U64, Action, Instruction, Reader, unsigned
from .threads import WINDOWS, Threads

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


class Piece(NamedTuple):
    """Some of the active lanes, and the offsets into one region's data that they address."""

    which: Array | slice
    region: Region
    offsets: Array


def locate(threads: Threads, addresses: Array, width: int, kind: str) -> list[Piece]:
    if int(addresses[0] if addresses.size == 1 else np.bitwise_or.reduce(addresses)) % width:
        position = (addresses % width).argmax()
        what = f"{kind} {width} bytes at the misaligned address {int(addresses[position]) % 2**64:#x}"
        raise threads.fault("MISALIGNED_ADDRESS", threads.active[position], what)
    pieces: list[Piece] = []
    which: Array | slice = slice(None)
    while True:
        position = addresses.argmin()
        lowest = int(addresses[position])
        region = threads.region_near(lowest)
        if not region or not region.base <= lowest <= region.end - width:
            near = region and (region.kind in WINDOWS or lowest < region.end + GAP)
            place = f"is at offset {lowest - region.base} of {region}" if region and near else "is not allocated"
            what = f"{kind} {width} bytes out of bounds: {lowest % 2**64:#x} {place}"
            raise threads.fault("ILLEGAL_ADDRESS", threads.active[which][position], what)
        offsets = addresses + (region.shift if region.shift.size == 1 else threads.pick(region.shift)[which])
        if int(addresses[addresses.argmax()]) + width <= region.end:
            return [*pieces, Piece(which, region, offsets)]
        inside, positions = addresses <= region.end - width, np.arange(threads.active.size)[which]
        pieces.append(Piece(positions[inside], region, offsets[inside]))
        which, addresses = positions[~inside], addresses[~inside]


def _watched(threads: Threads, region: Region) -> bool:
    return bool(threads.watch if region.kind == "shared" else threads.footprint and region.kind not in WINDOWS)


def _report(threads: Threads, piece: Piece, kind: str, width: int, changed: Array | None = None) -> None:
    """Tells the race checks of a watched access. `changed` marks the lanes whose write made a difference."""
    which, region, offsets = piece
    if threads.watch and region.kind == "shared":
        lanes = threads.active[which]
        if race := threads.watch.access(kind, lanes, offsets, width, changed):
            position, other = race
            offset = offsets[position] - region.shift[lanes[position]] - region.base
            what = f"{kind} byte {offset} of shared memory, which another thread {other}, with no __syncthreads between"
            raise threads.fault("LAUNCH_FAILED", lanes[position], f"shared-memory race: {what}")
    elif threads.footprint and not (threads.fenced and kind == READ):
        touched = offsets if changed is None else offsets[changed]
        threads.footprint.mark(region, UPDATE if threads.fenced else kind, touched, width)


def _addressing(instruction: Instruction, operand: str) -> Reader:
    """A reader of the generic address that `[base+offset]` stands for."""
    space = instruction.take("global", "const", *WINDOWS)
    base, _, offset = operand.strip("[]").partition("+")
    symbol = instruction.scope.get(base)
    if symbol and symbol.space != "reg":
        space = symbol.space
    elif space == "param" and not instruction.in_entry:
        space = "local"
    read = instruction.reader(base, TYPES["s32"] if symbol and (symbol.space, symbol.size) == ("reg", 4) else S64)
    shift = np.array([WINDOWS.get(space, 0) + int(offset or "0", 0)])
    return (lambda threads: np.add(read(threads), shift, dtype=S64)) if shift.any() else read


def load(instruction: Instruction) -> Action:
    kind, plain = instruction.types[0], ORDERS.isdisjoint(instruction.suffixes)
    address = _addressing(instruction, instruction.operands[-1])
    writers = [instruction.writer(name, kind) for name in instruction.operands[:-1]]
    size, shift = kind.itemsize, kind.itemsize.bit_length() - 1

    def action(threads: Threads) -> None:
        pieces = locate(threads, address(threads), size * len(writers), READ)
        for element, write in enumerate(writers):
            values = np.empty(threads.active.size, kind)
            for which, region, offsets in pieces:
                offsets = offsets + element * size if element else offsets
                if plain and _watched(threads, region):
                    _report(threads, Piece(which, region, offsets), READ, size)
                part = region.data.view(kind).take(offsets >> shift)
                if len(pieces) > 1:
                    values[which] = part
            write(threads, values if len(pieces) > 1 else part)

    return action


def store(instruction: Instruction) -> Action:
    kind, plain = unsigned(instruction.types[0]), ORDERS.isdisjoint(instruction.suffixes)
    address = _addressing(instruction, instruction.operands[0])
    readers = [instruction.reader(name, kind) for name in instruction.operands[1:]]
    size, shift = kind.itemsize, kind.itemsize.bit_length() - 1

    def action(threads: Threads) -> None:
        for which, region, offsets in locate(threads, threads.spread(address(threads)), size * len(readers), WRITE):
            for element, read in enumerate(readers):
                data, index, value = region.data.view(kind)[element:], offsets >> shift, read(threads)
                value = value if value.size == 1 else value[which]
                if plain and _watched(threads, region):
                    _report(threads, Piece(which, region, offsets + element * size), WRITE, size, data[index] != value)
                data[index] = value

    return action


def convert_address(instruction: Instruction) -> Action:
    leaving, base = instruction.take("to"), WINDOWS.get(instruction.take("global", "const", *WINDOWS), 0)
    instruction.support(instruction.types == [U64])
    shift = np.array([-base if leaving else base]).view(U64)
    return instruction.compute(lambda threads, address: address + shift, "t=t")


def _combine(operation: str, data: Array, index: Array, values: Array) -> Array:
    """Lanes that share an address take effect one after another, and each gets its own old value."""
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


def _allows_peeking(threads: Threads, operation: str, offsets: Array) -> bool:
    """Reading a shared cell around a swap, or before a maximum, is common and harmless; around a sum it is not."""
    if operation in ("min", "max", "and", "or"):
        return bool(threads.watch and threads.watch.was_read(offsets))
    return operation in ("cas", "exch")


def atomic(instruction: Instruction) -> Action:
    kind, operation = instruction.types[0], instruction.take("cas", *COMBINE)
    result, place, *operands = instruction.operands if instruction.name == "atom" else ["_", *instruction.operands]
    write, address = instruction.writer(result, kind), _addressing(instruction, place)
    readers = [instruction.reader(operand, kind) for operand in operands]

    def action(threads: Threads) -> None:
        old = np.empty(threads.active.size, kind)
        for piece in locate(threads, threads.spread(address(threads)), kind.itemsize, UPDATE):
            which, region, offsets = piece
            data, index, shared = region.data.view(kind), offsets // kind.itemsize, region.kind == "shared"
            values = [threads.spread(read(threads))[which] for read in readers]
            if operation == "cas":
                old[which] = _compare_and_swap(data, index, *values)
            else:  # the hardware flushes subnormals in global memory alone
                old[which] = _combine(operation, data, index, values[0] if shared else flush(values[0]))
            if _watched(threads, region) and not (shared and _allows_peeking(threads, operation, offsets)):
                _report(threads, piece, UPDATE, kind.itemsize, None if shared else data[index] != old[which])
        write(threads, old)

    return action
