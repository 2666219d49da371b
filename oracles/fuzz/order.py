"""Which work CUDA promises to finish before which. Each piece is a bit, and a clock is the bits that come first."""

from collections.abc import Sequence

Touch = tuple[int, int, int, bool]  # buffer, first byte, end, whether it is written


class Invalid(Exception):
    """A correct program would not take this step here."""


class Race(Invalid):
    def __init__(self, buffer: int, stream: int, by_host: bool) -> None:
        super().__init__(f"it races on buffer {buffer} with earlier work on stream {stream}")
        self.stream = stream
        self.by_host = by_host  # only a wait by the host will do


class Order:
    def __init__(self) -> None:
        self.host = 0  # what the host has waited for
        self.streams = {0: 0}
        self.events: dict[int, int] = {}
        self.blocking: set[int] = set()  # the streams that take turns with the default one
        self._next = 1
        self._pending: dict[int, list[tuple[int, int, int, bool, int]]] = {}

    def ahead_of(self, stream: int) -> int:
        """What new work on the stream comes after."""
        clock = self.host | self.streams[stream]
        if stream in self.blocking:
            return clock | self.streams[0]
        if stream == 0:
            for other in self.blocking:
                clock |= self.streams[other]
        return clock

    def require_ordered(self, touches: Sequence[Touch], stream: int | None) -> None:
        """For touches by new work on a stream, or by the host."""
        clock = self.host if stream is None else self.ahead_of(stream)
        for buffer, start, end, writes in touches:
            for bit, other_start, other_end, wrote, where in reversed(self._pending.get(buffer, ())):
                if not bit & clock and start < other_end and other_start < end and (writes or wrote):
                    raise Race(buffer, where, stream is None)

    def submit(self, stream: int, touches: Sequence[Touch] = (), also_after: int = 0) -> int:
        bit, self._next = self._next, self._next << 1
        clock = self.streams[stream] = self.ahead_of(stream) | also_after | bit
        for buffer, start, end, writes in touches:
            pending = self._pending.setdefault(buffer, [])
            while writes and pending and start <= pending[-1][1] and pending[-1][2] <= end and pending[-1][0] & clock:
                pending.pop()  # whatever would race with that one now races with this
            pending.append((bit, start, end, writes, stream))
        return clock

    def wait(self, clock: int) -> None:
        host = self.host = self.host | clock
        for buffer, touches in list(self._pending.items()):
            touches[:] = [touch for touch in touches if not touch[0] & host]
            if not touches:
                del self._pending[buffer]

    def wait_for_all(self) -> None:
        """Starts the bits afresh, which keeps clocks short however long the sequence is."""
        self.host, self._next = 0, 1
        self.streams = dict.fromkeys(self.streams, 0)
        self.events = dict.fromkeys(self.events, 0)
        self._pending.clear()
