"""Pausing, restoring and migrating a real guest."""

import re

import pytest

from conftest import Project
from gpuvet.oracles.data import Data
from gpuvet.oracles.disruption import survival
from gpuvet.oracles.step import step
from guests import configure, qemus

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest-disruptions")]

FORGETS = "disruption/survival[by=forget-load=idle]"
# Runs in the guest, and zeroes a page of the process wherever it starts with the given bytes.
FORGET = """
import sys
pid, start = sys.argv[1], bytes.fromhex(sys.argv[2])
with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
    for span, mode, *rest in map(str.split, open(f"/proc/{pid}/maps").readlines()):
        for page in range(*(int(end, 16) for end in span.split("-")), 4096) if mode == "rw-p" else ():
            memory.seek(page)
            if memory.read(len(start)) == start:
                memory.seek(page)
                memory.write(bytes(4096))
"""
ON_DISK = """
@program(oracle=lambda data: [Expected("file", data.bits("file", 1 << 18))])
def run(gpu, data):
    data.bits("file", 1 << 18).tofile("/written")
    os.sync()
    gpu.disrupt("migrate")
    os.system("echo 3 >/proc/sys/vm/drop_caches")
    yield np.fromfile("/written", np.uint32)
"""


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("disruptions"))
    start = step(Data(1, FORGETS).bits("device", survival.WORDS), survival.BEFORE)[:4].tobytes().hex()
    project.write("forget.py", FORGET)
    project.program("mine/on_disk.py", ON_DISK)
    configure(project, f"disruptions.forget = '$GPUVET_ON_TARGET python3 - $GPUVET_PID {start} <forget.py'")
    args = "disruption", "mine", "-k", "not (forget and busy)", "--seed=1", "--timeout-scale=1.4"
    return project.run(*args, target="guest-vm", timeout=1800)


@pytest.mark.parametrize("load", ["idle", "busy"])
@pytest.mark.parametrize(("by", "least_gap"), [("pause", 14.5), ("snapshot", 0.5), ("migrate", 0)])
def test_state_survives(done, by, least_gap, load):
    result = done.results[f"disruption/survival[by={by}-load={load}]"]
    print(f"{by}, {load}: the longest gap was {result.metrics['longest_gap'].value:.1f} s")
    assert result.outcome == "pass" and result.metrics["longest_gap"].value > least_gap, done.text


def test_a_page_that_is_lost_in_between_is_caught(done):
    result = done.results[FORGETS]
    assert (done.status, result.outcome, result.failed_check) == (1, "wrong", "kept_device")


def test_the_disk_migrates_too_the_guest_boots_once_and_no_qemu_is_left(done):
    assert done.outcomes["mine/on_disk"] == "pass" and not qemus(done.folder)
    assert (done.folder / "guest-vm/console.log").read_text().count("BEGIN SSH HOST KEY") == 1


def test_a_device_that_refuses_is_a_skip_with_qemus_reason(project):
    file = configure(project)
    blocker = "-drive if=none,id=n,file=null-co://,format=raw -device nvme,drive=n,serial=1"
    file.write_text(re.sub(r'args = "', f'args = "{blocker} ', file.read_text()))
    done = project.run("disruption", "-k", "idle and not pause", target="guest-vm", timeout=1800)
    skips = [result for case, result in done.results.items() if case.startswith("disruption/")]
    assert [result.outcome for result in skips] == ["skip", "skip"] and done.status
    assert all(re.match(r"QEMU cannot \w+ this guest: .*nvme", result.summary) for result in skips), done.text
