"""Keeps generic faults away from work that waits on the GPU, which a lost call could leave waiting for ever."""

from typing import Any

from cuda.bindings import driver

from ..errors import Skip

WAITS = ("cuStreamWaitValue32", "cuStreamWaitValue64")
_BATCHES = ("cuGraphAddBatchMemOpNode", "cuGraphBatchMemOpNodeSetParams", "cuGraphExecBatchMemOpNodeSetParams")
_NODES = ("cuGraphAddNode", "cuGraphNodeSetParams", "cuGraphExecNodeSetParams")
WATCHED = {*WAITS, *_BATCHES, *_NODES, "cuStreamBatchMemOp"}


class GpuWaits:
    """In a case that makes the GPU wait or loop, either the fault comes first and the case ends, or it never fires."""

    def __init__(self) -> None:
        self.fired = False
        self._waiting = False

    def allows(self, fault: str, name: str, args: tuple[Any, ...]) -> bool:
        """Called before every call that the fault wraps, and every call that is watched."""
        if name in WAITS and fault == f"{name}:nothing" and not self._waiting:
            return True  # a wait that is dropped needs no release
        if name in WATCHED and waits(name, args):
            if self.fired:
                raise Skip(f"{fault} has fired, so {name} might leave the GPU waiting for ever")
            self._waiting = True
        return not self._waiting


def waits(name: str, args: tuple[Any, ...]) -> bool:
    if name in WAITS:
        return True
    if name == "cuStreamBatchMemOp":
        return _any_wait(args[2])
    if name in _BATCHES:
        return _any_wait(args[-1].paramArray)
    kinds, node = driver.CUgraphNodeType, args[-1]
    if node.type == kinds.CU_GRAPH_NODE_TYPE_CONDITIONAL:
        return node.conditional.type == driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    return node.type == kinds.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP and _any_wait(node.memOp.paramArray)


def _any_wait(operations: Any) -> bool:
    return any("WAIT" in operation.operation.name for operation in operations or ())
