"""`gpuvet compare`: what differs, how targets pair, and when the threshold fails."""

import pytest

from gpuvet import journal
from gpuvet.errors import UserError
from gpuvet.reports import html, metrics
from gpuvet.reports.compare import Comparison, comparable
from gpuvet.result import PROBE, Facts, Metric
from journals import ATTRIBUTES, facts, result, timed, write


@pytest.fixture
def compare(tmp_path):
    return lambda a, b, **how: Comparison(write(tmp_path / "a", a), write(tmp_path / "b", b), **how)


@pytest.mark.slow
def test_two_real_runs(project):
    project.program(
        "mine.py",
        """
        def oracle(data):
            yield Expected("answer", 1)

        @program(oracle=oracle)
        def timed(gpu, data):
            gpu.metric("wait", [float(os.environ["WAIT"]) * k for k in (0.9, 1, 1.1)], "us")
            yield 1

        @program(oracle=oracle)
        def fragile(gpu, data):
            yield int(os.environ["WAIT"] == "10")
        """,
    )
    table = "[targets.{}]\nkind = 'local'\ndevice = 'software'\nenv = {{ WAIT = '{}' }}\n"
    project.write("gpuvet.toml", table.format("metal", 10) + table.format("guest", 15))
    a, b = (project.run("mine.py", "--repeat=2", target=name).folder for name in ("metal", "guest"))
    done = project.gpuvet("compare", a, b)
    assert done.status == 0
    for words in ("mine.fragile  pass -> wrong", "10 us -> 15 us  1.5x (1.23 to 1.83)  50.0% slower", "run B failed"):
        assert words in done.text
    assert project.gpuvet("compare", a, b, "--max-slowdown=49", "--html=page.html").status == 1
    assert "FAIL at --max-slowdown 49%" in (project.path / "page.html").read_text()
    missing = project.gpuvet("compare", a, "nowhere")
    assert missing.status == 4 and "nowhere is not a gpuvet run" in missing.text


def test_all_that_differs_and_nothing_else(tmp_path):
    guest = facts(driver=12080, features={"managed": False}, attributes=ATTRIBUTES | {"MAX_PITCH": 64, "PCI_BUS_ID": 9})
    a = write(tmp_path / "a", [result("same"), result("worse"), result("other", "error"), result("old")])
    b = [result("same"), result("worse", "skip"), result("other", "hang"), result("new", "wrong")]
    comparison = Comparison(a, write(tmp_path / "b", b, guest, level="full"))
    assert comparison.status() == 0
    assert comparison.pairs[0].tables() == {
        "changed outcomes": [("worse", "pass", "skip"), ("other", "error", "hang")],
        "cases in one run only": [("old", "pass", "absent"), ("new", "absent", "wrong")],
        "versions and options that differ": [("driver", "CUDA 13.0", "CUDA 12.8"), ("--level", "standard", "full")],
        "features that differ": [("managed", "yes", "no")],
        "limits that differ": [("MAX_PITCH", "4096", "64")],
    }


def test_two_targets_of_one_run(tmp_path):
    run = write(tmp_path / "run", [timed(1, target="metal"), timed(3, target="guest")])
    assert "the same run" in next(Comparison(run, run).labels())
    comparison = Comparison(run, run, ["metal=guest"])
    assert comparison.pairs[0].ratios[0].value == 3
    assert '"columns":["A: metal","B: guest"]' in html.render_comparison(comparison)


def test_rounds_compare_as_rates(compare):
    b = [result("steady"), result("steady", round=2), result("rare"), result("rare", "wrong", round=2)]
    assert compare([result("steady"), result("rare")], b).pairs[0].changed == [("rare", "pass", "1 pass, 1 wrong")]


def test_rounds_pool_and_failed_ones_do_not_count():
    rounds = [timed(value, round=number) for number, value in enumerate((10, 50, 20, 40, 30), 1)]
    pooled = metrics.pooled([*rounds, timed(0.001, outcome="wrong", round=6)])
    assert list(pooled.values()) == [Metric(30, "us", 20, 40, 25)]


@pytest.mark.parametrize(
    ("unit", "b", "slowdown", "status"),
    [
        ("us", 110, 10, 0),
        ("us", 111, 11, 1),
        ("ms", 50, -50, 0),
        ("ns/call", 200, 100, 1),
        ("GB/s", 50, 100, 1),
        ("launches/s", 200, -50, 0),
        ("us", 0, None, 1),
        ("GB/s", 0, None, 1),
        ("GB/s", -5, None, 1),
        ("GB/s", 1e300, None, 1),
        ("MiB", 900, None, 0),
    ],
)
def test_the_unit_says_which_way_is_slower(compare, unit, b, slowdown, status):
    steady = timed(1, case="steady")
    comparison = compare([timed(100, unit), steady], [timed(b, unit), steady], max_slowdown=10)
    assert {r.name.case: r.slowdown for r in comparison.pairs[0].ratios} == {"perf/launch": slowdown, "steady": 0}
    assert comparison.status() == status
    assert list(comparison.lines())[-1].startswith("FAIL" if status else "PASS")


@pytest.mark.parametrize(
    ("b", "why"),
    [
        ([], "the case is not in the run"),
        ([result("perf/launch")], "not reported in us"),
        ([timed(1, "ms")], "not reported in us"),
        ([result("perf/launch", "skip")], "the case ended as skip"),
        ([timed(1, outcome="wrong")], "the case ended as wrong"),
    ],
)
def test_a_metric_that_vanished_is_no_pass(compare, b, why):
    steady = timed(1, case="steady")
    comparison = compare([timed(100), steady], [*b, steady], max_slowdown=10)
    assert (comparison.status(), comparison.objections) == (1, [f"perf/launch speed is missing from B: {why}"])


@pytest.mark.parametrize("results", [[result("plain")], [timed(1, "MiB")], [timed(0)]])
def test_nothing_to_judge_is_no_pass(compare, results):
    assert compare(results, results, max_slowdown=10).objections == ["no time or rate in common"]


@pytest.mark.parametrize("percent", [-1, float("nan"), float("inf")])
def test_a_threshold_that_means_nothing_is_refused(compare, percent):
    with pytest.raises(UserError, match="must be a percentage"):
        compare([timed(1)], [timed(1)], max_slowdown=percent)


def on(names):
    return [timed(1, target=name) for name in names.split()]


@pytest.mark.parametrize(
    ("a", "b", "choices", "pairs"),
    [
        ("metal", "guest", [], "metal=guest"),
        ("metal", "g1 g2", [], "metal=g1 metal=g2"),
        ("x y", "y x", [], "x=x y=y"),
        ("metal:0 metal:1", "guest:1 guest:0", [], "metal:0=guest:0 metal:1=guest:1"),
        ("x y", "p q", ["y=p"], "y=p"),
        ("x y", "x y", ["y"], "y=y"),
    ],
)
def test_targets_pair(compare, a, b, choices, pairs):
    comparison = compare(on(a), on(b), targets=choices, max_slowdown=0)
    assert [f"{pair.a.target}={pair.b.target}" for pair in comparison.pairs] == pairs.split()
    assert comparison.status() == 0


@pytest.mark.parametrize(("choices", "message"), [([], "Choose with --target x=p"), (["x"], "B has no target 'x'")])
def test_targets_that_do_not_pair_say_how_to_choose(compare, choices, message):
    with pytest.raises(UserError, match=message):
        compare(on("x y"), on("p q"), targets=choices)


@pytest.mark.parametrize(("a", "b"), [("x y", "x z"), ("x y", "x"), ("m:0 m:1", "g:0")])
def test_a_target_that_vanished_is_no_pass(compare, a, b):
    comparison, gone = compare(on(a), on(b), max_slowdown=10), a.split()[1]
    assert comparison.objections == [f"target {gone} is missing from B"]
    assert any(label.startswith(f"A: NOT COMPARED: {gone}") for label in comparison.labels())


def test_labels_and_unfinished_runs_stay_visible(tmp_path):
    a = write(tmp_path / "a", [result("one"), result("two")], facts(software=True))
    b = write(tmp_path / "b", [result("one")], unfinished=["two"], inject="lost_copy")
    said = "\n".join(Comparison(a, b).lines())
    for words in ("A: SOFTWARE DEVICE", "B: FAULT INJECTED: lost_copy", "B: UNFINISHED RUN: 1 of 2", "-> unfinished"):
        assert words in said


def test_a_failed_probe_is_the_difference(tmp_path):
    b = journal.new_run(tmp_path / "b", 7, {"target": ["gpu"]})
    b.add(journal.Probed(Facts(), result(PROBE, "hang")))
    tables = Comparison(write(tmp_path / "a", [result("one")]), b).pairs[0].tables()
    assert tables["changed outcomes"] == [(PROBE, "pass", "hang")]
    assert "limits that differ" not in tables


def test_only_two_whole_runs_with_a_case_in_common_are_comparable(tmp_path):
    a, b, c = (write(tmp_path / name, [result(case)]) for name, case in ("ax", "bx", "cy"))
    shard = write(tmp_path / "shard", [result("x")], shard="1/2")
    assert comparable([a, b])
    assert not any(map(comparable, ([a], [a, b, c], [a, c], [a, shard])))
