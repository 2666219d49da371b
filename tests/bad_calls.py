"""Bad and edge calls, for comparing the software device's error codes with a real driver's.

`python tests/bad_calls.py tests/data/real_error_codes.json` records the real driver's answers. It needs a GPU.
"""

import ctypes
import json
import multiprocessing
import sys
from functools import partial
from pathlib import Path

import numpy as np
from cuda.bindings import driver as cuda
from cuda.bindings import nvrtc

SOURCE = """
__device__ int variable;
extern "C" __global__ void idle(int* p) {}
extern "C" __global__ void __launch_bounds__(64) bounded(int* p) {}
extern "C" __global__ void store(int* p) { *p = 1; }
extern "C" __global__ void trap(int* p) { __trap(); }
extern "C" __global__ void asserts(int* p) { assert(p == nullptr); }
"""
SIZE = 4096
DYNAMIC_SHARED = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def ok(answer):
    assert answer[0] == 0, answer[0].name
    return answer[1] if len(answer) == 2 else answer[1:]


def compile_ptx(source):
    program = ok(nvrtc.nvrtcCreateProgram(source.encode(), b"test.cu", 0, [], []))
    options = [b"--gpu-architecture=compute_75", b"--no-cache", b"-std=c++17"]
    if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
        log = b" " * ok(nvrtc.nvrtcGetProgramLogSize(program))
        nvrtc.nvrtcGetProgramLog(program, log)
        raise ValueError(log.decode())
    ptx = b" " * ok(nvrtc.nvrtcGetPTXSize(program))
    ok(nvrtc.nvrtcGetPTX(program, ptx))
    return ptx


class Scene:
    """A context with a module, and host memory to copy from."""

    def __init__(self, driver, ptx):
        self.driver = driver
        ok(driver.cuInit(0))
        ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(0))))
        self.module = ok(driver.cuModuleLoadData(ptx))
        self.pages = np.zeros(64 * SIZE, np.uint8)
        self.host = self.pages.ctypes.data

    def device(self):
        return int(ok(self.driver.cuMemAlloc(SIZE)))

    def pinned(self):
        return int(ok(self.driver.cuMemHostAlloc(SIZE, 0)))

    def function(self, name="idle"):
        return ok(self.driver.cuModuleGetFunction(self.module, name.encode()))

    def event(self, flags=0, recorded=False):
        event = ok(self.driver.cuEventCreate(flags))
        if recorded:
            ok(self.driver.cuEventRecord(event, 0))
            ok(self.driver.cuEventSynchronize(event))
        return event

    def launch(self, name="idle", grid=(1, 1, 1), block=(1, 1, 1), shared=0, pointer=0):
        value = ctypes.c_uint64(pointer)
        table = ctypes.c_void_p(ctypes.addressof(value))
        return self.driver.cuLaunchKernel(self.function(name), *grid, *block, shared, 0, ctypes.addressof(table), 0)

    def copy_2d(self, width=16, height=4, source_pitch=64, pitch=64, x=0):
        copy = cuda.CUDA_MEMCPY2D()
        copy.srcMemoryType = cuda.CUmemorytype.CU_MEMORYTYPE_HOST
        copy.dstMemoryType = cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcHost, copy.srcPitch = self.host, source_pitch
        copy.dstDevice, copy.dstPitch, copy.dstXInBytes = self.device(), pitch, x
        copy.WidthInBytes, copy.Height = width, height
        return self.driver.cuMemcpy2D(copy)


def twice(call, *arguments):
    ok(call(*arguments))
    return call(*arguments)


CALLS = {
    "init with flags": lambda d, s: d.cuInit(0x40000000),
    "device past the last": lambda d, s: d.cuDeviceGet(99),
    "name of a device past the last": lambda d, s: d.cuDeviceGetName(64, 99),
    "primary context of a device past the last": lambda d, s: d.cuDevicePrimaryCtxRetain(99),
    "alloc zero": lambda d, s: d.cuMemAlloc(0),
    "alloc too much": lambda d, s: d.cuMemAlloc(1 << 42),
    "alloc pitch zero": lambda d, s: d.cuMemAllocPitch(0, 4, 4),
    "alloc pitch bad element": lambda d, s: d.cuMemAllocPitch(64, 4, 3),
    "alloc managed zero": lambda d, s: d.cuMemAllocManaged(0, 1),
    "alloc managed bad flags": lambda d, s: d.cuMemAllocManaged(SIZE, 0),
    "alloc async zero": lambda d, s: d.cuMemAllocAsync(0, 0),
    "host alloc zero": lambda d, s: d.cuMemHostAlloc(0, 0),
    "alloc host zero": lambda d, s: d.cuMemAllocHost(0),
    "host alloc bad flags": lambda d, s: d.cuMemHostAlloc(SIZE, 0x80),
    "free null": lambda d, s: d.cuMemFree(0),
    "free twice": lambda d, s: twice(d.cuMemFree, s.device()),
    "free interior": lambda d, s: d.cuMemFree(s.device() + 256),
    "free pageable": lambda d, s: d.cuMemFree(s.host),
    "free pinned": lambda d, s: d.cuMemFree(s.pinned()),
    "free async null": lambda d, s: d.cuMemFreeAsync(0, 0),
    "free host null": lambda d, s: d.cuMemFreeHost(0),
    "free host twice": lambda d, s: twice(d.cuMemFreeHost, s.pinned()),
    "free host pageable": lambda d, s: d.cuMemFreeHost(s.host),
    "free host device": lambda d, s: d.cuMemFreeHost(s.device()),
    "register zero": lambda d, s: d.cuMemHostRegister(s.host + 32 * SIZE, 0, 0),
    "register bad flags": lambda d, s: d.cuMemHostRegister(s.host + 40 * SIZE, SIZE, 0x80),
    "register twice": lambda d, s: twice(d.cuMemHostRegister, s.host + 48 * SIZE, SIZE, 0),
    "register pinned": lambda d, s: d.cuMemHostRegister(s.pinned(), SIZE, 0),
    "unregister pageable": lambda d, s: d.cuMemHostUnregister(s.host),
    "device pointer of pageable": lambda d, s: d.cuMemHostGetDevicePointer(s.host, 0),
    "device pointer bad flags": lambda d, s: d.cuMemHostGetDevicePointer(s.pinned(), 1),
    "upload zero": lambda d, s: d.cuMemcpyHtoD(s.device(), s.host, 0),
    "upload zero to null": lambda d, s: d.cuMemcpyHtoD(0, s.host, 0),
    "upload to null": lambda d, s: d.cuMemcpyHtoD(0, s.host, 4),
    "upload past the end": lambda d, s: d.cuMemcpyHtoD(s.device(), s.host, SIZE + 1),
    "upload async past the end": lambda d, s: d.cuMemcpyHtoDAsync(s.device() + 1, s.host, SIZE, 0),
    "download from null": lambda d, s: d.cuMemcpyDtoH(s.host, 0, 4),
    "download past the end": lambda d, s: d.cuMemcpyDtoH(s.host, s.device(), SIZE + 1),
    "device copy past the end": lambda d, s: d.cuMemcpyDtoD(s.device(), s.device() + 1, SIZE),
    "device copy from pinned": lambda d, s: d.cuMemcpyDtoD(s.device(), s.pinned(), SIZE),
    "unified copy past the end": lambda d, s: d.cuMemcpy(s.device(), s.host, SIZE + 1),
    "unified copy of pageable": lambda d, s: d.cuMemcpy(s.host + SIZE, s.host, SIZE),
    "2d copy zero width": lambda d, s: s.copy_2d(width=0),
    "2d copy zero height": lambda d, s: s.copy_2d(height=0),
    "2d copy wider than its pitch": lambda d, s: s.copy_2d(source_pitch=8),
    "2d copy offset past its pitch": lambda d, s: s.copy_2d(x=56),
    "2d copy past the end": lambda d, s: s.copy_2d(height=65),
    "fill zero": lambda d, s: d.cuMemsetD8(s.device(), 1, 0),
    "fill null": lambda d, s: d.cuMemsetD8(0, 1, 4),
    "fill past the end": lambda d, s: d.cuMemsetD32(s.device(), 1, SIZE // 4 + 1),
    "fill 16 misaligned": lambda d, s: d.cuMemsetD16(s.device() + 1, 1, 4),
    "fill 32 misaligned": lambda d, s: d.cuMemsetD32(s.device() + 2, 1, 4),
    "fill pinned": lambda d, s: d.cuMemsetD8(s.pinned(), 1, 4),
    "fill pageable": lambda d, s: d.cuMemsetD8(s.host, 1, 4),
    "2d fill wider than its pitch": lambda d, s: d.cuMemsetD2D8(s.device(), 8, 1, 16, 4),
    "2d fill one row wider than its pitch": lambda d, s: d.cuMemsetD2D8(s.device(), 8, 1, 16, 1),
    "2d fill misaligned pitch": lambda d, s: d.cuMemsetD2D32(s.device(), 66, 1, 4, 4),
    "2d fill past the end": lambda d, s: d.cuMemsetD2D8(s.device(), 64, 1, 16, 65),
    "stream bad flags": lambda d, s: d.cuStreamCreate(0x80),
    "destroy the legacy stream": lambda d, s: d.cuStreamDestroy(0),
    "wait with bad flags": lambda d, s: d.cuStreamWaitEvent(0, s.event(recorded=True), 0x80),
    "wait for an unrecorded event": lambda d, s: d.cuStreamWaitEvent(0, s.event(), 0),
    "event bad flags": lambda d, s: d.cuEventCreate(0x80),
    "interprocess event with timing": lambda d, s: d.cuEventCreate(4),
    "record a null event": lambda d, s: d.cuEventRecord(0, 0),
    "query an unrecorded event": lambda d, s: d.cuEventQuery(s.event()),
    "synchronize an unrecorded event": lambda d, s: d.cuEventSynchronize(s.event()),
    "time unrecorded events": lambda d, s: d.cuEventElapsedTime(s.event(), s.event()),
    "time an untimed event": lambda d, s: d.cuEventElapsedTime(s.event(2, True), s.event(0, True)),
    "load text": lambda d, s: d.cuModuleLoadData(b"this is not a module\0"),
    "load bad ptx": lambda d, s: d.cuModuleLoadData(b".version 7.0\n.target sm_75\n.address_size 64\nnonsense\n\0"),
    "load future ptx": lambda d, s: d.cuModuleLoadData(b".version 99.9\n.target sm_75\n.address_size 64\n\0"),
    "unknown function": lambda d, s: d.cuModuleGetFunction(s.module, b"absent"),
    "unknown global": lambda d, s: d.cuModuleGetGlobal(s.module, b"absent"),
    "free a global": lambda d, s: d.cuMemFree(int(ok(d.cuModuleGetGlobal(s.module, b"variable"))[0])),
    "launch a null function": lambda d, s: d.cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0),
    "launch without parameters": lambda d, s: d.cuLaunchKernel(s.function(), 1, 1, 1, 1, 1, 1, 0, 0, 0, 0),
    "launch an empty grid": lambda d, s: s.launch(grid=(0, 1, 1)),
    "launch an empty block": lambda d, s: s.launch(block=(1, 0, 1)),
    "launch a wide grid": lambda d, s: s.launch(grid=(1 << 31, 1, 1)),
    "launch a tall grid": lambda d, s: s.launch(grid=(1, 65536, 1)),
    "launch a wide block": lambda d, s: s.launch(block=(1025, 1, 1)),
    "launch a deep block": lambda d, s: s.launch(block=(1, 1, 65)),
    "launch too many threads": lambda d, s: s.launch(block=(32, 32, 2)),
    "launch past its bounds": lambda d, s: s.launch("bounded", block=(65, 1, 1)),
    "launch with 48 KiB shared": lambda d, s: s.launch(shared=48 << 10),
    "launch with too much shared": lambda d, s: s.launch(shared=(48 << 10) + 1),
    "opt in to too much shared": lambda d, s: d.cuFuncSetAttribute(s.function(), DYNAMIC_SHARED, 1 << 20),
    "occupancy of an empty block": lambda d, s: d.cuOccupancyMaxActiveBlocksPerMultiprocessor(s.function(), 0, 0),
    "occupancy of a huge block": lambda d, s: d.cuOccupancyMaxActiveBlocksPerMultiprocessor(s.function(), 2048, 0),
    "synchronize after all that": lambda d, s: d.cuCtxSynchronize(),
}

# Tried before cuInit, with no context, and after each device fault.
PROBES = {
    "version": lambda d: d.cuDriverGetVersion(),
    "device count": lambda d: d.cuDeviceGetCount(),
    "current context": lambda d: d.cuCtxGetCurrent(),
    "synchronize": lambda d: d.cuCtxSynchronize(),
    "alloc": lambda d: d.cuMemAlloc(SIZE),
    "memory info": lambda d: d.cuMemGetInfo(),
    "create a stream": lambda d: d.cuStreamCreate(0),
    "query the legacy stream": lambda d: d.cuStreamQuery(0),
    "create an event": lambda d: d.cuEventCreate(0),
}


def probe(driver, when):
    return {f"{when}: {name}": call(driver)[0].name for name, call in PROBES.items()}


def start_up(driver, ptx):
    codes = probe(driver, "before init")
    ok(driver.cuInit(0))
    codes["release an unretained primary context"] = driver.cuDevicePrimaryCtxRelease(0)[0].name
    return codes | probe(driver, "no context")


def ordinary(driver, ptx):
    scene = Scene(driver, ptx)
    return {name: call(driver, scene)[0].name for name, call in CALLS.items()}


def fault(name, kernel, pointer, driver, ptx):
    scene = Scene(driver, ptx)
    ok(scene.launch(kernel, pointer=pointer(scene)))
    return {name: driver.cuCtxSynchronize()[0].name} | probe(driver, f"after {name}")


# Each needs a driver that nothing has used yet.
GROUPS = [
    start_up,
    ordinary,
    partial(fault, "illegal address", "store", lambda scene: 0),
    partial(fault, "misaligned address", "store", lambda scene: scene.device() + 1),
    partial(fault, "trap", "trap", lambda scene: 0),
    partial(fault, "assert", "asserts", lambda scene: 4),
]


def identify(driver, ptx):
    ok(driver.cuInit(0))
    name = ok(driver.cuDeviceGetName(128, 0)).split(b"\0")[0].decode()
    return {"gpu": name, "driver_version": ok(driver.cuDriverGetVersion())}


def in_child(group, ptx):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(group(cuda, ptx)))
    child.start()
    sender.close()  # so that a child's death ends the wait
    answer = receiver.recv()
    child.join()
    return answer


if __name__ == "__main__":
    image = compile_ptx(SOURCE)
    record = {"format": 1, **in_child(identify, image), "codes": {}}
    for each in GROUPS:
        record["codes"] |= in_child(each, image)
    Path(sys.argv[1]).write_text(json.dumps(record, indent=1) + "\n")
