"""Wrong data from a cubin that the host optimised, on a libcuda that plays the part of that optimiser."""

import pytest

import software_libcuda
from conftest import need

KERNEL = """
__global__ void negate(int *x) { asm("neg.s32 %0, %1;" : "=r"(x[0]) : "r"(x[0])); }
"""
PROGRAM = """
def oracle(data, how):
    yield Expected("x", np.int32([13]))

@program(oracle=oracle, cases={"how": ["miscompiled", "anyway", "once", "unlaunched", "second", "third"]})
def run(gpu, data, how):
    with open(os.environ["RUNS"] + how, "a") as runs:
        first = runs.tell() == 0
        runs.write("x")
    x = gpu.upload(np.int32([-13]))
    if how != "unlaunched":
        gpu.kernels.negate.grid(1, 1)(x)
    always = dict.fromkeys(["anyway", "second", "third"], np.int32([1]))
    yield (always | {"once": np.int32([1 if first else 13])}).get(how, gpu.download(x))
"""


@pytest.mark.slow
def test_only_a_failure_that_follows_the_optimiser_is_laid_on_the_toolchain(project):
    need("cc", "apt-get install gcc")
    library = software_libcuda.build(project.path / "libcuda")
    extra = 'collectors = [{ name = "count", on = "host", command = "printf x >> collected" }]'
    software_libcuda.configure(
        project, library, extra=extra, SOFTWARE_PATCH="miscompiler", CUBINS="1", RUNS=f"{project.path}/runs-"
    )
    project.write("gpuvet.toml", (project.path / "gpuvet.toml").read_text().replace('"ptx"', '"cubin"'))
    project.write("mine/toy.cu", KERNEL)
    project.program("mine/toy.py", PROGRAM)

    done = project.run("mine", target="soft")
    assert done.status == 1 and "FAIL: 5 wrong, 1 suspect toolchain" in done.text
    assert [bool(result.toolchain) for result in done.results.values()] == [True, *[False] * 5]
    runs = {file.name.removeprefix("runs-"): len(file.read_text()) for file in project.path.glob("runs-*")}
    assert runs == {"miscompiled": 4, "anyway": 2, "once": 3, "unlaunched": 1, "second": 2, "third": 1}
    assert (project.path / "collected").read_text() == "xxxxxx"
    assert "suspect toolchain, the host's NVRTC" in project.gpuvet("report", done.folder).text
    assert project.run("mine/toy.py::toy[how=miscompiled]", "--bisect", target="soft").status == 125
