"""Emitting expectations, running against them, and judging saved logs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import ROOT
from gpuvet.oracles import transcript
from gpuvet.suite.expectations import Expectations, check
from toy import case, toy

LINES = ["RESULT a n=1 bad=0 digest=0123456789abcdef", "RESULT b bad=0 value=7", "RESULT c bad=0 value=True"]
FRAMED = ["CASE x/y[n=1] seed=5", *LINES, "END x/y[n=1] pass"]


def verdicts(log, expected=FRAMED):
    frames = {frame.id or "file": frame for frame in transcript.read_expected(expected)}
    return [
        (status, *reasons[:1]) for _, status, reasons in check(transcript.read_log(log), Expectations(frames, ROOT))
    ]


def test_the_stored_expectations_are_current(project):
    assert project.gpuvet("emit", "fresh", "--seed", "1", "--level", "smoke").status == 0
    fresh, stored = (
        {path.relative_to(folder): path.read_text() for path in folder.rglob("*.expected")}
        for folder in (project.path / "fresh", ROOT / "oracles/expected")
    )
    assert fresh == stored, "run: gpuvet emit oracles/expected --seed 1 --level smoke"
    assert sum(path.parent.name == "p2" for path in stored) == 10


@pytest.mark.slow
def test_a_run_is_judged_by_the_files_and_takes_their_seed(project):
    toy(project, "ok1", "ok2")
    assert project.gpuvet("run", "--emit=want", "--seed=77", "mine").status == 0
    file = project.path / "want/mine/toy.expected"
    done = project.run("mine", "--expected=want")
    assert done.status == 0 and done.run.begin.seed == 77
    assert project.gpuvet("check", done.folder / "software.log", "--expected", file).status == 0

    file.write_text(file.read_text().replace("digest=", "digest=0", 1))
    assert project.run("mine", "--expected=want").outcomes == {case("ok1"): "wrong", case("ok2"): "pass"}
    assert project.gpuvet("check", done.folder / "software.log", "--expected", file).status == 1
    assert "contradicts the seed 77" in project.run("mine", "--expected=want", "--seed=78").text
    missing = project.run("p2/seq5", "--expected=want")
    assert missing.status == 4 and "has no expectation for p2/seq5[n=1]" in missing.text


def test_files_as_windows_saves_them_and_a_noisy_console(project):
    (project.path / "want").write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(FRAMED).encode())
    noise = b"\r\r\n\xff\x00[   3.14] eth0: no RESULT here\r\nexpected: " + LINES[0].encode() + b"\r\n[  3.2] \x1b[0m"
    (project.path / "log").write_bytes(noise.join(line.encode() for line in FRAMED))
    done = project.gpuvet("check", "log", "--expected", "want")
    assert (done.status, done.text) == (0, "PASS: 1 pass, 0 fail, 0 skip\n")


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ([], "RESULT line 1 is missing"),
        ([*FRAMED[:2], *FRAMED[3:]], "RESULT line 2 is missing"),
        ([*FRAMED[:2], *FRAMED[1:]], "RESULT line 2 is repeated"),
        ([*FRAMED[:4], "RESULT d bad=0", FRAMED[4]], "RESULT line 4 is extra"),
        ([FRAMED[0], LINES[0][:-3], *FRAMED[2:]], "RESULT line 1 is cut short"),
        (FRAMED[:-1], "the case has no END line"),
        ([*FRAMED[:-1], "END x/y[n=1] crash"], "the case ended as crash"),
        (["CASE x/y[n=1] seed=6", *FRAMED[1:]], "the log has seed 6, and the expectation is for seed 5"),
        (["CASE other seed=5", *LINES, "END other pass"], "the log does not have this case"),
    ],
)
def test_a_log_that_must_fail(log, reason):
    assert verdicts(log) == [("fail", reason)]


def test_frames_are_optional_on_either_side_and_a_second_try_hides_nothing():
    assert verdicts(LINES) == verdicts(FRAMED, LINES) == verdicts(LINES, LINES) == [("pass",)]
    assert [verdict[0] for verdict in verdicts([*FRAMED[:2], *FRAMED])] == ["fail", "pass"]
    assert [verdict[0] for verdict in verdicts([*FRAMED, LINES[0]])] == ["pass", "fail"]


@pytest.mark.parametrize("stamp", ["[ 1.5] ", "Dec  5 09:00:01 guest run[12]: ", "2026-12-25 09:00:01,123 "])
def test_time_stamps(stamp):
    assert verdicts([stamp + line for line in FRAMED]) == [("pass",)]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(LINES), max_size=5))
def test_only_the_exact_lines_pass(lines):
    assert (verdicts([FRAMED[0], *lines, FRAMED[-1]]) == [("pass",)]) == (lines == LINES)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "no RESULT line"),
        (["# only a comment"], "no RESULT line"),
        ([FRAMED[0], FRAMED[-1]], "has no RESULT line"),
        (FRAMED[:-1], "cut short"),
        ([*FRAMED, *FRAMED], "line 6: x/y.n=1. is listed twice"),
        ([LINES[0], "RESLT b bad=0"], "line 2: expected"),
        (["RESULT a bad"], "line 1: expected"),
        (["RESULT a bad=3"], "line 1: an expected line must have bad=0"),
        ([LINES[0], *FRAMED], "before the first CASE"),
        ([*FRAMED, LINES[0]], "line 6: expected 'CASE"),
        (["# gpuvet expectations, format 3", *FRAMED], "format 3 needs a newer gpuvet"),
    ],
)
def test_a_malformed_expectation_is_refused(lines, message):
    with pytest.raises(transcript.Malformed, match=message):
        transcript.read_expected(lines)
