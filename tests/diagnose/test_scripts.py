"""Recording, shortening and writing, with a driver that accepts every call and notes it."""

import ctypes
import itertools
import subprocess
from types import SimpleNamespace

import pytest
from cuda import pathfinder
from cuda.bindings import driver

from conftest import need
from gpuvet.diagnose import emit, ending, shorten
from gpuvet.diagnose.folding import folded
from gpuvet.diagnose.script import Recording
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.entry import Driver
from gpuvet.guest_runner.device import Device
from gpuvet.guest_runner.record import watcher
from gpuvet.guest_runner.record.recorder import Recorder
from gpuvet.guest_runner.supervisor import ring
from gpuvet.programs.support.lanes import libc_function

ALL = 1000  # waits
BLOCKS = {"cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpyDtoH"}


class Yes:
    def __init__(self):
        self.calls, self.busy, self._next = [], False, itertools.count(1 << 40, 1 << 20)

    def __getattr__(self, name):
        def call(*args):
            self.calls.append(name)
            if name == "cuMemcpyDtoH" or (name == "cuStreamQuery" and self.busy):
                return (driver.CUresult.CUDA_ERROR_NOT_READY,)
            return (
                0,
                *(getattr(driver, output.type.name)(next(self._next)) for output in table.declared(name).outputs),
            )

        return call


@pytest.fixture
def rig(tmp_path):
    backend, lines = Yes(), []
    door = Door(Driver(backend, ring.Ring(ring.create())))
    recorder = Recorder(
        Device(door, 0), SimpleNamespace(ptx=b""), lambda line, _: lines.append(line), ALL, True, [], False
    )
    door.driver.record = recorder.call

    def recording():
        (tmp_path / "script").write_text("\n".join(lines))
        return Recording.read(tmp_path / "script")

    return door.cu, backend, recording


def test_no_wait_is_added_during_a_capture(rig):
    cu, backend, _ = rig
    stream, memory = cu.cuStreamCreate(1), cu.cuMemAlloc(64)
    cu.cuStreamBeginCapture(stream, 0)
    cu.cuMemsetD8Async(memory, 1, 64, stream)
    graph = cu.cuStreamEndCapture(stream)
    assert not {*BLOCKS, "cuStreamQuery"} & set(backend.calls)
    cu.cuGraphLaunch(cu.cuGraphInstantiate(graph, 0), stream)
    assert backend.calls[-1] == "cuCtxSynchronize"


def test_once_the_gpu_waits_for_a_value_no_wait_is_added_and_nothing_is_written(rig):
    cu, backend, recording = rig
    stream, memory = cu.cuStreamCreate(1), cu.cuMemAlloc(64)
    cu.cuStreamWaitValue32(stream, memory, 1, 0)
    cu.cuMemsetD32Async(memory, 1, 1, cu.cuStreamCreate(1))
    assert not {*BLOCKS, "cuStreamQuery"} & set(backend.calls)
    with pytest.raises(ending.Unwritable, match="makes the GPU wait for a value"):
        ending.of(recording(), None)


def test_work_that_does_not_end_by_itself_is_never_waited_for(rig, monkeypatch):
    cu, backend, recording = rig
    monkeypatch.setattr(watcher, "_PATIENCE", 0)
    backend.busy = True
    for _ in range(2):
        cu.cuGraphLaunch(0, 0)
    assert not BLOCKS & set(backend.calls) and "did not end by itself" in recording().gate


def test_only_what_the_last_call_depends_on_stays_but_nothing_goes_once_waits_end(rig):
    cu, _, recording = rig
    source, other, target = (cu.cuMemAlloc(64) for _ in range(3))
    cu.cuMemsetD8(source, 1, 64), cu.cuMemsetD8(other, 2, 64), cu.cuMemcpyDtoD(target, source, 64)
    cu.cuCtxSynchronize(), cu.cuMemFree(other), cu.cuStreamWriteValue32(0, target, 1, 0)
    steps = list(recording().steps.values())

    def texts(waits):
        return [step.text for step in shorten.needed(steps, steps[-1:], waits)]

    assert texts(ALL) == [steps[at].text for at in (0, 2, 3, 5, 8)]
    assert texts(1) == [step.text for step in steps]


def test_structs_unions_lists_and_a_callback_of_libc_compile_and_another_callback_says_why_not(rig):
    cu, _, recording = rig
    graph, memory = cu.cuGraphCreate(0), cu.cuMemAlloc(4096)
    texture = driver.CUDA_RESOURCE_DESC()
    texture.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_LINEAR
    texture.res.linear.devPtr, texture.res.linear.sizeInBytes = memory + 512, 1024
    cu.cuTexObjectCreate(texture, driver.CUDA_TEXTURE_DESC(), None)
    cu.cuGraphAddEmptyNode(graph, [cu.cuGraphAddEmptyNode(graph, [], 0)], 1)
    cu.cuLaunchHostFunc(0, libc_function("nrand48"), memory)
    cu.cuLaunchHostFunc(0, ctypes.cast(own := ctypes.CFUNCTYPE(None)(print), ctypes.c_void_p).value, 0)
    *steps, last = recording().steps.values()
    assert own and last.flaw == "it takes a callback"
    text = emit.source(steps, ["ends in \\", "one\n#error two"]).text
    assert "8, 8, buffer1 + 512" in text and "nrand48" in text
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{pathfinder.find_nvidia_header_directory('cudart')}"]
    subprocess.run(
        [need("cc", "apt install gcc"), *flags, "-fsyntax-only", "-xc", "-"], input=text, text=True, check=True
    )


def test_a_loop_takes_numbers_that_rise_evenly_and_leaves_names_and_bytes_alone():
    rounds = [line for n in range(5) for line in (f"f(b1 + {4 * n}, 7);", 'g("\\x01");')]
    assert folded([*rounds, "f(b1 + 3, 7);"]) == [
        "for (uint64_t round = 0; round < 5; round++) {",
        "    f(b1 + (0 + 4 * round), 7);",
        '    g("\\x01");',
        "}",
        "f(b1 + 3, 7);",
    ]
    for unlike in (
        [f"f(b{n});" for n in range(5)],
        [f'g("{n}");' for n in range(5)],
        [f"f({n * n});" for n in range(5)],
    ):
        assert folded(unlike) == unlike
