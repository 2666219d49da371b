"""Sequences from a seed, in four styles. Each reaches faults that the others would take long to."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from gpuvet.oracles.fuzz.choices import Choices
from gpuvet.oracles.fuzz.moves import Moves
from gpuvet.oracles.fuzz.steps import CALLS, HOST, WAITS, Step


class Scale(NamedTuple):
    largest: int  # bytes in a buffer
    length: int  # steps, or for a crowd the buffers of each kind
    style: str = "mixed"


_TINY, _SMALL, _MEDIUM = Scale(300, 2000), Scale(5000, 2000), Scale(150_000, 400)
_BURSTS, _CROWD = Scale(5000, 12_000, "bursts"), Scale(300, 270, "crowd")
_LARGE, _HUGE = Scale(3_000_000, 1000, "tour"), Scale(12_000_000, 100, "tour")
_ROUND = [_SMALL, _TINY, _MEDIUM, _LARGE, _SMALL, _BURSTS, _SMALL, _MEDIUM, _TINY, _BURSTS, _SMALL, _BURSTS]
PLAN = [*_ROUND[:5], _CROWD, _HUGE, *_ROUND[5:], *_ROUND]  # taken in turn, so that no style is left to luck
_BURST = 400  # calls in a row
_FLAT_COPIES = [name for name, call in CALLS.items() if call.kind == "copy" and "rows" not in call.fields]


def generate(seed: int, features: Collection[str], scale: tuple[int, int] | Scale) -> list[Step]:
    """A sequence that ends by checking every buffer and releasing all that it made."""
    largest, length, style = Scale(*scale)
    made = _Styles(Choices(seed), features, largest)
    for _ in range(1 + made.draw.below(4)):
        made.new_stream()
        made.new_event()
    for name in ("malloc", "cuMemAlloc"):  # these two stay, and all that there is fits in them
        made.new_buffer(name, largest)
    getattr(made, style)(length)
    for number in made.rules.buffers:
        made.read_whole(number)
    return made.steps + made.rules.closing()


class _Styles(Moves):
    def mixed(self, length: int) -> None:
        """Its own few calls and kinds of memory, in any order, on several streams."""
        draw = self.draw
        self.allocators, self.work = draw.some(self.allocators), draw.some([*self.work, "stir", "mix", "write"])
        for _ in range(3):
            self.new_buffer(draw.one(self.allocators))
        graphs = "graphs" in self.features and draw.chance(0.5)
        moves: list[tuple[Callable[[], object], int]] = [(self.read_something, 20)]
        moves += [(self.hand_over, 3), (self.renew_buffer, draw.one((1, 1, 1, 20)))]
        moves += [(self.renew_handle, 2), (self.capture, 6 * graphs), (self.replay, 60 * graphs)]
        rare = [move for move, thousandths in moves for _ in range(thousandths)]
        self.hand_over()
        while len(self.steps) < length:
            if (place := draw.below(1000)) < len(rare):
                rare[place]()
            else:
                self.add_work(self.draw_work(draw.one(self.work)))

    def tour(self, length: int) -> None:
        """Each call once, as large as fits, and then a look at what it did."""
        draw, bulky = self.draw, self.largest > 4 << 20
        for name in [draw.one(self.allocators), "cuMemAlloc"] if bulky else draw.shuffled(self.allocators):
            self.read_whole(self.new_buffer(name, draw.size(self.largest, large=True)))
        names = draw.shuffled(self.work)
        if bulky:  # there is time for few, and it is flat transfers that drivers cut into chunks
            names = draw.shuffled(_FLAT_COPIES)
        self.waits = WAITS  # every wait and every kind of event, since each call here is held back
        for flags in CALLS["cuEventCreate"].flags:
            self.new_event((flags,))
        self.new_stream(flags=(1,))  # non-blocking, so that work which strays to the default stream shows
        for name in names:
            self.stream = self.streams[-1]
            if len(self.steps) < length and (step := self.draw_work(name, large=True)):
                if step.src:
                    self.repaint(step.src)
                elif CALLS[name].kind == "fill" and step.rows == 1 and step.value:
                    self.hold_back(step._replace(value=0))
                self.hold_back(step)

    def crowd(self, length: int) -> None:
        """Hundreds of live buffers of a kind, which fill the driver's tables."""
        for name in dict.fromkeys(["cuMemAlloc", "cuMemAllocHost", self.draw.one(self.allocators)]):
            for _ in range(length):
                self.new_buffer(name)

    def bursts(self, length: int) -> None:
        """Each call many times in a row, which fills queues and runs up the driver's counters."""
        draw = self.draw
        for name in ("cuMemAlloc", "cuMemAllocHost", draw.one(self.allocators)):
            self.new_buffer(name, self.largest)
        if "graphs" in self.features:
            self.replay(self.capture(most=1), _BURST)
            for number in list(self.unread):
                self.read_whole(number)
        self._stirs(_BURST // 4, thread=1)
        # Programs make flat copies more than any other, so those have the longest rows.
        names = [name for name in self.work if name not in ("stir", "stage")] + _FLAT_COPIES * 2
        for name in draw.shuffled(names):
            self._in_pieces(name, length // 2 // len(names))
            self._stirs(length // 2 // len(names))

    def _stirs(self, count: int, thread: int = 0) -> None:
        """No launch hides the one before, so one look does for all."""
        if step := self.draw_work("stir"):
            step = step._replace(size=min(step.size, 64), thread=thread)
            turn = [step._replace(value=self.draw.below(256)) for _ in range(3)]
            if self.add(turn[-1]):  # the rules need see no more: the rest follow on its stream, on the same bytes
                self.steps += turn * (count // 3)
            self.read(step.dst, step.dst_at, step.size)

    def _in_pieces(self, name: str, count: int) -> None:
        """Each call has bytes of its own, so that none hides the loss of another."""
        call, buffers = CALLS[name], self.rules.buffers
        step = self.draw_work(name)
        if not step:
            return
        room = min(buffers[number].size for number in (step.dst, step.src or step.dst)) // 2
        size = (4 + self.draw.below(room // count - 3)) & -call.unit
        whole = _flat(step, size * count)._replace(dst_at=0, src_at=room * bool(step.src), thread=0)
        if "2D" in name and step.src and (buffers[step.dst].kind in HOST) == (buffers[step.src].kind in HOST):
            whole = whole._replace(src=next(iter(buffers)))  # not every 2D copy may stay within the device
        for number in filter(None, (whole.dst, whole.src)):
            self.repaint(number)
        if self.add(whole):  # if the rules allow the whole, they allow its pieces
            piece = _flat(self.steps.pop(), size)
            for at in range(0, whole.size, size):
                self.steps.append(piece._replace(dst_at=at, src_at=whole.src_at and whole.src_at + at))
            self.read_whole(whole.dst)


def _flat(step: Step, size: int) -> Step:
    """With one row of that size."""
    dst_pitch, src_pitch = (pitch and size for pitch in (step.dst_pitch, step.src_pitch))
    return step._replace(size=size, rows=1, depth=1, gap=0, dst_pitch=dst_pitch, src_pitch=src_pitch)
