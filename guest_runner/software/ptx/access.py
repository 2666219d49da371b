"""Loads and stores: finds the bytes behind each lane's address, or faults."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..memory import GAP, Array, Region
from ..stream_races import READ, UPDATE, WRITE
from .instruction import TYPES, U64, Action, Instruction, Reader, unsigned
from .threads import Threads

# A generic address is global, or lies in one of these windows, above anything that the host maps.
WINDOWS = {"shared": 1 << 60, "local": 2 << 60, "param": 3 << 60}
EVERY = slice(None)
CACHE_HINTS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak")


class Piece(NamedTuple):
    """Some of the active lanes, and the offsets into one array that they address."""

    which: Array | slice
    space: str
    data: Array
    offsets: Array
    region: Region | None = None


def locate(threads: Threads, space: str, addresses: Array, width: int, kind: str) -> list[Piece]:
    combined = int(addresses[0] if addresses.size == 1 else np.bitwise_or.reduce(addresses))
    if combined % width:
        position = (addresses % np.uint64(width)).argmax()
        what = f"{kind} {width} bytes at the misaligned address {int(addresses[position]):#x}"
        raise threads.fault("MISALIGNED_ADDRESS", threads.active[position], what)
    if space in WINDOWS:
        return [_in_window(threads, space, EVERY, addresses, width, kind)]
    if space == "global" or combined < WINDOWS["shared"]:
        return _in_regions(threads, EVERY, addresses, width, kind)
    pieces, addresses = [], threads.spread(addresses)
    rest = np.ones(addresses.size, bool)
    for name, base in WINDOWS.items():
        offsets = addresses - np.uint64(base)
        which = np.flatnonzero(offsets < np.uint64(1 << 32))
        if which.size:
            pieces.append(_in_window(threads, name, which, offsets[which], width, kind))
            rest[which] = False
    if rest.any():
        pieces += _in_regions(threads, np.flatnonzero(rest), addresses[rest], width, kind)
    return pieces


def _in_window(threads: Threads, space: str, which: Array | slice, offsets: Array, width: int, kind: str) -> Piece:
    size = threads.launch.sizes[space]
    position = offsets.argmax()
    if int(offsets[position]) + width > size:
        what = f"{kind} {width} bytes at offset {offsets.view(np.int64)[position]} of {size} bytes of {space} memory"
        raise threads.fault("ILLEGAL_ADDRESS", threads.active[which][position], what)
    data, starts = getattr(threads, space)
    starts = starts if starts.size == 1 else threads.pick(starts)[which]
    return Piece(which, space, data, offsets.view(np.int64) + starts)


def _in_regions(threads: Threads, which: Array | slice, addresses: Array, width: int, kind: str) -> list[Piece]:
    pieces: list[Piece] = []
    while True:
        position = addresses.argmin()
        lowest = int(addresses[position])
        region = threads.launch.memory.below(lowest)
        if not region or lowest + width > region.end:
            near = region and lowest < region.end + GAP
            place = f"which runs past {region}" if near else "which is not allocated"
            what = f"{kind} {width} bytes at {lowest:#x}, {place}"
            raise threads.fault("ILLEGAL_ADDRESS", threads.active[which][position], what)
        offsets = addresses.view(np.int64) - region.origin
        if int(addresses[addresses.argmax()]) + width <= region.end:
            return [*pieces, Piece(which, "global", region.data, offsets, region)]
        inside = addresses <= np.uint64(region.end - width)
        positions = np.arange(addresses.size) if isinstance(which, slice) else which
        pieces.append(Piece(positions[inside], "global", region.data, offsets[inside], region))
        which, addresses = positions[~inside], addresses[~inside]


def watched(threads: Threads, piece: Piece) -> bool:
    return bool(threads.footprint if piece.region else piece.space == "shared" and threads.watch)


def report(threads: Threads, piece: Piece, kind: str, width: int, changed: Array | None = None) -> None:
    """Tells the race checks of an access. `changed` marks the lanes whose write made a difference."""
    if threads.footprint and piece.region:
        offsets = piece.offsets if changed is None else piece.offsets[changed]
        if not threads.fenced:
            threads.footprint.mark(piece.region, kind, offsets, width)
        elif kind != READ:
            threads.footprint.mark(piece.region, UPDATE, offsets, width)
    elif threads.watch and piece.space == "shared":
        lanes = threads.active[piece.which]
        if race := threads.watch.access(kind, lanes, piece.offsets, width, changed):
            position, other = race
            offset = piece.offsets[position] - threads.shared[1][lanes[position]]
            what = f"{kind} byte {offset} of shared memory, which another thread {other}, with no __syncthreads between"
            raise threads.fault("LAUNCH_FAILED", lanes[position], f"shared-memory race: {what}")


def addressing(instruction: Instruction, operand: str) -> tuple[str, Reader]:
    """The space that an instruction names, and a reader of its `[base+offset]`."""
    space = instruction.take("global", "const", "shared", "local", "param")
    base, _, offset = operand.strip("[]").partition("+")
    symbol = instruction.scope.get(base)
    shift = int(offset or "0", 0)
    if symbol and symbol.space != "reg":
        return symbol.space, instruction.reader(f"{base}+{shift}", U64)
    if space == "param" and not instruction.in_entry:
        space = "local"
    kind = TYPES["u32"] if symbol and symbol.size == 4 else U64
    read, step = instruction.reader(base, kind), np.array([shift]).astype(kind)

    def address(threads: Threads) -> Array:
        return (read(threads) + step if shift else read(threads)).astype(U64, copy=False)

    return "global" if space == "const" else space, address


def _is_plain(instruction: Instruction) -> bool:
    instruction.take("v2", "v4")
    instruction.take("cta", "gpu", "sys")
    for hint in CACHE_HINTS:
        instruction.take(hint)
    instruction.support(instruction.types)
    return not instruction.take("volatile", "relaxed", "acquire", "release")


def gather(threads: Threads, pieces: list[Piece], kind: np.dtype[np.generic], element: int = 0) -> Array:
    shift = kind.itemsize.bit_length() - 1
    parts = [piece.data.view(kind)[element:].take(piece.offsets >> shift) for piece in pieces]
    if len(parts) == 1:
        return parts[0]
    values = np.empty(threads.active.size, kind)
    for piece, part in zip(pieces, parts, strict=True):
        values[piece.which] = part
    return values


def _load(instruction: Instruction) -> Action:
    plain, kind = _is_plain(instruction), instruction.types[0]
    space, address = addressing(instruction, instruction.operands[1])
    writers = [instruction.writer(name, kind) for name in instruction.elements(0)]
    width = kind.itemsize * len(writers)

    def load(threads: Threads) -> None:
        pieces = locate(threads, space, address(threads), width, READ)
        for element, write in enumerate(writers):
            write(threads, gather(threads, pieces, kind, element))
        for piece in pieces if plain else ():
            report(threads, piece, READ, width)

    return load


def _store(instruction: Instruction) -> Action:
    plain, kind = _is_plain(instruction), instruction.types[0]
    space, address = addressing(instruction, instruction.operands[0])
    readers = [instruction.reader(name, kind) for name in instruction.elements(1)]
    bits, size = unsigned(kind), kind.itemsize

    def store(threads: Threads) -> None:
        for piece in locate(threads, space, threads.spread(address(threads)), size * len(readers), WRITE):
            data, index = piece.data.view(bits), piece.offsets >> (size.bit_length() - 1)
            for element, read in enumerate(readers):
                value = read(threads).view(bits)
                value = value if value.size == 1 else value[piece.which]
                if plain and watched(threads, piece):
                    part = piece._replace(offsets=piece.offsets + element * size)
                    report(threads, part, WRITE, size, data[element:][index] != value)
                data[element:][index] = value

    return store


def _convert_address(instruction: Instruction) -> Action:
    leaving = instruction.take("to")
    base = np.uint64(WINDOWS.get(instruction.take("global", "const", *WINDOWS), 0))
    instruction.support(instruction.types == [U64])
    return instruction.compute(lambda address: address - base if leaving else address + base, U64, U64)


BUILDERS: dict[str, Callable[[Instruction], Action]] = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "cvta": _convert_address,
}
