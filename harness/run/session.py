"""One target through a run: connecting, probing, and getting it back after it has failed."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from gpuvet import config
from gpuvet.errors import Broken, Lost
from gpuvet.guest_runner.features import FEATURES, lacking
from gpuvet.result import Facts
from gpuvet.run import judge
from gpuvet.run.judge import Judgement
from gpuvet.shell import run_on_host
from gpuvet.targets import kernel_log, transport_for
from gpuvet.targets.deadlines import PROBE_SECONDS, Deadlines
from gpuvet.targets.machine import Machine
from gpuvet.targets.process import Process
from gpuvet.toolchain import fit, nvcc
from gpuvet.toolchain.nvrtc import nvrtc

_LIMITS = (
    "MULTIPROCESSOR_COUNT CLOCK_RATE WARP_SIZE L2_CACHE_SIZE TOTAL_CONSTANT_MEMORY ASYNC_ENGINE_COUNT ECC_ENABLED "
    "MAX_THREADS_PER_BLOCK MAX_THREADS_PER_MULTIPROCESSOR MAX_REGISTERS_PER_BLOCK MAX_PITCH CONCURRENT_KERNELS "
    "MAX_BLOCK_DIM_X MAX_BLOCK_DIM_Y MAX_BLOCK_DIM_Z MAX_GRID_DIM_X MAX_GRID_DIM_Y MAX_GRID_DIM_Z "
    "MAX_SHARED_MEMORY_PER_BLOCK MAX_SHARED_MEMORY_PER_BLOCK_OPTIN PCI_DOMAIN_ID PCI_BUS_ID PCI_DEVICE_ID"
)
_ATTRIBUTES = [*_LIMITS.split(), *(feature.attribute for feature in FEATURES.values() if feature.attribute)]


class Session:
    def __init__(self, name: str, target: config.Target, deadlines: Deadlines, folder: Path, trace: bool) -> None:
        self.name = name
        self.target = target
        self.deadlines = deadlines
        self.transport = transport_for(target, folder, deadlines.patient_scale)
        self.kernel_log = kernel_log.KernelLog()
        self.machine: Machine | None = None
        self.facts = Facts(software=target.device == "software", code=target.code)
        self.suspect = False  # whether it needs a health check before the next case
        self.keeper: Process | None = None  # for --keep-open: it has called cuInit, and calls nothing more
        self._trace = trace
        self._recoveries = 0

    def connect(self) -> Machine:
        if self.machine is None:
            self.machine = Machine(self.target, self.transport, self.deadlines, self.kernel_log.hear)
        return self.machine

    def disconnect(self) -> None:
        if self.machine:
            self.machine.close()
        self.machine = self.keeper = None

    def close(self) -> None:
        try:
            self.disconnect()
        finally:
            self.transport.close()

    def start_worker(self, inject: str | None = None) -> Process:
        machine = self.connect()
        process = machine.start()
        setup = {"device": self.target.device, "name": self.kernel_log.name, "inject": inject, "trace": self._trace}
        process.setup = {"setup": setup}
        return process

    def finish(self, process: Process) -> Judgement:
        """Has a worker release what it holds and exit."""
        machine = self.connect()
        process.finishing = True
        machine.request(process, {"op": "finish"})
        return judge.teardown(process, machine.watch(process, PROBE_SECONDS, until_exit=True))

    def probe(self, process: Process) -> Judgement:
        machine = self.connect()
        machine.request(process, {"op": "probe", "attributes": _ATTRIBUTES})
        compiler = nvrtc()  # loads while the driver starts
        try:
            judgement = judge.worker(process, machine.watch(process, PROBE_SECONDS, until_exit=False), [])
        finally:
            self._learn(machine, process)
        if problem := fit.misfit(self.facts, compiler.version, compiler.architectures):
            return Judgement("broken", problem)
        if judgement.outcome != "pass":
            hint = "the driver sees no device: " if "CUDA_ERROR_NO_DEVICE" in judgement.summary else ""
            return judgement._replace(summary=hint + judgement.summary)
        self.facts.features = {name: not self.lacks(name) for name in FEATURES}
        return judgement

    def _learn(self, machine: Machine, process: Process) -> None:
        about, unreadable = machine.about, machine.about["log_unreadable"]
        self.facts = msgspec.structs.replace(
            self.facts,
            **process.heard.facts,
            python=about["python"],
            kernel=about["kernel"],
            kernel_log=f"not checked ({unreadable})" if unreadable else "checked",
            nvrtc=str(nvrtc()),
            code="ptx" if self.facts.software else self.target.code,
        )
        self.kernel_log.gpu = kernel_log.address(self.facts)

    def lacks(self, feature: str) -> str | None:
        facts = self.facts
        why = lacking(feature, facts.attributes, facts.driver, nvrtc().version, facts.devices, facts.software)
        return why or (nvcc.MISSING if feature == "nvcc" and not nvcc.find() else None)

    def restore(self) -> tuple[bool, str]:
        """After a hang, a crash or a lost link: whether the run can go on, and what it took."""
        self.suspect = False
        if self.machine and self.machine.link.why_lost:
            self.disconnect()
        problem = self._sickness() if self.machine else "the link was lost"
        if not problem:
            return True, ""
        if self._recoveries >= self.target.max_recoveries:
            return False, f"the target is not healthy, and max_recoveries = {self._recoveries} is spent: {problem}"
        self._recoveries += 1
        for done, remedy in self._remedies():
            if not (problem := remedy()):
                count = f"recovery {self._recoveries} of {self.target.max_recoveries}"
                return True, f"{done} before this case ({count})"
        hint = "" if self.target.recover or self.transport.can_restart else " (it has no `recover` command)"
        return False, f"the target is not healthy, and could not be recovered{hint}: {problem}"

    def _remedies(self) -> Iterator[tuple[str, Callable[[], str | None]]]:
        """The mildest first. Each gives None if the target is then healthy."""
        if not self.machine and not self.transport.cause_of_death():
            # With nothing else to try, wait: the guest may be rebooting by itself.
            wait = 0 if self.target.recover or self.transport.can_restart else self._recover_seconds / 4
            yield "reconnected", lambda: self._reconnect(wait)
        if self.target.recover:
            yield "ran the recover command", lambda: self._run_recover() or self._reconnect(self._recover_seconds)
        if self.transport.can_restart:
            yield "restarted the guest", lambda: self._restart() or self._reconnect(0)

    @property
    def _recover_seconds(self) -> float:
        return self.target.recover_timeout * self.deadlines.scale

    def _sickness(self) -> str | None:
        """None if a new process can create a context."""
        try:
            if keeper := self.keeper:  # a driver may need its last process to end before it can recover
                self.keeper = None
                self.connect().kill(keeper)
            machine, process = self.connect(), self.start_worker()
            machine.request(process, {"op": "health"})
            judgement = judge.worker(process, machine.watch(process, PROBE_SECONDS, until_exit=False), [])
            if judgement.outcome == "pass":
                judgement = self.finish(process)
            machine.kill(process)
        except (Broken, Lost, OSError) as error:
            self.disconnect()
            return str(error)
        return None if judgement.outcome == "pass" else judgement.summary

    def _reconnect(self, seconds: float) -> str | None:
        deadline = time.monotonic() + seconds
        while True:
            self.disconnect()
            problem = self._sickness()
            if not problem or time.monotonic() > deadline:
                return problem
            time.sleep(1)

    def _run_recover(self) -> str | None:
        assert self.target.recover
        self.disconnect()
        status, output = run_on_host(self.target.recover, self._recover_seconds, {"GPUVET_TARGET": self.name})
        ending = "did not end in time" if status is None else f"exited with status {status}"
        return None if status == 0 else f"the recover command {ending}: {output.strip()[-500:]}"

    def _restart(self) -> str | None:
        self.disconnect()
        try:
            self.transport.restart()
        except Broken as error:
            return str(error)
        return None
