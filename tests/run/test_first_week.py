"""A driver with memory and copies and no modules, as a real C library."""

import pytest

from gpuvet.reports import causes, support
from gpuvet.reports.summary import Summary
from stub_driver import tiny

pytestmark = pytest.mark.slow
UPLOAD, DOWNLOAD = (
    f"copies/linear.copies[call={call}-source={source}-target={target}]"
    for call, source, target in (("cuMemcpyHtoD", "pageable", "device"), ("cuMemcpyDtoH", "device", "pageable"))
)
SERVED = "modules/entry_points.served"
PER_THREAD = DOWNLOAD.replace("]", "-forms=per_thread]")


def test_a_run_finds_the_bug_that_needs_no_kernel_and_support_says_what_comes_next(project):
    tiny(project, "tiny")
    done = project.run(
        "bringup", "p2/seq5", UPLOAD, DOWNLOAD, "copies/linear.many_fills[bits=32-count=1100]", target="tiny"
    )
    assert list(done.outcomes.values()) == [*["pass"] * 4, "error", *["blocked"] * 6, "wrong", "pass", "error"]
    sequences = [result for case, result in done.results.items() if case.startswith("p2/")]
    assert all(result.summary.startswith("bringup/ladder.load ended as error") for result in sequences)
    assert sum(result.processes for result in sequences) == 0  # they inherit the ladder's
    assert done.results[UPLOAD].summary.startswith("the data is wrong after cuMemcpyHtoD number")

    own = support.of(Summary([done.run]))["tiny"]
    states = {each.name: each.state for each in own.functions}
    assert [name for name, state in states.items() if state == "fails"] == ["cuMemcpyHtoD"]
    assert [states[name] for name in ("cuMemcpyDtoH", "cuLaunchKernel", "cuMemcpyDtoD")] == [
        "works",
        "missing",
        "untested",
    ]
    assert [each[:2] for each in own.next] == [("cuModuleLoadData", 7), ("cuMemsetD32", 1)]
    said = project.gpuvet("support", done.folder)
    assert said.status == 0 and "7  cuModuleLoadData, and then cuModuleGetFunction, cuLaunchKernel" in said.text
    assert "0 of its 6 export tables" in said.text


def test_lost_data_is_not_buried_among_the_calls_that_it_fails_to_refuse(project):
    tiny(project, "tiny")
    done = project.run("bringup", "copies/linear", "errors", "lifecycle", "memory", "--seed=1", target="tiny")
    [cause] = [cause for cause in causes.find(list(done.run.results())) if UPLOAD in cause.cases]
    assert cause.title.startswith("Wrong data after cuMemcpyHtoD") and cause.suspects[0] == "cuMemcpyHtoD"


def test_the_fuzzer_uses_only_the_calls_that_exist(project):
    tiny(project, "tiny")
    tiny(project, "sound", "SOUND")
    fuzz = ("fuzz", "--seed=1", "--shrink-seconds=10")
    sound = project.gpuvet(*fuzz, "--target=sound", "--seconds=3", "--out=a", folder=project.path / "a")
    assert sound.status == 0 and "left out, for want of a function: cuEventCreate" in sound.text
    done = project.gpuvet(*fuzz, "--target=tiny", "--seconds=100", "--out=b", folder=project.path / "b")
    assert "wrong" in done.outcomes.values() and "which failed by itself" in done.text
    assert "cuMemcpyHtoD(" in (done.folder / "failure-1.c").read_text()


def test_a_driver_without_the_lookup_is_told_so(project):
    tiny(project, "tiny", "NO_LOOKUP")
    done = project.run("bringup", target="tiny")
    assert done.results["probe"].summary.startswith(
        "cuGetProcAddress_v2 is missing from libcuda.so.1: the CUDA runtime"
    )
    own = support.of(Summary([done.run]))["tiny"]
    states = {each.name: each.state for each in own.functions}
    assert own.next == [("cuGetProcAddress", 6, [])]
    assert (states["cuGetProcAddress"], states["cuDriverGetVersion"]) == ("missing", "untested")


def test_a_bug_in_the_lookup_stops_only_the_cases_that_are_about_lookups(project):
    bugs = 'if (flags == 2) return 1; if (flags == 1 && !strcmp(symbol, "cuArrayCreate")) abort()'
    tiny(project, "tiny", f"LOOKUP_BUG={bugs}")
    done = project.run(PER_THREAD, SERVED, "contract/lookups.search[flags=2]", target="tiny")
    assert done.outcomes == {PER_THREAD: "pass", SERVED: "crash", "contract/lookups.search[flags=2]": "wrong"}
    assert "SIGABRT in cuGetProcAddress_v2(symbol='cuArrayCreate'" in done.run.facts["tiny"].unsurveyed


# It serves cuMemAlloc itself, and passes every other lookup on.
SHIM = """
#include <dlfcn.h>
#include <string.h>
#define TEXT(path) #path
#define QUOTED(path) TEXT(path)
#define REAL(name) ((int (*)())dlsym(dlopen(QUOTED(BENEATH), RTLD_NOW), name))
int cuInit(int flags) { return REAL("cuInit")(flags); }
int cuDeviceGetCount(int *n) { return REAL("cuDeviceGetCount")(n); }
int cuMemAlloc_v2(void **at, size_t n) { return REAL("cuMemAlloc_v2")(at, n); }
int cuGetProcAddress_v2(const char *symbol, void **function, int version, long flags) {
    if (!strcmp(symbol, "cuMemAlloc")) return *function = cuMemAlloc_v2, 0;
    return REAL("cuGetProcAddress_v2")(symbol, function, version, flags);
}
"""


def test_a_leak_past_the_layer_is_a_finding_and_a_shim_or_a_loader_is_not(project):
    real, in_wsl = tiny(project, "real", "SOUND"), tiny(project, "wsl/drivers/nv", "SOUND")
    layer = ["SOUND", "BARE", f"BENEATH={real}"]
    tiny(project, "leaks", *layer)
    tiny(project, "leaks_to_a_started_driver", *layer, "STARTS")
    tiny(project, "leaks_when_preloaded", *layer, preload=project.path / "leaks_when_preloaded/libcuda.so.1")
    tiny(project, "preloaded_shim", *layer, "STARTS", preload=project.path / "preloaded_shim/libcuda.so.1")
    shim = tiny(project, "shim", f"BENEATH={real}", source=project.write("shim.c", SHIM))
    tiny(project, "wsl_loader", "SOUND", "BARE", f"BENEATH={in_wsl}", "STARTS")
    others = ["leaks", "leaks_to_a_started_driver", "leaks_when_preloaded", "preloaded_shim", "shim", "wsl_loader"]
    done = project.run(SERVED, *(f"--target={name}" for name in others), target="real")
    results = {result.key.target: result for result in done.run.results()}
    assert {name: result.outcome for name, result in results.items()} == {
        name: "wrong" if name.startswith("leaks") else "pass" for name in ("real", *others)
    }
    assert f"calls leak past the layer to {real}: cuMemAllocHost" in results["leaks"].summary
    states = support.states(Summary([done.run]))
    assert (states["leaks"]["cuStreamCreate"], states["wsl_loader"]["cuStreamCreate"]) == ("fails", "untested")
    served = done.run.facts["shim"].served
    assert {
        name for each in served if each.library == str(shim) and len(each.routes) > 1 for name in each.functions
    } == {"cuMemAlloc"}
    assert f"also served by: {real}" in project.run(SERVED, target="shim").text  # many targets are told in groups
