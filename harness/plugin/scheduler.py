from xdist.scheduler import LoadScopeScheduling


class OneWorkerADevice(LoadScopeScheduling):  # type: ignore[misc]
    """All of a target's cases go to one worker, in order."""

    def _split_scope(self, nodeid: str) -> str:
        return nodeid.partition("@")[2]

    def _reschedule(self, node: object) -> None:
        # xdist would hand a second target to a worker that is still busy, and a dead guest would hold it up.
        if self._pending_of(self.assigned_work[node]) <= 1 or not self.workqueue:
            super()._reschedule(node)
