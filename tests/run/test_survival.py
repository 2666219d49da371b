"""Interrupted runs, resuming them, collectors, and getting a target back."""

import signal
import sys

import pytest

import stub_driver
from gpuvet import journal
from gpuvet.targets.deadlines import Deadlines
from toy import case, eventually, gone, hung_pids, junit_cases, toy

SOFTWARE = '[targets.t]\nkind = "local"\ndevice = "software"\nkernel_log = false\n'


def hanging_run(project, *args):
    project.env["TOY_PIDS"] = str(project.path / "pids")
    process = project.start("run", "--target=software", "--out=night", "mine", *args)
    return process, hung_pids(project)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_no_green_report(project, number):
    toy(project, "ok1", "hang", "ok2")
    process, pids = hanging_run(project, "--junitxml=report.xml")
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[0] and process.returncode
    eventually(lambda: all(map(gone, pids)))

    if number == signal.SIGKILL:
        assert project.gpuvet("report", "night", "--junit", "report.xml").status == 1
    cases = junit_cases(project.path / "report.xml")
    red = {name: bool({"failure", "error"} & {child.tag for child in element}) for name, element in cases.items()}
    assert red == {case("ok1"): False, case("hang"): True, case("ok2"): True}


@pytest.mark.slow
def test_resume_runs_only_what_is_left_and_keeps_the_earlier_failures(project):
    toy(project, "ok1", "wrong", "hang", "ok2")
    process, _ = hanging_run(project)
    assert "still going" in project.gpuvet("run", "--resume=night").text
    process.kill()
    process.communicate()
    folder = project.path / "night"
    before = journal.read(folder)
    with (folder / journal.NAME).open("ab") as file:
        file.write(b'{"event":"finished","result":{"key":["soft')

    assert "contradicts the seed" in project.gpuvet("run", "--resume=night", f"--seed={before.begin.seed + 1}").text
    project.env["TOY_hang"] = "ok"
    done = project.gpuvet("run", "--resume=night", "--junitxml=report.xml", folder=folder)
    assert done.status == 1 and "2 deselected" in done.text
    assert list(done.outcomes.values()) == ["pass", "wrong", "pass", "pass"]
    assert {result.seed for result in done.run.results()} == {before.begin.seed}
    assert done.results[case("ok1")] == before.results()[0]
    assert junit_cases(project.path / "report.xml")[case("wrong")].find("failure") is not None
    assert project.gpuvet("run", "--resume=night").status == 1


@pytest.mark.slow
def test_a_folder_that_holds_a_run_is_not_overwritten(project):
    toy(project, "ok")
    first = project.run("mine")
    kept = (first.folder / journal.NAME).read_bytes()
    again = project.gpuvet("run", "--target=software", f"--out={first.folder}", "mine")
    assert again.status == 4 and "already holds a run" in again.text
    assert (first.folder / journal.NAME).read_bytes() == kept


@pytest.mark.slow
def test_collectors_and_followed_files(project):
    console = project.write("console.log", "before the run\n")
    project.write(
        "gpuvet.toml",
        SOFTWARE
        + f"""
        follow = ["console.log", "absent.log"]
        collectors = [
            {{ name = "alive", command = "cat /proc/$GPUVET_PID/comm; echo during >> {console}" }},
            {{ name = "case", on = "host", command = 'echo "$GPUVET_CASE $GPUVET_OUTCOME"; exit 3' }},
            {{ name = "stuck", command = "echo begun; sleep 600", timeout = 1 }},
            {{ name = "stuck here", on = "host", command = "sleep 600", timeout = 0.2 }},
        ]""",
    )
    toy(project, "ok", "wrong")
    results = project.run("mine", target="t").results
    assert list(results[case("ok")].logs) == ["output"]
    logs = results[case("wrong")].logs
    assert logs["collector alive"].startswith("gpuvet-")
    assert logs["collector case"] == f"{case('wrong')} wrong\n[exit status 3]"
    assert logs["collector stuck"] == "begun\n[stopped after 1 s]"
    assert logs["collector stuck here"] == "[stopped after 0.2 s]"
    assert logs[str(console)] == "during\n"
    assert logs[str(project.path / "absent.log")].startswith("[not checked")


WEDGES = """
@program(oracle=lambda data, n: [Expected("n", n)], cases={"n": [1, 2, 3, 4, 5]})
def run(gpu, data, n):
    if n % 2:
        open(os.environ["WEDGED"], "w").close()
        os.abort()
    yield n
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "outcomes", "words"),
    [
        (
            "recover = 'rm $WEDGED'",
            "crash pass crash pass crash",
            "ran the recover command before this case (recovery 2",
        ),
        (
            "recover = 'rm $WEDGED'\nmax_recoveries = 1",
            "crash pass crash blocked blocked",
            "max_recoveries = 1 is spent",
        ),
        ("recover = 'echo no; false'", "crash blocked blocked blocked blocked", "exited with status 1: no"),
        ("", "crash blocked blocked blocked blocked", "no `recover` command"),
    ],
)
def test_a_health_check_decides_and_recoveries_are_limited(project, settings, outcomes, words):
    project.env["WEDGED"] = str(project.path / "wedged")
    stub_driver.configure(project, extra=settings, INIT='if (!access(getenv("WEDGED"), F_OK)) return 999')
    project.program("mine/wedges.py", WEDGES)
    done = project.run("mine", target="stub")
    assert list(done.outcomes.values()) == outcomes.split() and words in done.text


def test_a_command_prefix_with_a_chatty_login(project):
    enter = project.write(
        "enter.sh", 'printf "Welcome\\n\\377 no newline"; echo warning >&2; INSIDE=$1; shift; exec "$@"'
    )
    workdir = project.path / "it's $(here)"
    project.write(
        "gpuvet.toml",
        f'[targets.box]\nkind = "command"\nprefix = "sh {enter} \'my box\'"\ndevice = "software"\nkernel_log = false\n'
        f'python = "{sys.executable}"\nworkdir = "{workdir}"',
    )
    assert project.run("p2/seq5[n=255]", target="box").status == 0
    assert list(workdir.glob("trees/*/ptx"))


def test_a_prefix_that_fails_shows_what_it_said(project):
    project.write("gpuvet.toml", "[targets.box]\nkind = 'command'\nprefix = ['sh', '-c', 'echo No such container >&2']")
    probe = project.run("p2/seq5", target="box").results["probe"]
    assert probe.outcome == "broken" and "No such container" in probe.summary


@pytest.mark.parametrize(
    ("scale", "timeout", "elapsed", "in_call", "hung"),
    [
        (1, 120, 119, 29, False),
        (1, 120, 31, 31, True),
        (1, 120, 121, 0, True),
        (1, 600, 149, 149, False),
        (10, 120, 1000, 299, False),
        (0.1, 120, 4, 4, True),
    ],
)
def test_when_a_case_is_overdue(scale, timeout, elapsed, in_call, hung):
    assert bool(Deadlines(scale).overdue(timeout, elapsed, in_call)) == hung
