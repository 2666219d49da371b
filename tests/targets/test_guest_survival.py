"""Two runs at once, on one image of a real guest, meet between them every mishap in guest_mishaps.py."""

import hashlib
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from conftest import Done, Project
from guests import GUEST, configure, qemu_pid, qemus

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

MISHAPS = Path(__file__).with_name("guest_mishaps.py").read_text()
LATE = """
def one(data):
    yield Expected("one", 1)

@program(oracle=one)
def needs_an_upload(gpu, data):
    yield 1
"""
OUTCOMES = {
    "first": "pass",
    "xid": "error",
    "noise": "pass",
    "noise_and_wrong_data": "wrong",
    "flood": "pass",
    "d_state": "hang",
    "after_d_state": "pass",
    "dropped_connection": "lost",
    "after_dropped_connection": "pass",
    "panic": "lost",
    "frozen": "lost",
    "fills_the_disk": "pass",
    "on_the_full_disk": "pass",
    "needs_an_upload": "broken",
}
TRACED_OUTCOMES = {
    "p2/seq5[n=1024]": "pass",
    "slow": "pass",
    "paused": "pass",
    "killed_qemu": "lost",
    "killed_sshd": "lost",
    "traced_panic": "lost",
    "needs_an_upload": "blocked",
}


def image_digest():
    with (GUEST / "root.img").open("rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


def run(project, outcomes, *args):
    """Through pytest itself, whose capture the progress lines must get past."""
    project.program("then.py", LATE)
    unwanted = set(re.findall(r"^def (\w+)\(gpu, data", MISHAPS, re.MULTILINE)) - set(outcomes)
    project.write("mishaps.py", f"{MISHAPS}\ndel {', '.join(unwanted)}\n")
    project.write("conftest.py", 'pytest_plugins = ["gpuvet.plugin"]')
    argv = [sys.executable, "-m", "pytest", "--target=guest-vm", "--out=run", "--junitxml=junit.xml"]
    argv += [*args, "mishaps.py", "then.py"]
    with (project.path / "terminal.txt").open("w") as terminal:
        harness = subprocess.Popen(argv, cwd=project.path, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal)
    try:
        peak = obey_cues(project.path / "run", harness)
    finally:
        harness.kill()
    done = Done(harness.returncode, (project.path / "terminal.txt").read_text(), project.path / "run")
    assert "INTERNALERROR" not in done.text and "Traceback (most" not in done.text, done.text
    cases = {case.rpartition(".")[2]: result for case, result in done.results.items() if case != "probe"}
    return SimpleNamespace(done=done, cases=cases, project=project, peak=peak)


def obey_cues(folder, harness):
    """Does to QEMU what the console asks, until the harness ends. Returns the harness's peak memory in bytes."""
    acts = {"paused": signal.SIGSTOP, "frozen": signal.SIGSTOP, "killed_qemu": signal.SIGKILL}
    peak, deadline, cued = 0, time.monotonic() + 1500, {}
    while harness.poll() is None:
        assert time.monotonic() < deadline
        console = journal = ""
        with suppress(FileNotFoundError, ProcessLookupError):
            console = (folder / "guest-vm/console.log").read_text(errors="replace")
            journal = (folder / "journal.jsonl").read_text(errors="replace")
            for kilobytes in re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{harness.pid}/status").read_text()):
                peak = max(peak, int(kilobytes) << 10)
        for cue in re.findall(r"cue (\w+)\n", console):  # figures for the manual, which -s shows
            if cued.setdefault(cue, time.monotonic()) and re.search(rf'\.{cue}",1\],"outcome":"lost"', journal):
                print(f"\n{cue}: in the journal after {time.monotonic() - cued[cue]:.1f} s")
                cued[cue] = None
        for cue in [cue for cue in acts if f"cue {cue}" in console]:
            pid = qemu_pid(folder)
            os.kill(pid, acts.pop(cue))
            if cue == "paused":
                time.sleep(4)
                os.kill(pid, signal.SIGCONT)
        time.sleep(0.1)
    print(f"\npeak memory {peak / 1e6:.0f} MB")
    return peak


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    main, traced = (Project(tmp_path_factory.mktemp(name)) for name in ("main", "traced"))
    configure(main)
    configure(traced, "max_recoveries = 2\n")
    before = image_digest()
    with ThreadPoolExecutor() as pool:
        second = pool.submit(run, traced, TRACED_OUTCOMES, "--trace-calls", "p2/seq5[n=1024]")
        return SimpleNamespace(main=run(main, OUTCOMES), traced=second.result(), image_before=before)


@pytest.fixture
def cases(runs):
    return runs.traced.cases | runs.main.cases


def test_each_case_has_its_own_outcome(runs):
    for one, outcomes in ((runs.main, OUTCOMES), (runs.traced, TRACED_OUTCOMES)):
        assert {name: result.outcome for name, result in one.cases.items()} == outcomes, one.done.text
        assert one.done.status == 1


def test_a_panic_is_named_with_the_kernels_words(cases):
    assert cases["panic"].summary.startswith("the guest's kernel panicked")
    assert "sysrq triggered crash" in cases["panic"].summary


def test_a_frozen_vm_names_the_last_call_heard_of(cases):
    assert cases["frozen"].summary == "QEMU itself does not answer, last heard of in cuMemAlloc(bytesize=12345)"


def test_a_killed_qemu_is_named(cases):
    assert cases["killed_qemu"].summary.startswith("QEMU was killed by SIGKILL")


def test_the_mildest_recovery_is_used(cases):
    notes = {name: note for name, result in cases.items() for note in result.notes if "before this case" in note}
    assert {name: note.partition(" before")[0] for name, note in notes.items()} == {
        "after_dropped_connection": "reconnected",
        **dict.fromkeys(["frozen", "fills_the_disk", "killed_sshd", "traced_panic"], "restarted the guest"),
    }


def test_an_unkillable_process_is_described_and_left(cases):
    result = cases["d_state"]
    assert result.summary.startswith("cuMemAlloc(bytesize=12345)")
    assert "state D" in result.logs["process state"]
    assert any("survived SIGKILL" in note for note in result.notes)


def test_an_xid_fails_a_case_whose_data_was_right(cases):
    assert "Xid (PCI:0000:00:06): 79" in cases["xid"].summary
    assert "bad=0" in cases["xid"].lines[0]


def test_a_full_disk_is_not_blamed_on_the_driver(cases):
    assert "No space left on device" in cases["needs_an_upload"].summary


def test_a_gigabyte_of_output_is_counted_and_not_kept(runs, cases):
    output = cases["flood"].logs["output"]
    assert len(output) < 1 << 16
    assert output.count("x") + int(re.search(r"\[(\d+) bytes left out", output)[1]) == 1 << 30
    assert 30e6 < runs.main.peak < 300e6


def test_noise_does_not_reach_the_terminal(runs):
    assert "\\x1b[2J" in runs.main.done.text
    assert "\x1b[2J" not in runs.main.done.text


@pytest.mark.parametrize(("which", "outcomes"), [("main", OUTCOMES), ("traced", TRACED_OUTCOMES)])
def test_both_junit_reports_are_valid_and_agree(runs, which, outcomes):
    project = getattr(runs, which).project
    project.gpuvet("report", "run", "--junit", "report.xml")
    for file in ("junit.xml", "report.xml"):
        cases = ElementTree.parse(project.path / file).iter("testcase")
        red = [any(part.tag in ("failure", "error") for part in case) for case in cases]
        assert red == [outcome != "pass" for outcome in outcomes.values()]


def test_the_console_is_kept_across_restarts(runs):
    console = (runs.main.done.folder / "guest-vm/console.log").read_text(errors="replace")
    assert len(set(re.findall(r"ssh-ed25519 \S+", console))) == 3
    assert "Kernel panic" in console


def test_libraries_are_sent_once_a_boot_with_progress(runs):
    assert runs.main.done.text.count("sending Python libraries to the target: 0 of") == 3


def test_tracing_names_the_exact_call_at_a_panic(cases):
    result = cases["traced_panic"]
    assert "cuMemAlloc(bytesize=12345)" in result.summary
    assert result.calls[-1] == "cuMemAlloc(bytesize=12345) -> IN FLIGHT"


def test_the_image_is_unchanged_and_no_qemu_is_left(runs):
    assert image_digest() == runs.image_before
    assert not qemus(runs.main.done.folder) and not qemus(runs.traced.done.folder)
