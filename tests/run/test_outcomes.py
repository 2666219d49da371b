"""Each way that a case can end gets its outcome and its evidence, and the next case runs."""

import shlex
import xml.etree.ElementTree as ET

import pytest

from conftest import Project
from toy import case, junit_cases, toy

pytestmark = pytest.mark.xdist_group("outcomes")
WAYS = {
    "ok1": "pass",
    "ok2": "pass",
    "skip": "skip",
    "wrong": "wrong",
    "error": "error",
    "crash": "crash",
    "hang": "hang",
    "broken": "broken",
    "quits": "crash",
    "silent": "wrong",
    "forges": "wrong",
    "extra": "wrong",
    "late": "crash",
    "overrun": "wrong",
    "noisy": "error",
    "lost": "lost",
    "ok3": "pass",
}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("outcomes"))
    toy(project, *WAYS, timeout=4)
    return project.run("mine", "--junitxml=report.xml", "--trace-calls")


def test_every_way_has_its_outcome(done):
    assert done.outcomes == {case(how): outcome for how, outcome in WAYS.items()}
    assert done.status == 1


def test_cases_share_a_process_until_one_fails(done):
    pid = {how: done.results[case(how)].logs["output"].split()[1] for how in ("ok1", "ok2", "wrong", "error")}
    assert pid["ok1"] == pid["ok2"] == pid["wrong"] != pid["error"]


def test_wrong_data_reads_like_an_assertion(done):
    result = done.results[case("wrong")]
    assert result.summary == "x: 25 of 100 elements differ"
    assert result.details[0].startswith("expected: RESULT x n=100 bad=0 digest=")
    assert result.details[1].startswith("received: RESULT x n=100 bad=25 digest=")
    assert result.details[2].startswith("[75] expected ") and result.details[2].endswith("(0xcdcdcdcd)")
    assert "25 of the 25 still hold the device's poison" in result.details[-2]
    assert result.details[-1] == "it also fails alone, in a new process"
    assert (result.damage.first, result.damage.last) == (75, 99)


@pytest.mark.parametrize(
    ("how", "summary"),
    [
        ("error", "cuMemFree(dptr=0x3039) returned CUDA_ERROR_INVALID_VALUE (1)"),
        ("crash", "the process was killed by SIGSEGV in cuCrash(1)"),
        ("hang", "cuHang(2) was still running"),
        ("lost", "last heard of in cuLose(3)"),
        ("quits", "exited with status 0"),
        ("silent", "RESULT line 1 is missing"),
        ("extra", "RESULT line 2 is extra"),
        ("overrun", "3 guard bytes changed after the 400-byte buffer"),
        ("broken", "ZeroDivisionError"),
    ],
)
def test_the_summary_names_the_cause(done, how, summary):
    assert summary in done.results[case(how)].summary


def test_a_hang_shows_the_calls_before_it_and_the_stacks(done):
    result = done.results[case("hang")]
    assert result.calls[-2].startswith("cuMemcpyHtoD(dstDevice=buffer1+0")
    assert result.calls[-1] == "cuHang(2) -> IN FLIGHT"
    assert "state S (sleeping)" in result.logs["process state"]
    assert 'File "mine/toy.py"' in result.logs["output"]


def test_the_reproduce_line_gives_the_same_failure(done):
    first = done.results[case("wrong")]
    project = Project(done.folder.parent)
    again = project.gpuvet(*shlex.split(first.reproduce)[1:], "--out=again", folder=project.path / "again")
    assert [(result.key, result.details) for result in again.run.results()] == [(first.key, first.details[:-1])]


def test_a_targets_bytes_stay_text(done):
    assert "\x1b" not in done.text and "\\x1b[2J" in done.text
    assert len(done.results[case("noisy")].logs["output"]) < 200_000


@pytest.mark.parametrize("maker", ["pytest", "report"])
def test_junit_has_evidence_reasons_facts_and_metrics(done, maker):
    path = done.folder.parent / "report.xml"
    if maker == "report":
        path = path.with_name("again.xml")
        assert Project(path.parent).gpuvet("report", done.folder, "--junit", path).status == 1
    cases = junit_cases(path)
    assert list(cases) == [case(how) for how in WAYS]
    red = {name for name, element in cases.items() if {"failure", "error"} & {child.tag for child in element}}
    assert red == {case(how) for how, outcome in WAYS.items() if outcome not in ("pass", "skip")}
    text = cases[case("wrong")].find("failure").text
    assert "[75] expected" in text and text.splitlines()[-1].startswith("reproduce: gpuvet run")
    assert "not today" in cases[case("skip")].find("skipped").get("message")
    properties = {element.get("name"): element.get("value") for element in ET.parse(path).iter("property")}
    assert properties["seed"] == str(done.run.begin.seed) and properties["arch"] == "sm_75"
    assert "no GPU driver was validated" in properties["label"]
    assert "3 GB/s" in properties.values()


@pytest.mark.slow
def test_a_run_of_skips_or_of_nothing_is_not_green(project):
    toy(project, "skip")
    assert project.run("mine", "--junitxml=report.xml").status == 5
    assert any(element.find("failure") is not None for element in junit_cases(project.path / "report.xml").values())
    assert project.run("mine", "-k", "nothing_has_this_name", "--junitxml=report.xml").status == 5
    assert junit_cases(project.path / "report.xml")["any case ran"].find("failure") is not None
    assert project.run("--target=software", "p2/seq5[n=1]", "-k", "software:0").status == 5
    assert project.run("--junitxml=report.xml", target="mistyped").status == 4
    assert 'errors="1"' in (project.path / "report.xml").read_text()


LATE = """
import threading
def oracle(data, n):
    if n == 1 and "pytest" in __import__("sys").modules:  # the host is busy while the process dies
        time.sleep(2)
    yield Expected("n", n)

@program(oracle=oracle, cases={"n": [1, 2]})
def run(gpu, data, n):
    if n == 1:
        threading.Timer(0.2, os.abort).start()
    yield n
"""


@pytest.mark.slow
def test_a_crash_between_two_cases_is_not_lost(project):
    project.program("mine/late.py", LATE)
    assert "crash" in project.run("mine").outcomes.values()


def test_an_oracle_that_never_ends_is_broken(project):
    source = "@program(oracle=lambda data: time.sleep(600), timeout=0.5)\ndef run(gpu, data):\n    yield 1"
    project.program("mine/slow.py", source)
    assert "the oracle did not end" in project.run("mine").results["mine/slow"].summary


def test_an_oracle_that_expects_nothing_is_broken(project):
    project.program("mine/idle.py", "@program(oracle=lambda data: [])\ndef run(gpu, data):\n    yield from ()")
    assert project.run("mine").outcomes == {"mine/idle": "broken"}


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "processes"), [("case", 4), ("program", 2), ("run", 1)])
def test_isolation(project, unit, processes):
    toy(project, "ok1", "ok2")
    toy(project, "ok1", "ok2", name="mine/other.py")
    results = project.run("mine", f"--isolate={unit}").results.values()
    assert len({result.logs["output"] for result in results}) == processes


def test_a_process_outlives_a_wrong_result_only_for_the_same_built_in_check(project):
    done = project.run("p2/seq5", "p2/shapes", "--inject=grid-loses-last-block")
    for program in ("p2/seq5", "p2/shapes"):
        own = [result for case, result in done.results.items() if case.startswith(program)]
        failed = [result for result in own if result.failed]
        assert len(failed) > 2 and sum(result.processes for result in own) <= 2
        assert all("cuMemcpyDtoH" in result.calls[-1] for result in failed)
    alone = project.run("p2/seq5", "p2/shapes", "--inject=grid-loses-last-block", "--isolate=case")
    assert alone.outcomes == done.outcomes
