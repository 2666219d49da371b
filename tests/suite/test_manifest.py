"""Telling a case that is newer than a folder of expectations from one that was lost from it."""

import shutil

import pytest

import stub_driver
from conftest import ROOT, need
from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.suite import expectations, first_release, manifest
from gpuvet.suite.catalog import Catalog
from gpuvet.toolchain import nvcc
from toy import case, toy

NEW = "p2/seq5[n=255]"


@pytest.fixture
def want(project, monkeypatch):
    """A folder that the first release emitted, had it lacked the case NEW."""
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(first_release, "IDS", first_release.IDS - {NEW})
    shutil.copytree(ROOT / "tests/data/first_release/want/p2", project.path / "want/p2")
    drop(project.path / "want/p2/seq5.expected", NEW)
    return project.path / "want"


def drop(file, name):
    frames = [frame.text() for frame in expectations.read_file(file) if frame.id != name]
    file.write_text("".join(frames))


def emit(folder, *args):
    catalog = Catalog(config.load(None))
    list(expectations.emit(catalog.select(args, "standard"), 7, folder, catalog))


def absent(path, *args):
    """The newer ids, and the lost ones."""
    catalog = Catalog(config.load(None))
    found = expectations.Expectations.read(path).absent(catalog.select(args, "standard"), catalog)
    return [[each.id for each in cases] for cases in found]


def test_a_folder_with_no_manifest_is_as_old_as_the_first_release(project, want):
    toy(project, "ok")
    drop(want / "p2/seq5.expected", "p2/seq5[n=1]")
    assert absent(want, "p2/seq5", "mine") == [[NEW], ["p2/seq5[n=1]", case("ok")]]


def test_adding_to_a_folder_leaves_the_rest_as_old_as_it_was(project, want):
    toy(project, "ok")
    emit(want, "mine")
    (want / "mine/toy.expected").unlink()
    assert absent(want, "p2/seq5", "mine") == [[NEW], [case("ok")]]


@pytest.mark.parametrize("given", [".", "later", "later/mine", "later/mine/toy.expected"])
def test_a_later_folder_knows_what_existed(project, want, given):
    shutil.rmtree(want)
    toy(project, "ok1", "ok2")
    emit(project.path / "later", "mine")
    drop(project.path / "later/mine/toy.expected", case("ok1"))
    toy(project, "ok1", "ok2", "ok3")
    assert absent(project.path / given, "mine", NEW) == [[case("ok3")], [NEW, case("ok1")]]


def test_a_later_folder_that_lost_its_manifest_excuses_nothing(project, want, monkeypatch):
    monkeypatch.setattr(first_release, "IDS", first_release.IDS - {"p2/seq5[n=1]"})
    assert absent(want, "p2/seq5") == [[], [NEW]]


@pytest.mark.parametrize(("text", "message"), [('{"format": 1, "cases": ["a"', "damaged"), ('{"format": 2}', "newer")])
def test_a_manifest_that_cannot_be_read_is_refused(want, text, message):
    (want / manifest.NAME).write_text(text)
    with pytest.raises(UserError, match=message):
        absent(want, "p2/seq5")


@pytest.mark.slow
def test_a_newer_case_is_judged_by_its_oracle_and_every_report_says_so(project):
    toy(project, "ok1")
    project.gpuvet("emit", "want", "mine")
    toy(project, "ok1", "ok2", "wrong")
    done = project.run("mine", "--expected=want", "--junitxml=run.xml")
    assert done.outcomes == {case("ok1"): "pass", case("ok2"): "pass", case("wrong"): "wrong"}
    assert [bool(result.notes) for result in done.run.results()] == [False, True, True]
    texts = [done.text, project.gpuvet("report", done.folder, "--junit=report.xml", "--html=report.html").text]
    texts += [(project.path / name).read_text() for name in ("run.xml", "report.xml", "report.html")]
    assert all("2 cases are newer than the expectations" in text for text in texts)


@pytest.mark.slow
def test_a_lost_native_case_is_refused_unless_it_skips(project):
    need(nvcc.find() or "nvcc", nvcc.MISSING)
    stub_driver.configure(project)
    toy(project, "ok")
    project.write("mine/a.cu", '#include <cstdio>\nauto main() -> int { puts("RESULT a bad=0"); }')
    project.gpuvet("emit", "want", "mine")
    (project.path / "want/mine/a.expected").unlink()
    lost = project.run("mine/a.cu", "--expected=want", target="stub").results["mine/a"]
    assert lost.outcome == "broken" and "does not show that it is older" in lost.summary
    assert project.run("mine", "--expected=want").status == 0


def test_check_takes_every_expectation_given_and_names_what_it_did_not_judge(project):
    shutil.copytree(ROOT / "tests/data/first_release", project.path, dirs_exist_ok=True)
    done = project.gpuvet("check", "passed/soft.log", "--expected=want/p2", "--expected=want/mine")
    assert done.status == 1 and "1 of the log's cases (executables/greet)" in done.text
