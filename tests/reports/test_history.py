"""Many runs of the same cases, over time."""

import json
import math
import random
import shutil

import pytest

from conftest import ROOT
from gpuvet.reports import history, trends
from gpuvet.reports.summary import Summary
from journals import ATTRIBUTES, ODD_MACHINES, facts, fleet, month, result, write


def test_a_month_of_nights(project):
    runs = month(project.path)
    done = project.gpuvet("report", *sorted(run.folder.name for run in runs), "--json=report.json")
    broke, stepped = runs[24].folder.name, runs[9].folder.name
    assert done.status == 1 and "failed 6 of 30" not in done.text and len(done.text.splitlines()) < 40
    for line in (
        f"a/broke: failing since {broke} (2026-03-25), the last 6 of 30 runs; "
        "changed then: release from 580.1 to 590.2",
        "a/flaky: flaky, failed 5 of 30 (17%), last in",
        "a/mended: fixed since",
        "a/dropped: skipping since",
        "perf/copy speed: slid down 30% over 30 runs",
        f"perf/launch speed: stepped up 50% in {stepped} (2026-03-10): 10 to 15 us, slower; changed then: kernel from",
    ):
        assert line in done.text
    assert "perf/steady" not in done.text and "a/good" not in done.text
    report = json.loads((project.path / "report.json").read_text())["history"]
    assert [run["folder"] for run in report["runs"]] == [run.folder.name for run in runs]
    first = report["cases"][0]
    assert (first["state"], first["since"]["folder"], first["marks"]) == ("failing", broke, "P" * 24 + "F" * 6)
    kinds = {each["case"]: each["trend"] and each["trend"]["kind"] for each in report["metrics"]}
    assert kinds == {"perf/launch": "step", "perf/copy": "slide", "perf/steady": None}


@pytest.mark.parametrize(
    ("marks", "state", "start"),
    [
        ("PPPPF", "failing", 4),
        ("FFF", "failing", 0),
        ("PPPFPPPPPPPPPPFFFFFF", "failing", 14),
        ("PPFFFFPPPPPPFF", "failing", 12),
        ("PFPPFPFPPFF", "flaky", 0),
        ("PPPPPPPFPPP", "flaky", 0),
        ("P" * 20 + "FPFFPFPF", "flaky", 20),
        ("P" * 20 + "BBBB", "flaky", 20),
        ("BBBB", "flaky", 0),
        ("PPFFFFPPP", "fixed", 6),
    ],
)
def test_failing_since_is_told_from_flaky(marks, state, start):
    assert history.classify(marks) == (state, start)


@pytest.mark.parametrize("count", [12, 30, 200])
def test_noise_and_one_odd_night_are_no_trend(count):
    dice = random.Random(count)
    for odd in range(count):
        assert not trends.find([math.exp(dice.gauss(0, 0.1)) * (3 if at == odd else 1) for at in range(count)])


def test_a_step_shows_on_its_second_night_and_odd_values_do_no_harm():
    assert trends.find([10] * 20 + [7, 7]) == pytest.approx((10, 7, 20))
    assert not any(trends.find([odd] * 5 + [1] * 5) for odd in (0, -1, 1e308, 1.05))


def test_a_night_that_was_blocked_breaks_no_streak_and_new_questions_are_no_change(tmp_path):
    later = facts(attributes=ATTRIBUTES | {"NEW": 1}, features={"managed": True, "new": True})
    runs = [
        write(tmp_path / str(day), [result("a", outcome)], later if day > 2 else facts(), day=day)
        for day, outcome in enumerate(["pass", "pass", "wrong", "blocked", "hang"], 1)
    ]
    (story,) = Summary(runs).history.stories
    assert (story.state, story.since, story.detail()) == ("failing", runs[2], "no recorded fact changed then")


def test_one_bad_night_on_many_targets_takes_one_line(tmp_path):
    bad = dict.fromkeys(range(1, 31), ODD_MACHINES[8])
    runs = [fleet(tmp_path / str(day), 40, bad if day > 3 else {}, day=day) for day in range(1, 7)]
    _, line = Summary(runs).history.lines()
    assert line.startswith("  a/sum on vm[001-030]: failing since")


def test_journals_of_the_first_release(project):
    for day in (27, 25, 26):
        file = shutil.copytree(ROOT / "tests/data/format1", project.path / f"n{-day}") / "journal.jsonl"
        file.write_text(file.read_text().replace("2026-12-25", f"2026-12-{day}"))
    done = project.gpuvet("report", "n-27", "n-25", "n-26", "--html=page.html", "--json=report.json")
    assert "from n-25 (2026-12-25) to n-27" in done.text and "p2/seq5[n=4097]" in done.text
    assert "failing in all 3 runs" in done.text
