"""Pausing, restoring and migrating a guest through QEMU's monitor. Each raises unless QEMU confirms it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuvet.errors import Broken
from gpuvet.targets.qemu_process import DISK, QemuProcess
from gpuvet.targets.ssh import scratch_folder
from gpuvet.targets.transport import Refused

PAUSE_SECONDS = 15
_RUN_ON_SECONDS = 1  # between saving and restoring, so that there is something to take back
_TIDY_SECONDS = 2
_NAME = "gpuvet"  # of the snapshot, and of the job that copies the disk


class _Monitor:
    """Commands that share one time limit."""

    def __init__(self, qemu: QemuProcess, seconds: float) -> None:
        self._qemu, self._seconds, self._deadline = qemu, seconds, time.monotonic() + seconds

    def __call__(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        return self._qemu.call(command, self._deadline - time.monotonic(), arguments)

    def human(self, line: str) -> None:
        """The human monitor tells of a failure only in words."""
        if "Error" in (said := self._qemu.human(line, self._deadline - time.monotonic()).strip()):
            raise Broken(f"QEMU answers {line.split()[0]} with: {said.removeprefix('Error: ')}")

    def expect(self, state: str) -> None:
        if (found := self("query-status")["status"]) != state:
            raise Broken(f"QEMU's guest is {found}, not {state}")

    def wait(self, done: Callable[[], object]) -> None:
        while not done():
            time.sleep(0.01)
            if time.monotonic() > self._deadline - 0.1:
                raise Broken(f"it did not end in {self._seconds:g} s")

    def migration_is(self, status: str) -> bool:
        info = self("query-migrate")
        if info.get("status") in ("failed", "cancelled"):
            raise Broken(f"QEMU says that it {info['status']}: {info.get('error-desc', 'see qemu.log')}")
        return info.get("status") == status

    def copy_is(self, status: str) -> bool:
        job = next(job for job in self("query-jobs") if job["id"] == _NAME)
        if "error" in job:
            raise Broken(f"QEMU could not copy the disk: {job['error']}")
        return job["status"] == status


def _tidy(qemu: QemuProcess, command: str, arguments: dict[str, Any] | None = None) -> None:
    with suppress(Broken):
        qemu.call(command, _TIDY_SECONDS, arguments)


def refuse_if_blocked(qemu: QemuProcess, seconds: float) -> None:
    if reasons := qemu.call("query-migrate", seconds).get("blocked-reasons"):
        raise Refused("; ".join(reasons))


def pause(qemu: QemuProcess, seconds: float) -> None:
    monitor = _Monitor(qemu, seconds)
    try:
        monitor("stop")
        monitor.expect("paused")
        qemu.dead.wait(PAUSE_SECONDS)
        monitor("cont")
    except BaseException:
        _tidy(qemu, "cont")
        raise
    monitor.expect("running")


def snapshot(qemu: QemuProcess, seconds: float) -> None:
    """By the human monitor, whose commands find the disks themselves."""
    refuse_if_blocked(qemu, seconds)
    monitor = _Monitor(qemu, seconds)
    try:
        monitor.human(f"savevm {_NAME}")
    except Broken as error:
        if "does not support snapshots" in str(error):
            raise Refused(str(error)) from None
        raise
    qemu.dead.wait(_RUN_ON_SECONDS)
    monitor.human(f"loadvm {_NAME}")
    monitor.human(f"delvm {_NAME}")
    monitor.expect("running")


def migrate(source: QemuProcess, destination: QemuProcess, seconds: float) -> None:
    """The destination was started with -S -incoming defer. What the guest has written to its disk goes along."""
    old, new = _Monitor(source, seconds), _Monitor(destination, seconds)
    with scratch_folder() as folder:
        try:
            _copy_disk(old, new, {"type": "unix", "path": f"{folder}/disk"})
            wanted = [{"capability": name, "state": True} for name in ("auto-converge", "pause-before-switchover")]
            old("migrate-set-capabilities", {"capabilities": wanted})
            old("migrate-set-parameters", {"max-bandwidth": 1 << 40})
            new("migrate-incoming", {"uri": f"unix:{folder}/state"})
            old("migrate", {"uri": f"unix:{folder}/state"})
            old.wait(lambda: old.migration_is("pre-switchover"))
            # The guest has stopped. Cancelling a copy that is ready lets it catch up first.
            old("block-job-cancel", {"device": _NAME})
            old.wait(lambda: old.copy_is("concluded"))
            old("migrate-continue", {"state": "pre-switchover"})
            old.wait(lambda: old.migration_is("completed"))
            new.wait(lambda: new.migration_is("completed"))
            new("nbd-server-stop")
            new("cont")
            new.expect("running")
        except BaseException:
            _tidy(source, "migrate_cancel")
            _tidy(source, "block-job-cancel", {"device": _NAME, "force": True})
            _tidy(source, "job-dismiss", {"id": _NAME})
            _tidy(source, "blockdev-del", {"node-name": _NAME})
            _tidy(source, "cont")
            raise


def _copy_disk(old: _Monitor, new: _Monitor, address: dict[str, str]) -> None:
    """Each QEMU has a private overlay on the image. From here on, the source's writes reach both."""
    node = next(disk["inserted"]["node-name"] for disk in new("query-block") if disk["device"] == DISK)
    new("nbd-server-start", {"addr": {"type": "unix", "data": {"path": address["path"]}}})
    new("block-export-add", {"type": "nbd", "id": _NAME, "node-name": node, "name": _NAME, "writable": True})
    old("blockdev-add", {"driver": "nbd", "node-name": _NAME, "server": address, "export": _NAME})
    old("blockdev-mirror", {"job-id": _NAME, "device": DISK, "target": _NAME, "sync": "top", "auto-dismiss": False})
    old.wait(lambda: old.copy_is("ready"))
