"""When gpuvet itself cannot go on: one clear line, a status that is no verdict, and no earlier report left standing."""

import os
import re
import resource
import subprocess
import sys
import textwrap
import xml.etree.ElementTree as ET

import pytest

from conftest import GPUVET, ROOT
from gpuvet import journal
from journals import result, write
from toy import toy

GREEN = {"j.xml": '<testsuite tests="1"><testcase name="PASS"/></testsuite>', "p.html": "<h1>PASS</h1>"}


def launch(project, args, **how):
    how = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | how
    done = subprocess.run([GPUVET, *args.split()], cwd=project.path, text=True, check=False, timeout=120, **how)
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr
    return done


def small_disk(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run --target software --levle smoke --junitxml=j.xml", "--levle"),
        ("run --junit-xml j.xml", "needs --target"),
        ("run --target software --level=<b>&\x1b --junitxml j.xml", "must be one of"),
        ("run --target software p2/seq5 -k ( --junitxml=j.xml", "-k"),
        ("report nope --junit j.xml --html=p.html", "nope is not a gpuvet run"),
        ("report --nosuch good --junit=j.xml --html p.html", "--nosuch"),
        ("report good --junit j.xml --html p.html --write-baseline good", "cannot write good"),
        ("reprot good --junit j.xml", "reprot"),
        ("compare good --html p.html", "Missing argument"),
        ("compare good good --max-slowdown=-1 --html p.html", "must be a percentage"),
    ],
)
def test_a_failed_command_replaces_earlier_reports_with_its_error(project, args, cause):
    write(project.path / "good", [result("a/b")])
    files = [project.write(name, text) for name, text in GREEN.items() if name in args]
    assert project.gpuvet(*args.split()).status == 4
    for file in files:
        said = ET.parse(file).find(".//testcase/error").text if file.suffix == ".xml" else file.read_text()
        assert cause in said and "PASS" not in file.read_text()


def test_so_does_bare_pytest(project):
    project.write("conftest.py", 'pytest_plugins = ["gpuvet.plugin"]')
    file = project.write("j.xml", GREEN["j.xml"])
    argv = [sys.executable, "-m", "pytest", "--target=software", "--levle=smoke", "--junitxml=j.xml"]
    assert subprocess.run(argv, cwd=project.path, capture_output=True, check=False).returncode == 4
    assert ET.parse(file).find(".//testcase/error") is not None


def test_a_failed_command_spares_what_is_no_report_and_help_spares_all(project):
    files = [toy(project, "ok"), project.write("known.csv", "a,wrong\n"), project.write("j.xml", GREEN["j.xml"])]
    before = [file.read_text() for file in files]
    assert project.gpuvet("report", "nope", "--html", "mine/toy.py", "--write-baseline", "known.csv").status == 4
    assert project.gpuvet("report", "--junit", "j.xml", "--help").status == 0
    assert [file.read_text() for file in files] == before


def test_the_github_recipe_cannot_publish_an_earlier_pass(project):
    write(project.path / "run", [result("a/b")])
    project.write("report.xml", GREEN["j.xml"])
    (project.path / ".venv").symlink_to(sys.prefix)
    recipe = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)[1]
    steps = [step for step in re.findall(r"\brun: (.*)", recipe) if "pip install" not in step]
    # There is no known.csv, so the run fails before it looks for a GPU.
    statuses = [subprocess.run(step, shell=True, cwd=project.path, check=False).returncode for step in steps]
    assert statuses[-2:] == [4, 4] and ET.parse(project.path / "report.xml").find(".//error") is not None


@pytest.mark.slow
@pytest.mark.parametrize(
    "args",
    ["list p2/seq5", "report good", "compare good good", "--help", "run --help", "run --target software p2/seq5[n=1]"],
)
def test_output_that_cannot_be_written(project, args):
    write(project.path / "good", [result("a/b")])
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        assert launch(project, args, stdout=closed).returncode == 141
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = launch(project, args, stdout=full)
    assert done.returncode == 4 and "No space left on device" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("shutil.rmtree(run)", "was deleted"),
        ("os.remove(run + '/journal.jsonl')", "was deleted"),
        ("os.symlink('/dev/full', run + '/software.log')", "software.log: No space left"),
        ("os.mkdir(run + '/software.log')", "software.log: Is a directory"),
    ],
)
def test_a_run_folder_that_fails_during_the_run(project, mishap, cause):
    source = f"""
        import shutil
        @program(oracle=lambda data: [Expected("a", 1)])
        def run(gpu, data):
            run = {str(project.path / "run1")!r}
            {mishap}
            yield 1
        """
    project.program("mine/a.py", textwrap.dedent(source))
    done = project.run("mine", "--junitxml=j.xml")
    assert done.status == 4 and cause in done.text and "PASS" not in done.text
    assert cause in ET.parse(project.path / "j.xml").find(".//error").text


def test_a_journal_on_a_full_disk_stays_readable(project):
    script = """
        from pathlib import Path
        from gpuvet import errors, journal, result
        writer = journal.Writer(journal.new_run(Path("run"), 1, {"target": ["t"]}), resume=False)
        for step in (lambda: writer.write(journal.Plan([result.Key("t", "x" * 50_000)])), writer.close):
            try:
                step()
            except errors.UserError as error:
                print(error)
        """
    argv = [sys.executable, "-B", "-c", textwrap.dedent(script)]
    done = subprocess.run(argv, cwd=project.path, capture_output=True, preexec_fn=small_disk(999), check=False)
    assert (done.stdout.count(b"cannot write run/journal.jsonl"), done.stderr) == (2, b"")
    assert [each.outcome for each in journal.read(project.path / "run").results()] == ["unfinished"]


def test_a_full_disk_does_not_cost_the_baseline(project):
    write(project.path / "bad", [result("a/b", "wrong")])
    known = "".join(f"x/y[n={n}],hang\n" for n in range(100))
    file = project.write("known.csv", known)
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = launch(project, "report bad --write-baseline known.csv", preexec_fn=small_disk(200), env=env)
    assert done.returncode == 4 and file.read_text() == known


def test_an_oracle_that_exits_is_no_success(project):
    project.program("mine/a.py", "import sys\n@program(oracle=lambda data: sys.exit(0))\ndef run(): ...")
    done = project.gpuvet("emit", "want", "mine")
    assert done.status == 4 and "the oracle raised SystemExit" in done.text
