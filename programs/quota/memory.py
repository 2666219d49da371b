"""A target that states its memory reports it, gives it, and refuses more."""

import time
from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, Skip, program
from gpuvet.oracles.quota import memory as oracle
from gpuvet.oracles.quota.amounts import CONTEXT, Quota, mib
from gpuvet.programs.support import pattern
from gpuvet.programs.support.hoard import LARGEST, PAGE, Hoard, enter, quota_to_fill, stated_quota
from gpuvet.programs.support.peer import Peer, Script

_ROUTES = {  # the call that takes the memory, and what it needs
    "device": ("cuMemAlloc", []),
    "pitched": ("cuMemAllocPitch", []),
    "pool": ("cuMemAllocAsync", ["pools"]),
    "own_pool": ("cuMemAllocFromPoolAsync", ["pools"]),
    "virtual": ("cuMemCreate", ["virtual_memory"]),
    "array": ("cuArray3DCreate", ["textures"]),
    "graph": ("cuGraphAddMemAllocNode", ["graphs", "pools"]),
}
_ALL = ["quota", "all_memory"]  # quota first: it is why most targets skip
_NOTICE = 0.02  # seconds from telling another process when to ask until then


def _ballast(gpu: Gpu, nbytes: int) -> int:
    """Plain memory, so that the route has only the rest to fill, and must be counted together with it."""
    held = Hoard(gpu).take(nbytes)
    if held + PAGE <= nbytes:
        raise Skip("not checked: plain allocations fall short of the quota, as quota/memory.given shows")
    return held


def _slack(quota: Quota) -> int:
    """A route may round its requests up, or take memory in larger steps than plain allocations do."""
    return min(max(2 * PAGE, quota.memory // 32), 512 << 20)


def _take(hoard: Hoard, nbytes: int, due: int, moment: float = 0) -> int:
    """What is `due` is asked for first: once it has refused a graph's memory, NVIDIA's driver may refuse any more."""
    while time.monotonic() < moment:  # sleeping is not as punctual
        pass
    hoard.take(min(due, nbytes))
    return hoard.take(nbytes)


@program(oracle=oracle.reported, needs=["quota"])
def reported(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each call that gives the device's memory gives what is stated, within the margin."""
    quota = stated_quota(gpu)
    assert quota
    free, total = gpu.cu.cuMemGetInfo()
    for figure in (gpu.cu.cuDeviceTotalMem(gpu.device), total):
        yield quota.misreported(figure) or "none"
    yield "none" if free <= quota.memory else f"cuMemGetInfo calls {mib(free)} free, of {mib(quota.memory)}"


@program(oracle=oracle.given, needs=_ALL, fresh=True)
def given(gpu: Gpu, data: Data) -> Iterator[Any]:
    """All but the margin can be allocated and holds a pattern, and again once it has been freed."""
    quota, hoard = quota_to_fill(gpu), Hoard(gpu)
    assert quota
    gpu.kernels.pattern_fill.grid(1, 1)(gpu.alloc(4), 0, 0)  # what kernels and small buffers take is taken now
    for turn in oracle.TURNS:
        yield quota.short("cuMemAlloc", hoard.take(quota.floor + PAGE - 1))
        spans = [
            (ptr, 1 << 16 if gpu.software else size, data.key(f"{turn} {index}"))
            for index, (ptr, size) in enumerate(hoard.pieces)
        ]
        for span in spans:  # all before any is read, so that memory which was given twice shows
            pattern.fill(gpu, *span)
        yield pattern.verify_all(gpu, spans)
        hoard.give_back()


@program(oracle=oracle.refused, cases={"kind": _ROUTES}, needs=lambda case: _ALL + _ROUTES[case["kind"]][1], fresh=True)
def refused(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """With most of the quota held, each route gives the rest of it and no more."""
    quota, hoard, call = quota_to_fill(gpu), Hoard(gpu, kind), _ROUTES[kind][0]
    assert quota
    held = _ballast(gpu, quota.floor - 2 * _slack(quota))
    held += _take(hoard, quota.ceiling - held, due=quota.floor - held)
    gpu.metric("given", held / 2**20, "MiB")
    yield quota.excess(call, held, hoard.refused)
    yield quota.short(call, held, _slack(quota))


def _rival(gpu: Gpu, kind: str) -> Script:
    yield None
    enter(gpu)
    hoard = Hoard(gpu, kind)
    while True:
        request = yield None
        yield _take(hoard, *request), hoard.refused
        hoard.give_back()


@program(
    oracle=oracle.two_processes,
    cases={"kind": _ROUTES},
    needs=lambda case: [*_ALL, "libcuda", "second_context", *_ROUTES[case["kind"]][1]],
    fresh=True,
    context=False,
)
def two_processes(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """Two processes each ask for more than half of what is left, in turn and at once, and one quota holds both."""
    quota = quota_to_fill(gpu)
    assert quota
    rival = Peer(gpu, "second process", _rival(gpu, kind))
    rival.hear()
    enter(gpu)
    rival.ask()
    # One request each must be enough to pass the quota, or a race between checking and counting would not show.
    held = _ballast(gpu, quota.floor - LARGEST * 7 // 8)
    hoard, half, call = Hoard(gpu, kind), (quota.ceiling - held) // 2, _ROUTES[kind][0]
    context = min(CONTEXT, quota.margin)  # the second process's
    for order in oracle.ORDERS:
        due = quota.floor - context - held if order == "in_turn" else 0
        rival.tell((half, due, moment := time.monotonic() + _NOTICE))
        answer = rival.hear() if order == "in_turn" else None
        mine = _take(hoard, half, due - answer[0] if answer else 0, moment)
        theirs, refused = answer or rival.hear()
        yield quota.excess(call, held + mine + theirs, refused or hoard.refused)
        if order == "in_turn":
            yield quota.short(call, held + mine + theirs, context + _slack(quota))
        hoard.give_back()
        rival.ask()
    rival.exit()
