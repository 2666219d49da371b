"""The injected faults themselves: what they change, when they say so, and how they reach a native program."""

import os
import subprocess
import sys

import numpy as np
import pytest
from cuda.bindings import driver

from conftest import need
from gpuvet.guest_runner.api.door import Functions
from gpuvet.guest_runner.faults import FAULTS, SURVEY, inject
from gpuvet.guest_runner.faults.fault import altered
from gpuvet.guest_runner.faults.seam import Seam
from gpuvet.guest_runner.software import SoftwareDriver
from gpuvet.shim import build

AREAS = """bringup copies fills launches ordering memory graphs modules errors lifecycle runtime execution crossings
compiler blind_first blind_second"""


class Device:
    def __init__(self, fault):
        self.firings = []
        sound = SoftwareDriver()
        self.seam = inject(fault, sound, lambda: self.firings.append(fault))
        self.cu = Functions(lambda name: self.seam.wrap(name, None, getattr(sound, name)))
        self.cu.cuInit(0)
        self.cu.cuCtxSetCurrent(self.cu.cuDevicePrimaryCtxRetain(0)[1])
        self.memory = int(self.cu.cuMemAlloc(64)[1])

    def round_trip(self, size):
        """How many of `size` uploaded bytes arrive."""
        ones, back = np.ones(64, np.uint8), np.zeros(64, np.uint8)
        assert not self.cu.cuMemsetD8(self.memory, 0, 64)[0]
        assert not self.cu.cuMemcpyHtoD(self.memory, ones.ctypes.data, size)[0]
        assert not self.cu.cuMemcpyDtoH(back.ctypes.data, self.memory, 64)[0]
        return back.sum()


def test_there_are_many_in_every_area_and_most_are_silent():
    assert len(FAULTS) >= 50
    assert {fault.area for fault in FAULTS.values()} == set(AREAS.split())
    assert 2 * sum(fault.silent for fault in FAULTS.values()) >= len(FAULTS)


def test_each_wraps_real_calls_and_has_one_line():
    for fault in FAULTS.values():
        assert fault.calls and all(hasattr(driver, call) for call in fault.calls), fault.name
        assert "\n" not in fault.description, fault.name


def test_a_fault_fires_only_when_it_changes_something():
    device = Device("upload-drops-odd-tail")
    assert (device.round_trip(8), device.firings) == (8, [])
    assert (device.round_trip(11), len(device.firings)) == (8, 1)


def test_a_survey_changes_nothing_and_names_what_would_fire():
    device = Device(SURVEY)
    assert (device.round_trip(8), device.seam.reached) == (8, set())
    assert (device.round_trip(11), device.seam.reached) == (11, {"upload-drops-odd-tail"})
    assert not device.firings


def test_a_fault_that_holds_back_for_one_case_is_armed_again_for_the_next():
    seam = Seam(None, [FAULTS["executable-update-changes-source-graph"]], fired=None)
    params = driver.CUDA_MEMSET_NODE_PARAMS()
    cu = Functions(lambda name: seam.wrap(name, None, lambda *_: (0, 0)))
    cu.cuGraphConditionalHandleCreate(1, 1, 0, 0)
    for armed in (False, True):
        cu.cuGraphExecMemsetNodeSetParams(1, 2, params, 3)
        assert bool(seam.reached) == armed
        seam.begin_case(None)


def test_the_ledger_knows_a_pointer_until_it_is_freed():
    device = Device(SURVEY)
    cu, ledger = device.cu, device.seam.ledger
    base = cu.cuMemHostAlloc(100, 0)[1]
    assert [ledger.kind(base + offset) for offset in (-1, 0, 99, 100)] == ["", "pinned", "pinned", ""]
    cu.cuMemFreeHost(base)
    assert ledger.kind(base) == ""


@pytest.mark.parametrize(
    ("kind", "changed", "last"),
    [
        (driver.CUDA_MEMCPY2D, "srcY", "Height"),
        (driver.CUDA_MEMCPY3D, "srcY", "Depth"),
        (driver.CUDA_MEMSET_NODE_PARAMS, "pitch", "height"),
        (driver.CUDA_TEXTURE_DESC, "flags", "maxMipmapLevelClamp"),
    ],
)
def test_altering_a_struct_copies_all_of_it(kind, changed, last):
    struct = kind()
    setattr(struct, last, 7)
    copy = altered(struct, **{changed: 3})
    assert (getattr(copy, changed), getattr(copy, last), getattr(struct, changed)) == (3, 7, 0)


@pytest.mark.slow
def test_only_the_canary_notices_memory_that_is_unmapped_under_a_kernel(project):
    args = "--inject=memory-unmapped-under-kernel", "p2/printf_error.next_process"
    [plain] = project.run(*args).results.values()
    [watched] = project.run("--canary", *args).results.values()
    assert (plain.fired, plain.outcome) == (True, "pass")
    assert watched.outcome == "wrong" and watched.summary.startswith("canary: 1 of 1 reads")


REAL = """
#include <string.h>
static int download(char *to, long from, long size) { memset(to, 'x', size); return 0; }
static int refuse(void) { return 9; }
int cuInit(int flags) { return 42; }
int cuGetProcAddress_v2(const char *symbol, void **function, int version, long flags, void *found) {
    *function = !strcmp(symbol, "cuGetProcAddress") ? (void *)cuGetProcAddress_v2 : (void *)refuse;
    *function = strcmp(symbol, "cuMemcpyDtoH") ? *function : download;
    return 0;
}
"""
CLIENT = """
from ctypes import *
cuda, place, bytes = CDLL("libcuda.so.1"), c_void_p(), create_string_buffer(8)
def find(symbol, get=cuda.cuGetProcAddress_v2):
    get(c_char_p(symbol), byref(place), 12000, c_long(0), None)
    return CFUNCTYPE(c_int)(place.value)
again = find(b"cuGetProcAddress")
find(b"cuMemcpyDtoH", again)(bytes, c_long(0), c_long(4))
print(cuda.cuInit(0), len(bytes.value), find(b"cuStreamSynchronize")(c_long(16)), find(b"cuDevicePrimaryCtxReset")(0))
"""
# tests/trace has the others.
NATIVE = {
    "runtime-download-short": "42 3 9 9",
    "runtime-stream-sync-returns-early": "42 4 0 9",
    "runtime-reset-ignored": "42 4 9 0",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NATIVE)
def test_the_forwarding_library_swaps_one_function_and_says_so(name, tmp_path):
    real = tmp_path / "a driver, real" / "libcuda.so.1"
    real.parent.mkdir()
    cc = [need("cc", "apt install gcc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", real]
    subprocess.run(cc, input=REAL, text=True, check=True)
    env = {"LD_PRELOAD": str(build.library("faults")), "LD_LIBRARY_PATH": str(real.parent), "GPUVET_FAULT": name}
    done = subprocess.run([sys.executable, "-c", CLIENT], env=os.environ | env, capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr.strip()) == (NATIVE[name], build.FIRED)
