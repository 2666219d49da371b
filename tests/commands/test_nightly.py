"""Baselines, repeats, bisecting, shards and many targets."""

import os
import signal

import pytest

import stub_driver
from gpuvet import baseline, journal
from gpuvet.errors import UserError
from gpuvet.reports import junit
from gpuvet.reports.summary import Summary
from gpuvet.result import Key, Result, printable
from toy import case, hung_pids, junit_cases, parent, toy


@pytest.mark.slow
def test_a_written_baseline_makes_only_news_red(project):
    toy(project, "wrong", "error", "crash", "ok")
    project.gpuvet("report", project.run("mine").folder, "--write-baseline", "known.csv")
    file = project.path / "known.csv"
    assert file.read_text().splitlines()[1:] == [f"{case(how)},{how}" for how in ("crash", "error", "wrong")]
    file.write_text(file.read_text() + "mine/gone,hang\n")
    same = project.run("mine", "--baseline=known.csv", "--junitxml=report.xml")
    assert same.status == 0 and "1 passed, 3 xfailed" in same.text and "mine/gone matches no known case" in same.text
    assert junit_cases(project.path / "report.xml")[case("wrong")].find("skipped") is not None
    assert project.gpuvet("report", same.folder).status == 0

    project.env |= {"TOY_wrong": "ok", "TOY_error": "wrong", "TOY_crash": "skip", "TOY_ok": "error"}
    news = project.run("mine", "--baseline=known.csv")
    assert news.status == 1 and "4 failed" in news.text
    assert [result.verdict for result in news.run.results()] == ["fixed", "changed", "fixed", "new"]


@pytest.mark.slow
def test_repeats_give_a_rate_and_a_flake_stays_visible(project):
    toy(project, "odd", "ok")
    done = project.run("mine", "--repeat=4", "--seed=10", "--junitxml=report.xml")
    assert done.status == 1 and f"{case('odd')} failed 2 of 4 (50%), seeds 11, 13" in done.text
    assert len(junit_cases(project.path / "report.xml")) == 8
    project.gpuvet("report", done.folder, "--write-baseline", "known.csv")
    assert baseline.read(project.path / "known.csv") == {case("odd"): "flake"}
    listed = project.run("mine", "--repeat=2", "--seed=10", "--baseline=known.csv")
    assert listed.status == 0 and f"known flake {case('odd')}#2: wrong" in listed.text


@pytest.mark.parametrize("outcome", ["blocked", "broken", "unfinished"])
def test_no_baseline_excuses_a_case_that_did_not_run(outcome):
    assert baseline.judge(outcome, "flake") == baseline.judge(outcome, outcome) == "new"


def test_a_baseline_as_a_spreadsheet_saves_it(tmp_path):
    file = tmp_path / "known.csv"
    file.write_bytes(b'\xef\xbb\xbfid,outcome\r\n\r\n"p2/a[n=1]","Wrong"\r\n p2/b , HANG ,, # since Monday\r\n,\r\n')
    assert baseline.read(file) == {"p2/a[n=1]": "wrong", "p2/b": "hang"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,wrong\nb", "line 2: expected 'id,outcome'"),
        ("a,broken", "line 1: 'broken' cannot be baselined"),
        ("a,wrong\n\na,hang", "line 3: a is already listed as wrong"),
        ("# gpuvet baseline, format 2", "needs a newer gpuvet"),
    ],
)
def test_a_malformed_baseline_names_its_line(project, text, message):
    with pytest.raises(UserError, match=message):
        baseline.read(project.write("known.csv", text))


def test_targets_that_differ_get_their_own_entries(tmp_path):
    results = [Result(Key("a", "x"), "wrong"), Result(Key("b", "x"), "pass")]
    (tmp_path / "known").write_text(baseline.text(results, {}))
    for result in results:
        baseline.apply(baseline.read(tmp_path / "known"), result)
    assert [result.verdict for result in results] == ["known", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ways", "args", "status"),
    [
        (["ok", "skip"], [], 0),
        (["broken", "lost"], [], 1),
        (["ok", "broken"], [], 125),
        (["skip"], [], 125),
        (["ok"], ["--level=huge"], 125),
        (["ok"], ["--no-such-option"], 125),
        (["ok"], ["--junitxml=mine/toy.py/report.xml"], 125),
    ],
)
def test_bisect(project, ways, args, status):
    toy(project, *ways)
    assert project.run("mine", "--bisect", *args).status == status


@pytest.mark.slow
def test_bisect_blames_a_hanging_driver_and_not_a_missing_one(project):
    library = stub_driver.configure(project, INIT="for (;;) sleep(9)")
    assert project.run("p2/seq5", "--bisect", "--timeout-scale=0.05", target="stub").status == 1
    library.write_text("a failed build")
    assert project.run("p2/seq5", "--bisect", target="stub").status == 125


@pytest.mark.slow
def test_shards_split_the_suite_and_a_missing_one_is_noticed(project):
    ways = [f"ok{n}" for n in range(12)]
    toy(project, *ways)
    shards = [project.run("mine", f"--shard={index}/3") for index in (1, 2, 3)]
    assert [shard.status for shard in shards] == [0, 0, 0]
    assert sorted(name for shard in shards for name in shard.outcomes) == sorted(map(case, ways))
    assert project.gpuvet("report", *(shard.folder for shard in shards)).status == 0
    partial = project.gpuvet("report", shards[0].folder, shards[2].folder, "--junit", "report.xml")
    assert partial.status == 1 and "shard 2/3 is missing" in partial.text
    assert "in other shards" in partial.text
    assert junit_cases(project.path / "report.xml")["shards/2-of-3"].find("error") is not None


@pytest.mark.slow
def test_targets_side_by_side_make_one_run_and_a_dead_one_holds_up_nobody(project):
    toy(project, "ok1", "wrong", "ok2")
    # It answers only once both others have finished, so they cannot have waited for it.
    wait = "until [ $(cat run1/software_*.log | grep -c ^END) = 6 ]; do sleep 0.1; done 2>/dev/null; echo dead >&2"
    project.write("gpuvet.toml", f"[targets.dead]\nkind = 'command'\nprefix = ['sh', '-c', '{wait}']")
    done = project.run(
        "mine", "--target=software", "--target=software", "-n", "auto", "--junitxml=report.xml", target="dead"
    )
    results = done.run.results()
    assert done.status == 1 and {result.seed for result in results} == {done.run.begin.seed}
    assert done.run.probes["dead"].summary.endswith("dead")
    for target, outcomes in (("dead", "broken" + " blocked" * 3), ("software:1", "pass wrong pass")):
        assert [result.outcome for result in results if result.key.target == target] == outcomes.split()
    cases = junit_cases(project.path / "report.xml")
    assert len(cases) == 10 and "[75] expected" in cases[f"{case('wrong')}@software:0"].find("failure").text


@pytest.mark.slow
def test_a_dead_workers_case_is_not_run_again(project):
    toy(project, "ok1", "hang", "ok2")
    project.env["TOY_PIDS"] = str(project.path / "pids")
    process = project.start("run", "--target=software", "--out=run", "-n", "1", "mine", "--junitxml=report.xml")
    worker = parent(parent(hung_pids(project)[1]))
    assert parent(worker) == process.pid
    os.kill(worker, signal.SIGKILL)
    process.communicate(timeout=60)
    outcomes = [result.outcome for result in journal.read(project.path / "run").results()]
    assert process.returncode == 1 and outcomes == ["pass", "broken", "pass"]
    assert junit_cases(project.path / "report.xml")[case("hang")].find("failure") is not None


def test_writing_a_baseline_keeps_what_the_run_did_not_judge():
    earlier = {"x": "hang", "x@b": "crash", "y": "error"}
    assert baseline.text([Result(Key("a", "x"), "pass")], earlier).splitlines()[1:] == ["x@b,crash", "y,error"]
    assert baseline.unknown({"x@b:1": "hang", "x@typo": "hang"}, {"x"}, {"b"}) == ["x@typo"]


@pytest.mark.slow
def test_junit_stays_under_gitlabs_limit_whatever_targets_print(tmp_path):
    run = journal.new_run(tmp_path, 1, {"target": ["t"]})
    noise = printable("<&\x00\ud800\uffff\U0001f600" * 300)
    keys = [Key("t", f"a/b[n={n}]") for n in range(10_000)]
    run.add(journal.Plan(keys))
    for key in keys:
        run.add(journal.Finished(Result(key, "wrong", 1, noise, logs={"output": noise}, reproduce="gpuvet run")))
    (tmp_path / "report.xml").write_text(junit.render(Summary([run])))
    assert (tmp_path / "report.xml").stat().st_size < 30_000_000
    assert len(junit_cases(tmp_path / "report.xml")) == 10_000


def test_a_newer_or_damaged_journal_is_refused_by_name(project):
    project.write("future/journal.jsonl", '{"event": "overture", "format": 3}\n')
    done = project.gpuvet("report", "future")
    assert done.status == 4 and "future has journal format 3, from a newer gpuvet" in done.text
    writer = journal.Writer(journal.new_run(project.path / "torn", 1, {"target": ["t"]}), resume=False)
    writer.close()
    with (project.path / "torn/journal.jsonl").open("a") as file:
        file.write('{"eve\n{"event": "ended"}\n')
    assert "line 2 is damaged" in project.gpuvet("report", "torn").text
