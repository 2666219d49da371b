"""Programs with their own main(), and prebuilt executables."""

import pytest

import stub_driver
from conftest import need
from gpuvet.toolchain.nvcc import MISSING, find
from toy import eventually, gone

# It calls no CUDA function, so that it runs beside a stub driver.
PROGRAM = r"""
#include "common.h"
#include <unistd.h>
__global__ void unused() {}
static cudaError_t step(const char *how) {
    if (!strcmp(how, "crash")) abort();
    if (!strcmp(how, "hang")) sleep(600);
    return strcmp(how, "error") ? cudaSuccess : cudaErrorInvalidValue;
}
int main(int argc, char **argv) {
    const char *how = p2_emit_mode(argc, argv) || !getenv("HOW") ? "ok" : getenv("HOW");
    printf("chatter\nRESULT first seed=%s bad=0\n", getenv("GPUVET_SEED"));
    P2_CHECK(step(how));
    if (strcmp(how, "short")) printf("RESULT second bad=%d\n", !strcmp(how, "wrong"));
    return p2_status(!strcmp(how, "wrong") || !strcmp(how, "status"));
}
"""
WAYS = {
    "ok": ("pass", ""),
    "wrong": ("wrong", "(RESULT line 2)"),
    "short": ("wrong", "RESULT line 2 is missing"),
    "status": ("error", "the program exited with status 1"),
    "error": ("error", "step(how) returned cudaErrorInvalidValue (1)"),
    "crash": ("crash", "killed by SIGABRT in step(how)"),
    "hang": ("hang", "step(how) did not return"),
}


@pytest.fixture
def nvcc():
    return need(find() or "nvcc", MISSING)


@pytest.mark.slow
def test_a_cu_with_a_main_is_judged_by_its_own_emit_mode(project, nvcc):
    library = stub_driver.build(project.path / "stub")
    table = "[targets.{0}]\nkind = 'local'\nkernel_log = false\nenv = {{ HOW = '{0}', LD_LIBRARY_PATH = '{1}' }}\n"
    project.write("gpuvet.toml", "".join(table.format(how, library.parent) for how in WAYS))
    source = project.write("it's $mine/two steps.cu", PROGRAM)
    done = project.run(source, "--timeout-scale=0.2", *(f"--target={how}" for how in WAYS if how != "ok"), target="ok")
    for result in done.run.results():
        outcome, summary = WAYS[result.key.target]
        assert result.outcome == outcome and summary in result.summary, result
    assert len(done.run.results()) == len(WAYS)
    assert project.run(source).results["it_s__mine/two_steps"].summary == "needs libcuda: the software device lacks it"


def test_a_common_h_beside_the_source_wins_and_a_build_error_shows_the_log(project, nvcc):
    project.write("mine/common.h", "#error this is my own header\n")
    done = project.gpuvet("emit", "want", project.write("mine/a.cu", PROGRAM))
    assert done.status == 4 and "this is my own header" in done.text


@pytest.mark.slow
def test_prebuilt_executables(project):
    scripts = {
        "data": ('test "$1" = "a b; c" && cat in.txt tables/t.txt', "args = ['a b; c']\nfiles = ['in.txt', 'tables']"),
        "lines": ("echo RESULT a bad=0; echo METRIC rate value=2.5 unit=GB/s", "expected = 'want.txt'"),
        "idle": ("true", "expected = 'want.txt'"),
        "counts_bad": ("echo RESULT a bad=2", ""),
        "mutters": ("echo checking... RESULT a bad=2 >&2", ""),
        "daemon": (f"setsid sleep 600 & echo $! > {project.path}/pid; sleep 0.2", ""),
        "waived": ("echo no such feature; exit 2", "skip_code = 2"),
        "fails": ("exit 2", ""),
        "sleeps": ("sleep 600", "timeout = 0.5"),
        "floods": ("yes RESULT a bad=0", ""),
        "lacks": ("true", "files = ['nowhere']"),
    }
    for name, (body, _) in scripts.items():
        project.write(f"bin/{name}", f"#!/bin/sh\n{body}\n").chmod(0o755)
    project.write("bin/foreign", "#!/no/such/interpreter\n").chmod(0o755)
    scripts["foreign"] = ("", "")
    project.write("in.txt", "one\n")
    project.write("tables/t.txt", "two\n")
    project.write("want.txt", "RESULT a bad=0\n")
    tables = (f"[executables.{name}]\npath = 'bin/{name}'\n{more}\n" for name, (_, more) in scripts.items())
    project.write("gpuvet.toml", "".join(tables))
    results = project.run("executables").results
    outcomes = ["pass", "pass", "wrong", "wrong", "wrong", "pass", "skip", "error", "hang", "wrong", "broken", "broken"]
    assert [result.outcome for result in results.values()] == outcomes
    assert results["executables/data"].logs["output"] == "one\ntwo"
    assert results["executables/lines"].metrics["rate"].value == 2.5
    assert "no such feature" in results["executables/waived"].summary
    eventually(lambda: gone(int((project.path / "pid").read_text())))
