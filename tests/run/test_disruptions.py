"""Disruptions that are host commands, on the software device."""

import signal
from pathlib import Path

import pytest

from gpuvet import config
from gpuvet.errors import UserError
from toy import eventually, gone

STOP = "kill -STOP $GPUVET_PID; sleep {}; kill -CONT $GPUVET_PID"
LOSE = "lose() { echo $* >lose; kill -USR2 $GPUVET_PID; while [ -e lose ]; do sleep 0.05; done; }; "
MINE = """
@program(oracle=lambda data: [Expected("x", data.bits("x", 100))], timeout={timeout})
def run(gpu, data):
    x = gpu.upload(data.bits("x", 100))
    gpu.disrupt({name})
    yield gpu.download(x)
"""


def configure(project, **disruptions):
    env = f"PYTHONPATH = '{Path(__file__).with_name('losing')}', LOSE = '{project.path}/lose'"
    head = f"[targets.t]\nkind = 'local'\ndevice = 'software'\nkernel_log = false\nenv = {{ {env} }}\n"
    lines = [f"{name} = {text if text[0] == '{' else repr(text)}" for name, text in disruptions.items()]
    project.write("gpuvet.toml", "\n".join([head, "[targets.t.disruptions]", *lines]))


def case(by, load="idle"):
    return f"disruption/survival[by={by}-load={load}]"


def test_a_process_that_is_stopped_and_continued_keeps_its_state(project):
    configure(project, stop=STOP.format(1) + "; echo $GPUVET_TARGET $GPUVET_DISRUPTION $GPUVET_CASE >>ran")
    done = project.run("disruption", target="t")
    cases = [case("stop"), case("stop", "busy")]
    assert done.status == 0 and done.outcomes == dict.fromkeys(cases, "pass")
    assert (project.path / "ran").read_text().splitlines() == [f"t stop {each}" for each in cases]
    assert all(result.metrics["longest_gap"].value > 0.95 for result in done.results.values())
    assert "not checked, since the device lacks them: own_pool, virtual" in done.text


def test_the_area_runs_only_when_named_and_proves_nothing_with_no_disruption(project):
    done = project.run("disruption")
    assert done.status and set(done.outcomes.values()) == {"skip"} and "lists no disruptions" in done.text
    configure(project, stop="true")
    assert "disruption/" not in project.gpuvet("list", "--cases", "--level=full").text
    done = project.run(case("stop"), "--require=graphs", target="t")
    assert done.status == 1 and "--require graphs, but" in done.results[case("stop")].summary


@pytest.mark.slow
def test_state_that_is_lost_in_between_is_caught(project):
    losses = {
        "kept_device": "flip device 65536",
        "kept_managed": "flip managed",
        "kept_pinned": "flip pinned",
        "kept_registered": "flip registered",
        "kept_global": "flip variable 65536",
        "constants": "flip variable 1024",
        "bulk": "flip device 1048576",
        "event_time_change": "event_times",
        "queued": "queued_kernels",
    }
    commands = {check: f"{LOSE}lose {how}" for check, how in losses.items()}
    configure(project, **commands, stale=f"{LOSE}lose save; sleep 2; lose restore")
    done = project.run(*map(case, losses), case("stale"), case("stale", "busy"), target="t")
    found = {name: (result.outcome, result.failed_check) for name, result in done.results.items()}
    wanted = {case(check): ("wrong", check) for check in losses}
    # Stale pages are as good as new ones unless kernels were writing.
    assert found == wanted | {case("stale"): ("pass", ""), case("stale", "busy"): ("wrong", "kept_managed")}


@pytest.mark.slow
def test_a_command_that_fails_or_harms_is_no_pass_and_the_run_goes_on(project):
    configure(
        project,
        fails="echo no such domain >&2; exit 3",
        late="{ command = 'kill -STOP $GPUVET_PID; sleep 600', timeout = 1 }",
        kills="kill -KILL $GPUVET_PID",
        nothing="true",
    )
    done = project.run("disruption", "-k", "busy or nothing", target="t")
    fails, late, kills = (done.results[case(by, "busy")] for by in ("fails", "late", "kills"))
    assert (fails.outcome, late.outcome, kills.outcome) == ("broken", "broken", "crash") and done.status == 1
    assert fails.summary == "the disruption fails failed: its command exited with status 3: no such domain"
    assert late.summary == "the disruption late failed: its command did not end in 1 s"
    assert done.outcomes[case("nothing")] == done.outcomes[case("nothing", "busy")] == "pass"


@pytest.mark.slow
def test_deadlines_wait_for_the_command_and_then_run_again(project):
    project.program("mine/kept.py", MINE.format(name="'freeze'", timeout=8))
    project.program("mine/left.py", MINE.format(name="'forget'", timeout=8))
    supervisor = "s=$(cut -d' ' -f4 /proc/$(cut -d' ' -f4 /proc/$GPUVET_PID/stat)/stat)"
    freeze = f"{supervisor}; kill -STOP $s $GPUVET_PID; sleep 7; kill -CONT $s $GPUVET_PID"
    configure(project, freeze=freeze, forget="kill -STOP $GPUVET_PID")
    done = project.run("mine", "--timeout-scale=0.5", target="t")  # 4 s for a case, and 5 s of silence
    assert done.outcomes == {"mine/kept": "pass", "mine/left": "hang"}


def test_a_users_program_asks_in_one_call(project):
    for stem, name in {"all": "", "one": "'b'", "unknown": "'c'"}.items():
        project.program(f"mine/{stem}.py", MINE.format(name=name, timeout=60))
    configure(project, **dict.fromkeys("ab", "echo $GPUVET_CASE $GPUVET_DISRUPTION >>ran"))
    done = project.run("mine", "--trace-calls", target="t")
    assert done.outcomes == {"mine/all": "pass", "mine/one": "pass", "mine/unknown": "skip"}
    assert (project.path / "ran").read_text() == "mine/all a\nmine/all b\nmine/one b\n"
    assert done.results["mine/unknown"].summary == "the target has no disruption c; it has a, b"


def test_an_interrupt_during_the_command_ends_the_process_and_the_command(project):
    configure(project, slow="kill -STOP $GPUVET_PID; echo $GPUVET_PID $$ >pids; sleep 600")
    harness, file = project.start("run", "--target=t", case("slow", "busy")), project.path / "pids"
    try:
        pids = eventually(lambda: file.exists() and file.read_text().split())
        harness.send_signal(signal.SIGINT)
        assert "Traceback" not in harness.communicate(timeout=60)[0] and harness.returncode
    finally:
        harness.kill()
    eventually(lambda: all(map(gone, pids)))


def test_a_qemu_target_has_three_built_in_which_a_command_or_a_limit_can_change(project):
    text = "[targets.t]\nkind = 'qemu'\nimage = 'x'\ndisruptions = { migrate = { timeout = 900 }, pause = 'mine' }"
    found = config.load(project.write("gpuvet.toml", text)).targets["t"].disruptions
    assert found["snapshot"] == config.Disruption() and found["migrate"] == config.Disruption(timeout=900)
    assert found["pause"].command.endswith("\nmine")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("['pause']", 'is a table of NAME = "command"'),
        ("{ a = ' ' }", "has no command"),
        ("{ pause = { timeout = 5 } }", "has no command"),
        ("{ a = 5 }", "Expected `str"),
        ("{ 'a b' = 'true' }", "a name may hold only"),
        ("{ a = { command = 'true', timout = 5 } }", "did you mean 'timeout'"),
        ("{ a = { command = 'true', timeout = 0 } }", "`timeout`"),
    ],
)
def test_a_bad_table_is_refused(project, value, words):
    with pytest.raises(UserError, match=words):
        config.load(project.write("gpuvet.toml", f"[targets.t]\nkind = 'local'\ndisruptions = {value}"))
