"""Whichever of gpuvet's processes on a target dies, nothing that a case started is left running."""

import os
import signal
import sys
from contextlib import closing

import pytest

from gpuvet import config
from gpuvet.errors import Lost
from gpuvet.targets.deadlines import Deadlines
from gpuvet.targets.local import ProcessTransport
from gpuvet.targets.machine import Machine
from toy import case, eventually, gone, hung_pids, parent, toy

# A plain child, one in its own session, that one's child, and a daemon whose parent has gone.
FAMILY = """
sleep 600 & echo $! >child
setsid sh -c 'sleep 600 & echo $! >grandchild; wait' & echo $! >leader
(setsid sleep 600 & echo $! >daemon)
echo $$ >self; wait
"""
NAMES = ("self", "child", "leader", "grandchild", "daemon")


def connect(folder, prefix=()):
    target = config.Local(workdir=str(folder / "work"), python=sys.executable)
    return closing(Machine(target, ProcessTransport(list(prefix)), Deadlines(), lambda *_: None))


def read_pid(file):
    return int(eventually(lambda: file.exists() and file.read_text()))


@pytest.fixture
def pids():
    """By name. Those that a failing test leaves are ended."""
    pids = {}
    yield pids
    for pid in pids.values():
        if not gone(pid):
            os.kill(pid, signal.SIGKILL)


def start_family(machine, folder, pids):
    process = machine.start(["sh", "-c", FAMILY], cwd=str(folder))
    pids |= {name: read_pid(folder / name) for name in NAMES}
    return process


@pytest.mark.parametrize("victim", ["fork server", "supervisor", "stopped fork server"])
def test_an_executables_family_ends_with_our_processes(tmp_path, pids, victim):
    with connect(tmp_path) as machine:
        start_family(machine, tmp_path, pids)
        server = parent(pids["self"])
        if victim == "stopped fork server":
            os.kill(server, signal.SIGSTOP)
        else:
            os.kill(server if victim == "fork server" else parent(server), signal.SIGKILL)
            with pytest.raises(Lost):
                machine.wait(lambda: False, 60)
    eventually(lambda: all(map(gone, [server, *pids.values()])), 10)


def test_killing_a_case_kills_its_descendants_in_other_sessions(tmp_path, pids):
    with connect(tmp_path) as machine:
        assert machine.kill(start_family(machine, tmp_path, pids))
        eventually(lambda: all(gone(pids[name]) for name in NAMES if name != "daemon"), 10)
    eventually(lambda: gone(pids["daemon"]), 10)


def test_what_the_prefix_started_is_not_ours_to_kill(tmp_path, pids):
    helper = 'setsid sleep 600 <&- >&- 2>&- & echo $! >"$0/helper"; exec "$@"'
    with connect(tmp_path, ["sh", "-c", helper, str(tmp_path)]) as machine:
        start_family(machine, tmp_path, pids)
        pids["helper"] = read_pid(tmp_path / "helper")
    eventually(lambda: all(gone(pids[name]) for name in NAMES), 10)
    assert not gone(pids["helper"])


def test_a_workers_child_ends_with_the_fork_server(project, pids):
    project.env["TOY_PIDS"] = str(project.path / "pids")
    toy(project, "hang")
    process = project.start("run", "--target=software", "--out=run", "mine")
    pids |= zip(("worker", "server", "child"), hung_pids(project), strict=True)
    os.kill(pids["server"], signal.SIGKILL)
    assert f"FAILED {case('hang')}" in process.communicate(timeout=120)[0]
    eventually(lambda: all(map(gone, pids.values())), 10)
