"""A worker's last driver calls, in shared memory, so that they outlive its hang or crash."""

import ctypes
import itertools
import mmap
import os
import struct

IN_FLIGHT = -1
RAISED = -2
SLOTS = 32
_SHOWN = 8
_SLOT = struct.Struct("<qi244s")  # sequence number, status, text
_STATUS = struct.Struct("<i")
_MFD_CLOEXEC = 1

Call = tuple[int, int, str]


def memory_file(name: str) -> int:
    """Not os.memfd_create, which relocatable Pythons lack: they are built against an old libc."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def create() -> int:
    fd = memory_file("gpuvet-calls")
    os.ftruncate(fd, SLOTS * _SLOT.size)
    return fd


class Ring:
    def __init__(self, fd: int) -> None:
        self._memory = mmap.mmap(fd, SLOTS * _SLOT.size)
        self._numbers = itertools.count(1)
        self._busy: set[int] = set()

    def begin(self, text: str) -> int:
        number = next(self._numbers)
        # Other threads must not overwrite the one call that is stuck.
        while number % SLOTS in self._busy and len(self._busy) < SLOTS:
            number = next(self._numbers)
        slot = number % SLOTS
        self._busy.add(slot)
        _SLOT.pack_into(self._memory, slot * _SLOT.size, number, IN_FLIGHT, text.encode(errors="replace"))
        return slot

    def end(self, slot: int, status: int) -> None:
        _STATUS.pack_into(self._memory, slot * _SLOT.size + 8, status)
        self._busy.discard(slot)

    def calls(self) -> list[Call]:
        """The last few, and any older one that is stuck. Oldest first."""
        slots = sorted(_SLOT.iter_unpack(self._memory[:]))
        shown = [slot for slot in slots[:-_SHOWN] if slot[1] == IN_FLIGHT] + slots[-_SHOWN:]
        return [(n, status, text.partition(b"\0")[0].decode(errors="replace")) for n, status, text in shown if n]
