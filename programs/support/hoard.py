"""Taking device memory by one route until it is refused, and the quota that a target states."""

from contextlib import ExitStack

from gpuvet import CallFailed, Gpu, Skip
from gpuvet.oracles.memory.allocations import INVALID_VALUE, OUT_OF_MEMORY
from gpuvet.oracles.quota.amounts import Quota, mib
from gpuvet.programs.support import nodes
from gpuvet.programs.support.kinds import Block

PAGE = 2 << 20
LARGEST = 8 << 30  # one array can be this large


def stated_quota(gpu: Gpu) -> Quota | None:
    return Quota(**stated) if (stated := gpu._ask("quota")) else None


def quota_to_fill(gpu: Gpu) -> Quota | None:
    """Stating its memory is a target's leave to take it all, unless --memory says otherwise."""
    quota = stated_quota(gpu)
    if quota and gpu._memory is not None and gpu._memory < quota.ceiling:
        raise Skip(f"needs {mib(quota.ceiling)}, which is 10% past the quota; --memory allows {mib(gpu._memory)}")
    return quota


def enter(gpu: Gpu) -> None:
    """For a forked process or a new thread. Unlike work.enter_primary(), it sets `gpu.context`."""
    gpu._device.enter()


class Hoard:
    """Its `kind` is a Block's, or "graph" for allocation nodes. The caller keeps it within the run's memory rules."""

    def __init__(self, gpu: Gpu, kind: str = "device") -> None:
        self.pieces: list[tuple[int, int]] = []  # address or handle, and size
        self.refused = False
        self._gpu, self._kind = gpu, kind
        # For graphs, cuda.h lists no code that means a lack of memory.
        self._refusals = (OUT_OF_MEMORY, INVALID_VALUE) if kind == "graph" else (OUT_OF_MEMORY,)
        self._undo = ExitStack()
        gpu.defer(self.give_back)

    @property
    def nbytes(self) -> int:
        return sum(size for _, size in self.pieces)

    def take(self, nbytes: int, largest: int = LARGEST) -> int:
        """Gives how much it then holds, which is at most this. Each refusal halves the next request."""
        size = largest
        while (size := min(size, nbytes - self.nbytes) // PAGE * PAGE) > 0:
            try:
                self.pieces.append((self._obtain(size), size))
            except CallFailed as error:
                if error.status not in self._refusals:
                    raise
                self.refused, size = True, 1 << (size - 1).bit_length() - 1
        return self.nbytes

    def give_back(self) -> None:
        self._undo.close()
        self.pieces, self.refused = [], False

    def _obtain(self, size: int) -> int:
        if self._kind == "graph":
            return self._launch_allocation(size)
        block = Block(self._gpu, self._kind, size, budgeted=False)
        self._undo.callback(block.free)
        return block.ptr

    def _launch_allocation(self, size: int) -> int:
        gpu, cu = self._gpu, self._gpu.cu
        with ExitStack() as undo:
            undo.callback(cu.cuDeviceGraphMemTrim, gpu.device)
            undo.callback(cu.cuGraphDestroy, graph := cu.cuGraphCreate(0))
            node, address = nodes.add_allocation(gpu, graph, size)
            nodes.add(gpu, graph, nodes.fill_node(address, 0, 1), [node])
            undo.callback(cu.cuGraphExecDestroy, executable := cu.cuGraphInstantiate(graph, 0))
            cu.cuGraphLaunch(executable, 0)
            gpu.sync()
            undo.callback(gpu.sync)
            undo.callback(cu.cuMemFree, address)
            self._undo.push(undo.pop_all())
        return address
