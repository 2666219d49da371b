"""Stub drivers: which libcuda loads, and what a driver that fails at once costs."""

import pytest

import stub_driver
from gpuvet.result import Facts
from gpuvet.toolchain import fit
from toy import junit_cases

INIT = "bringup/ladder.init"


@pytest.mark.slow
def test_the_targets_env_decides_which_libcuda_loads(project):
    libraries = {name: stub_driver.configure(project, name) for name in ("first", "second")}
    project.env["LD_LIBRARY_PATH"] = str(stub_driver.build(project.path / "hosts", INIT="abort()").parent)
    done = project.run("--target=second", INIT, target="first")
    assert done.status == 0
    for name, library in libraries.items():
        assert done.run.facts[name].libcuda == str(library)
        assert f"target {name}: {name} 0, sm_90" in done.text and f"libcuda: {library}" in done.text


@pytest.mark.slow
def test_a_preloaded_library_starts_in_each_process(project):
    library = stub_driver.build(project.path / "lib", "Preloaded", INIT="if (loaded_in != getpid()) abort()")
    project.write("gpuvet.toml", f'[targets.pre]\nkind = "local"\nenv = {{ LD_PRELOAD = "{library}" }}')
    done = project.run(INIT, target="pre")
    assert done.status == 0 and done.run.facts["pre"].gpu == "Preloaded 0"
    library.unlink()
    project.env["LD_LIBRARY_PATH"] = str(stub_driver.build(project.path / "stock").parent)
    assert "which LD_PRELOAD names, did not load" in project.run(INIT, target="pre").results["probe"].summary


@pytest.mark.slow
@pytest.mark.parametrize("args", [[], ["-n", "auto"]])
def test_a_failure_while_counting_devices_is_the_probes(project, args):
    stub_driver.configure(project, extra='device = "all"', INIT='if (!unlink("once")) abort()')
    project.write("once", "")
    assert project.run(INIT, *args, target="stub").outcomes == {"probe": "crash", INIT: "blocked"}


@pytest.mark.slow
def test_resuming_undoes_no_failed_probe_and_takes_no_other_driver(project):
    stub_driver.configure(project, INIT='if (!unlink("once")) abort()')
    project.write("once", "")
    folder = project.run(INIT, target="stub").folder
    resumed = project.gpuvet("run", f"--resume={folder}", folder=folder)
    assert resumed.status == 1 and resumed.outcomes == {"probe": "crash", INIT: "pass"}

    folder = project.run(INIT, "bringup/ladder.allocate", "bringup/ladder.copy", target="stub").folder
    project.write("gpuvet.toml", '[targets.stub]\nkind = "local"\ndevice = "software"')
    resumed = project.gpuvet("run", f"--resume={folder}", folder=folder)
    assert "this run began on stub 0" in resumed.results["probe"].summary and not resumed.run.facts["stub"].software


@pytest.mark.slow
@pytest.mark.parametrize(
    ("macros", "outcome", "summary"),
    [
        ({"INIT": "abort()"}, "crash", "killed by SIGABRT in cuInit(Flags=0)"),
        ({"INIT": "for (;;) sleep(9)"}, "hang", "cuInit(Flags=0) did not return"),
        ({"INIT": "exit(0)"}, "crash", "exited with status 0 in cuInit(Flags=0)"),
        ({"INIT": "return 100"}, "error", "sees no device: cuInit(Flags=0) returned CUDA_ERROR_NO_DEVICE"),
        ({"INIT": "return 4321"}, "error", "cuInit(Flags=0) returned 4321, which is not one of CUDA's statuses"),
        ({"UNLOAD": "abort()"}, "crash", "killed by SIGABRT in exit(0)"),
        ({"cuGetProcAddress_v2": "hidden"}, "error", "cuGetProcAddress_v2 is missing from libcuda.so.1"),
        ({"MAJOR": "0"}, "wrong", "compute capability as 0.0"),
        ({"MAJOR": "6"}, "broken", "cuda-toolkit[nvrtc,cudart,cccl,nvcc]==12.9.*"),
        ({"VERSION": "12040"}, "broken", "pip install 'cuda-bindings==12.*'"),
    ],
)
def test_a_driver_that_fails_the_probe_costs_a_reported_case(project, macros, outcome, summary):
    stub_driver.configure(project, **macros)
    scale = ["--timeout-scale=0.1"] if outcome == "hang" else []
    done = project.run("p2/seq5[n=1]", *scale, "--junitxml=report.xml", target="stub")
    assert done.status == 1
    assert done.outcomes == {"probe": outcome, "p2/seq5[n=1]": "blocked"}
    assert summary in done.results["probe"].summary
    assert summary in junit_cases(project.path / "report.xml")["probe"].find("failure").text


def test_the_ladder_opens_the_driver_again_after_the_probe_has_closed_it(project):
    stub_driver.configure(project, INIT='if (unlink("once")) return 999')
    project.write("once", "")
    assert project.run(INIT, target="stub").outcomes == {INIT: "error"}


def test_the_death_of_the_idle_process_fails_a_case(project):
    stub_driver.configure(project, INIT='FILE *file = fopen("pid", "a"); fprintf(file, "%d ", getpid()); fclose(file)')
    source = """
    @program(oracle=lambda data, n: [Expected('x', 1)], cases={'n': [1, 2]}, context=False)
    def run(gpu, data, n):
        if n == 1:
            os.kill(idle := int(open('pid').read().split()[0]), 6)
            while os.path.exists(f'/proc/{idle}'):
                time.sleep(0.01)
            time.sleep(0.5)
        yield 1
    """
    project.program("mine/a.py", source)
    done = project.run("mine", "--keep-open", target="stub")
    assert done.outcomes == {"mine/a[n=1]": "crash", "mine/a[n=2]": "pass"}
    assert "the idle process of --keep-open was killed by SIGABRT" in done.text and "KEPT OPEN" in done.text


@pytest.mark.slow
def test_only_keep_open_needs_a_driver_that_serves_two_processes_and_it_lets_go_after_a_crash(project):
    one_at_a_time = 'if (lockf(fileno(fopen("lock", "w")), F_TLOCK, 0)) return 46'
    stub_driver.configure(project, INIT=one_at_a_time)
    for name, body in (("a", "gpu.device"), ("b", "os.abort()"), ("c", "gpu.device")):
        decorator = "@program(oracle=lambda data: [Expected('x', 1)], context=False)"
        project.program(f"mine/{name}.py", f"{decorator}\ndef run(gpu, data):\n    {body}\n    yield 1")
    assert list(project.run("mine", target="stub").outcomes.values()) == ["pass", "crash", "pass"]
    kept = project.run("mine", "--keep-open", target="stub")
    assert list(kept.outcomes.values()) == ["error", "crash", "pass"]
    assert (
        "cuInit(Flags=0) returned" in kept.results["mine/a"].summary
        and "--keep-open" in kept.results["mine/a"].reproduce
    )


@pytest.mark.slow
def test_a_library_that_does_not_load_is_not_a_skip_or_the_software_device(project):
    stub_driver.configure(project).write_text("not a library")
    done = project.run("--level=smoke", target="stub")
    assert done.status == 1 and set(done.outcomes.values()) == {"broken", "blocked"}
    assert "no CUDA driver" in done.text and "SOFTWARE DEVICE" not in done.text
    doctor = project.gpuvet("doctor", "--target", "stub")
    assert doctor.status == 1 and "FAIL stub: broken: no CUDA driver" in doctor.text


@pytest.mark.slow
def test_a_failed_rung_blocks_only_what_needs_it(project):
    stub_driver.configure(project)
    cases = [f"bringup/ladder.{rung}" for rung in ("init", "allocate", "copy", "load")] + ["p2/seq5[n=1]"]
    done = project.run(*cases, target="stub")
    assert list(done.outcomes.values()) == ["pass", "error", "blocked", "error", "blocked"]
    assert "ladder.allocate ended as error: cuMemAlloc is missing" in done.results["p2/seq5[n=1]"].summary
    assert "blocked" not in project.run(*cases, "--no-block", target="stub").outcomes.values()


def test_a_failure_in_teardown_fails_the_case_before_it(project):
    stub_driver.configure(project, RELEASE="return 999")
    project.program("mine/a.py", "@program(oracle=lambda data: [Expected('a', 1)])\ndef run(gpu, data):\n    yield 1")
    result = project.run("mine", target="stub").results["mine/a"]
    assert result.outcome == "error" and "after the last result, cuDevicePrimaryCtxRelease" in result.summary


@pytest.mark.slow
def test_a_feature_that_is_not_advertised_skips_unless_required(project):
    stub_driver.configure(project)
    skipped = project.run("p2/managed.copies", target="stub")
    assert skipped.status == 5 and "does not advertise CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY" in skipped.text
    assert set(project.run("p2/managed", "--require=managed", target="stub").outcomes.values()) == {"error"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "gpus"),
    [
        ('"all"', {"stub:0": "stub 0", "stub:1": "stub 1"}),
        ('"GPU-22222222-2222-2222-2222-222222222222"', {"stub": "stub 1"}),
    ],
)
def test_choosing_devices(project, device, gpus):
    stub_driver.configure(project, extra=f"device = {device}")
    done = project.run(INIT, "-n", "auto", target="stub")
    assert done.status == 0 and {name: facts.gpu for name, facts in done.run.facts.items()} == gpus


def test_a_device_that_is_not_there(project):
    stub_driver.configure(project, extra="device = 2")
    assert "asks for device 2, and the driver has 2" in project.run(INIT, target="stub").results["probe"].summary


@pytest.mark.parametrize(
    ("driver", "bindings", "code", "nvrtc", "remedy"),
    [
        (13000, "13.3.1", "cubin", (13, 1), None),
        (12000, "12.9.0", "cubin", (12, 9), None),
        (13000, "12.9.0", "ptx", (12, 9), None),
        (13000, "13.3.1", "ptx", (13, 1), "==13.0.*"),
        (12040, "13.3.1", "cubin", (12, 9), "On the target: pip install 'cuda-bindings==12.*'"),
        (11080, "12.9.0", "cubin", (12, 9), "driver 525"),
    ],
)
def test_which_toolchains_fit(driver, bindings, code, nvrtc, remedy):
    attributes = {"COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0}
    problem = fit.misfit(Facts(driver=driver, bindings=bindings, code=code, attributes=attributes), nvrtc, [90])
    assert remedy in problem if remedy else problem is None
