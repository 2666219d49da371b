"""A verdict says what it covers, and is not made of parts that do not belong together."""

import re
import xml.etree.ElementTree as ET

import pytest

import stub_driver
from gpuvet import journal
from journals import facts, result, write
from toy import case, junit_cases, toy

GATED = """
@program(oracle=lambda data: [Expected("a", 1)], needs=["graphs"])
def run(gpu, data):
    yield 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "1"])
def test_every_report_states_the_scope(project, workers):
    toy(project, "ok1", "ok2", "skip")
    project.program("mine/big.py", "@program(oracle=print, level='full')\ndef run(): ...")
    size = len(project.gpuvet("list", "--level=full", "--cases").text.split()) + 4
    size += len(project.gpuvet("list", "--cases", "tenants", "disruption").text.split())
    done = project.run("mine", "-k", "not ok2", "--junitxml=run.xml", "-n", workers)
    reported = project.gpuvet("report", done.folder, "--junit=report.xml", "--html=report.html")
    compared = project.gpuvet("compare", done.folder, done.folder, "--html=compare.html")
    texts = [done.text, reported.text, compared.text]
    for name in ("run.xml", "report.xml"):
        texts.append(ET.parse(project.path / name).find(".//property[@name='scope']").get("value"))
    texts += [(project.path / name).read_text().replace("&#39;", "'") for name in ("report.html", "compare.html")]
    assert done.status == reported.status == 0
    for text in texts:
        assert f"level standard, 1 of the suite's {size} cases ran; 1 skipped" in text
        assert f"1 deselected by -k 'not ok2' ({case('ok2')}); 1 above the level; {size - 4} not asked for" in text
        assert "no case at the standard level: mine/big" in text


def test_an_old_journal_says_what_it_can(project):
    write(project.path / "old", [result("a/b"), result("a/c", "skip")], level="smoke", paths=["a"])
    said = project.gpuvet("report", "old").text
    assert "level smoke, 1 cases ran; 1 skipped; only a was asked for; the journal does not record" in said


def test_the_environment_does_not_narrow_a_run(project):
    toy(project, "ok", "wrong")
    project.env |= {"PYTEST_ADDOPTS": "-k 'not wrong'", "PYTEST_PLUGINS": "absent"}
    done = project.run("mine")
    assert done.status == 1 and "ignoring PYTEST_ADDOPTS" in done.text and "ignoring PYTEST_PLUGINS" in done.text


@pytest.mark.slow
def test_shards_that_differ_do_not_merge(project):
    ways = [f"ok{n}" for n in range(8)]
    file = toy(project, *ways)
    first = project.run("mine", "--shard=1/2").folder
    second = project.run("mine", "--shard=2/2")
    whole = project.gpuvet("report", first, second.folder)
    assert whole.status == 0 and "8 of the suite's" in whole.text and "other shards" not in whole.text
    dropped = re.search(r"ok\d", next(iter(second.outcomes)))[0]
    others = {"selections": project.run("mine", "--shard=2/2", "-k", f"not {dropped}")}
    others["--require options"] = project.run("mine", "--shard=2/2", "--require=graphs")
    file.write_text(file.read_text() + "# edited\n")
    others["versions of the programs"] = project.run("mine", "--shard=2/2")
    for difference, other in others.items():
        merged = project.gpuvet("report", first, other.folder)
        assert other.status == 0 and merged.status == 1 and f"cut from different {difference}" in merged.text


def test_shards_from_different_drivers_say_so(project):
    write(project.path / "1", [result("a/b")], shard="1/2")
    write(project.path / "2", [result("a/c")], facts(driver=12080), shard="2/2")
    assert "Test GPU with CUDA 13.0 in 1; Test GPU with CUDA 12.8 in 2" in project.gpuvet("report", "1", "2").text


@pytest.mark.slow
@pytest.mark.parametrize(("more", "outcome"), [([], "error"), (["-k", "toy"], "unfinished")])
def test_a_resume_that_requires_more_withdraws_earlier_skips(project, more, outcome):
    toy(project, "ok")
    project.program("mine/gated.py", GATED)
    first = project.run("mine")
    resumed = project.gpuvet("run", f"--resume={first.folder}", "--require=graphs", *more, folder=first.folder)
    assert (first.status, resumed.status, resumed.outcomes["mine/gated"]) == (0, 1, outcome)
    assert "resumed with --require=graphs" in project.gpuvet("report", first.folder).text


@pytest.mark.slow
def test_a_resume_keeps_what_the_run_required(project):
    toy(project, "wrong", name="mine/a.py")
    project.program("mine/gated.py", GATED)
    folder = project.run("mine", "--require=graphs", "-x").folder
    resumed = project.gpuvet("run", f"--resume={folder}", "--require=managed", folder=folder)
    assert resumed.outcomes["mine/gated"] == "error"


@pytest.mark.slow
def test_a_resume_after_an_edit_is_refused_and_loses_nothing(project):
    toy(project, "ok", "wrong").write_text("import helper\n" + (project.path / "mine/toy.py").read_text())
    project.write("mine/helper.py", "")
    project.write("mine/toy.cu", '#define H "deep/f.hpp"\n#include H\n')
    project.write("mine/deep/f.hpp", "")
    project.write("known.csv", f"{case('wrong')},wrong\n")
    project.gpuvet("emit", "want", "mine")
    folder = project.run("mine", "--baseline=known.csv", "--expected=want").folder
    kept = (folder / journal.NAME).read_bytes()
    want = (project.path / "want/mine/toy.expected").read_text()
    edits = {
        "mine/helper.py": ("x = 1", "mine/toy"),
        "mine/deep/f.hpp": ("#define X", "mine/toy"),
        "known.csv": ("", "the baseline's entry"),
        "want/mine/toy.expected": (want.replace("digest=", "digest=0"), "--expected"),
        "mine/new.py": ("from gpuvet import *" + GATED, "mine/new"),
    }
    for name, (text, named) in edits.items():
        file = project.path / name
        before = file.read_text() if file.exists() else ""
        file.write_text(text)
        done = project.gpuvet("run", f"--resume={folder}")
        assert done.status == 4 and f"after it began: {named}" in done.text, name
        file.write_text(before)
    assert (folder / journal.NAME).read_bytes() == kept
    assert project.gpuvet("run", f"--resume={folder}").status == 0


@pytest.mark.slow
def test_a_flake_that_always_fails_is_red_in_the_run_itself(project):
    toy(project, "wrong")
    project.write("known.csv", f"{case('wrong')},flake")
    done = project.run("mine", "--baseline=known.csv", "--repeat=5", "--junitxml=j.xml")
    assert done.status == 1 and "failed all 5 rounds" in done.text
    assert junit_cases(project.path / "j.xml")[f"{case('wrong')} is no flake"].find("failure") is not None


def test_too_many_rounds_are_refused_before_anything_starts(project):
    done = project.run("--repeat=100000", timeout=30)
    assert done.status == 4 and "limit for one run is 400,000" in done.text and not done.folder.exists()


@pytest.mark.slow
def test_only_the_cases_that_stay_count_towards_that_limit(project):
    done = project.run("--repeat=1000", "-k", "seq5 and 4097", "--collect-only", "-q")
    assert done.status == 0 and done.text.count("p2/seq5[n=4097]") == 1000


@pytest.mark.slow
def test_doctor_checks_every_target_and_promises_no_blocked_case(project):
    stub_driver.configure(project)  # it answers the probe, but cannot run a kernel
    done = project.gpuvet("doctor", "--target=stub", "--target=software")
    assert done.status == 1 and "ok   software: bringup/ladder.launch" in done.text
    blocked = re.search(r"FAIL stub: (\d+) cases may be blocked", done.text)
    starting = re.search(r"stub: (\d+) of the standard level's", done.text)
    assert int(blocked[1]) > 5 * int(starting[1])


def test_the_scope_counts_the_areas_that_run_only_when_named(project):
    count = len(project.gpuvet("list", "--cases", "tenants", "disruption").text.split())
    assert f"above the level; {count} that run only when named" in project.run("-k", "ladder and init").text


@pytest.mark.parametrize("command", ["fuzz --seconds=0", "selftest grid-loses-last-block"])
def test_a_command_for_one_target_refuses_two(project, command):
    done = project.gpuvet(*command.split(), "--target=absent", "--target=software")
    assert done.status == 4 and "takes one --target" in done.text
