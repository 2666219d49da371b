"""Fat binaries, laid out as NVIDIA's `fatbinary` lays them out, which a target does not have."""

import re
import struct

MAGIC = struct.pack("<I", 0xBA55ED50)
_PACKING = {"": 0, "lz4": 0x2000, "zstd": 0x8000}


def entry(code: bytes, architecture: int, packing: str = "") -> bytes:
    """A cubin or PTX, with its header."""
    ptx = None if code.startswith(b"\x7fELF") else re.search(rb"\.version (\d+)\.(\d+)", code)
    kind, major, minor = (1, int(ptx[1]), int(ptx[2])) if ptx else (2, 1, code[8])
    options = struct.pack("<I12x", 72) if ptx else b""  # where the compiler's options lie; there are none
    packed = _lz4(code) if packing == "lz4" else _zstd(code) if packing else code
    body = packed + bytes(-len(packed) % 8)
    sizes = (64 + len(options), len(body), len(packed) if packing else 0, 64 if ptx else 0)
    about = (minor, major, architecture, 0x11 | _PACKING[packing], len(code) if packing else 0)
    return struct.pack("<HHIQIIHHI8xQ8xQ", kind, 0x101, *sizes, *about) + options + body


def of(*entries: bytes) -> bytes:
    return MAGIC + struct.pack("<HHQ", 1, 16, sum(map(len, entries))) + b"".join(entries)


def wrapper(address: int) -> bytes:
    """What nvcc puts in a program for the runtime, which points to a fat binary."""
    return struct.pack("<IIQQ", 0x466243B1, 1, address, 0)


def _lz4(data: bytes) -> bytes:
    """A block in which each run of zeros is a match. The format wants literals at its end."""

    def rest(length: int) -> bytes:
        return b"\xff" * ((length - 15) // 255) + bytes([(length - 15) % 255]) if length >= 15 else b""

    block, at = b"", 0
    for run in re.finditer(rb"(?<=\0)\0{4,}", data[:-12]):
        literals, more = data[at : run.start()], len(run[0]) - 4
        token = min(len(literals), 15) << 4 | min(more, 15)
        block, at = block + bytes([token]) + rest(len(literals)) + literals + b"\1\0" + rest(more), run.end()
    return block + bytes([min(len(data) - at, 15) << 4]) + rest(len(data) - at) + data[at:]


def _zstd(data: bytes) -> bytes:
    """A frame of one stored block, which holds up to 128 KiB."""
    return struct.pack("<IBI", 0xFD2FB528, 0xA0, len(data)) + (len(data) << 3 | 1).to_bytes(3, "little") + data
