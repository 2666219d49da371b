"""What a worker has called, kept in shared memory so that it outlives the worker's hang or crash.

The slots come first, as programs/include/common.h also knows. Then come the step and the names of the functions used.
"""

import ctypes
import itertools
import mmap
import os
import struct

IN_FLIGHT = -1
RAISED = -2
SLOTS = 32
_SHOWN = 8
_SLOT_SIZE = 256
_SLOT = struct.Struct("<qi244s")  # sequence number, status, and the call as text, with its outputs after a tab
_write_slot = _SLOT.pack_into
_write_status = struct.Struct("<i").pack_into
_write_outcome = struct.Struct("<i244s").pack_into
_STEP = struct.Struct("<q")
_STEP_AT = SLOTS * _SLOT_SIZE
_USED_AT = _STEP_AT + _STEP.size
_SIZE = 32 << 10
_MFD_CLOEXEC = 1

Slot = tuple[int, int, str]


def memory_file(name: str) -> int:
    """Not os.memfd_create, which relocatable Pythons lack: they are built against an old libc."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def create() -> int:
    fd = memory_file("gpuvet-calls")
    os.ftruncate(fd, _SIZE)
    return fd


class Ring:
    def __init__(self, fd: int) -> None:
        self.used: set[str] = set()  # what this process has passed to use()
        self._memory = mmap.mmap(fd, _SIZE)
        self._numbers = itertools.count(1)
        self._busy: set[int] = set()

    def restart(self) -> None:
        """For a new case. The slots stay, since the last case's calls may be what broke this one."""
        self.used.clear()
        self._memory[_STEP_AT : _USED_AT + 1] = bytes(_STEP.size + 1)

    def begin(self, text: str) -> int:
        """Gives the slot, by its offset."""
        busy = self._busy
        for number in self._numbers:
            # Other threads must not overwrite the one call that is stuck.
            if (slot := number % SLOTS * _SLOT_SIZE) not in busy or len(busy) == SLOTS:
                break
        busy.add(slot)
        _write_slot(self._memory, slot, number, IN_FLIGHT, text.encode("utf-8", "replace"))
        return slot

    def end(self, slot: int, status: int, text: str | None = None) -> None:
        if text:
            _write_outcome(self._memory, slot + 8, status, text.encode("utf-8", "replace"))
        else:
            _write_status(self._memory, slot + 8, status if -1 << 31 <= status < 1 << 31 else RAISED)
        self._busy.discard(slot)

    def use(self, *names: str) -> None:
        self.used.update(names)
        text = " ".join(self.used).encode() + b"\0"
        self._memory[_USED_AT : _USED_AT + len(text)] = text

    def mark(self, step: int) -> None:
        """Where the program is, in its own count."""
        _STEP.pack_into(self._memory, _STEP_AT, step)

    def step(self) -> int:
        return _STEP.unpack_from(self._memory, _STEP_AT)[0]

    def functions(self) -> list[str]:
        return sorted(self._memory[_USED_AT : self._memory.find(b"\0", _USED_AT)].decode(errors="replace").split())

    def calls(self) -> list[Slot]:
        """The last few, and any older one that is stuck. Oldest first."""
        slots = sorted(_SLOT.iter_unpack(self._memory[:_STEP_AT]))
        shown = [slot for slot in slots[:-_SHOWN] if slot[1] == IN_FLIGHT] + slots[-_SHOWN:]
        return [(n, status, text.partition(b"\0")[0].decode(errors="replace")) for n, status, text in shown if n]
