"""`gpuvet fuzz` on the software device, as a user runs it."""

import os
import signal
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from gpuvet import config, journal
from gpuvet.fuzz.triage import REPLAYS, Triage
from gpuvet.oracles.fuzz.generate import generate
from gpuvet.oracles.fuzz.steps import count_calls, loop
from gpuvet.run.runner import Runner
from gpuvet.run.settings import Settings
from gpuvet.suite import sequences


def fuzz(project, *args, out="out", target="software"):
    return project.gpuvet("fuzz", f"--target={target}", "--seed=1", f"--out={out}", *args, folder=project.path / out)


def find(project, fault, *args):
    done = fuzz(project, f"--inject={fault}", "--seconds=120", *args)
    assert done.status == 1 and f"FAULT INJECTED: {fault}" in done.text, done.text
    return done.run.results()[-1], sequences.read(done.folder / "failure-1.fuzz")


@pytest.mark.slow
def test_a_sound_device_passes_and_the_run_is_reported_but_not_resumed(project):
    done = fuzz(project, "--seconds=1")
    assert done.status == 0 and "no GPU driver was validated" in done.text
    assert done.results["fuzz/process[n=1]"].metrics["calls"].value > 50
    assert project.gpuvet("report", "out").status == 0
    resumed = project.gpuvet("run", "--resume=out")
    assert resumed.status == 4 and "is a fuzz run" in resumed.text
    again = fuzz(project)
    assert again.status == 4 and "already holds a run" in again.text


@pytest.mark.slow
def test_a_failure_is_shrunk_replayed_and_kept_as_a_regression_case(project):
    fault = "--inject=upload-drops-odd-tail"
    result, steps = find(project, "upload-drops-odd-tail")
    assert result.outcome == "wrong" and "--replay=out/failure-1.fuzz" in result.reproduce
    assert count_calls(steps) <= 4
    assert [step.size for step in steps if step.call == "cuMemcpyHtoD"] == [5]
    assert "cuMemcpyHtoD(" in (project.path / "out/failure-1.c").read_text()

    assert fuzz(project, "--replay=out/failure-1.fuzz", out="sound").status == 0
    assert fuzz(project, "--replay=out/failure-1.fuzz", fault, out="faulty").outcomes == {"out/failure-1": "wrong"}
    project.write("mine/tail.fuzz", (project.path / "out/failure-1.fuzz").read_text())
    assert project.run("mine", "--level=smoke").outcomes == {"mine/tail": "pass"}
    failed = project.run("mine", fault).results["mine/tail"]
    assert failed.outcome == "wrong" and "tail.fuzz" in failed.reproduce


@pytest.mark.slow
def test_lost_ordering_shrinks_to_ten_calls(project):
    _, steps = find(project, "wait-for-untimed-event-lost")
    assert count_calls(steps) <= 10 and "cuStreamWaitEvent" in [step.call for step in steps]


@pytest.mark.slow
def test_a_fault_in_the_nth_call_becomes_a_loop_of_n(project):
    _, steps = find(project, "launch-256th-lost", "--seed=3")
    assert loop(steps)[2] == 256 and count_calls(steps) <= 10


@pytest.mark.slow
def test_a_hang_is_shrunk(project):
    result, steps = find(project, "event-sync-misses-wakeup", "--timeout-scale=0.05")
    assert result.outcome == "hang" and "cuEventSynchronize" in result.summary
    assert count_calls(steps) <= 10


def test_it_goes_on_after_a_failure_if_asked(project):
    done = fuzz(project, "--inject=first-launch-only-loads", "--failures=2", "--shrink-seconds=0")
    assert [result.outcome for result in done.run.results()] == ["wrong", "wrong"]
    assert "was not replayed" in done.text and sequences.read(done.folder / "failure-2.fuzz")


def test_a_failure_that_does_not_come_back_is_kept_with_its_rate(tmp_path):
    steps = generate(1, (), (300, 60))
    settings = Settings(inject="first-launch-only-loads")
    with closing(Runner("software", config.load(None).target("software"), settings, tmp_path)) as runner:
        result = runner.run(sequences.case("fuzz/once", steps), 1)
        runner.settings = replace(settings, inject=None)
        triage = Triage(runner, [], steps, result, seconds=600)
        triage.run()
    assert (triage.best.result.outcome, triage.best.failures, triage.best.replays) == ("wrong", 0, 2 * REPLAYS)
    assert triage.best.steps[-1].call == "check"


def children(process):
    return map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split())


def disturbed(project, disturb):
    """The status and the output of a run that is disturbed once it has begun."""
    process = project.start("fuzz", "--target=software", "--seconds=600", "--out=out", "--seed=1")
    try:
        file = project.path / "out" / journal.NAME
        while process.poll() is None and not (file.exists() and '"started"' in file.read_text()):
            time.sleep(0.05)
        disturb(process)
        text = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert "Traceback" not in text, text
    return process.returncode, text


@pytest.mark.slow
def test_a_lost_target_is_reconnected_and_the_failure_saved(project):
    def kill_the_far_end(process):
        (supervisor,) = (child for child in children(process) if os.getsid(child) == child)
        os.kill(supervisor, signal.SIGKILL)

    status, text = disturbed(project, kill_the_far_end)
    assert status == 1 and "1 lost" in text and "failed in 0 of 1 replays" in text, text
    assert sequences.read(project.path / "out/failure-1.fuzz")


@pytest.mark.slow
def test_a_killed_maker_ends_the_run_with_a_message(project):
    def kill_a_maker(process):
        os.kill(next(child for child in children(process) if os.getsid(child) != child), signal.SIGKILL)

    status, text = disturbed(project, kill_a_maker)
    assert status == 4 and "makes the fuzzer's cases was killed" in text and "PASS" not in text, text


@pytest.mark.slow
def test_an_interrupted_run_is_reported_as_unfinished(project):
    status, _ = disturbed(project, lambda process: process.send_signal(signal.SIGINT))
    assert status == 130
    report = project.gpuvet("report", "out")
    assert report.status == 1 and "1 unfinished" in report.text


@pytest.mark.parametrize(
    ("argument", "message"), [("--inject=nothing", "is not a fault"), ("--replay=none.fuzz", "cannot read none.fuzz")]
)
def test_bad_options_are_refused_before_a_run_begins(project, argument, message):
    done = fuzz(project, argument)
    assert done.status == 4 and message in done.text and not done.folder.exists()
