"""printf, assert and trap."""

import ctypes
import re
from collections.abc import Callable

import numpy as np

from ..memory import round_up
from ..status import lacks
from ..stream_races import READ, WRITE
from .access import gather, locate
from .instruction import Action, Instruction
from .threads import Threads

_CONVERSION = re.compile(rb"%[-+ #0]*(?:\*|\d*)(?:\.(?:\*|\d*))?(hh|h|ll|l|z|j|t)?([diouxXcpseEfFgGaA%])")
_snprintf = ctypes.CDLL(None).snprintf


def call_parts(instruction: Instruction) -> tuple[str, list[str]]:
    """The callee, and the variables that hold its result and then its arguments."""
    callee = next(operand for operand in instruction.operands if not operand.startswith("("))
    lists = [position for position, operand in enumerate(instruction.operands) if operand.startswith("(")]
    return callee, [name for position in lists for name in instruction.elements(position)]


def _peek(threads: Threads, address: int, size: int, space: str = "") -> int:
    """Reads for the one active lane."""
    pieces = locate(threads, space, np.array([address], np.uint64), size, READ)
    return int(gather(threads, pieces, np.dtype(f"u{size}"))[0])


def _string(threads: Threads, address: int) -> bytes:
    if region := threads.launch.memory.find(address):
        return region.data[address - region.origin : region.end - region.origin][:65536].tobytes().partition(b"\0")[0]
    text = bytearray()
    while byte := _peek(threads, address + len(text), 1):
        text.append(byte)
    return bytes(text)


def _printf(threads: Threads, template: int, cursor: int) -> int:
    sizes = []

    def take(size: int) -> int:
        nonlocal cursor
        cursor = round_up(cursor, size) + size
        sizes.append(size)
        return _peek(threads, cursor - size, size)

    def convert(match: re.Match[bytes]) -> bytes:
        arguments: list[object] = [ctypes.c_int(take(4)) for _ in range(match[0].count(b"*"))]
        if match[2] == b"s":
            address = take(8)
            arguments.append(_string(threads, address) if address else b"(null)")
        elif match[2] in b"eEfFgGaA":
            arguments.append(ctypes.c_double.from_buffer(ctypes.c_uint64(take(8))))
        elif match[2] == b"p" or match[1] not in (None, b"h", b"hh"):
            arguments.append(ctypes.c_uint64(take(8)))
        elif match[2] != b"%":
            arguments.append(ctypes.c_int(take(4)))
        text = ctypes.create_string_buffer(_snprintf(None, ctypes.c_size_t(0), match[0], *arguments) + 1)
        _snprintf(text, ctypes.c_size_t(len(text)), match[0], *arguments)
        return text.raw[:-1]

    threads.launch.printed += _CONVERSION.sub(convert, _string(threads, template))
    return len(sizes)


def _call(instruction: Instruction) -> Action:
    instruction.take("uni")
    callee, names = call_parts(instruction)
    if callee not in ("vprintf", "__assertfail"):
        raise lacks(f"external, indirect and recursive calls, such as that of {callee}")
    slots = [instruction.symbol(name) for name in names]

    def call(threads: Threads) -> None:
        lanes = threads.active
        for position in range(lanes.size):
            threads.activate(lanes[position : position + 1])
            values = [_peek(threads, slot.address, slot.size, "local") for slot in slots]
            if callee == "__assertfail":
                condition, file = (_string(threads, address).decode(errors="replace") for address in values[:2])
                raise threads.fault("ASSERT", lanes[position], f"assertion `{condition}` failed at {file}:{values[2]}")
            (result,) = locate(threads, "local", np.array([slots[0].address], np.uint64), 4, WRITE)
            result.data.view(np.int32)[result.offsets // 4] = _printf(threads, *values[1:])
        threads.activate(lanes)

    return call


def _trap(instruction: Instruction) -> Action:
    def trap(threads: Threads) -> None:
        raise threads.fault("LAUNCH_FAILED", threads.active[0], "executed a trap")

    return trap


BUILDERS: dict[str, Callable[[Instruction], Action]] = {"call": _call, "trap": _trap}
