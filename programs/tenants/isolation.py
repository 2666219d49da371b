"""Whatever its neighbour does, a tenant's results stay right and its work gets done."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpuvet import Data, Gpu, Skip, program
from gpuvet.oracles.quota.amounts import mib
from gpuvet.oracles.results import digest
from gpuvet.oracles.tenants import isolation as oracle
from gpuvet.programs.support import pattern
from gpuvet.programs.support.hoard import Hoard, enter, quota_to_fill
from gpuvet.programs.support.neighbour import Neighbour
from gpuvet.programs.support.peer import Script
from gpuvet.programs.tenants.work import Work

_IN_FLIGHT_NANOSECONDS = 200_000_000  # longer than a message takes to the host and back
_JOBS = 10
_PATIENCE = 50  # times as long as the jobs take alone: a tenant with a smaller share than that is starved
_LEAST_PATIENCE = 5  # seconds


class _Bystander:
    """The tenant that must come to no harm. It has memory to keep, and work to do meanwhile."""

    def __init__(self, gpu: Gpu, data: Data) -> None:
        self._gpu, self._work = gpu, Work(gpu, data, "target")
        kept = gpu.alloc(1 << 14 if gpu.software else 1 << 23)
        self._kept = kept, kept.nbytes, data.key("kept")
        self._reports = [pattern.new_report(gpu) for _ in range(3)]  # now, since memory may run out
        pattern.fill(gpu, *self._kept)

    def work_until_heard(self, neighbour: Neighbour) -> Any:
        while True:
            self._work.queue()
            ready = neighbour.ready()
            self._work.collect()
            if ready:
                return neighbour.hear()

    def state(self) -> Iterator[Any]:
        self._work.do(2)
        yield self._work.results
        pattern.start_verifying(self._gpu, *self._kept, report := self._reports.pop())
        yield pattern.verdict(self._gpu, self._kept[1], report)


def _leave_work(gpu: Gpu, data: Data) -> Script:
    work = Work(gpu, data, "neighbour")
    yield None
    gpu.kernels.gpuvet_stall.grid(1, 1)(_IN_FLIGHT_NANOSECONDS)
    work.queue()
    gpu.code.cuStreamQuery(0)  # a driver that batches its work sends it now
    yield None


# faults=True, since the kernel may log an Xid as it takes a busy process off the device.
@program(oracle=oracle.ended, cases={"by": ["exit", "kill"]}, fresh=True, faults=True)
def ended(gpu: Gpu, data: Data, by: str) -> Iterator[Any]:
    """The neighbour ends with work in flight."""
    neighbour, bystander = Neighbour(gpu, _leave_work), _Bystander(gpu, data)
    neighbour.hear()
    yield from bystander.state()
    neighbour.ask()
    neighbour.end(by)
    yield bystander.work_until_heard(neighbour)
    yield from bystander.state()


def _fault(gpu: Gpu, data: Data, kind: str) -> Script:
    word, kernel = gpu.alloc(2), gpu.kernels.by_name[f"fault_{kind}"]
    gpu.sync()
    yield None
    kernel.attempt(1, 1, word, 0)
    yield gpu.code.cuCtxSynchronize()


@program(oracle=oracle.fault, cases={"kind": ["illegal_load", "trap"]}, fresh=True, faults=True)
def fault(gpu: Gpu, data: Data, kind: str) -> Iterator[Any]:
    """The neighbour faults the device, and then exits."""
    neighbour, bystander = Neighbour(gpu, _fault, kind=kind), _Bystander(gpu, data)
    neighbour.hear()
    yield from bystander.state()
    neighbour.tell()
    yield bystander.work_until_heard(neighbour)
    yield from bystander.state()
    neighbour.end("exit")
    yield bystander.work_until_heard(neighbour)
    yield from bystander.state()


def _exhaust(gpu: Gpu, data: Data) -> Script:
    quota, (free, total), hoard = quota_to_fill(gpu), gpu.cu.cuMemGetInfo(), Hoard(gpu)
    if not quota and gpu.memory_budget() < free * 8 // 10:
        raise Skip("it states no expect.memory, so it needs all of the free memory: --level full, and no --memory")
    yield None
    taken = hoard.take(quota.ceiling if quota else total)
    if not hoard.refused:
        raise Skip(f"not checked: it was given {mib(taken)}, which is all that it may take, and did not run out")
    yield taken


@program(oracle=oracle.exhausted, needs=["all_memory"], fresh=True)
def exhausted(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The neighbour allocates until it is refused, and keeps what it got."""
    neighbour, bystander = Neighbour(gpu, _exhaust), _Bystander(gpu, data)
    neighbour.hear()
    yield from bystander.state()
    neighbour.tell()
    gpu.metric("neighbour_took", bystander.work_until_heard(neighbour) / 2**20, "MiB")
    yield from bystander.state()


def _keep_busy(gpu: Gpu, data: Data) -> Script:
    """Works on a thread, so that it does not wait for the other tenant to ask how far it has got."""
    work, stop = Work(gpu, data, "neighbour"), threading.Event()
    yield None
    patience = yield work.do(_JOBS)

    def toil(deadline: float) -> None:
        enter(gpu)
        while not stop.is_set() and time.monotonic() < deadline:
            work.do(1)

    thread = ThreadPoolExecutor(1).submit(toil, time.monotonic() + patience)
    while (yield work.jobs - _JOBS, thread.done() and thread.result() is None) != "stop":
        pass
    stop.set()
    thread.result()
    yield digest(work.results)


@program(oracle=oracle.busy, fresh=True)
def busy(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each tenant finishes its jobs while the other keeps the device busy. Measures the share that each gets."""
    neighbour, work = Neighbour(gpu, _keep_busy), Work(gpu, data, "target")
    neighbour.hear()
    alone, neighbour_alone = work.do(_JOBS), neighbour.ask()
    patience = max(_LEAST_PATIENCE, _PATIENCE * max(alone, neighbour_alone))
    first, gave_up = neighbour.ask(patience)
    while not (first or gave_up):
        time.sleep(0.005)
        first, gave_up = neighbour.ask()

    start, together = time.perf_counter(), work.do(_JOBS)
    done, gave_up = neighbour.ask()
    gpu.metric("share", 100 * alone / together, "%")
    late = f"{_JOBS} jobs, which take {alone:.2f} s alone, were not done when the neighbour stopped after"
    yield f"{late} {patience:.0f} s" if gave_up else "none"

    while done - first < _JOBS and not gave_up and time.perf_counter() - start < patience:
        work.queue()
        done, gave_up = neighbour.ask()
        work.collect()
    gpu.metric("neighbours_share", 100 * (done - first) / _JOBS * neighbour_alone / (time.perf_counter() - start), "%")
    late = f"{_JOBS} jobs take it {neighbour_alone:.2f} s alone, and were not done after {patience:.0f} s"
    yield late if done - first < _JOBS else "none"
    yield work.results
    yield neighbour.ask("stop")
