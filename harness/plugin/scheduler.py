"""What pytest-xdist asks of a scheduler, answered from the queue of targets."""

from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import Any

from gpuvet.plugin.queue import Numbers, Step, Work
from gpuvet.result import Key

_AHEAD = 3  # a worker starts a case only when it has the next, and a third spares it the wait for us


class OneWorkerADevice:
    """All of a target's cases go to one worker, in order, and it gets no other target while it is busy."""

    def __init__(self, workers: int, waiting: deque[Work], numbers: Numbers, name: Callable[[Key], str]) -> None:
        self._waiting, self._numbers, self._name = waiting, numbers, name
        self._starting = workers
        self._pending: dict[Any, deque[Step]] = {}
        self._work: dict[Any, Work] = {}

    @property
    def nodes(self) -> list[Any]:
        return list(self._pending)

    @property
    def collection_is_completed(self) -> bool:
        return self._starting <= 0

    @property
    def has_pending(self) -> bool:
        return any(self._pending.values())

    @property
    def tests_finished(self) -> bool:
        return self.collection_is_completed and not (self._waiting or self.has_pending)

    def add_node(self, node: Any) -> None:
        self._pending[node] = deque()

    def add_node_collection(self, node: Any, *_: object) -> None:
        self._starting -= 1
        self._work[node] = iter(())

    def schedule(self) -> None:
        for node in self._work:
            self._feed(node)

    def mark_test_complete(self, node: Any, *_: object) -> None:
        self._pending[node].popleft()
        self._feed(node)

    def remove_node(self, node: Any) -> str | None:
        """The case that a dead worker was at. It is not given back, since nothing is retried into a pass."""
        pending, rest = self._pending.pop(node), self._work.pop(node, ())
        while pending and pending[0] is None:
            pending.popleft()
        fatal = pending.popleft() if pending else None
        if fatal:
            self._waiting.appendleft(chain(pending, rest))
        return fatal and self._name(fatal)

    def _feed(self, node: Any) -> None:
        pending = self._pending[node]
        while not node.shutting_down and len(pending) < _AHEAD and (len(pending) < 2 or pending[-1]):
            if not (pending and pending[-1]):
                if not self._waiting:
                    node.shutdown()
                    return
                self._work[node] = self._waiting.popleft()
            pending.append(next(self._work[node]))
            node.send_runtest_some([self._numbers.of(pending[-1])])
