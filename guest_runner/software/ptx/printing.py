"""printf and assert, the two calls that leave the kernel."""

import ctypes
import re

import numpy as np

from ..memory import Array, round_up
from ..status import lacks
from ..streams import READ
from .access import locate
from .instruction import Action, Instruction
from .threads import WINDOWS, Threads

_CONVERSION = re.compile(rb"%[-+ #0]*(?:\*|\d*)(?:\.(?:\*|\d*))?(hh|h|ll|l|z|j|t)?([diouxXcpseEfFgGaA%])")
_dprintf = ctypes.CDLL(None).dprintf


def _bytes_from(threads: Threads, address: int, size: int = 1) -> Array:
    """What the one active lane sees from this address on. The first `size` bytes are checked."""
    (piece,) = locate(threads, np.array([address], np.uint64).view(np.int64), size, READ)
    return piece.region.data[piece.offsets[0] :]


def _number(threads: Threads, address: int, size: int) -> int:
    return int.from_bytes(_bytes_from(threads, address, size)[:size].tobytes(), "little")


def _string(threads: Threads, address: int) -> bytes:
    return _bytes_from(threads, address)[:65536].tobytes().partition(b"\0")[0] if address else b"(null)"


def _printf(threads: Threads, template: bytes, cursor: int) -> int:
    if b"%" in _CONVERSION.sub(b"", template):
        raise lacks(f"a conversion in printf({template.decode(errors='replace')!r})")
    arguments: list[object] = []
    for match in _CONVERSION.finditer(template):
        for letter in b"*" * match[0].count(b"*") + match[2].strip(b"%"):
            size = 8 if letter in b"speEfFgGaA" or (letter != ord("*") and match[1] not in (None, b"h", b"hh")) else 4
            cursor = round_up(cursor, size) + size
            bits = ctypes.c_uint64(_number(threads, cursor - size, size))
            value = ctypes.c_double.from_buffer(bits) if letter in b"eEfFgGaA" else bits
            arguments.append(_string(threads, bits.value) if letter == ord("s") else value)
    _dprintf(1, template, *arguments)
    return len(arguments)


def call(instruction: Instruction) -> Action:
    if instruction.callee not in ("vprintf", "__assertfail"):
        raise lacks(f"external, indirect and recursive calls, such as that of {instruction.callee}")
    slots = [instruction.symbol(name) for name in instruction.operands if name != instruction.callee]

    def action(threads: Threads) -> None:
        lanes = threads.active
        for lane in lanes.tolist():
            threads.activate(np.array([lane]))
            values = [_number(threads, WINDOWS["local"] + slot.address, slot.size) for slot in slots]
            if instruction.callee == "__assertfail":
                condition, file = (_string(threads, address).decode(errors="replace") for address in values[:2])
                raise threads.fault("ASSERT", lane, f"assertion `{condition}` failed at {file}:{values[2]}")
            result = _bytes_from(threads, WINDOWS["local"] + slots[0].address)[:4].view(np.int32)
            result[0] = _printf(threads, _string(threads, values[1]), values[2])
        threads.activate(lanes)

    return action
