"""Every route to a libcuda, what is recorded of a call, and what a result says of the one that failed."""

import ctypes
import json
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

import software_libcuda
import stub_driver
from conftest import Project, need
from gpuvet import Skip
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.entry import Driver
from gpuvet.guest_runner.api.routes import UNWRITTEN, Pointer
from gpuvet.guest_runner.supervisor import ring
from toy import case, toy

KERNELS = """
struct Pair { int a, b, c; };
__global__ void add(unsigned *x, float /* unused */ scale, Pair pair, unsigned n) {
    if (thread_index() < n) x[thread_index()] += pair.c;
}
"""
ROUTES = """
from cuda.bindings import driver
from gpuvet import poisoned
from gpuvet.programs.support.boxes import Side, copy_2d

ROUTES = {"by": ["dlsym", "cuGetProcAddress", "cuGetProcAddress_v2"], "per_thread": [False, True]}

def added(data, by="", per_thread=False):
    yield Expected("x", data.bits("x", 101) + 3)

@program(oracle=added, cases=ROUTES)
@program(oracle=added, cases={"by": ["bindings"], "per_thread": [False]})
def run(gpu, data, by, per_thread):
    cu, back, values = gpu.via(by, per_thread=per_thread).cu, poisoned(101, np.uint32), data.bits("x", 101)
    x, stream = cu.cuMemAlloc(404), cu.cuStreamCreate(0)
    cu.cuMemcpyHtoD(x, values, 7)
    cu.cuMemcpy2D(copy_2d(Side("device", x + 7, 397), Side("host", values.ctypes.data + 7, 397), 397))
    arguments = gpu.kernels.add.arguments(x, 0.5, np.array([1, 2, 3], np.int32).tobytes(), 101)
    cu.cuLaunchKernel(gpu.kernels.add.handle, 2, 1, 1, 64, 1, 1, 0, stream, arguments.address, 0)
    cu.cuStreamSynchronize(stream)
    cu.cuMemcpyDtoH(back, x, 404)
    yield back

def agreed(data):
    yield Expected("differing", "[]")

@program(oracle=agreed)
def outputs(gpu, data):
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_WARP_SIZE
    calls = {"cuMemGetInfo": (), "cuCtxGetCurrent": (), "cuDeviceGetAttribute": (attribute, gpu.device)}
    ours = gpu.via("dlsym").cu
    differing = [name for name, args in calls.items() if getattr(ours, name)(*args) != getattr(gpu.cu, name)(*args)]
    if ours.cuDeviceGetName(64, gpu.device).partition(b"\\0")[0] not in gpu.cu.cuDeviceGetName(64, gpu.device):
        differing.append("cuDeviceGetName")
    if gpu.via("dlsym", null=["free"]).cu.cuMemGetInfo() != (None, gpu.cu.cuMemGetInfo()[1]):
        differing.append("null")
    yield str(differing)

@program(oracle=added, cases={"by": ["dlsym", "cuGetProcAddress_v2"], "per_thread": [True]})
def refused(gpu, data, by, per_thread):
    yield gpu.via(by, per_thread=per_thread).cu.cuMemsetD8Async(8, 0, 1, 0)

@program(oracle=added, cases={"by": ["bindings", "dlsym", "cuGetProcAddress_v2"]})
def missing(gpu, data, by):
    yield gpu.via(by).cu.cuGraphCreate(0)

def accepted(data):
    yield Expected("freed", "CUDA_SUCCESS", what="nothing")

@program(oracle=accepted)
def status(gpu, data):
    status = gpu.code.cuMemFree(12345)
    gpu.sync()
    yield status
"""


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    need("cc", "apt install gcc")
    project = Project(tmp_path_factory.mktemp("routes"))
    software_libcuda.configure(project, software_libcuda.build(project.path / "lib"))
    project.program("mine/routes.py", ROUTES)
    project.write("mine/routes.cu", KERNELS)
    return project


@pytest.fixture(scope="module")
def traced(routes):
    return routes.run("mine", "--trace-calls", target="soft")


def by_route(done):
    return {name: result for name, result in done.results.items() if name.startswith("mine/routes[")}


def test_the_same_work_is_done_by_every_route(traced):
    assert [result.outcome for result in by_route(traced).values()] == ["pass"] * 7, traced.text
    assert traced.outcomes["mine/routes.outputs"] == "pass", traced.text


def test_an_injected_fault_reaches_every_route(routes):
    done = routes.run("mine", "-k=routes[", "--inject=upload-drops-odd-tail", target="soft")
    assert [(result.outcome, result.fired) for result in by_route(done).values()] == [("wrong", True)] * 7, done.text


def test_a_failed_call_by_a_pointer_is_recorded_as_failed(traced):
    result = traced.results["mine/routes.refused[by=dlsym-per_thread=True]"]
    call = "cuMemsetD8Async_ptsz(dstDevice=0x8, uc=0, N=1, hStream=0) via dlsym"
    assert result.calls[-1] == f"{call} -> CUDA_ERROR_INVALID_VALUE"
    assert (result.failed_call, result.failed_function) == (call, "cuMemsetD8Async")
    assert (result.outcome, result.failed_status, result.failed_check) == ("error", "CUDA_ERROR_INVALID_VALUE", "x")


@pytest.mark.parametrize("by", ["bindings", "dlsym", "cuGetProcAddress_v2"])
def test_a_function_that_the_driver_lacks_is_an_error(traced, by):
    result = traced.results[f"mine/routes.missing[by={by}]"]
    assert (result.outcome, result.failed_function, result.failed_status) == ("error", "cuGraphCreate", "missing")


def test_a_check_that_fails_on_a_status_names_the_call_that_gave_it(traced):
    result = traced.results["mine/routes.status"]
    assert (result.outcome, result.failed_check) == ("wrong", "freed what=nothing")
    assert (result.failed_call, result.failed_status) == ("cuMemFree(dptr=0x3039)", "CUDA_ERROR_INVALID_VALUE")


@pytest.mark.parametrize("by", ["bindings", "cuGetProcAddress_v2"])
def test_a_trace_has_arguments_structs_kernel_parameters_and_outputs(traced, by):
    result = traced.results[f"mine/routes[by={by}-per_thread=False]"]
    header, *events = map(json.loads, (traced.folder / result.trace).read_text().splitlines())
    assert header == {"gpuvet_trace": 1, "case": result.key.case, "seed": result.seed}
    returns = {event["return"]: event for event in events if "return" in event}
    calls = {event["function"]: event | returns[event["call"]] for event in events if "function" in event}
    assert set(calls) == set(result.functions) and {call["status"] for call in calls.values()} == {"CUDA_SUCCESS"}
    assert (calls["cuMemAlloc"]["in"], calls["cuMemAlloc"]["out"]) == ({"bytesize": 404}, {"dptr": "buffer1+0"})
    assert calls["cuStreamCreate"]["out"] == {"phStream": "stream1"}
    copy = calls["cuMemcpy2D"]["in"]["pCopy"]
    assert (copy["dstDevice"], copy["WidthInBytes"], copy["srcMemoryType"]) == ("buffer1+7", 397, "CU_MEMORYTYPE_HOST")
    launch = calls["cuLaunchKernel"]
    assert (launch["route"], launch["in"]["f"], launch["in"]["hStream"]) == (by, "add", "stream1")
    pair = {"hex": "010000000200000003000000"}
    assert launch["in"]["kernelParams"] == {"x": "buffer1+0", "scale": 0.5, "pair": pair, "n": 101}


def test_people_read_a_launch_by_its_names(project):
    result = project.run("p2/seq5[n=4097]", "--inject=grid-loses-last-block").results["p2/seq5[n=4097]"]
    launch = "cuLaunchKernel<add>(grid=17, block=256, stream=0, sum=buffer3+0, x=buffer1+0, y=buffer2+0, n=4097) -> ok"
    assert launch in result.calls, result.calls
    assert "cuModuleGetFunction(hmod=module1, name=scale) -> ok: hfunc=scale" in result.calls
    assert result.failed_check == "seq step=1 n=4097" and "cuLaunchKernel" in result.functions


@pytest.mark.slow
def test_a_hang_or_a_crash_keeps_the_call_the_check_the_functions_and_the_trace(project):
    toy(project, "ok", "hang", "crash", timeout=5)
    done = project.run("mine", "--timeout-scale=0.2", "--trace-calls")
    for how, call in (("hang", "cuHang(2)"), ("crash", "cuCrash(1)")):
        result = done.results[case(how)]
        assert (result.outcome, result.failed_call, result.failed_function) == (how, call, call[:-3])
        assert (result.failed_status, result.failed_check) == ("", "x n=100")
        assert "cuMemcpyHtoD" in result.functions and "cuMemcpyDtoH" not in result.functions
        assert json.loads((done.folder / result.trace).read_text().splitlines()[-1])["step"] == call


def test_a_function_that_is_newer_than_the_driver_skips_with_the_version_that_it_needs():
    calls = []
    backend = SimpleNamespace(cuCtxSynchronize=lambda: calls.append(1) or (0,), cuCtxSynchronize_v2=print)
    newest = next(name for name in dir(driver) if name.startswith("cuGraph") and not table.function(name))
    setattr(backend, newest, print)
    cu = Door(Driver(backend, ring.Ring(ring.create()), version=12040)).cu
    cu.cuCtxSynchronize()
    with pytest.raises(Skip, match=r"cuCtxSynchronize_v2 needs a driver for CUDA 13\.0, and this one is for 12\.4"):
        cu.cuCtxSynchronize_v2(0)
    with pytest.raises(Skip, match=r"needs a driver for CUDA newer than 13\.0"):
        getattr(cu, newest)()
    assert calls == [1]


def test_a_function_that_is_newer_than_the_bindings_skips_and_a_misspelt_one_does_not(monkeypatch):
    monkeypatch.delattr(driver, "cuGreenCtxGetId")
    monkeypatch.setattr(driver, "CUDA_VERSION", 12090)
    cu = Door(Driver(driver, ring.Ring(ring.create()), version=13000)).cu
    with pytest.raises(Skip, match=r"cuGreenCtxGetId needs cuda-bindings for CUDA 13\.0"):
        cu.cuGreenCtxGetId(0)
    with pytest.raises(AttributeError, match="has no function cuMemAloc"):
        cu.cuMemAloc(1)


@pytest.mark.parametrize(
    ("source", "summary"),
    [
        ("(long *flags) { *flags = 0; return 0; }", "wrote past the 4 bytes of its output flags"),
        (
            "(int *flags, long unused, int *more) { *flags = *more = 0; return 0; }",
            "wrote through an argument after its last: it has another signature",
        ),
    ],
)
def test_a_write_outside_the_outputs_is_wrong(project, source, summary):
    library = stub_driver.configure(project)
    stub_driver.build(library.parent, EXTRA=f"int cuCtxGetFlags{source}")
    project.program(
        "mine/wide.py",
        """
        @program(oracle=lambda data: [Expected("flags", 0)], after=[])
        def run(gpu, data):
            yield gpu.via("dlsym").cu.cuCtxGetFlags()
        """,
    )
    result = project.run("mine", target="stub").results["mine/wide"]
    assert (result.outcome, result.summary) == ("wrong", f"cuCtxGetFlags {summary}")


@pytest.mark.parametrize("width", [0, 1, 4, 8])
def test_an_output_behind_a_void_pointer_says_how_much_of_it_was_written(width):
    write = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda data: ctypes.memset(data, 0, width) and 0)
    pointer = Pointer(table.declared("cuPointerGetAttribute"), ctypes.cast(write, ctypes.c_void_p).value)
    _, value = pointer(1, 0)
    assert (value, value.width) == (0 if width else UNWRITTEN, width)


def test_an_array_that_only_the_call_refers_to_lives_until_the_call_returns():
    watched, alive = [], []

    def temporary():
        watched.append(weakref.ref(array := np.zeros(4)))
        return array

    backend = SimpleNamespace(cuMemcpyHtoD=lambda *_: alive.append(watched[-1]() is not None) or (0,))
    door = Door(Driver(backend, ring.Ring(ring.create())))
    for _ in range(2):  # the first call also finds the function
        door.cu.cuMemcpyHtoD(0, temporary(), 4)
        door.code.cuMemcpyHtoD(0, temporary(), 4)
    door.prepare("cuMemcpyHtoD", 0, temporary(), 4)()
    assert alive == [True] * 5
