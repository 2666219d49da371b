from xdist.scheduler import LoadScopeScheduling


class OneWorkerADevice(LoadScopeScheduling):  # type: ignore[misc]
    """All of a target's cases go to one worker, in order."""

    def _split_scope(self, nodeid: str) -> str:
        return nodeid.partition("@")[2]

    def remove_node(self, node: object) -> str | None:
        # xdist would run a dead worker's case again, and nothing is retried into a pass.
        for cases in self.assigned_work[node].values():
            for nodeid in (nodeid for nodeid, done in cases.items() if not done):
                cases[nodeid] = True
                super().remove_node(node)
                return nodeid
        return super().remove_node(node)

    def _reschedule(self, node: object) -> None:
        # xdist would hand a second target to a worker that is still busy, and a dead guest would hold it up.
        if self._pending_of(self.assigned_work[node]) <= 1 or not self.workqueue:
            super()._reschedule(node)
