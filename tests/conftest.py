"""Running the real `gpuvet` command in a scratch project, and the real parts that tests need."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuvet import config, journal
from gpuvet.selftest.hunt import Selftest, choose
from gpuvet.suite import catalog

ROOT = Path(__file__).parent.parent
GPUVET = str(Path(sys.executable).with_name("gpuvet"))
PRELUDE = "import os, time\nimport numpy as np\nfrom gpuvet import Expected, Skip, program\n\n"


def need(tool, install):
    """The tool's path. A missing one is a skip that says how to install it, but in CI it is a failure."""
    found = shutil.which(tool) or shutil.which(tool, path="/usr/sbin:/sbin")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {tool}: {install}")
    return found


@dataclass
class Done:
    status: int
    text: str
    folder: Path

    @property
    def run(self):
        return journal.read(self.folder)

    @property
    def results(self):
        """By case id."""
        return {result.key.case: result for result in self.run.results()}

    @property
    def outcomes(self):
        return {case: result.outcome for case, result in self.results.items()}


class Project:
    def __init__(self, path):
        self.path = path
        self.env = {}
        self._runs = 0

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def program(self, name, text):
        return self.write(name, PRELUDE + textwrap.dedent(text))

    def start(self, *args):
        return subprocess.Popen(
            [GPUVET, *map(str, args)],
            cwd=self.path,
            env=os.environ | {"COLUMNS": "200"} | self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def gpuvet(self, *args, folder=None, timeout=600):
        process = self.start(*args)
        try:
            text = process.communicate(timeout=timeout)[0]
        finally:
            process.kill()
        assert "Traceback (most recent call last)" not in text and "INTERNALERROR" not in text, text
        return Done(process.returncode, text, folder)

    def run(self, *args, target="software", timeout=600):
        self._runs += 1
        folder = self.path / f"run{self._runs}"
        return self.gpuvet("run", f"--target={target}", f"--out={folder}", *args, folder=folder, timeout=timeout)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests share one cache, and leave the user's alone."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def prove(project):
    """Runs the selftest on the software device, over the programs given. Gives its verdict and its text."""

    def run(faults, **programs):
        for name, source in programs.items():
            project.program(f"suite/{name}.py", source)
        file, lines = config.Config(project.path / "gpuvet.toml"), []
        cases = catalog.Catalog(file).select([str(project.path / "suite")], "standard")
        choice = choose(faults)
        with closing(Selftest("software", file.target("software"), 1, 1, project.path, lines.append)) as test:
            proven = test.prove(cases, choice, every_program=not choice.functions)
        assert lines[-1].startswith("PASS" if proven else "FAIL")
        return proven, "\n".join(" ".join(line.split()) for line in lines)

    return run
