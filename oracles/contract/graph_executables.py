from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.ordering.models import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

AUTO_FREE, UPLOAD, DEVICE_LAUNCH, NODE_PRIORITY = 1, 2, 4, 8
FLAGS = {"flags": (0, AUTO_FREE, DEVICE_LAUNCH), "params": (0, UPLOAD, UPLOAD | AUTO_FREE, DEVICE_LAUNCH)}
FLAGS["priority"] = (NODE_PRIORITY,)
# How a graph differs from the executable's, and the result with the nodes that it names.
UPDATES = {
    "extra_node": "TOPOLOGY_CHANGED:_",
    "extra_edge": "TOPOLOGY_CHANGED:c",
    "other_type": "NODE_TYPE_CHANGED:b",
    "taller_fill": "PARAMETERS_CHANGED:b",
    "cooperative": "ATTRIBUTES_CHANGED:c",
}


def instantiated(data: Data, by: str) -> Iterator[Expected]:
    x = data.bits("x", N)
    for flags in FLAGS[by]:
        if by == "params":
            yield Expected("result_and_node", "SUCCESS:_", flags=flags)
        yield Expected("ran_once", x := step(x, 1), flags=flags)
        yield Expected("cuGraphExecGetFlags", flags & ~UPLOAD, flags=flags)


def not_instantiated(data: Data) -> Iterator[Expected]:
    yield Expected("device_launch_with_auto_free", "CUDA_ERROR_INVALID_VALUE")
    yield Expected("host_node_for_device_launch", "NODE_OPERATION_NOT_SUPPORTED:b")
    yield Expected("cycle", {"INVALID_STRUCTURE:a", "INVALID_STRUCTURE:b"})


def updates(data: Data) -> Iterator[Expected]:
    def ran(key: int) -> Expected:
        x = step(data.bits("x", N), key)
        x.reshape(4, -1)[:2, :3] = key
        return Expected("ran", step(x, key), key=key)

    for change, result in UPDATES.items():
        yield Expected("cuGraphExecUpdate", "CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE", change=change)
        yield Expected("result_and_node", result, change=change)
    yield Expected("result_and_node", "SUCCESS:_", change="arguments")
    yield ran(3)
