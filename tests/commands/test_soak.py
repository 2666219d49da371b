"""`--duration`, through the real command. --repeat ends most of these soaks, so that no test depends on speed."""

import json
import signal
import sys

import pytest

from gpuvet import durations, journal
from gpuvet.errors import UserError
from gpuvet.soak import FREE_MEMORY, WHOLE
from toy import case, eventually, junit_cases, toy

FLEET = '[targets.lab]\nkind = "local"\ndevice = "software"\nhosts = "vm[1-3]"\nkernel_log = false\n'
# As a remoting server might, it keeps 3 MiB for each byte of a file, which outlives every process.
SERVER = """
import importlib.machinery, os, sys

class Finder:
    def find_spec(name, path, target=None):
        if name == "gpuvet.guest_runner.software.api.memory":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), change(module))
            return spec

def change(module):
    [calls] = [each for each in vars(module).values() if isinstance(each, type) and "cuMemGetInfo" in vars(each)]
    honest = calls.cuMemGetInfo

    def cuMemGetInfo(self):
        kept = os.path.getsize(os.environ["KEPT"])
        if kept >= int(os.environ.get("FATAL", 1 << 30)):
            os.abort()
        status, free, total = honest(self)
        return status, free - kept * (3 << 20), total

    calls.cuMemGetInfo = cuMemGetInfo

sys.meta_path.insert(0, Finder)
"""
LEAKING = """
def oracle(data):
    yield Expected("x", 1)

@program(oracle=oracle)
def run(gpu, data):
    with open(os.environ["KEPT"], "a") as file:
        file.write("x")
    yield 1
"""
FATAL = """
def oracle(data):
    yield Expected("x", 1)

@program(oracle=oracle)
def run(gpu, data):
    if data.seed == 3:
        supervisor = int(open(f"/proc/{os.getppid()}/stat").read().split()[3])
        os.kill(supervisor, 9)
        os._exit(1)
    yield 1
"""


def events(folder, kind):
    file = folder / journal.NAME
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [event for event in map(journal.decode, lines) if isinstance(event, kind)]


def every_result(folder):
    return [event.result for event in events(folder, journal.Finished) if event.result.key.case != FREE_MEMORY]


def soaks(project, folder):
    done = project.gpuvet("report", folder, "--json=report.json")
    return done, json.loads((project.path / "report.json").read_text())["soaks"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5m", 300), ("8H", 28_800), ("1h30m", 5400), (" 2 days ", 172_800), ("1.5h", 5400), ("1m 5s", 65)],
)
def test_a_duration_is_read(text, seconds):
    assert durations.parse(text) == seconds == durations.parse(durations.words(seconds))


@pytest.mark.parametrize("text", ["", "8", "h", "-1h", "1h30", "30m1h", "5ms", "0s", "366d", "1e3s", "infs", "8:00"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(UserError, match=r"--duration=.* (such as 90s|from 1s to 365d)"):
        durations.parse(text)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_rounds_get_new_seeds_and_a_failure_gets_its_rate(project, workers):
    toy(project, "ok", "odd", "error")
    args = "mine", "--duration=8h", "--repeat=6", "--seed=10", "-k", "not error", "--junitxml=run.xml", "-n", workers
    done = project.run(*args)
    ran = [(result.key.case, result.seed) for result in every_result(done.folder)]
    assert ran == [(case(how), seed) for seed in range(10, 16) for how in ("ok", "odd")]
    report, [soak] = soaks(project, done.folder)
    for each in (done, report):
        assert each.status == 1 and "FAIL: 9 pass, 3 wrong" in each.text
        assert f"{case('odd')} wrong: 3 of 6 rounds (50%), first after" in each.text
    [failure] = soak["failures"]
    assert (failure["seeds"], failure["first"]["round"], soak["complete"]) == ([11, 13, 15], 2, True)
    assert "--seed=11" in failure["reproduce"] and failure["first"]["elapsed"] < failure["last"]["elapsed"]
    tests = junit_cases(project.path / "run.xml")
    assert list(tests) == [case("ok"), case("odd"), f"{case('odd')}#2"]
    assert "3 of 6 rounds" in tests[f"{case('odd')}#2"].find("failure").text


def test_each_case_runs_once_however_short_the_time(project):
    source = "def oracle(data, n):\n    yield Expected('x', 1)\n@program(oracle=oracle, cases={'n': range(5)})\n"
    project.program("mine/slow.py", source + "def run(gpu, data, n):\n    time.sleep(0.5)\n    yield 1\n")
    done = project.run("mine", "--duration=1s")
    assert done.status == 0 and [result.key.round for result in every_result(done.folder)] == [1] * 5
    assert "nothing was repeated" in done.text
    assert project.gpuvet("run", "--resume", done.folder).status == 0 and len(every_result(done.folder)) == 5


@pytest.mark.slow
@pytest.mark.parametrize(("how", "workers"), [(signal.SIGINT, 0), (signal.SIGKILL, 0), (signal.SIGTERM, 1)])
def test_a_stopped_soak_is_red_until_it_is_resumed_for_the_time_that_is_left(project, how, workers):
    toy(project, "ok1", "ok2", "ok3")
    folder = project.path / "run"
    process = project.start("run", "--target=software", "mine", "--duration=8s", "--out=run", "-n", workers)
    eventually(lambda: len(every_result(folder)) > 4)
    process.send_signal(how)
    assert ("time that is left: gpuvet run --resume=run" in process.communicate()[0]) == (how != signal.SIGKILL)
    stopped = project.gpuvet("report", folder)
    assert process.returncode and stopped.status == 1 and "unfinished: the soak stopped after" in stopped.text
    for args in (["--duration=9s"], ["-k", "ok1"]):
        assert project.gpuvet("run", "--resume=run", *args).status == 4
    assert project.gpuvet("run", "--resume=run", "-n", workers).status == 0
    keys = [result.key[1:] for result in every_result(folder)]
    assert keys == [(case(f"ok{step % 3 + 1}"), step // 3 + 1) for step in range(len(keys))]
    clock = [event.elapsed for event in events(folder, journal.Finished)]
    assert clock == sorted(clock) and clock[-1] >= 8 and sum(elapsed > 8 for elapsed in clock) <= 5


def test_x_stops_at_the_first_failure(project):
    toy(project, "odd", "ok")
    done = project.run("mine", "--duration=8h", "--seed=0", "-x")
    assert done.status == 1 and [result.outcome for result in every_result(done.folder)] == ["pass", "pass", "wrong"]


def test_a_soak_in_which_nothing_can_run_ends_at_once(project):
    toy(project, "skip")
    assert project.run("mine", "--duration=8h").status == 5
    project.write("gpuvet.toml", '[targets.dead]\nkind = "local"\ndevice = "software"\npython = "./no-python"\n')
    done = project.run("mine", "--duration=8h", "--junitxml=run.xml", target="dead")
    assert done.status == 1 and "no case could run any more" in done.text and len(every_result(done.folder)) < 25
    assert {"probe", WHOLE} <= set(junit_cases(project.path / "run.xml"))


def test_a_target_that_dies_for_good_ends_the_soak_red(project):
    python = project.write("python", f'#!/bin/sh\nmkdir "$0.used" && exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    project.program("mine/fatal.py", FATAL)
    target = f'[targets.frail]\nkind = "local"\ndevice = "software"\npython = "{python}"\nrecover_timeout = 1\n'
    project.write("gpuvet.toml", target)
    done = project.run("mine", "--duration=8h", "--seed=1", target="frail")
    assert done.status == 1 and "mine/fatal lost: 1 of 3 rounds" in done.text and "no case could run" in done.text
    assert len(every_result(done.folder)) < 30


@pytest.mark.slow
def test_a_target_that_was_given_up_gets_its_time_when_it_is_back(project):
    toy(project, "ok1", "ok2")
    project.write("gpuvet.toml", '[targets.late]\nkind = "local"\ndevice = "software"\npython = "./no-python"\n')
    done = project.run("mine", "--duration=8h", "--repeat=30", target="late")
    project.write("gpuvet.toml", '[targets.late]\nkind = "local"\ndevice = "software"\n')
    resumed = project.gpuvet("run", "--resume", done.folder)
    assert (done.status, resumed.status) == (1, 0) and "PASS: 60 pass" in resumed.text


@pytest.mark.slow
def test_a_baseline_excuses_a_flake_unless_it_fails_every_round(project):
    toy(project, "odd", "wrong")
    project.write("known.csv", f"{case('odd')},flake\n{case('wrong')},flake\n")
    args = "mine", "--duration=8h", "--repeat=6", "--baseline=known.csv"
    assert project.run(*args, "-k", "odd").status == 0
    done = project.run(*args, "--junitxml=run.xml")
    assert done.status == 1 and "failed all 6 rounds, so it is no flake" in done.text
    assert junit_cases(project.path / "run.xml")[f"{case('wrong')} is no flake"].find("failure") is not None


@pytest.mark.slow
def test_shards_and_expectations(project):
    toy(project, *(f"ok{n}" for n in range(8)))
    project.gpuvet("emit", "want", "mine", "--seed=7")
    args = "mine", "--duration=8h", "--repeat=2", "--expected=want"
    one, two = (project.run(*args, f"--shard={n}/2").folder for n in (1, 2))
    assert {result.seed for result in every_result(one)} == {7}
    whole = project.gpuvet("report", one, two)
    assert whole.status == 0 and "PASS: 16 pass" in whole.text and "every round has the same seed" in whole.text
    assert project.gpuvet("report", one).status == 1


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "share"), [(0, 2), (2, 3), (3, 6)])
def test_targets_share_the_time_if_workers_are_fewer(project, workers, share):
    project.write("gpuvet.toml", FLEET)
    toy(project, "ok")
    done = project.run("mine", "--duration=6s", "-n", workers, target="lab")
    assert done.status == 0 and (f"so each has {share}s" in done.text) == (workers < 3)
    told = soaks(project, done.folder)[1]
    assert [(soak["seconds"], soak["elapsed"] >= share) for soak in told] == [(share, True)] * 3
    assert len(events(done.folder, journal.Probed)) == 3


@pytest.fixture
def leaking(project):
    project.write("server/sitecustomize.py", SERVER)
    project.program("mine/leaking.py", LEAKING)
    project.env["KEPT"] = str(project.write("kept", ""))
    env = f'env = {{ PYTHONPATH = "{project.path}/server" }}'
    project.write("gpuvet.toml", f'[targets.remote]\nkind = "local"\ndevice = "software"\n{env}\n')
    return project


def test_memory_that_a_server_keeps_shows_as_drift(leaking):
    done = leaking.run("mine", "--duration=8h", "--repeat=8", "--junitxml=run.xml", target="remote")
    words = "slid down 3 MiB a round: 1,024 to 1,003 MiB, as in a leak"
    assert done.status == 0 and f"free memory: {words}" in done.text
    assert f'name="free memory" value="{words}"' in (leaking.path / "run.xml").read_text()


def test_a_crash_while_free_memory_is_read_is_red(leaking):
    leaking.env["FATAL"] = "0"
    done = leaking.run("mine", "--duration=8h", "--repeat=2", target="remote")
    assert done.status == 1 and done.outcomes == {"mine/leaking": "pass", FREE_MEMORY: "crash"}
