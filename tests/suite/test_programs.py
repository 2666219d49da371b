"""Finding, compiling and choosing programs, built in and the user's."""

import re
import subprocess
import sys

import pytest

from conftest import ROOT
from gpuvet import config
from gpuvet.suite import catalog
from gpuvet.toolchain.nvrtc import Nvrtc
from toy import case, toy

SCALE = """
from oracles.scale import scale

@program(oracle=scale, cases={"n": [3, 1000]})
def run(gpu, data, n):
    x = gpu.upload(data.floats("x", n))
    gpu.kernels.scale.cover(n)(x, n)
    yield gpu.download(x)
"""
ORACLE = "from gpuvet import Expected\ndef scale(data, n):\n    yield Expected('x', {} * data.floats('x', n))"
KERNEL = (
    '#include "factor.h"\n__global__ void scale(float *x, int n) { if (thread_index() < n) x[thread_index()] *= F; }'
)


def scale_program(project, folder=".", factor=2):
    project.program(f"{folder}/programs/scale{factor}.py", SCALE)
    project.write(f"{folder}/programs/scale{factor}.cu", KERNEL)
    project.write(f"{folder}/programs/factor.h", f"#define F {factor}")
    project.write(f"{folder}/oracles/scale.py", ORACLE.format(factor))


def ids(*args, level="standard"):
    return [found.id for found in catalog.Catalog(config.Config(ROOT / "none.toml")).select(args, level)]


@pytest.mark.slow
def test_the_smoke_level_runs_unskipped_and_prints_the_lines_that_a_gpu_did(project):
    done = project.run("--level=smoke", "--seed=1", "--canary")
    assert done.status == 0 and set(done.outcomes.values()) == {"pass"}
    assert done.text.count("no GPU driver was validated") == 2
    assert (done.folder / "software.log").read_text() == (ROOT / "tests/data/gpu_smoke.log").read_text()


def test_the_manuals_example_passes(project):
    blocks = re.findall(
        r"```\w+\n(?:#|//) (mine/\S+)\n(.*?)```", (ROOT / "docs/writing-a-program.md").read_text(), re.S
    )
    for name, text in blocks:
        project.write(name, text)
    done = project.run("mine")
    assert len(blocks) == 2 and done.status == 0 and len(done.outcomes) == 4


def test_the_page_of_programs_is_current(project):
    page = project.gpuvet("list", "--level", "full", "--markdown").text
    assert page == (ROOT / "docs/programs.md").read_text(), (
        "run: gpuvet list --level full --markdown > docs/programs.md"
    )


@pytest.mark.slow
def test_users_folders_named_like_ours_shadow_nothing_nor_each_other(project):
    scale_program(project, "one", 2)
    scale_program(project, "two", 3)
    done = project.run("one/programs", "two", "p2/seq5[n=1]", "--isolate=run")
    assert done.status == 0 and len(done.outcomes) == 5
    project.write("gpuvet.toml", 'programs = ["two/programs"]')
    listed = project.gpuvet("list", "--cases").text.split()
    assert "programs/scale3[n=1000]" in listed and "p2/seq5[n=1]" in listed
    assert project.run("programs/scale3[n=3]").outcomes == {"programs/scale3[n=3]": "pass"}


def test_programs_are_found_however_they_are_declared(project):
    project.write("mine/shared.py", "def body(gpu, data):\n    yield 1")
    expects = "(oracle=lambda data: [Expected('a', 1)])"
    project.program("mine/applied.py", f"from shared import body\nrun = program{expects}(body)")
    project.write("mine/renamed.py", f"from gpuvet import Expected, program as check\n@check{expects}\ndef run(): ...")
    assert project.gpuvet("list", "--cases", "mine").text.split() == ["mine/applied", "mine/renamed"]


@pytest.mark.slow
def test_an_edit_to_a_header_or_a_kernel_takes_effect(project):
    scale_program(project)
    assert project.run("programs").status == 0
    project.write("programs/factor.h", "#define F 5")
    assert set(project.run("programs").outcomes.values()) == {"wrong"}
    project.write("programs/scale2.cu", KERNEL.replace("*= F", "*= G"))
    done = project.run("programs")
    assert set(done.outcomes.values()) == {"broken"} and 'scale2.cu(2): error: identifier "G" is undefined' in done.text


def test_the_cache_is_keyed_on_source_architecture_and_compiler(project):
    source = project.write("k.cu", "__global__ void k() {}")
    first = Nvrtc().start(source, "sm_90").result()
    made = (first / "cubin").stat().st_mtime_ns
    assert Nvrtc().start(source, "sm_90").result() == first and (first / "cubin").stat().st_mtime_ns == made
    assert Nvrtc().start(source, "sm_80").result() != first
    other = Nvrtc()
    other.version = (99, 0)
    assert other.start(source, "sm_90").result() != first


@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
@pytest.mark.slow
def test_every_kernel_compiles_for_the_oldest_and_the_newest_gpus(arch):
    compiler = Nvrtc()
    sources = [path for path in catalog.BUILT_IN.glob("*/*.cu") if path.with_suffix(".py").exists()]
    builds = [compiler.start(source, arch) for source in sources]
    assert builds and all((build.result() / "cubin").read_bytes().startswith(b"\x7fELF") for build in builds)


@pytest.mark.parametrize(
    "arg",
    [
        "p2/seq5[n=255]",
        "seq5[n=255]",
        "p2/seq5[n=255]#2@guest-vm",
        f"{ROOT}/programs/p2/seq5.py::seq5[n=255]",
        f"{ROOT}/programs/p2/seq5.py::p2/seq5[n=255]",
    ],
)
def test_ways_to_name_a_case(arg):
    assert ids(arg) == ["p2/seq5[n=255]"]


def test_ways_to_name_a_program():
    assert (
        ids("p2/seq5")
        == ids(f"{ROOT}/programs/p2/seq5.py")
        == ids(f"{ROOT}/programs/p2/seq5.cu", "p2/seq5[n=1]", "seq5")
    )
    assert set(ids("p2/gemm.reduce")) < set(ids("p2/gemm")) < set(ids("p2")) < set(ids(level="smoke")) < set(ids())


def test_ids_are_unique_and_fit_a_baseline():
    found = ids(level="full")
    assert len(set(found)) == len(found) and not any(re.search(r"[\s,#@]", name) for name in found)


@pytest.mark.slow
def test_bare_pytest_with_k_x_lf_and_collect_only(project):
    project.write("conftest.py", 'pytest_plugins = ["gpuvet.plugin"]')
    toy(project, "ok1", "wrong", "ok2")

    def run(*args):
        argv = [sys.executable, "-m", "pytest", "--target", "software", *args]
        return subprocess.run(argv, cwd=project.path, capture_output=True, text=True, check=False).stdout

    assert run("mine", "--collect-only", "-q").splitlines()[:3] == [case("ok1"), case("wrong"), case("ok2")]
    assert not (project.path / "gpuvet-runs").exists()
    stopped = run("mine", "-x")
    assert "1 failed, 1 passed" in stopped
    assert "2 passed, 1 deselected" in run("mine", "-k", "not wrong")
    again = run("mine", "--lf")
    assert "1 failed, 2 deselected" in again
    assert re.search(r"seed: \d+", again)[0] == re.search(r"seed: \d+", stopped)[0]
    assert " 1 passed in" in run(case("ok2"))


def test_doctor_climbs_the_ladder_and_says_what_would_skip(project):
    done = project.gpuvet("doctor", "--target", "software")
    assert done.status == 0 and "ok   software: bringup/ladder.launch" in done.text
    assert "need graphs, and would skip" in done.text and "no GPU driver was validated" in done.text
