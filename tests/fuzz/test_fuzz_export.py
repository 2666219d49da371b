"""An exported C file compiles against cuda.h alone, and gives the verdict that the sequence gives."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cuda import pathfinder

import software_libcuda
from conftest import need
from gpuvet.fuzz import export
from gpuvet.oracles.fuzz import saved
from gpuvet.oracles.fuzz.generate import generate
from gpuvet.oracles.fuzz.steps import CALLS, FEATURES


def compile_c(folder, steps, comments=()):
    (folder / "case.c").write_text(export.source(steps, comments).text)
    include = pathfinder.find_nvidia_header_directory("cudart")
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-fPIC", "-Dmain=reproduce", f"-I{include}"]
    subprocess.run([need("cc", "apt install gcc"), *flags, "-c", "case.c"], cwd=folder, check=True)


def run_c(folder, steps, fault=""):
    compile_c(folder, steps)
    library = software_libcuda.build(folder)
    subprocess.run(["cc", "-shared", "-fPIC", "case.o", library, "-o", "case.so"], cwd=folder, check=True)
    command = [sys.executable, Path(software_libcuda.__file__), folder / "case.so"]
    env = os.environ | software_libcuda.environment(library) | {"SOFTWARE_FAULT": fault}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert not done.stderr
    return done.returncode, done.stdout


def every_call(features):
    """Sequences, of which each adds a call, until none is missing."""
    missing = {name for name, call in CALLS.items() if call.kind != "repeat"}
    if "graphs" not in features:
        missing = {name for name in missing if "Graph" not in name and "Capture" not in name}
    steps = []
    for seed in range(1000):
        more = generate(seed, features, (300, 100))
        if missing & (names := {step.call for step in more}):
            steps, missing = steps + more, missing - names
        if not missing:
            return steps
    raise AssertionError(missing)


def test_every_call_compiles_without_a_warning_whatever_the_comments_hold(tmp_path):
    compile_c(tmp_path, every_call(FEATURES), ["ends in \\", "one\n#error two", "??/"])
    assert "cuGraphLaunch(" in (tmp_path / "case.c").read_text()


def test_every_call_of_the_software_device_passes_there(tmp_path):
    assert run_c(tmp_path, every_call(set(FEATURES) - {"graphs"})) == (0, "ok\n")


def test_it_exits_1_with_the_first_difference_on_a_faulty_driver(tmp_path):
    lines = "cuMemAlloc dst=1 size=7; cuMemsetD8 dst=1 size=7 value=3; malloc dst=2 size=7; write dst=2 size=7 value=1;"
    lines += "cuMemcpyHtoD dst=1 src=2 size=7; cuMemcpyDtoH dst=2 src=1 size=7; check src=2 size=7"
    status, output = run_c(tmp_path, saved.parse("gpuvet-fuzz 1\n" + lines.replace(";", "\n")), "upload-drops-odd-tail")
    assert status == 1 and "byte 4 from b2 is 0x03, not" in output


@pytest.mark.slow
def test_a_loop_runs_its_rounds_even_if_each_expects_other_bytes(tmp_path):
    start = "gpuvet-fuzz 1; cuMemAllocHost dst=1 size=4; write dst=1 size=4; repeat value=256; stir dst=1 size=4;"
    for rest, looped in (
        ("end; cuCtxSynchronize; check src=1 size=4", True),
        ("cuCtxSynchronize; check src=1 size=4", False),
    ):
        steps = saved.parse((start + rest).replace(";", "\n"))
        assert run_c(tmp_path, steps) == (0, "ok\n")
        assert ("round < 256" in (tmp_path / "case.c").read_text()) == looped
        assert run_c(tmp_path, steps, "launch-256th-lost")[0] == 1
