"""`gpuvet diagnose` on the software device. A file is proven by another road than the one by which it was tried."""

import os
import subprocess
import sys

import pytest
from cuda import pathfinder

import software_libcuda
from conftest import ROOT, need
from stub_driver import tiny

TINY = ROOT / "tests/tiny_libcuda.c"

KERNELS = """
extern "C" __global__ void add(u32 *x, u32 key, u32 n) { if (thread_index() < n) x[thread_index()] += key; }
"""
PROGRAM = """
def added(data):
    yield Expected("x", data.bits("x", 64) + np.uint32(7))

@program(oracle=added)
def upload(gpu, data):
    unrelated, x = gpu.upload(data.bits("y", 8)), gpu.alloc(64)
    for at, size in ((0, 128), (128, 7), (135, 1), (136, 120)):
        gpu.cu.cuMemcpyHtoD(x.ptr + at, data.bits("x", 64).view(np.uint8)[at:], size)
    gpu.kernels.add.cover(64)(x, 7, 64)
    yield gpu.download(x)

@program(oracle=added)
def waited(gpu, data):
    x, stream = gpu.pinned(64), gpu.stream()
    x[:] = data.bits("x", 64)
    gpu.kernels.add.cover(64)(x, 3, 64)
    gpu.sync()
    gpu.kernels.add.cover(64, stream=stream)(x, 4, 64)
    gpu.cu.cuStreamSynchronize(stream)
    yield x.copy()

def right(data):
    yield Expected("right", True)

@program(oracle=right)
def opinion(gpu, data):
    x = gpu.upload(data.bits("x", 64))
    gpu.kernels.add.cover(64, block=32)(x, 7, 64)
    yield bool((gpu.download(x) == data.bits("x", 64) + np.uint32(7)).all())

def sound(data):
    yield Expected("sum", "right")

@program(oracle=sound)
def told(gpu, data):
    from gpuvet.oracles.results import verdict
    x = gpu.upload(data.bits("x", 64))
    gpu.kernels.add.cover(64, block=32)(x, 7, 64)
    yield verdict("some are wrong", "right", gpu.download(x), data.bits("x", 64) + np.uint32(7))

def lower(data):
    yield Expected("lower", "yes")

@program(oracle=lower)
def promised(gpu, data):
    from gpuvet.programs.support.relations import must
    before = gpu.cu.cuMemGetInfo()[0]
    gpu.cu.cuMemAlloc(4 << 20)
    yield "yes" if must(before - gpu.cu.cuMemGetInfo()[0] >= 2 << 20) else "no"

@program(oracle=right)
def compared(gpu, data):
    before = gpu.cu.cuMemGetInfo()[0]
    gpu.cu.cuMemAlloc(4 << 20)
    yield gpu.cu.cuMemGetInfo()[0] < before

@program(oracle=right)
def compared_with_data(gpu, data):
    x = gpu.upload(np.zeros(64, np.uint32))
    gpu.kernels.add.cover(64, block=32)(x, 32, 64)
    yield gpu.attribute("WARP_SIZE") == int(gpu.download(x)[-1])

def refusal(data):
    yield Expected("refused", "CUDA_ERROR_INVALID_VALUE")

@program(oracle=refusal)
def freed_twice(gpu, data):
    gpu.cu.cuMemFree(address := gpu.cu.cuMemAlloc(64))
    yield gpu.code.cuMemFree(address)
"""


def diagnose(project, case, fault):
    need("cc", "apt install gcc")
    project.write("gpuvet.toml", 'programs = ["mine"]')
    project.program("mine/p.py", PROGRAM), project.write("mine/p.cu", KERNELS)
    run = project.run(f"mine/p.{case}", f"--inject={fault}")
    done = project.gpuvet("diagnose", run.folder)
    assert (run.status, done.status) == (1, 0) and f"FAULT INJECTED: {fault}" in done.text
    return done.text, run.folder / "cause-1.c"


def statuses(file, fault):
    """Its exit status with the fault and without."""
    library = software_libcuda.build(file.parent / "lib")
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Dmain=reproduce"]
    include = pathfinder.find_nvidia_header_directory("cudart")
    subprocess.run(["cc", *flags, f"-I{include}", file, library, "-o", file.with_suffix(".so")], check=True)
    command = [sys.executable, software_libcuda.__file__, file.with_suffix(".so")]
    env = os.environ | software_libcuda.environment(library)
    return [subprocess.run(command, env=env | {"SOFTWARE_FAULT": one}, check=False).returncode for one in (fault, "")]


@pytest.mark.slow
def test_the_first_wrong_copy_is_named_and_stands_alone_in_the_file(project):
    text, file = diagnose(project, "upload", fault := "upload-drops-odd-tail")
    assert "the first call after which things are wrong: cuMemcpyHtoD(" in text and "ByteCount=7)" in text
    assert file.read_text().count("CU(cuMemcpyHtoD(") == 1 and "CU(cuLaunchKernel(" not in file.read_text()
    assert statuses(file, fault) == [1, 0]


@pytest.mark.slow
def test_lost_ordering_is_narrowed_to_one_wait(project):
    text, file = diagnose(project, "waited", fault := "non-blocking-stream-sync-returns-early")
    assert "ordering is at fault" in text and "key=4" in text and "relies there on cuStreamSynchronize" in text
    assert statuses(file, fault) == [1, 0]


@pytest.mark.slow
def test_a_call_that_must_be_refused_keeps_the_calls_that_make_it_bad(project):
    _, file = diagnose(project, "freed_twice", fault := "bad-free-accepted")
    assert statuses(file, fault) == [1, 0]


@pytest.mark.slow
def test_a_verdict_that_keeps_its_array_is_written_as_c(project):
    _, file = diagnose(project, "told", fault := "grid-loses-last-block")
    assert statuses(file, fault) == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["promised", "compared"])
def test_a_relation_between_answers_is_asked_again_in_c(project, case):
    _, file = diagnose(project, case, fault := "free-memory-is-constant")
    assert file.read_text().count("CU(cuMemGetInfo(") == 2 and statuses(file, fault) == [1, 0]


@pytest.mark.slow
def test_an_answer_is_not_held_to_data_that_may_be_wrong(project):
    text, file = diagnose(project, "compared_with_data", "grid-loses-last-block")
    assert "not written as C" in text and not file.exists()


@pytest.mark.slow
def test_no_file_is_guessed_from_a_programs_own_verdict(project):
    text, file = diagnose(project, "opinion", "grid-loses-last-block")
    assert "not written as C: the program works out `right` for itself" in text and not file.exists()
    beyond = project.gpuvet("diagnose", file.parent, "--cause=2")
    assert beyond.status == 4 and "there is no cause 2" in beyond.text


FILL = """
def nothing(data):
    yield Expected("done", True)

@program(oracle=nothing)
def fill(gpu, data):
    gpu.cu.cuMemsetD16(gpu.cu.cuMemAlloc(64), 1, 32)
    yield True
"""


@pytest.mark.slow
def test_a_fault_in_the_function_that_is_looked_up_is_reached_by_a_lookup(project):
    linked = project.write("linked.c", f'#include "{TINY}"\nint cuMemsetD16_v2(void) {{ return 0; }}\n')
    tiny(
        project,
        "layer",
        'LOOKUP_BUG=if (!strcmp(symbol, "cuMemsetD16")) return give(function, unsupported)',
        source=linked,
    )
    project.program("mine/p.py", FILL)
    run = project.run("mine", "--no-block", target="layer")
    done = project.gpuvet("diagnose", run.folder)
    assert "fails on layer" in done.text, done.text
    assert 'cuGetProcAddress("cuMemsetD16"' in (run.folder / "cause-1.c").read_text()
