"""What cuda.h promises of graphs, and a release of NVIDIA's driver does not keep."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.defects.graphs import FRESH, STALE, TOUCHED, UNTOUCHED, disabled_order
from gpuvet.programs.support import nodes
from gpuvet.programs.support.lanes import Lane

_ONE = (1, 1, 1)
_LATE = 2_000_000  # nanoseconds
_PATIENCE = 5  # seconds


@program(oracle=disabled_order, cases={"node": ["kernel", "fill", "copy"]}, needs=["graphs"])
def disabled(gpu: Gpu, data: Data, node: str) -> Iterator[Any]:
    """A disabled node is equivalent to an empty one: the next node, and the host, still wait for the one before."""
    start = np.array([STALE, UNTOUCHED, 0, FRESH, TOUCHED], np.uint32)
    words, lane, graph = gpu.alloc(start.size), Lane(gpu, "null"), nodes.new_graph(gpu)
    written, middle, read, fresh, touched = (words[at : at + 1] for at in range(start.size))

    def kernel(*args: Any) -> Any:
        return nodes.kernel_node(gpu, gpu.kernels.late_copy, _ONE, _ONE, *args)

    between = {
        "kernel": kernel(middle, touched, 0),
        "fill": nodes.fill_node(middle.ptr, TOUCHED, 1),
        "copy": nodes.copy_node(middle.ptr, touched.ptr, 4),
    }
    made = nodes.add_chain(gpu, graph, [kernel(written, fresh, _LATE), between[node], kernel(read, written, 0)])
    executable = nodes.instantiate(gpu, graph)
    for enabled in (1, 0):
        gpu.cu.cuMemcpyHtoD(words, start, start.nbytes)
        if not enabled:
            gpu.cu.cuGraphNodeSetEnabled(executable, made[1], 0)
        nodes.replay(lane, executable)
        gpu.sync()
        yield from gpu.download(words)[:3]
    # Where the waits missed the first kernel, it is still running, and would fault if its memory or graph were freed.
    deadline = time.monotonic() + _PATIENCE
    while gpu.download(written)[0] == STALE and time.monotonic() < deadline:
        time.sleep(0.001)
    gpu.stall()
    yield gpu.download(written)[0]
