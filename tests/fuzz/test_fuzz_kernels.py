"""The compiler's checks and `gpuvet fuzz --kernels`, as a user runs them, on the software device."""

import os
import subprocess
import sys

import numpy as np
import pytest
from cuda import pathfinder

import software_libcuda
from conftest import need
from gpuvet.fuzz import kernel_export
from gpuvet.fuzz.kernel_triage import known
from gpuvet.oracles.compiler import kernel, saved
from gpuvet.oracles.compiler.routine import Do, Routine
from gpuvet.oracles.compiler.table import FORMS
from gpuvet.oracles.results import digest

BACKWARDS = "constant-subtracted-backwards"


def fuzz(project, *args, out="out", target="software"):
    return project.gpuvet("fuzz", f"--target={target}", "--seed=1", f"--out={out}", *args, folder=project.path / out)


def routine(*steps, **values):
    body = tuple(Do(FORMS[form], (out,), tuple(ins)) for form, out, *ins in steps)
    return Routine(body, body[-1].outs, {name: np.full(64, x & 0xFFFFFFFF, np.uint64) for name, x in values.items()})


NEG_MAX = routine(("neg.s32", "r2", "r0"), ("max.s32", "r3", "r0", "r2"), ("max.s32", "r4", "r3", "r1"), r0=-13, r1=6)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    need("cc", "apt-get install gcc")
    return software_libcuda.build(tmp_path_factory.mktemp("libcuda"))


@pytest.mark.slow
def test_the_models_and_the_software_device_agree_on_all_that_it_has(project):
    done = project.run("compiler")
    assert done.status == 0 and done.outcomes["compiler/ptx.forms[family=carry]"] == "pass"
    fuzzed = fuzz(project, "--kernels", "--seconds=3", "--jobs=2")
    assert fuzzed.status == 0 and fuzzed.results["fuzz/kernels"].metrics["instructions"].value >= 200
    assert "random kernels" in project.gpuvet("report", "out").text


@pytest.mark.slow
def test_a_form_that_cannot_be_parsed_hides_no_other_and_a_wrong_one_shows_its_values(project, library):
    software_libcuda.configure(project, library, SOFTWARE_PATCH="miscompiler", REFUSES="madc.hi.cc.s64")
    case = "compiler/ptx.forms[family=carry]"
    refused = project.run(case, target="soft").results[case]
    assert (refused.outcome, refused.failed_status) == ("error", "CUDA_ERROR_INVALID_PTX")
    assert refused.summary.startswith("4 of 128 forms failed: add.cc.s64+madc.hi.cc: cuModuleLoadData gave")
    both = project.run(case, "--inject=multiply-add-keeps-carry", target="soft")
    assert "add.cc.u32+madc.hi.cc of 0x" in both.text and ", not 0x" in both.text


@pytest.mark.slow
def test_a_failure_is_shrunk_replayed_and_kept_as_a_regression_case(project):
    done = fuzz(project, "--kernels", f"--inject={BACKWARDS}", "--failures=1", "--jobs=1", "--seconds=300")
    result, file = done.results["fuzz/failure[n=1]"], project.path / "out/failure-1.ptx"
    assert done.status == 1 and result.metrics["shrunk_to"].value == 1 and "sub.s32" in done.text
    assert saved.parse(file.read_text()).threads == 1 and "--replay=out/failure-1.ptx" in result.reproduce
    assert "which failed by itself" in done.text and "sub.s32" in file.with_suffix(".c").read_text()

    assert fuzz(project, f"--replay={file}", out="sound").status == 0
    assert fuzz(project, f"--replay={file}", f"--inject={BACKWARDS}", out="bad").outcomes == {"out/failure-1": "wrong"}
    project.write("mine/kept.ptx", file.read_text())
    project.write("mine/other.ptx", ".version 8.0")
    kept = project.run("mine", "--level=smoke")
    assert kept.outcomes == {"mine/kept": "pass"} and "other.ptx: its first line is not" in kept.text
    assert project.run("mine", f"--inject={BACKWARDS}").outcomes == {"mine/kept": "wrong"}


@pytest.mark.slow
def test_it_goes_on_and_groups_failures_with_their_like(project):
    done = fuzz(project, "--kernels", "--inject=negated-guard-ignored", "--jobs=1", "--seconds=15")
    seen = [result.metrics["seen"].value for result in done.run.results() if result.failed]
    assert len(seen) == len(list(done.folder.glob("failure-*.ptx"))) and max(seen) > 1
    assert "wrong with mov\n" in done.text


@pytest.mark.parametrize(("found", "defects"), [(0x4000, {"guarded_set"}), (0x7C00, {"guarded_set"}), (0x3C00, set())])
def test_a_guarded_set_may_widen_the_old_value_either_way(found, defects):
    values = {name: np.full(64, bits, np.uint64) for name, bits in {"p0": 0, "r0": 1, "h0": 0xFFFE}.items()}
    routine = Routine((Do(FORMS["set.le.f16.s32"], ("h0",), ("r0", "r0"), "p0"),), ("h0",), values)
    assert known(routine, digest(np.full(64, found, np.uint64))) == defects


def test_a_known_defect_is_recognised_by_its_very_values():
    assert known(NEG_MAX, digest(np.full(64, 6, np.uint64))) == {"neg_max"}
    assert not known(NEG_MAX, digest(np.full(64, 7, np.uint64)))
    assert not known(NEG_MAX, digest(np.array([6] * 63 + [7], np.uint64)))


@pytest.mark.slow
@pytest.mark.parametrize(("negation", "status"), [("neg.s32", 0), ("mov.s32", 1)])
def test_the_c_file_gives_the_verdict_by_itself(tmp_path, library, negation, status):
    (tmp_path / "case.c").write_text(kernel_export.source(kernel.build([NEG_MAX], 64), ["ends in \\", "??/"]).text)
    include = pathfinder.find_nvidia_header_directory("cudart")
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Dmain=reproduce", f"-I{include}"]
    subprocess.run(["cc", *flags, "case.c", library, "-o", "case.so"], cwd=tmp_path, check=True)
    env = os.environ | software_libcuda.environment(library) | {"SOFTWARE_PATCH": "miscompiler", "NEG": negation}
    done = subprocess.run(
        [sys.executable, software_libcuda.__file__, tmp_path / "case.so"], env=env, capture_output=True
    )
    assert done.returncode == status and done.stdout.endswith(b"is 0x06, not 0x0d\n" if status else b"ok\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--jobs=2"], "go with --kernels"),
        (["--kernels", "--length=vast"], "must be one of: short, medium, long"),
        (["--replay=none.ptx"], "cannot read none.ptx"),
    ],
)
def test_bad_options_are_refused_before_a_run_begins(project, arguments, message):
    done = fuzz(project, *arguments)
    assert done.status == 4 and message in done.text and not done.folder.exists()
