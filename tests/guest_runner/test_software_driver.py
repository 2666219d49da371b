"""The software device's memory, ordering and error codes."""

import ctypes
import json
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cuda
from test_software_kernels import Device

import bad_calls
from bad_calls import ok
from gpuvet.guest_runner.errors import Skip
from gpuvet.guest_runner.software import SoftwareDriver

SOURCE = """
__device__ int bias = 5;
K step(int* to, const int* from) { to[I] = 3 * from[I] + bias; }
K alternate(int* out, int parity) { out[2 * I + parity] = parity + 1; }
K count(int* out) { atomicAdd(out, 1); }
"""


@pytest.fixture
def device():
    return Device(SOURCE)


@pytest.fixture
def d(device):
    return device.driver


def view(pointer, count):
    return np.ctypeslib.as_array((ctypes.c_int * count).from_address(int(pointer)))


def streams(d, count, flags=1):
    return [ok(d.cuStreamCreate(flags)) for _ in range(count)]


def test_error_codes_are_those_of_a_real_driver():
    real = json.loads((Path(__file__).parent.parent / "data" / "real_error_codes.json").read_text())
    ptx, codes = bad_calls.compile_ptx(bad_calls.SOURCE), {}
    for group in bad_calls.GROUPS:
        codes |= group(SoftwareDriver(), ptx)
    assert codes == real["codes"]


def test_it_says_what_it_is(d):
    assert b"software" in ok(d.cuDeviceGetName(64, 0))
    assert len(ok(d.cuDeviceGetUuid(0)).bytes) == 16
    answers = {each.name[20:]: ok(d.cuDeviceGetAttribute(each, 0)) for each in cuda.CUdevice_attribute}
    assert [answers[name] for name in ("COMPUTE_CAPABILITY_MINOR", "COOPERATIVE_LAUNCH")] == [5, 0]
    assert not hasattr(d, "cuGraphCreate")


def test_memory_is_poisoned_counted_and_returned_with_its_context(device, d):
    before = ok(d.cuMemGetInfo())[0]
    primary, context = ok(d.cuCtxGetCurrent()), ok(d.cuCtxCreate(None, 0, 0))
    pointer = int(ok(d.cuMemAlloc(1024)))
    assert (pointer % 256, pointer > 2**32) == (0, True)
    assert set(device.download(pointer, 1024, "u1")) == {0xCD}
    rest = ok(d.cuMemAllocAsync(before - 1024, 0))
    assert d.cuMemAlloc(1)[0].name == "CUDA_ERROR_OUT_OF_MEMORY"
    ok(d.cuMemFreeAsync(rest, 0))
    ok(d.cuMemAlloc(1))
    ok(d.cuCtxDestroy(context))
    assert (ok(d.cuMemGetInfo())[0], int(ok(d.cuCtxGetCurrent()))) == (before, int(primary))


def test_pitched_fills_and_copies(device, d):
    model, host = np.zeros((4, 6, 32), "u1"), np.arange(3 * 5 * 11, dtype="u1").reshape(3, 5, 11)
    pointer = device.upload(model)
    ok(d.cuMemsetD2D16(pointer + 2, 32, 0x0201, 3, 20))
    model.reshape(24, 32)[:20, 2:8] = [1, 2] * 3
    copy = cuda.CUDA_MEMCPY3D()
    copy.srcMemoryType, copy.dstMemoryType = cuda.CUmemorytype(1), cuda.CUmemorytype(2)
    copy.srcHost, copy.srcPitch, copy.srcHeight, copy.srcXInBytes, copy.srcZ = host.ctypes.data, 11, 5, 2, 1
    copy.dstDevice, copy.dstPitch, copy.dstHeight, copy.dstXInBytes, copy.dstY = pointer, 32, 6, 5, 2
    copy.WidthInBytes, copy.Height, copy.Depth = 7, 4, 2
    ok(d.cuMemcpy3DAsync(copy, 0))
    model[:2, 2:6, 5:12] = host[1:3, :4, 2:9]
    assert np.array_equal(device.download(pointer, model.size, "u1"), model.ravel())


@pytest.mark.parametrize("kind", ["pinned", "managed", "registered"])
def test_a_kernel_writes_host_memory_only_once_its_own_stream_is_waited_for(device, d, kind):
    own = np.zeros(9, "i4")[1:]
    ok(d.cuMemHostRegister(own.ctypes.data, 32, 0))
    pointers = {"pinned": ok(d.cuMemAllocHost(32)), "managed": ok(d.cuMemAllocManaged(32, 1))}
    pointer, (mine, other) = int(pointers.get(kind, own.ctypes.data)), streams(d, 2)
    view(pointer, 8)[:] = 1
    device.launch("step", 1, 8, pointer, pointer, stream=mine)
    ok(d.cuStreamSynchronize(other))
    ok(d.cuStreamSynchronize(0))
    assert set(view(pointer, 8)) == {1}
    assert [d.cuStreamQuery(mine)[0].name for _ in range(2)] == ["CUDA_ERROR_NOT_READY", "CUDA_SUCCESS"]
    assert set(view(pointer, 8)) == {8}


def test_a_pageable_upload_is_staged_and_a_global_can_be_set(device, d):
    value, data = np.array([100], "i4"), device.upload(np.ones(1, "i4"))
    ok(d.cuMemcpyHtoDAsync(ok(d.cuModuleGetGlobal(device.module, b"bias"))[0], value.ctypes.data, 4, 0))
    value[0] = 0
    device.launch("step", 1, 1, data, data)
    assert device.download(data, 1)[0] == 103


def test_host_functions_and_events_follow_stream_order(d):
    calls, (first, second) = [], streams(d, 2)
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append)
    address, start, end = ctypes.cast(callback, ctypes.c_void_p).value, ok(d.cuEventCreate(0)), ok(d.cuEventCreate(0))
    ok(d.cuLaunchHostFunc(first, address, 1))
    ok(d.cuEventRecord(start, first))
    ok(d.cuLaunchHostFunc(first, address, 3))
    ok(d.cuStreamWaitEvent(second, start, 0))
    ok(d.cuLaunchHostFunc(second, address, 2))
    ok(d.cuEventRecord(end, second))
    assert d.cuEventElapsedTime(start, end)[0].name == "CUDA_ERROR_NOT_READY"
    ok(d.cuEventSynchronize(end))
    assert calls == [1, 2]
    assert ok(d.cuEventElapsedTime(start, end)) > 0


@pytest.mark.parametrize("producer_runs_first", [False, True])
@pytest.mark.parametrize("link", ["event", "host", "legacy", "nothing"])
def test_a_forgotten_wait_fails_whichever_stream_runs_first(device, d, link, producer_runs_first):
    a, b = device.upload(np.zeros(64, "i4")), device.upload(np.zeros(64, "i4"))
    ok(d.cuCtxSynchronize())
    producer, consumer = (0, *streams(d, 1, 0)) if link == "legacy" else streams(d, 2)
    ok(d.cuMemsetD32Async(a, 2, 64, producer))
    if link == "event":
        event = ok(d.cuEventCreate(0))
        ok(d.cuEventRecord(event, producer))
        ok(d.cuStreamWaitEvent(consumer, event, 0))
    if link == "host":
        ok(d.cuStreamSynchronize(producer))
    device.launch("step", 1, 64, b, a, stream=consumer)
    if producer_runs_first:
        ok(d.cuStreamSynchronize(producer))
    if link == "nothing":
        assert d.cuCtxSynchronize()[0].name == "CUDA_ERROR_LAUNCH_FAILED"
        assert all(words in d.explanation for words in ("stream race", "kernel step", "a fill"))
    else:
        ok(d.cuCtxSynchronize())
        assert set(device.download(b, 64)) == {11}


def test_streams_may_share_a_buffer_through_other_bytes_or_atomics(device, d):
    out = device.upload(np.zeros(129, "i4"))
    ok(d.cuCtxSynchronize())
    for parity, stream in enumerate(streams(d, 2)):
        device.launch("alternate", 1, 64, out, parity, stream=stream)
        device.launch("count", 1, 64, out + 512, stream=stream)
    ok(d.cuCtxSynchronize())
    assert device.download(out, 129).tolist() == [1, 2] * 64 + [128]


@pytest.mark.parametrize("ordered", [False, True])
def test_a_stream_ordered_free_must_follow_every_use(device, d, ordered):
    owner, user = streams(d, 2)
    pointer = int(ok(d.cuMemAllocAsync(4, owner)))
    ok(d.cuStreamSynchronize(owner))
    device.launch("count", 1, 1, pointer, stream=user)
    ok(d.cuMemFreeAsync(pointer, user if ordered else owner))
    ok(d.cuStreamSynchronize(user))
    assert d.cuCtxSynchronize()[0].name == ("CUDA_SUCCESS" if ordered else "CUDA_ERROR_LAUNCH_FAILED")
    assert ("a free" in d.explanation) != ordered


def test_pointers_take_the_forms_that_the_bindings_allow(device, d):
    pointer, back = ok(d.cuMemAlloc(4)), bytearray(4)
    ok(d.cuMemcpyHtoD(pointer, b"abcd", 4))
    ok(d.cuMemcpyDtoH(back, pointer, 4))
    assert back == b"abcd"
    assert d.cuMemcpyHtoD(pointer, None, 4)[0].name == "CUDA_ERROR_INVALID_VALUE"
    function = ok(d.cuModuleGetFunction(device.module, b"count"))
    with pytest.raises(Skip, match="as a tuple"):
        d.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, ((pointer,), (None,)), 0)
