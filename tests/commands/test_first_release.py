"""A project made with the first release works unchanged. Never rewrite its files; add a folder."""

import shutil

import pytest

from conftest import ROOT

pytestmark = pytest.mark.slow
FAULT = "--inject=grid-loses-last-block"


@pytest.fixture
def old(project):
    shutil.copytree(ROOT / "tests/data/first_release", project.path, dirs_exist_ok=True)
    for file in project.path.glob("*/journal.jsonl"):
        file.write_text(file.read_text().replace('"/project/', f'"{project.path}/'))
    return project


def test_its_programs_config_fuzz_case_and_expectations(old):
    done = old.run("mine", "executables", "p2/seq5[n=4097]", "--expected=want", target="soft")
    assert done.status == 0 and "PASS: 7 pass, 1 skip; seed 7" in done.text and "newer" not in done.text
    assert old.gpuvet("check", "passed/soft.log", "--expected=want/mine").status == 0


def test_its_fuzz_case_still_finds_its_fault(old):
    done = old.gpuvet("fuzz", "--target=soft", "--replay=mine/tail.fuzz", "--inject=upload-drops-odd-tail")
    assert done.status == 1 and "1 wrong" in done.text


def test_its_baseline(old):
    done = old.run("mine/saxpy", "--seed=7", FAULT, "--baseline=known.csv", target="soft")
    assert done.status == 0 and "baseline: 2 known" in done.text


def test_its_journals_report_compare_and_resume(old):
    assert old.gpuvet("report", "passed", "--junit=j.xml", "--html=p.html").status == 0
    assert "pass -> wrong" in old.gpuvet("compare", "passed", "stopped").text
    done = old.gpuvet("run", "--resume=stopped", folder=old.path / "stopped")
    assert done.status == 1 and list(done.outcomes.values()) == ["pass", "wrong", "wrong", "pass", "skip"]
    assert "an edit to them would go unseen" in done.text
