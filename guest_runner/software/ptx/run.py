"""Runs a launch, a batch of blocks at a time. Lanes at the lowest step go first, so divergent paths meet again."""

import math

import numpy as np

from ..memory import Array, round_up
from ..status import lacks
from ..streams import Footprint
from .collectives import warp_bits
from .kernel import EXIT, Kernel
from .shared_races import SharedWatch
from .threads import Launch, Threads

BATCH_LANES = 1 << 14
BATCH_LANES_WITH_LOCKS = 128  # contention costs the square of the lanes
BATCH_BYTES = 1 << 25
Groups = dict[int, Array]  # the lanes that stand at each step


def run(kernel: Kernel, launch: Launch, footprint: Footprint | None) -> None:
    size, total, shared = math.prod(launch.block), math.prod(launch.grid), round_up(launch.sizes["shared"], 16)
    lanes = BATCH_LANES_WITH_LOCKS if kernel.locks else BATCH_LANES
    batch = max(1, min(lanes // size, BATCH_BYTES // (1 + 8 * shared + size * launch.sizes["local"])))
    for first in range(0, total, batch):
        threads = Threads(launch, first, min(batch, total - first), footprint)
        threads.fenced = kernel.fenced
        if shared and not kernel.fenced:
            actors = threads.warp if kernel.warp_synchronous else threads.thread
            threads.watch = SharedWatch(actors, threads.blocks, threads.blocks * shared, kernel.shared_cell)
        with np.errstate(all="ignore"):
            _Batch(kernel, threads).run()


def _join(groups: Groups, position: int, lanes: Array) -> None:
    if position in groups:
        lanes = np.sort(np.concatenate([groups[position], lanes]), kind="stable")
    if lanes.size:
        groups[position] = lanes


class _Batch:
    def __init__(self, kernel: Kernel, threads: Threads) -> None:
        self.steps, self.threads = kernel.steps, threads
        self.patience = 2 if kernel.locks else 64  # backward branches before other lanes get a turn
        self.loops = 0
        self.live, self.living = np.ones(threads.all.size, bool), threads.all.size
        self.ready: Groups = {0: threads.all}
        self.yielded: Groups = {}
        self.meeting: Groups = {}

    def run(self) -> None:
        while self.living:
            while self.ready:
                position = min(self.ready)
                self._advance(position, self.ready.pop(position))
            self.ready, self.yielded = self.yielded, {}
            if self.meeting:
                self._release()

    def _advance(self, position: int, lanes: Array) -> None:
        """Runs the lanes until they branch, must wait, or catch up with others."""
        threads = self.threads
        threads.activate(lanes)
        while position not in self.ready:
            step = self.steps[position]
            if step.target is not None:
                if step.condition:
                    taken = step.condition(threads)
                    count = np.count_nonzero(taken)
                    if not count:
                        position += 1
                        continue
                    if count < taken.size:
                        _join(self.ready, position + 1, lanes[~taken])
                        lanes = lanes[taken]
                self._branch(position, step.target, lanes)
                return
            if step.meeting and lanes.size < self.living:
                _join(self.meeting, position, lanes)
                return
            if step.meeting == "block" and threads.watch:
                threads.watch.barrier(None)
            if step.action:
                step.action(threads)
            position += 1
        _join(self.ready, position, lanes)

    def _branch(self, position: int, target: int, lanes: Array) -> None:
        if target == EXIT:
            self.live[lanes] = False
            self.living -= lanes.size
            return
        self.loops += target <= position
        spinning = target <= position and self.loops >= self.patience
        if spinning:
            self.loops = 0
        _join(self.yielded if spinning else self.ready, target, lanes)

    def _complete(self, position: int) -> Array:
        """For each lane that waits at this step, have all that it waits for arrived, or ended?"""
        threads, step, lanes = self.threads, self.steps[position], self.meeting[position]
        absent = self.live.copy()
        for other, others in self.meeting.items():
            if other == position or self.steps[other].meeting == step.meeting != "exchange":
                absent[others] = False
        if step.members:
            threads.activate(lanes)
            return (warp_bits(threads, np.flatnonzero(absent)) & step.members(threads)) == 0
        return np.take(~absent.reshape(threads.blocks, -1).any(axis=1), threads.block[lanes])

    def _release(self) -> None:
        threads = self.threads
        complete = {position: self._complete(position) for position in self.meeting}
        for position, free in complete.items():
            step, lanes = self.steps[position], self.meeting.pop(position)
            _join(self.meeting, position, lanes[~free])
            if free.any():
                threads.activate(lanes[free])
                if step.meeting == "block" and threads.watch:
                    threads.watch.barrier(None if free.sum() == self.living else np.unique(threads.block[lanes[free]]))
                if step.action:
                    step.action(threads)
                _join(self.ready, position + 1, lanes[free])
        if not self.ready:
            if sum(self.steps[position].meeting == "exchange" for position in self.meeting) > 1:
                raise lacks("a shuffle or vote whose lanes are in different branches")
            lane = next(iter(self.meeting.values()))[0]
            raise threads.fault("LAUNCH_FAILED", lane, "deadlock: it waits for threads that wait somewhere else")
