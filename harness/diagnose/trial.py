"""Building a reproducer on the host, and running it on the target."""

import dataclasses
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from cuda import pathfinder

from gpuvet import config
from gpuvet.diagnose.emit import MARK, Source
from gpuvet.files import write_text
from gpuvet.guest_runner.record import routed
from gpuvet.reports import text
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run import native
from gpuvet.run.runner import Runner
from gpuvet.shell import run_on_host
from gpuvet.suite.cases import Case, NativeCase, Program, PythonCase
from gpuvet.targets import trees
from gpuvet.targets.deadlines import CALL_SECONDS

_NAME = "diagnose/reproducer"
_MOST_LINES = 60_000
_SAID = re.compile(r"(?m)^line (\d+): (.*)|undefined symbol: (\w+)")
# In a worker, the reproducer is a library, its exit comes back, and each symbol of libcuda goes through a slot.
_IN_WORKER = """
#include <pthread.h>
#include <setjmp.h>
#include <unistd.h>
static jmp_buf back;
static pthread_t first;
int reproduce(int, char **);
void leave(int status) { if (pthread_self() == first) longjmp(back, status + 1); _exit(status); }
int gpuvet_run(void) {
    first = pthread_self();
    int status = setjmp(back);
    status = status ? status - 1 : reproduce(1, 0);
    alarm(0);
    return status;
}
int (*gpuvet_slots[%d])(%s);
"""


class Untried(Exception):
    """Why a reproducer could not be built or run."""


class Trial(NamedTuple):
    outcome: str  # as a case's
    said: str = ""
    at_mark: bool = False  # it got as far as the step that is known to fail

    def fails_like(self, failure: Result) -> bool:
        return self.outcome == failure.outcome and (self.outcome != "error" or failure.failed_function in self.said)


@dataclasses.dataclass(eq=False)
class _InWorker(Program):
    of: Path | None = None

    @property
    def kernels(self) -> Path | None:
        """The case's, which some faults look into."""
        return self.of


def run(runner: Runner, source: Source, kernels: Path | None, hang: float = 0, faults: bool = False) -> Trial:
    """A call is hung after `hang` seconds, or as a case's is. `faults` says that it faults the device on purpose."""
    seconds = max(1, round(hang or CALL_SECONDS * runner.settings.timeout_scale))
    limit = (60 + seconds) / min(1, runner.settings.timeout_scale)
    with tempfile.TemporaryDirectory() as name:
        folder, inside = Path(name), bool(runner.facts.software or runner.settings.inject)
        built = _build(folder, source, seconds, inside)
        entry = config.Executable(path=built, skip_code=2, timeout=limit, faults=faults)
        case: Case = NativeCase(_NAME, Program(_NAME, built), entry, False, after=())
        assert isinstance(case, NativeCase)
        if why := native.foreign_cpu(case, runner.facts):
            raise Untried(why)
        if inside:
            there = runner.session.connect().ship(trees.tree({built.name: built}))
            env = native.environment(runner.session.target, 0)
            spec = dataclasses.replace(vars(routed.run)["gpuvet_specs"][0], timeout=limit, faults=faults)
            params = {"library": f"{there}/{built.name}", "symbols": source.symbols, "env": env}
            program = _InWorker(_NAME, Path(routed.__file__), module=routed.__name__, of=kernels)
            case = PythonCase(_NAME, program, ("run", 0), spec, params)
        return _judge(runner.run(case, 0), source)


def offer(runner: Runner, source: Source, kernels: Path | None, result: Result, path: Path) -> str:
    """Writes the file, unless the case failed and the file, when tried, does not fail as it did. Says which."""
    tried = ""
    try:
        if result.failed:
            if not (found := run(runner, source, kernels)).fails_like(result):
                return f"not written as C, which did not fail by itself ({found.said or 'it passed'})"
            tried = ", which failed by itself on the target"
    except Untried as why:
        tried = f", not tried: {why}"
    write_text(path, source.text)
    return f"as C in {path}{tried}"


def _build(folder: Path, source: Source, hang: int, inside: bool) -> Path:
    if not shutil.which("cc"):
        raise Untried("the host has no cc")
    if (lines := source.text.count("\n")) > _MOST_LINES:
        raise Untried(f"it would have {lines:,} lines")
    file, stubs, built = folder / "reproducer.c", folder / "stubs.c", folder / "reproducer"
    write_text(file, source.text)
    include = (
        pathfinder.find_nvidia_header_directory("cudart") or os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/include"
    )
    cc, shared = ["cc", "-w", "-pthread", f"-I{include}", f"-DHANG_SECONDS={hang}"], ["-shared", "-fPIC"]
    commands: list[list[object]]
    if inside:
        parameters, words = (", ".join(f"{kind}a{n}" for n in range(routed.WORDS)) for kind in ("long ", ""))
        stub = "int {}({}) {{ return gpuvet_slots[{}]({}); }}\n"
        forwarding = (stub.format(symbol, parameters, at, words) for at, symbol in enumerate(source.symbols))
        write_text(stubs, _IN_WORKER % (len(source.symbols), parameters) + "".join(forwarding))
        commands = [[*cc, *shared, "-Wl,-Bsymbolic", "-Dmain=reproduce", "-Dexit=leave", file, stubs, "-o", built]]
    else:  # the host need have no libcuda, so an empty one stands in at link time
        write_text(stubs, "".join(f"void {symbol}(void) {{}}\n" for symbol in source.symbols))
        commands = [
            ["cc", *shared, "-Wl,-soname,libcuda.so.1", stubs, "-o", folder / "stubs.so"],
            [*cc, file, folder / "stubs.so", "-Wl,-z,lazy", "-o", built],
        ]
    for command in commands:
        status, log = run_on_host(shlex.join(map(str, command)), 120, {})
        if status != 0:
            complaint = next((line for line in log.splitlines() if "error" in line), log).replace(f"{folder}/", "")
            raise Untried(f"cc cannot build it: {complaint.strip()[:200]}")
    return built


def _judge(result: Result, source: Source) -> Trial:
    if result.outcome not in ("pass", *DRIVER_FAULTS):
        raise Untried(f"it ended as {text.headline(result)}")
    if not (said := _SAID.search(result.logs.get("output", ""))) or not result.failed:
        return Trial(result.outcome, result.summary, result.outcome in ("crash", "hang", "lost"))
    if said[3]:
        marked = source.text.partition(MARK)[2].lstrip().partition("\n")[0]
        return Trial("error", f"{said[3]} is missing", re.sub(r"_v\d.*", "", said[3]) in marked)
    signs = {r"did not return$": "hang", "crashed$": "crash", r"returned -?\d+$": "error"}
    outcome = next((outcome for sign, outcome in signs.items() if re.search(sign, said[2])), "wrong")
    return Trial(outcome, said[0], int(said[1]) > source.text.partition(MARK)[0].count("\n"))
