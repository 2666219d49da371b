"""Finds a missing __syncthreads, which running in lockstep would hide: who touched each cell since the last barrier?"""

import numpy as np

from ..memory import Array
from ..streams import READ, UPDATE, WRITE

NOBODY, SEVERAL = -1, -2
MAX_UNMARKED = 128
RACES_AFTER = {READ: (WRITE, UPDATE), WRITE: (READ, WRITE, UPDATE), UPDATE: (WRITE,)}


class SharedWatch:
    def __init__(self, actors: Array, blocks: int, size: int, cell: int) -> None:
        self.actors, self.blocks, self.cell = actors.astype(np.int32), blocks, cell
        self.cells = size // cell
        self.marks: dict[str, Array] = {}
        # Most reads meet a barrier before any write, so they are marked only when a write comes.
        self.unmarked: list[tuple[Array, Array]] = []

    def access(
        self, kind: str, lanes: Array, offsets: Array, width: int, changed: Array | None
    ) -> tuple[int, str] | None:
        """Returns the position of a lane that races, and what the other thread did."""
        if kind == WRITE or len(self.unmarked) > MAX_UNMARKED:
            self._mark_reads()
        for step in range(0, width, self.cell):
            start = offsets + step if step else offsets
            for other, marks in self.marks.items():
                if other not in RACES_AFTER[kind]:
                    continue
                previous = marks[start // self.cell]
                races = (previous != NOBODY) & (previous != self.actors[lanes])
                if other == WRITE and changed is not None:
                    races &= changed  # many threads may raise one flag
                if races.any():
                    return int(races.argmax()), other
            if kind == READ:
                self.unmarked.append((lanes, start))
            else:
                self._mark(kind, lanes, start)
        return None

    def was_read(self, offsets: Array) -> bool:
        self._mark_reads()
        return READ in self.marks and bool((self.marks[READ][offsets // self.cell] != NOBODY).any())

    def barrier(self, blocks: Array | None) -> None:
        """Forgets what the given blocks did; None is all of them."""
        if blocks is None:
            self.marks.clear()
            self.unmarked.clear()
            return
        self._mark_reads()
        for marks in self.marks.values():
            marks.reshape(self.blocks, -1)[blocks] = NOBODY

    def _mark_reads(self) -> None:
        while self.unmarked:
            self._mark(READ, *self.unmarked.pop())

    def _mark(self, kind: str, lanes: Array, offsets: Array) -> None:
        if kind not in self.marks:
            self.marks[kind] = np.full(self.cells, NOBODY, np.int32)
        marks, cells, actors = self.marks[kind], offsets // self.cell, self.actors[lanes]
        previous = marks[cells]
        marks[cells] = actors
        several = (marks[cells] != actors) | ((previous != NOBODY) & (previous != actors))
        marks[cells[several]] = SEVERAL
