"""Processes in turn, memory and events shared between processes, and processes that end with work in flight."""

import ctypes
from collections.abc import Iterator
from functools import partial
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, Wrong, program
from gpuvet.oracles.lifecycle import processes as oracle
from gpuvet.oracles.lifecycle.contexts import N
from gpuvet.programs.support.leaks import ROUNDS, leak
from gpuvet.programs.support.peer import Peer, Script
from gpuvet.programs.support.work import enter_primary, get, put, stepped

_HANDLE_BYTES = 64
_STALL_NANOSECONDS = 30_000_000  # longer than a message and a time slice take
_SHARED_EVENT = int(driver.CUevent_flags.CU_EVENT_INTERPROCESS) | int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
_ANY_PEER = int(driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
_LEFT_BEHIND = 32 << 20


def _packed(handle: Any) -> bytes:
    return ctypes.string_at(handle.getPtr(), _HANDLE_BYTES)


def _unpacked(handle: Any, packed: bytes) -> Any:
    ctypes.memmove(handle.getPtr(), packed, _HANDLE_BYTES)
    return handle


def _get_busy(gpu: Gpu) -> None:
    """Leaves a running kernel, and copies and a kernel queued behind it."""
    x, host, stream, kernels = gpu.alloc(N), gpu.pinned(N), gpu.stream(), gpu.kernels
    gpu.sync()
    kernels.gpuvet_stall.grid(1, 1, stream=stream)(_STALL_NANOSECONDS)
    gpu.cu.cuMemcpyHtoDAsync(x, host, x.nbytes, stream)
    kernels.step.cover(N, stream=stream)(x, x, 0, N)
    gpu.cu.cuMemcpyDtoHAsync(host, x, x.nbytes, stream)
    gpu.code.cuStreamQuery(stream)  # a driver that batches its work sends it now


def _next_process(gpu: Gpu, data: Data) -> Any:
    """This one has not called the driver yet."""
    enter_primary(gpu)
    return get(gpu, stepped(gpu, data.bits("next", N), 9))


def _importer(gpu: Gpu) -> Script:
    def open_memory(packed: bytes) -> int:
        return gpu.cu.cuIpcOpenMemHandle(_unpacked(driver.CUipcMemHandle(), packed), _ANY_PEER)

    enter_primary(gpu)
    step = gpu.kernels.step
    handles = yield None
    first, second = map(open_memory, handles[:2])
    event = gpu.cu.cuIpcOpenEventHandle(_unpacked(driver.CUipcEventHandle(), handles[2]))
    yield get(gpu, first), get(gpu, second)
    gpu.cu.cuStreamWaitEvent(0, event, 0)
    step.cover(N)(second, second, 2, N)
    yield get(gpu, second)
    gpu.cu.cuEventDestroy(event)
    gpu.cu.cuIpcCloseMemHandle(first)
    if open_memory(handles[1]) != second:
        raise Wrong("cuIpcOpenMemHandle gave a new address for a handle that is already open")
    for left in (1, 0):
        gpu.cu.cuIpcCloseMemHandle(second)
        if (gpu.code.cuMemGetAddressRange(second) == "CUDA_SUCCESS") != bool(left):
            raise Wrong(f"memory that was opened twice is {'gone after one' if left else 'there after two'} closes")
    again = open_memory(handles[1])
    yield get(gpu, again)
    _get_busy(gpu)
    yield None


def _quitter(gpu: Gpu) -> Script:
    yield None
    enter_primary(gpu)
    gpu.alloc(_LEFT_BEHIND // 4)
    _get_busy(gpu)
    yield None


def _visitor(gpu: Gpu, data: Data, turn: int) -> Script:
    yield None
    enter_primary(gpu)
    yield get(gpu, stepped(gpu, data.bits("x", N), turn))


def _abandon(peer: Peer, by: str) -> None:
    peer.ask()
    peer.exit() if by == "exit" else peer.kill()


_in_turn = partial(program, oracle=oracle.in_turn, needs=["libcuda"], fresh=True, context=False)


@_in_turn(cases={"processes": [2]})
@_in_turn(cases={"processes": [40]}, level="full", timeout=300)
def in_turn(gpu: Gpu, data: Data, processes: int) -> Iterator[Any]:
    """One process after another opens the driver, works and exits. Each is the only one that has it open."""
    peers = [Peer(gpu, f"process of turn {turn + 1}", _visitor(gpu, data, turn)) for turn in range(processes)]
    for peer in peers:
        peer.hear()
        yield peer.ask()
        peer.exit()


# faults=True, since the kernel may log an Xid as it takes a killed process off the device.
# It also lets this process exit with nothing synchronised or released.
@program(
    oracle=oracle.shared,
    needs=["ipc", "second_context", "unified_addressing"],
    fresh=True,
    context=False,
    faults=True,
    covers=[
        "cuIpcGetMemHandle",
        "cuIpcOpenMemHandle",
        "cuIpcCloseMemHandle",
        "cuIpcGetEventHandle",
        "cuIpcOpenEventHandle",
    ],
)
def shared(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Two processes share memory, in the order of a shared event; one is killed busy, and the other exits busy."""
    importer = Peer(gpu, "importer", _importer(gpu))
    enter_primary(gpu)
    # Small ones, which a driver may cut from one block: each handle must still lead to its own.
    first, second = (put(gpu, values) for values in data.bits("x", (2, N)))
    event, kernels = gpu.event(_SHARED_EVENT), gpu.kernels
    gpu.sync()
    handles = gpu.cu.cuIpcGetMemHandle(first), gpu.cu.cuIpcGetMemHandle(second), gpu.cu.cuIpcGetEventHandle(event)
    importer.hear()
    yield from importer.ask([*map(_packed, handles)])
    kernels.gpuvet_stall.grid(1, 1)(_STALL_NANOSECONDS)
    kernels.step.cover(N)(second, second, 1, N)
    gpu.cu.cuEventRecord(event, 0)
    yield importer.ask()
    yield importer.ask()
    _abandon(importer, "kill")
    yield get(gpu, first)
    kernels.step.cover(N)(second, second, 3, N)
    yield get(gpu, second)
    _get_busy(gpu)  # the next program is the next process


@program(oracle=oracle.abandoned, cases={"by": ["exit", "kill"]}, level="full", fresh=True, context=False, faults=True)
def abandoned(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """A process ends with work in flight, and the next one works."""
    peer = Peer(gpu, "busy process", _quitter(gpu))
    peer.hear()
    _abandon(peer, by)
    yield _next_process(gpu, data)


@program(
    oracle=oracle.reclaimed,
    cases={"by": ["exit", "kill"]},
    level="full",
    needs=["libcuda", "second_context"],
    fresh=True,
    context=False,
    faults=True,
)
def reclaimed(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """The memory of a process that ends with work in flight becomes free again."""
    waiting = [Peer(gpu, "busy process", _quitter(gpu)) for _ in range(ROUNDS + 1)]  # none can be forked later
    for peer in waiting:
        peer.hear()
    enter_primary(gpu)
    yield leak(gpu, lambda: _abandon(waiting.pop(), by))
