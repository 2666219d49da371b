"""What a driver knows of the memory, streams and events that it handed out, so that a fault can pick one variant."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

_KINDS = {
    "cuMemAlloc": "device",
    "cuMemAllocManaged": "managed",
    "cuMemAllocAsync": "pooled",
    "cuMemAllocFromPoolAsync": "pooled",
    "cuMemHostAlloc": "pinned",
    "cuMemAllocHost": "pinned",
}
_FREES = ("cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuMemHostUnregister")
_CREATES = ("cuStreamCreate", "cuStreamCreateWithPriority", "cuEventCreate")
_LOOKUPS = ("cuModuleGetFunction", "cuLibraryGetKernel")
WATCHED = {*_KINDS, *_FREES, *_CREATES, *_LOOKUPS, "cuMemHostRegister", "cuStreamBeginCapture", "cuStreamEndCapture"}


class Block(NamedTuple):
    kind: str
    base: int
    size: int


def number(value: Any) -> int:
    """A handle or a pointer, in any form that the bindings take."""
    if isinstance(value, (bytes, bytearray, memoryview, ctypes.Array)):
        return np.frombuffer(value, np.uint8).ctypes.data
    return int(getattr(value, "value", value) or 0)


class Ledger:
    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}
        self.flags: dict[int, int] = {}  # of each stream and event
        self.names: dict[int, bytes] = {}  # of each kernel
        self.capturing = False

    def note(self, name: str, args: tuple[Any, ...], reply: tuple[Any, ...]) -> None:
        if name == "cuStreamEndCapture":
            self.capturing = False
        if reply[0]:
            return
        if name in _KINDS:
            self.blocks[number(reply[1])] = Block(_KINDS[name], number(reply[1]), args[0])
        elif name == "cuMemHostRegister":
            self.blocks[number(args[0])] = Block("registered", number(args[0]), args[1])
        elif name in _FREES:
            self.blocks.pop(number(args[0]), None)
        elif name in _CREATES:
            self.flags[number(reply[1])] = int(args[0])
        elif name in _LOOKUPS:
            self.names[number(reply[1])] = args[1]
        elif name == "cuStreamBeginCapture":
            self.capturing = True

    def block(self, pointer: Any) -> Block:
        """The allocation that holds the address. Any other memory, pageable for the most part, has the kind ""."""
        address = number(pointer)
        if address in self.blocks:
            return self.blocks[address]
        for block in reversed(list(self.blocks.values())):
            if block.base <= address < block.base + block.size:
                return block
        return Block("", address, 0)

    def kind(self, pointer: Any) -> str:
        return self.block(pointer).kind
