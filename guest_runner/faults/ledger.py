"""What a driver knows of the memory, streams and events that it handed out, so that a fault can pick one variant."""

import bisect
from typing import Any, NamedTuple

from ..api.values import number
from ..kernels import Image

_KINDS = {
    "cuMemAlloc": "device",
    "cuMemAllocManaged": "managed",
    "cuMemAllocAsync": "pooled",
    "cuMemAllocFromPoolAsync": "pooled",
    "cuMemHostAlloc": "pinned",
    "cuMemAllocHost": "pinned",
}
_FREES = ("cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuMemHostUnregister")
_CREATES = ("cuStreamCreate", "cuStreamCreateWithPriority")
_LOOKUPS = ("cuModuleGetFunction", "cuLibraryGetKernel")
_OTHERS = ("cuMemHostRegister", "cuStreamDestroy", "cuEventCreate", "cuStreamBeginCapture", "cuStreamEndCapture")
WATCHED = {*_KINDS, *_FREES, *_CREATES, *_LOOKUPS, *_OTHERS}


class Block(NamedTuple):
    kind: str
    base: int
    size: int


class Ledger:
    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}  # by base, oldest first
        self.event_flags: dict[int, int] = {}
        self.names: dict[int, bytes] = {}  # of each kernel
        self.capturing = False
        self.non_blocking: set[int] = set()  # the live streams of that kind
        self.image: Image | None = None  # of the program that is running
        self._bases: list[int] = []  # sorted

    def note(self, name: str, args: tuple[Any, ...], reply: tuple[Any, ...]) -> None:
        if name == "cuStreamEndCapture":
            self.capturing = False
        if reply[0]:
            return
        if name in _KINDS:
            self._add(Block(_KINDS[name], number(reply[1]), args[0]))
        elif name == "cuMemHostRegister":
            self._add(Block("registered", number(args[0]), args[1]))
        elif name in _FREES:
            if block := self.blocks.pop(number(args[0]), None):
                self._bases.remove(block.base)
        elif name in _CREATES:
            if int(args[0]) == 1:
                self.non_blocking.add(number(reply[1]))
        elif name == "cuStreamDestroy":
            self.non_blocking.discard(number(args[0]))
        elif name == "cuEventCreate":
            self.event_flags[number(reply[1])] = int(args[0])
        elif name in _LOOKUPS:
            self.names[number(reply[1])] = args[1]
        elif name == "cuStreamBeginCapture":
            self.capturing = True

    def block(self, pointer: Any) -> Block:
        """The allocation that holds the address. Any other memory, pageable for the most part, has the kind ""."""
        address = number(pointer)
        after = bisect.bisect_right(self._bases, address)
        for base in self._bases[after - 1 : after]:
            if (block := self.blocks.get(base)) and address < base + block.size:
                return block
        return Block("", address, 0)

    def kind(self, pointer: Any) -> str:
        return self.block(pointer).kind

    def parameter_sizes(self, function: Any) -> list[int]:
        """Empty if the kernel is not known."""
        name = self.names.get(number(function), b"").decode()
        return [param.size for param in self.image.signatures.get(name, [])] if self.image else []

    def _add(self, block: Block) -> None:
        if not self.blocks.pop(block.base, None):
            bisect.insort(self._bases, block.base)
        self.blocks[block.base] = block
