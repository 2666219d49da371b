"""Live state of every kind survives each of the target's disruptions. It runs only when named."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.disruption import survival as oracle
from gpuvet.oracles.disruption.survival import AFTER, BEFORE, FEW, LACKING, LINEAR, WORDS
from gpuvet.programs.disruption import state
from gpuvet.programs.support.lanes import BLOCK, NO_TIMING, delay

_MAPPED = ["mapped_host", "unified_addressing"]
_NEEDS = {
    "pool": ["pools"],
    "own_pool": ["pools", "libcuda"],
    "virtual": ["virtual_memory"],
    "graph_memory": ["graphs", "pools"],
    "managed": ["managed"],
    "pinned": _MAPPED,
    "combined": _MAPPED,
    "registered": ["host_register", *_MAPPED],
    **{name: ["textures"] for name in ("array", "mipmap", "texture")},
    "graph": ["graphs"],
}


class _Churn:
    """Each call queues a kernel on every address, then waits for the call before, so the stream is never empty."""

    def __init__(self, gpu: Gpu, addresses: list[int]) -> None:
        self.rounds = oracle.Rounds()
        self._gpu, self._addresses, self._nanoseconds = gpu, addresses, delay(gpu, 25)
        self._count, self._stream = gpu.upload(np.zeros(1, np.uint64)), gpu.stream()
        self._done = [gpu.event(NO_TIMING) for _ in range(2)]

    def __call__(self) -> None:
        gpu, key = self._gpu, self.rounds.add()
        launch = gpu.kernels.churn.cover(WORDS, BLOCK, stream=self._stream)
        for address in self._addresses:
            launch(address, oracle.MULTIPLIER, key, self._count, self._nanoseconds)
        gpu.cu.cuEventRecord(self._done[key % 2], self._stream)
        gpu.cu.cuEventSynchronize(self._done[1 - key % 2])

    def surplus(self) -> int:
        """How many more kernels ran than were launched."""
        self._gpu.cu.cuStreamSynchronize(self._stream)
        return int(self._gpu.download(self._count)[0]) - self.rounds.count * len(self._addresses)


# The catalog adds `by`, with each name in the config file.
@program(oracle=oracle.survival, cases={"load": ["idle", "busy"]}, fresh=True)
def run(gpu: Gpu, data: Data, by: str, load: str) -> Iterator[Any]:
    """Memory, module globals, graphs, events and queued work are as they should be. When busy, kernels rewrite every
    kind of memory until the command has ended, and none is lost, repeated or out of order."""
    lacking = gpu._ask("lacking", parts=_NEEDS)
    memory = {kind: state.Memory(gpu, kind) for kind in LINEAR if kind not in lacking}
    for kind, each in memory.items():
        each.fill(data.bits(kind, WORDS), BEFORE)
    churn = _Churn(gpu, [each.on_device for each in memory.values()])
    parts = {name: build(gpu, data) for name, build in state.PARTS.items() if name not in lacking}
    for part in parts.values():
        next(part)

    gpu.disrupt(by, churn if load == "busy" else None)

    if load == "busy":
        gpu.metric("kernels", churn.rounds.count * len(memory), "launches")
    yield churn.surplus()
    for kind in LINEAR:
        if kind in lacking:
            yield from (LACKING, LACKING)
            continue
        yield churn.rounds.undone(memory[kind].words())
        memory[kind].fill(data.bits(f"new {kind}", WORDS), AFTER)
        yield memory[kind].words()
    for name in state.PARTS:
        yield from parts.get(name, [LACKING])
    fresh = gpu.upload(data.bits("new", FEW))
    gpu.load().step.cover(FEW)(fresh, fresh, AFTER, FEW)
    yield gpu.download(fresh)
