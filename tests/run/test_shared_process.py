"""The built-in programs share a process, and are sent to it ahead. Each failure still has its own case and command."""

import os
import shlex
import signal
import time

import pytest

import software_libcuda
from conftest import ROOT
from gpuvet import config, journal
from gpuvet.result import Key, Result
from gpuvet.run import sharing
from gpuvet.run.hangs import Hangs
from gpuvet.suite import order
from gpuvet.suite.catalog import Catalog
from gpuvet.targets.deadlines import Deadlines
from toy import toy

PROGRAMS = ["p2/seq5", "p2/shapes", "p2/params", "--level=smoke"]
PATCH = """
import os, pathlib, signal, time
from gpuvet.guest_runner.software import SoftwareDriver

launches = []
failed = pathlib.Path(__file__).with_name("failed")

def launch(self, *args, real=SoftwareDriver.cuLaunchKernel):
    launches.append(1)
    how, _, when = os.environ["FLAW"].partition(" ")
    if how in ("refuse", "slow") and not failed.exists():  # the run's first launch
        failed.touch()
        return (1,) if how == "refuse" else time.sleep(600)
    if when and len(launches) == int(when):
        failed.touch()
        if how in ("stall", "refuse"):
            return (1,)
        if how == "slow":
            time.sleep(8)
            return real(self, *args)
        time.sleep(600) if how == "hang" else signal.raise_signal(signal.SIGSEGV)
    return real(self, *args)

def init(self, flags, real=SoftwareDriver.cuInit):
    if failed.exists() and os.environ["FLAW"].startswith("wedge"):
        return (999,)
    if failed.exists() and os.environ["FLAW"].startswith("stall"):
        failed.rename(failed.with_name("stalled"))
        time.sleep(600)
    with open(os.path.join(os.path.dirname(__file__), "opens"), "a+") as file:
        print(os.getpid(), file=file)
        file.seek(0)
        opens = len(set(file))
    return (2,) if os.environ["FLAW"] == "opens-twice" and opens > 2 else real(self, flags)

def release(self, device, real=SoftwareDriver.cuDevicePrimaryCtxRelease):
    if os.environ["FLAW"] == "release" and len(launches) > 40:
        signal.raise_signal(signal.SIGSEGV)
    return real(self, device)

SoftwareDriver.cuLaunchKernel, SoftwareDriver.cuInit, SoftwareDriver.cuDevicePrimaryCtxRelease = launch, init, release
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return software_libcuda.build(tmp_path_factory.mktemp("libcuda"))


@pytest.fixture
def flawed(project, library):
    def configure(name, flaw, extra=""):
        path = os.pathsep.join([str(project.write("patch/flaws.py", PATCH).parent), str(ROOT / "tests")])
        software_libcuda.configure(project, library, name, extra, SOFTWARE_PATCH="flaws", FLAW=flaw, PYTHONPATH=path)

    return configure


def processes(done):
    return sum(result.processes for result in done.results.values())


def again(project, result):
    return project.gpuvet(*shlex.split(result.reproduce)[1:], "--out=again", folder=project.path / "again")


def test_built_in_programs_share_a_process_and_a_users_keep_theirs(project):
    toy(project, "ok1", "ok2")
    toy(project, "ok1", "ok2", name="mine/other.py")
    shared, apart = (project.run(*PROGRAMS, "mine", "--seed=1", *more) for more in ([], ["--isolate=program"]))
    assert (shared.status, processes(shared), apart.status, processes(apart)) == (0, 1, 0, 3)
    assert [each.lines for each in shared.results.values()] == [each.lines for each in apart.results.values()]
    assert processes(project.run("p2/seq5[n=1]", "mine")) == 3


def test_a_new_process_finds_the_runs_programs_imported_and_no_others(project):
    project.program(
        "mine/imported.py",
        """
        import sys
        @program(oracle=lambda data: [Expected("shapes", True), Expected("gemm", False)], level="smoke")
        def run(gpu, data):
            yield from (f"gpuvet.programs.p2.{name}" in sys.modules for name in ("shapes", "gemm"))
        """,
    )
    assert project.run(*PROGRAMS, "mine").outcomes["mine/imported"] == "pass"


@pytest.mark.slow
def test_a_failure_that_needs_its_history_stays_failed_and_is_reproduced_with_it(project, flawed):
    flawed("soft", "crash 40")
    done = project.run(*PROGRAMS, "-x", target="soft")
    [failed] = [result for result in done.results.values() if result.outcome == "crash"]
    assert done.status == 1 and failed.history > 6 and "@" in failed.reproduce
    assert f"alone it passes: it needs the {failed.history} cases before it" in done.text
    outcomes = list(again(project, failed).outcomes.items())
    assert outcomes[-1] == (failed.key.case, "crash") and len(outcomes) == failed.history + 1


@pytest.mark.slow
def test_a_failure_that_could_not_be_run_again_is_not_said_to_need_its_history(project, flawed):
    flawed("soft", "wedge 40")
    done = project.run(*PROGRAMS, target="soft")
    [failed] = [result for result in done.results.values() if result.outcome == "crash"]
    assert failed.history and "it could not be run again alone (the target is not healthy" in done.text
    assert "it needs" not in done.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "workers", "status"), [(signal.SIGINT, 0, 2), (signal.SIGINT, 1, 2), (signal.SIGKILL, 0, -signal.SIGKILL)]
)
def test_a_stop_while_a_failure_runs_again_alone_does_not_lose_it(project, flawed, how, workers, status):
    flawed("soft", "stall 40")
    process = project.start("run", "--target=soft", "--out=run", f"-n{workers}", *PROGRAMS)
    while process.poll() is None and not (project.path / "patch/stalled").exists():
        time.sleep(0.05)
    while process.poll() is None and '"error"' not in (project.path / "run" / journal.NAME).read_text():
        time.sleep(0.05)
    process.send_signal(how)
    process.communicate(timeout=60)
    outcomes = [result.outcome for result in journal.read(project.path / "run").results()]
    assert process.returncode == status and outcomes.count("error") == 1 and outcomes[-1] == "unfinished"
    done = project.gpuvet("run", "--resume=run", folder=project.path / "run")
    [failed] = [result for result in done.results.values() if result.failed]
    assert done.status == 1 and failed.history and "stopped before it had run again" in failed.details[-1]


@pytest.mark.slow
def test_an_error_that_another_check_gave_alone_may_still_need_its_history(project, flawed):
    flawed("soft", "refuse 40")
    first, second = (result for result in project.run(*PROGRAMS, target="soft").results.values() if result.failed)
    assert first.failed_status == second.failed_status and not first.history
    assert again(project, second).outcomes[second.key.case] == "error"


@pytest.mark.slow
def test_a_known_hang_does_not_make_a_slow_call_red(project, flawed):
    flawed("soft", "slow 40")
    known = project.write("known.csv", "p2/seq5[n=1],hang\n")
    done = project.run(*PROGRAMS, f"--baseline={known}", "--timeout-scale=0.5", target="soft")
    assert [case for case, outcome in done.outcomes.items() if outcome != "pass"] == ["p2/seq5[n=1]"]
    assert done.status == 0


def test_a_failure_that_needs_no_history_is_reproduced_alone(project):
    done = project.run("p2/seq5", "--inject=grid-loses-last-block", "-x")
    [failed] = [result for result in done.results.values() if result.outcome == "wrong"]
    assert "it also fails alone" in done.text and not failed.history
    assert again(project, failed).outcomes == {failed.key.case: "wrong"}


@pytest.mark.slow
@pytest.mark.parametrize(("how", "launch"), [("crash", 23), ("crash", 31), ("hang", 40)])
def test_sending_cases_ahead_changes_no_result(project, flawed, how, launch):
    flawed("ahead", f"{how} {launch}")
    flawed("in-turn", f"{how} {launch}", f'follow = ["{project.write("log", "")}"]')  # which is read between cases
    runs = [project.run(*PROGRAMS, "--seed=1", "--timeout-scale=0.3", target=name) for name in ("ahead", "in-turn")]
    ahead, in_turn = (
        [(r.key.case, r.outcome, r.failed_function, r.lines) for r in run.results.values()] for run in runs
    )
    assert ahead == in_turn and (how, "cuLaunchKernel") in [row[1:3] for row in ahead]


@pytest.mark.slow
@pytest.mark.parametrize(("flaw", "outcome"), [("", "pass"), ("opens-twice", "error")])
def test_opening_the_driver_again_is_checked_on_purpose(project, flawed, flaw, outcome):
    flawed("soft", flaw)
    [result] = project.run("lifecycle/processes.in_turn", target="soft").results.values()
    assert result.outcome == outcome and ("turn 2, cuInit" in result.summary) == bool(flaw)


@pytest.mark.slow
def test_a_deliberate_fault_does_not_spare_the_driver_from_releasing_a_long_lived_context(project, flawed):
    flawed("soft", "release")
    done = project.run("p2/gemm", "p2/mixed", "p2/printf_error", "--level=smoke", target="soft")
    assert done.status == 1 and "SIGSEGV in cuDevicePrimaryCtxRelease" in done.text


def test_only_a_function_that_has_hung_gets_less_time_and_never_less_than_passes_took():
    hangs, key = Hangs(Deadlines(1)), Key("gpu", "case")
    hangs.note(Result(key, "hang", summary="cuMemFree(1) did not return in 30 s", failed_function="cuMemFree"), 30)
    hangs.note(Result(key, "hang", summary="cuInit(0) was still running", failed_function="cuInit"), 30)
    assert [hangs.limit(call) for call in ("cuMemFree(2)", "cuInit(0)", "cuMemFreeHost(2)")] == [3, *[float("inf")] * 2]
    hangs.note(Result(key, "pass", seconds=9), 4)
    assert hangs.limit("cuMemFree(2)") == 20


def test_the_standard_level_takes_few_processes_and_counting_areas_begin_one(tmp_path):
    cases = Catalog(config.Config(tmp_path / "gpuvet.toml")).select([], "standard")
    groups = list(sharing.processes("auto", [case for case in cases if "quota" not in case.needs]))
    assert len(groups) <= 17 and {order.area(group[0]) for group in groups} >= set(order.COUNTING)
    assert not any(case.spec.faults for group in groups if group[1:] for case in group)
