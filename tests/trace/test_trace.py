"""`gpuvet trace`, on a C application and a C driver whose streams really queue."""

import dataclasses
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cuda import pathfinder

from conftest import Done, Project, need
from stub_driver import tiny

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trace")]
HERE = Path(__file__).parent
# It serves one copy itself, by linking and by dlsym, and finds the real one as layers do.
LAYER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
static void *(*real_dlsym(void))(void *, const char *) { return dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"); }
int cuMemcpyDtoD_v2(long to, long from, long n) {
    return ((int (*)())real_dlsym()(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoD_v2"))(to, from, n - 1);
}
void *dlsym(void *handle, const char *name) {
    return strcmp(name, "cuMemcpyDtoD_v2") ? real_dlsym()(handle, name) : cuMemcpyDtoD_v2;
}
"""


class Lab(Project):
    def trace(self, *words, against=None, options=(), env=None):
        self._runs += 1
        pairs = {"LD_LIBRARY_PATH": str(self.path), **(env or {})}
        self.write("gpuvet.toml", '[targets.t]\nkind = "local"\nkernel_log = false\n[targets.t.env]\n')
        with (self.path / "gpuvet.toml").open("a") as file:
            file.writelines(f'{name} = "{value}"\n' for name, value in pairs.items())
        out, held = self.path / f"trace {self._runs}", [f"--against={against.folder}"] if against else []
        return self.gpuvet("trace", "--target=t", f"--out={out}", *held, *options, "--", "./app", *words, folder=out)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    cc = [need("cc", "apt install gcc"), "-w", f"-I{pathfinder.find_nvidia_header_directory('cudart')}", "-pthread"]
    shared = [*cc, "-shared", "-fPIC", "-Wl,-Bsymbolic"]
    (folder / "layer.c").write_text(LAYER)
    for command in (
        [*shared, "-Wl,-soname,libcuda.so.1", HERE / "queueing_libcuda.c", "-o", "libcuda.so.1"],
        [*shared, "layer.c", "-o", "layer.so"],
        [*cc, HERE / "application.c", "libcuda.so.1", "-o", "app"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return Lab(folder)


@pytest.fixture(scope="module")
def reference(lab):
    done = lab.trace("poll")
    assert done.status == 0 and "the 3 runs agree on 100% of" in done.text and "and 100% of" in done.text
    return done


def events(done, process=1):
    return [json.loads(line) for line in (done.folder / f"run-1/process-{process}.jsonl").read_text().splitlines()]


def test_it_sees_each_route_and_writes_the_doors_format(reference):
    header, *lines = events(reference)
    calls = {line["function"]: line for line in lines if "call" in line}
    routes = [calls[name]["route"] for name in ("cuInit", "cuMemcpyDtoD", "cuLaunchKernel")]
    assert header["gpuvet_trace"] == 1 and routes == ["linked", "dlsym", "cuGetProcAddress"]
    assert calls["cuMemsetD8"]["in"] == {"dstDevice": "buffer1+9", "uc": 7, "N": 33}
    assert calls["cuGetExportTable"]["in"]["pExportTableId"] == "6bd5fb6c-5bf4-e74a-8987-d93912fd9df9"
    assert (reference.folder / "run-1/output.txt").read_text().strip() == "done"


@pytest.mark.parametrize("words", [["poll"], ["threads", "child", "poll", "gate", "400"]])
@pytest.mark.parametrize("options", [[], ["--no-waits"]])
def test_addresses_polling_and_interleaving_are_no_differences(lab, words, options):
    first = lab.trace(*words, options=options)
    for _ in range(3):
        done = lab.trace(*words, against=first)
        assert done.status == 0 and done.text.endswith("AGREE\n"), done.text


@pytest.mark.parametrize(
    ("mistake", "call", "words"),
    [
        ("lost", "cuLaunchKernel<stir>(grid=4, block=100,", "allocation 2 differs after it, and agreed before"),
        ("fill", "cuMemsetD8(dstDevice=buffer1+9, uc=7, N=33)", "allocation 1 differs after it"),
        ("status", "cuStreamCreate(", "it returns CUDA_ERROR_NOT_SUPPORTED, where the reference has CUDA_SUCCESS"),
        ("output", "cuCtxGetApiVersion(", "it gives version = 1, where the reference has 3020"),
        ("fault", "cuLaunchKernel<stir>", "waiting for it gives CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("crash", "cuLaunchKernel<stir>", "it never returned: it was killed by SIGSEGV"),
        ("hang", "cuLaunchKernel<stir>", "it never returned: a call did not return in 1.5 s"),
        ("smaller", "cuLaunchKernel<stir>(grid=2", "the likely reason:\n  cuDeviceGetAttribute(attrib=CU_DEVICE_ATT"),
    ],
)
def test_the_first_difference_is_the_faulty_call(lab, reference, mistake, call, words):
    done = lab.trace("poll", against=reference, env={"MISTAKE": mistake}, options=["--timeout-scale=0.05"])
    first = next(line for line in done.text.splitlines() if line.startswith("first difference at call"))
    assert done.status == 1 and f": {call}" in first and words in done.text, done.text


@pytest.mark.parametrize(
    ("fault", "function"),
    [
        ("download-short", "cuMemcpyDtoH("),
        ("upload-short", "cuMemcpyHtoD("),
        ("device-copy-short", "cuMemcpyDtoD("),
        ("grid-loses-last-block", "cuLaunchKernel<"),
        ("graph-launch-lost", "cuGraphLaunch("),
    ],
)
def test_a_fault_planted_beneath_the_tracer_is_named_even_in_a_call_that_the_tracer_uses(
    lab, reference, fault, function
):
    done = lab.trace("poll", against=reference, options=[f"--inject=runtime-{fault}"])
    assert done.status == 1 and function in done.text.partition("first difference")[2].partition("\n")[0], done.text
    assert "FAULT INJECTED" in done.text


def test_it_stands_in_front_of_a_preloaded_layer(lab, reference):
    done = lab.trace("poll", against=reference, env={"LD_PRELOAD": lab.path / "layer.so"})
    assert done.status == 1 and ": cuMemcpyDtoD(dstDevice=buffer2+0, srcDevice=buffer1+0, ByteCount=300)" in done.text


# Its own pointer to cuInit is bound to the tracer's export, and it makes another libcuda global.
REMOTE = """
#include <dlfcn.h>
int cuInit(int flags) { return ANSWER; }
int cuGetProcAddress_v2(const char *name, void **function) {
    return dlopen("./other.so", RTLD_NOW | RTLD_GLOBAL), *function = cuInit, 0;
}
"""
CLIENT = """
from ctypes import *
CDLL("libcuda.so.1").cuGetProcAddress_v2(b"cuInit", byref(found := c_void_p()), 13000, c_long(0), None)
print(CFUNCTYPE(c_int)(found.value)(0))
"""


@pytest.mark.parametrize("options", [[], ["--inject=runtime-upload-short"]])
def test_a_layers_own_function_is_not_taken_for_that_of_a_libcuda_which_it_loads(project, options):
    for answer, name in enumerate(["libcuda.so.1", "other.so"]):
        cc = ["cc", "-shared", "-fPIC", f"-DANSWER={answer}", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", name]
        subprocess.run(cc, input=REMOTE, text=True, cwd=project.path, check=True)
    project.env["LD_LIBRARY_PATH"] = str(project.path)
    project.gpuvet("trace", "--target=local", "--out=out", "--runs=1", *options, "--", sys.executable, "-c", CLIENT)
    assert (project.path / "out/run-1/output.txt").read_text().strip() == "0"


def test_waits_hide_an_early_return_and_no_waits_finds_it(lab):
    early = {"MISTAKE": "early"}
    assert lab.trace(against=lab.trace(), env=early).status == 0
    done = lab.trace(against=lab.trace(options=["--no-waits"]), env=early)
    assert done.status == 1 and "cuMemcpyDtoHAsync, as it stands once cuStreamSynchronize has returned" in done.text


def test_polling_for_work_that_never_ends_is_a_hang(lab):
    first = lab.trace("poll", options=["--no-waits"])
    done = lab.trace("poll", against=first, env={"MISTAKE": "never-done"}, options=["--timeout-scale=0.05"])
    assert done.status == 1 and ": cuStreamQuery(" in done.text and len(events(done)) < 300


def test_a_fault_in_one_thread_or_a_child_is_found_there(lab):
    first = lab.trace("threads", "child")
    assert {line.get("thread") for line in events(first)} == {None, 1, 2, 3, 4} and len(events(first, 2)) > 10
    done = lab.trace("threads", "child", against=first, options=["--inject=runtime-upload-short"])
    assert done.status == 1 and "in process 2: cuMemcpyHtoD(" in done.text


@pytest.mark.parametrize("left_out", ["threads", "child"])
@pytest.mark.parametrize("options", [[], ["--no-waits"]])
def test_a_thread_or_a_child_that_never_ran_is_no_agreement_however_little_it_does(lab, left_out, options):
    done = lab.trace("4000", against=lab.trace("4000", left_out, options=options))
    assert done.status == 5 and "no thread here matches one of the reference's, which calls cuMemcpyHtoD(" in done.text


def test_what_a_missing_thread_would_have_written_is_not_laid_to_the_driver_but_an_earlier_fault_is(lab):
    first = lab.trace("helper", "poll")
    done = lab.trace("poll", against=first)
    assert done.status == 5 and "the reference calls cuMemsetD8 on another thread before it" in done.text, done.text
    assert lab.trace("poll", against=first, env={"MISTAKE": "lost"}).status == 1


def test_an_application_that_differs_from_itself_is_inconclusive_and_can_still_show_a_fault(lab):
    first = lab.trace("racy")
    assert "they first vary at call" in first.text and "cuLaunchKernel<racy>" in first.text
    done = lab.trace("racy", against=first)
    assert done.status == 5 and "under 90% could be compared" in done.text
    assert lab.trace("racy", against=first, env={"MISTAKE": "lost"}).status == 1
    done = lab.trace("unseeded", against=lab.trace("unseeded"), env={"SEED": "5"})
    assert done.status == 5 and "the application uploads other data" in done.text


def test_faults_that_change_no_download_do_not_pass(lab):
    first = lab.trace("more")
    assert lab.trace("more", against=first, env={"MISTAKE": "literal"}).status == 0  # only the tracer could meet that
    for mistake, status, words in (
        ("kind", 1, "it gives MEMORY_TYPE = 1, where the reference has 2"),
        ("variable", 1, "its destination differs after it"),
        ("shift", 1, "uc=9, N=512)\n  allocation 5 differs after it"),
        ("exit", 5, "the reference goes on to call cuLaunchKernel<stir>"),
    ):
        done = lab.trace("more", against=first, env={"MISTAKE": mistake})
        assert done.status == status and words in done.text, done.text


def test_where_an_allocator_puts_a_tensor_is_no_difference(lab):
    done = lab.trace("pool", against=lab.trace("pool"), env={"OTHER": "1"})
    assert done.status == 0 and "and 100% of" in done.text


def test_a_stored_reference_of_format_1_still_judges(lab, tmp_path):
    stored = Done(0, "", shutil.copytree(HERE.parent / "data/trace1", tmp_path / "stored"))
    assert [lab.trace(against=stored, env={"MISTAKE": mistake}).status for mistake in ("", "lost")] == [0, 1]


def test_a_target_that_is_lost_in_a_call_leaves_that_call_in_the_trace(lab, reference):
    done = lab.trace("poll", against=reference, env={"MISTAKE": "kill-link"}, options=["--lockstep"])
    assert done.status == 1 and "it never returned: the target was lost" in done.text
    assert [line.get("function") for line in events(done)].count("cuLaunchKernel") == 3


def test_an_interrupted_trace_can_be_read_up_to_the_call_in_flight(lab, reference):
    lab.trace(env={"MISTAKE": "hang"}, options=["--timeout=0.01"])
    process = lab.start("trace", "--target=t", "--out=cut", "--", "./app")
    file, deadline = lab.path / "cut/run-1/process-1.jsonl", time.monotonic() + 100
    while not (file.exists() and file.read_text().count('"function":"cuLaunchKernel"') == 3):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130 and json.loads(file.read_text().splitlines()[-1])["function"] == "cuLaunchKernel"
    done = lab.gpuvet("trace", "--target=t", "--out=never", "--against=cut", "--", "./app")
    assert done.status == 4 and "cut holds one run" in done.text


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--target=software", "--", "./app"], 4, "has no libcuda"),
        (["--target=t", "--against=nowhere", "--", "./app"], 4, "holds no trace"),
        (["--target=t", "--inject=grid-z-ignored", "--", "./app"], 4, "none of the runtime-* faults"),
        (["--target=t", "--", "./absent"], 5, "cannot start ./absent on the target: No such file"),
        (["--target=t", "--", "./app", "\udcff"], 4, "is not UTF-8"),
        (["--target=t", "--", "true"], 5, "made no call to the driver"),
    ],
)
def test_bad_input_is_named(lab, reference, tmp_path, arguments, status, message):
    done = lab.gpuvet("trace", f"--out={tmp_path}", *arguments)
    assert done.status == status and message in done.text


def test_a_damaged_or_newer_reference_is_refused_and_one_saved_with_crlf_is_not(lab, reference, tmp_path):
    copy = dataclasses.replace(reference, folder=shutil.copytree(reference.folder, tmp_path / "copy"))
    file = copy.folder / "run-2/process-1.jsonl"
    text = file.read_bytes()
    file.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert lab.trace("poll", against=copy).status == 0
    for changed, words in ((b'{"call":9,', b"line"), (b'"gpuvet_trace": 1', b"needs a newer gpuvet")):
        file.write_bytes(text.replace(changed, b'"gpuvet_trace": 2'))
        done = lab.trace("poll", against=copy)
        assert done.status == 4 and words.decode() in done.text


def test_support_says_what_an_application_needs_and_a_driver_lacks(project, reference):
    tiny(project, "tiny")
    done = project.gpuvet("support", project.run("bringup", target="tiny").folder, f"--for={reference.folder}")
    missing = done.text.partition("  missing ")[2].partition("untested")[0]
    assert (
        done.status == 0 and "cuGraphLaunch" in missing and "cuMemAlloc" not in missing and "cuArray" not in done.text
    )
    assert "no table  6bd5fb6c-5bf4-e74a-8987-d93912fd9df9" in done.text


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("hang", "it never returns from call"),
        ("crash", ": cuLaunchKernel<stir>(grid=4"),
        ("status", "CUDA_ERROR_NOT_SUPPORTED comes from call 8 of 8: cuStreamCreate("),
    ],
)
def test_diagnose_names_the_call_at_which_an_executable_fails(lab, project, mistake, words):
    tiny(project, "tiny", "SOUND")
    env = f'{{ LD_LIBRARY_PATH = "{lab.path}", MISTAKE = "{mistake}" }}'
    with (project.path / "gpuvet.toml").open("a") as file:
        file.write(f'[executables.app]\ncommand = ["{lab.path}/app"]\ntimeout = 3\nenv = {env}\n')
    done = project.run("executables/app", target="tiny")
    assert done.status == 1 and words in project.gpuvet("diagnose", done.folder).text


def test_a_call_that_came_too_late_for_the_references_driver_may_succeed(lab):
    late, early = lab.trace("free", env={"MISTAKE": "gone"}), lab.trace("free")
    assert lab.trace("free", against=late).status == 0
    assert lab.trace("free", against=early, env={"MISTAKE": "gone"}).status == 1
