"""Telling a leak from a neighbour: cuMemGetInfo counts every process on the GPU."""

import time
from collections.abc import Callable

from gpuvet import Gpu, Skip
from gpuvet.programs.support.kinds import Block
from gpuvet.programs.support.relations import must

ROUNDS = 40
_STEADY = 3  # rounds in a row that lose nothing: no leak
_LOSING = 8  # rounds that lose memory, with no sign of a neighbour among them: a leak
_SHOWS = 8 << 20  # bytes; more than a driver is likely to hold in reserve


def leak(gpu: Gpu, cycle: Callable[[], object], kind: str = "device") -> str:
    """Gives "none", or how much each call of `cycle` loses, of memory of that kind. Skips where it cannot tell."""
    cycle()  # a driver may keep caches from the first time
    steady = 0
    losses: list[int] = []
    for _ in range(ROUNDS):
        before, start = gpu.cu.cuMemGetInfo()[0], time.perf_counter()
        cycle()
        after = gpu.cu.cuMemGetInfo()[0]
        steady = steady + 1 if after == before else 0
        if steady == _STEADY:
            return no_leak(gpu, kind)
        if not must(after == before):
            # The control: doing nothing for longer than the cycle took must lose nothing.
            time.sleep(1.5 * (time.perf_counter() - start))
            quiet = gpu.cu.cuMemGetInfo()[0] == after
            losses = [*losses, before - after] if quiet and after < before else []
        if len(losses) == _LOSING:
            return f"about {sorted(losses)[_LOSING // 2]} bytes lost in each of {_LOSING} rounds"
    raise Skip("not checked: free memory changes too much, through other processes, to tell a leak")


def no_leak(gpu: Gpu, kind: str = "device") -> str:
    """The verdict on steady readings. They mean nothing unless memory that is held does lower them."""
    for _ in range(ROUNDS):
        before = gpu.cu.cuMemGetInfo()[0]
        block = Block(gpu, kind, _SHOWS)
        fell = before - gpu.cu.cuMemGetInfo()[0]
        block.free()
        if _SHOWS // 2 <= fell <= 2 * _SHOWS:
            return "none"
    raise Skip(f"not checked: free memory does not fall when {kind} memory is allocated, so a leak would not show")
