"""Targets that lack numpy, cuda-bindings or Python. They are folders here; test_guest_*.py use a real guest."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import stub_driver
from conftest import Project
from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.guest_runner.supervisor.store import Store
from gpuvet.targets import interpreter, provision
from gpuvet.targets.deadlines import Deadlines
from gpuvet.targets.local import ProcessTransport
from gpuvet.targets.machine import Machine

pytestmark = pytest.mark.xdist_group("provision")
CASE = "bringup/ladder.copy"


def bare_python(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return str(folder / "bin/python")


def configure(project, **keys):
    table = {"kind": "command", "prefix": "env", "device": "software", "kernel_log": False}
    table |= {"workdir": str(project.path / "work"), **keys}
    lines = [f"env.{name} = {json.dumps(value)}" for name, value in table.pop("env", {}).items()]
    lines += [f"{key} = {json.dumps(value)}" for key, value in table.items()]
    project.write("gpuvet.toml", "\n".join(["[targets.bare]", *lines]))


def facts(done):
    return done.run.facts["bare"]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return bare_python(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="module")
def wheels(tmp_path_factory, bare):
    """A folder filled by the very command that gpuvet prints, and with CUDA 12's bindings too."""
    project = Project(tmp_path_factory.mktemp("offline"))
    configure(project, python=bare, wheels="wheels")
    probe = project.run(CASE, target="bare").results["probe"]
    assert probe.outcome == "broken" and "wheels, does not exist" in probe.summary
    (command,) = (line for line in probe.details if "pip download" in line)
    for line in (command, command.replace("<14", "<13")):
        subprocess.run([sys.executable, "-m", *shlex.split(line), "--quiet"], check=True)
    return str(project.path / "wheels")


@pytest.mark.slow
def test_two_runs_share_an_offline_target_and_a_third_sends_nothing(project, bare, wheels):
    configure(project, python=bare, wheels=wheels)
    project.env = {"PIP_INDEX_URL": "file:///no/index"}
    with ThreadPoolExecutor() as pool:
        first = list(pool.map(lambda out: project.gpuvet("run", "--target=bare", f"--out={out}", CASE), "ab"))
    assert [done.status for done in first] == [0, 0], [done.text for done in first]
    assert any("sending Python libraries" in done.text for done in first)
    again = project.run(CASE, target="bare")
    assert again.status == 0 and "sending" not in again.text and "getting" not in again.text
    assert len(list(project.path.glob("work/trees/*/numpy"))) == 1
    assert not list(project.path.glob("work/trees/upload-*"))


def test_a_folder_without_the_wheels_is_told_how_to_fill(project, bare):
    project.write("wheels/README", "")
    configure(project, python=bare, wheels="wheels")
    done = project.run(CASE, target="bare")
    assert done.results["probe"].outcome == "broken"
    assert f"pip download --dest={project.path}/wheels" in done.text and "No matching distribution" in done.text


@pytest.mark.parametrize(("version", "major"), [(12040, "12"), (13000, "13")])
@pytest.mark.slow
def test_the_bindings_suit_the_driver_whatever_the_target_has(project, wheels, version, major):
    python = bare_python(project.path / "env")
    (packages,) = project.path.glob("env/lib/python*/site-packages")
    (own,) = Path(wheels).glob("cuda_bindings-13*")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile", f"--find-links={wheels}"]
    subprocess.run([*pip, f"--target={packages}", own, "numpy"], check=True)
    # As some releases do: a regular package, imported as Python starts.
    (packages / "cuda/__init__.py").touch()
    (packages / "early.pth").write_text("import cuda\n")
    library = stub_driver.build(project.path / "driver", VERSION=version)
    configure(project, python=python, wheels=wheels, device=0, env={"LD_LIBRARY_PATH": str(library.parent)})
    done = project.run("bringup/ladder.init", target="bare")
    assert facts(done).bindings.partition(".")[0] == major, done.text
    assert ("sending" in done.text) == (major == "12")
    assert not list(project.path.glob("work/trees/*/numpy"))


@pytest.mark.parametrize(("version", "outcome"), [("(abort(), 0)", "crash"), ("(pause(), 0)", "hang")])
@pytest.mark.slow
def test_a_driver_that_fails_when_asked_its_version_is_reported_by_the_probe(project, bare, wheels, version, outcome):
    library = stub_driver.build(project.path / "driver", VERSION=version)
    configure(project, python=bare, wheels=wheels, device=0, env={"LD_LIBRARY_PATH": str(library.parent)})
    probe = project.run(CASE, "--timeout-scale=0.1", target="bare").results["probe"]
    assert probe.outcome == outcome and "cuDriverGetVersion" in probe.summary


def test_a_driver_that_takes_the_target_down_when_asked_its_version_is_blamed(project, bare):
    library = stub_driver.build(project.path / "driver", VERSION='(system("kill -9 $(cat supervisor.pid)"), 0)')
    prefix = ["sh", "-c", 'echo $$ >supervisor.pid; exec "$@"', "sh"]
    configure(project, prefix=prefix, python=bare, device=0, env={"LD_LIBRARY_PATH": str(library.parent)})
    probe = project.run(CASE, target="bare").results["probe"]
    assert probe.outcome == "lost" and "cuDriverGetVersion" in probe.summary


@pytest.mark.parametrize(
    ("numpy", "bindings", "newest", "wanted"),
    [
        ("1.26.4", "12.9.0", 13, []),
        ("", "", 12, []),
        ("1.24.2", "13.0.1", 13, ["numpy>=1.26"]),
        ("2.3.0rc1", "12.8.0", 13, ["cuda-bindings>=12.9,<14"]),
        (None, "13.0.1", 12, ["numpy>=1.26", "cuda-bindings>=12.9,<13"]),
    ],
)
def test_only_what_is_absent_or_unfit_is_brought(numpy, bindings, newest, wanted):
    survey = provision.Survey("3.10", False, "x86_64", ("glibc", "2.36"), numpy, bindings)
    assert provision.requirements(survey, newest) == wanted


def test_wheels_are_chosen_for_the_target_and_not_the_host():
    options = provision.wheel_options(provision.Survey("3.13", True, "aarch64", ("glibc", "2.27"), None, None))
    assert {"--python-version=3.13", "--abi=cp313t", "--platform=manylinux_2_27_aarch64"} <= set(options)
    assert not any("2_28" in option or "x86" in option for option in options)
    with pytest.raises(Broken, match="no glibc"):
        provision.wheel_options(provision.Survey("3.12", False, "x86_64", ("", ""), None, None))


def test_a_cut_upload_is_removed_and_a_live_one_is_not(tmp_path):
    cut = "import os, sys; from gpuvet.guest_runner.supervisor.store import Store; "
    cut += "store = Store(sys.argv[1]); store.append('file', b'half', False); os._exit(0)"
    live, other = Store(str(tmp_path)), Store(str(tmp_path))
    live.append("file", b"first ", False)
    subprocess.run([sys.executable, "-c", cut, tmp_path], check=True)
    assert len(list(live.root.glob("upload-*"))) == 2 and not other.has("key")
    other.append("file", b"other", False)
    other.commit("other", {"file": 5})
    live.append("file", b"second", False)
    live.commit("key", {"file": 12})
    assert sorted(path.name for path in live.root.iterdir()) == ["key", "other"]
    assert (live.root / "key/file").read_text() == "first second"


@pytest.fixture(scope="module")
def relocatable(tmp_path_factory):
    """This Python, which finds its library from where its executable lies."""
    folder = tmp_path_factory.mktemp("relocatable")
    (folder / "bin").mkdir()
    shutil.copy(Path(sys.executable).resolve(), folder / "bin/python3.99")
    (folder / "bin/python3").symlink_to("python3.99")
    library = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("site-packages", "test", "__pycache__", "config-*", "idlelib", "ensurepip")
    shutil.copytree(library, folder / sys.platlibdir / library.name, ignore=unused)
    # As in conda-forge's builds, which are made against an old libc.
    with (folder / sys.platlibdir / library.name / "sitecustomize.py").open("w") as file:
        file.write("import os\ndel os.memfd_create\n")
    return folder


@pytest.fixture
def shell_only(tmp_path):
    """A prefix that leads to a target with a shell, tar and no Python."""
    (tmp_path / "tools").mkdir()
    for tool in ("sh", "tar", "mkdir", "mv", "rm"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))
    return ["env", "-i", f"PATH={tmp_path}/tools", f"HOME={tmp_path}/it's home"]


@pytest.mark.slow
def test_an_archived_interpreter_is_shipped_once(project, relocatable, shell_only, wheels):
    with tarfile.open(project.path / "python.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(relocatable, "python")
    configure(project, prefix=shell_only, wheels=wheels, workdir="~/work")
    assert "`interpreter`" in project.run(CASE, target="bare").text
    configure(project, prefix=shell_only, wheels=wheels, workdir="~/work", interpreter="python.tar.gz")
    first, second = (project.run(CASE, target="bare") for _ in range(2))
    assert first.status == 0 and "sending python.tar.gz" in first.text, first.text
    assert second.status == 0 and "sending" not in second.text, second.text
    assert len(list(project.path.glob("it's home/work/pythons/*/python/bin/python3"))) == 1


def test_a_target_with_its_own_python_is_sent_none(tmp_path, relocatable):
    target = config.Command(prefix="env", python=sys.executable, workdir=str(tmp_path), interpreter=relocatable)
    with closing(Machine(target, ProcessTransport([]), Deadlines(), lambda *_: None)):
        assert [path.name for path in tmp_path.iterdir()] == ["trees"]


def test_a_cut_interpreter_is_not_kept_and_two_uploads_do_not_collide(tmp_path, relocatable, shell_only):
    # Cut between two members, where tar sees nothing wrong.
    cutting = ProcessTransport(["sh", "-c", '{ head -c 1024 >/dev/null; head -c 10240 /dev/zero; } | "$@"', "sh"])
    with pytest.raises(Broken, match="the upload was cut"):
        interpreter.ship(relocatable, cutting, str(tmp_path), 60)
    assert not list(tmp_path.glob("pythons/*"))

    (tmp_path / "pythons/upload-99999999/left-by-a-dead-shell").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        paths = set(
            pool.map(lambda _: interpreter.ship(relocatable, ProcessTransport(shell_only), str(tmp_path), 60), "ab")
        )
    (folder,) = tmp_path.glob("pythons/*")
    assert paths == {f"{folder}/bin/python3.99"}
    assert {path.name for path in folder.iterdir()} == {".gpuvet-whole", "bin", sys.platlibdir}
    assert subprocess.check_output([*paths, "-c", "import sys; print(sys.prefix)"], text=True) == f"{folder}\n"


def test_a_target_that_stops_reading_does_not_hold_the_run(tmp_path, relocatable):
    stuck = ProcessTransport(["sh", "-c", "echo gpuvet-send; sleep 600", "sh"])
    with pytest.raises(Broken, match="no progress"):
        interpreter.ship(relocatable, stuck, str(tmp_path), 0.5)


def test_what_is_no_interpreter_is_refused(tmp_path, bare):
    (tmp_path / "text.tar").write_text("not an archive")
    with tarfile.open(tmp_path / "escape.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../bin/python3"))
    (tmp_path / "empty").mkdir()
    causes = {"absent": "No such file", "text.tar": "not a folder or", "escape.tar": "outside", "empty": "no bin/py"}
    for name, cause in (causes | {Path(bare).parent.parent: "virtual environment"}).items():
        with pytest.raises(Broken, match=cause):
            interpreter.examine(tmp_path / name)
