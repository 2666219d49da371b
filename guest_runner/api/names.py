"""Names for what the driver handed out: stream1, buffer2+16. Unlike addresses, they are the same in every run."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

_WORDS = {"CUmemGenericAllocationHandle": "physical", "CUmemoryPool": "pool", "CUgraphNode": "node"}
_OUTLIVE_A_CASE = ("CUcontext", "CUmodule", "CUfunction")
_END = 1 << 64


def word_for(kind: str) -> str:
    """With which the names of a type of handle begin."""
    return _WORDS.get(kind) or kind.removeprefix("CU")


class Memo(dict[Any, Any]):
    """`memo[value]` is `function(value)`, at the speed of a dict the second time. Every call is read through these."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, value: Any) -> Any:
        if len(self) > 4096:
            self.clear()
        self[value] = result = self._function(value)
        return result


class Handles:
    """Those of one type."""

    def __init__(self, kind: str, words: Memo) -> None:
        self.names: dict[int, str] = {}
        self.shown = Memo(self._show)
        self._word, self._words = word_for(kind), words
        self._numbers = itertools.count(1)

    def restart(self) -> None:
        self.names.clear()
        self.shown.clear()
        self._numbers = itertools.count(1)

    def add(self, handle: Any, name: str = "") -> Any:
        """Names a new one, even if an old one had its place."""
        if not (number := int(handle or 0)):
            return 0
        self.names[number] = self.shown[handle] = name = name or f"{self._word}{next(self._numbers)}"
        self.shown.pop(number, None)
        self._words.pop(number, None)
        return name

    def find(self, handle: Any) -> Any:
        """Names it unless it has a name."""
        return self.names.get(int(handle or 0)) or self.add(handle)

    def _show(self, handle: Any) -> Any:
        number = int(handle or 0)
        return self.names.get(number) or (number if number < 1 << 16 else hex(number))


class Names:
    def __init__(self) -> None:
        self.addresses = Memo(lambda address: self.place(address) or (hex(address) if address else 0))
        self.words = Memo(self._word)  # eight bytes of unknown type, as in a union or a kernel's parameter
        self._handles: dict[str, Handles] = {}
        self._ranges: list[tuple[int, int, int, str]] = []  # start, end, the address that counts as +0, name
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def restart(self) -> None:
        """For a new case, whose names must not depend on the cases before it."""
        for kind in self._handles.keys() - _OUTLIVE_A_CASE:
            self._handles[kind].restart()
        for known in (self._ranges, self._numbers, self.addresses, self.words):
            known.clear()

    def handles(self, kind: str) -> Handles:
        return self._handles.get(kind) or self._handles.setdefault(kind, Handles(kind, self.words))

    def add_range(self, kind: str, start: int, size: int, margin: int = 0) -> str:
        """Offsets count from `margin` bytes in. A freed range keeps its name until another takes its place."""
        ranges, end, name = self._ranges, start + (size or 1), f"{kind}{next(self._numbers[kind])}"
        first = bisect.bisect_left(ranges, (start,))
        if first and ranges[first - 1][1] > start:
            first -= 1
        ranges[first : bisect.bisect_left(ranges, (end,), first)] = [(start, end, start + margin, name)]
        self.addresses.clear()
        self.words.clear()
        self.addresses[start] = place = f"{name}-{margin}" if margin else name + "+0"
        return place

    def place(self, address: int) -> str | None:
        """The allocation that holds the address, and the offset in it."""
        ranges = self._ranges
        after = bisect.bisect_right(ranges, (address, _END))
        for _, end, origin, name in ranges[after - 1 : after]:  # a slice, since another thread may be adding one
            if address < end:
                return f"{name}+{address - origin}" if address >= origin else f"{name}{address - origin}"
        return None

    def _word(self, value: int) -> str | int:
        if value < 1 << 20:  # no address is so low
            return value
        if place := self.place(value):
            return place
        named = (handles.names[value] for handles in list(self._handles.values()) if value in handles.names)
        return next(named, value if value < 1 << 36 else hex(value))
