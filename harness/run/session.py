"""What a run keeps of one target: its connection, and what the probe found there."""

from pathlib import Path

import msgspec

from gpuvet import config
from gpuvet.guest_runner.features import ATTRIBUTES, FEATURES, Offer, lacking
from gpuvet.result import Facts
from gpuvet.run import judge
from gpuvet.run.judge import Judgement
from gpuvet.targets import kernel_log, transport_for
from gpuvet.targets.deadlines import PROBE_SECONDS, Deadlines
from gpuvet.targets.machine import Machine
from gpuvet.targets.process import Process, Said
from gpuvet.toolchain import fit, nvcc
from gpuvet.toolchain.nvrtc import nvrtc

_LIMITS = (
    "MULTIPROCESSOR_COUNT CLOCK_RATE WARP_SIZE L2_CACHE_SIZE TOTAL_CONSTANT_MEMORY ASYNC_ENGINE_COUNT ECC_ENABLED "
    "MAX_THREADS_PER_BLOCK MAX_THREADS_PER_MULTIPROCESSOR MAX_REGISTERS_PER_BLOCK MAX_PITCH CONCURRENT_KERNELS "
    "MAX_BLOCK_DIM_X MAX_BLOCK_DIM_Y MAX_BLOCK_DIM_Z MAX_GRID_DIM_X MAX_GRID_DIM_Y MAX_GRID_DIM_Z "
    "MAX_SHARED_MEMORY_PER_BLOCK MAX_SHARED_MEMORY_PER_BLOCK_OPTIN PCI_DOMAIN_ID PCI_BUS_ID PCI_DEVICE_ID"
)
_FAR_SECONDS = 0.008
_ATTRIBUTES = [*_LIMITS.split(), *ATTRIBUTES]


class Session:
    def __init__(self, name: str, target: config.Target, deadlines: Deadlines, folder: Path, trace: bool) -> None:
        self.name = name
        self.target = target
        self.deadlines = deadlines
        self.transport = transport_for(target, folder, deadlines.patient_scale)
        self.kernel_log = kernel_log.KernelLog()
        self.machine: Machine | None = None
        self.facts = Facts(software=target.device == "software", code=target.code)
        self.needs_health_check = False  # before the next case
        self.was_lost = False
        self.idle_process: Process | None = None  # for --keep-open: it has called cuInit, and calls nothing more
        self._trace = trace

    def connect(self) -> Machine:
        if self.machine is None:
            self.machine = Machine(self.target, self.transport, self.deadlines, self.kernel_log.hear)
        return self.machine

    def disconnect(self) -> None:
        if self.machine:
            self.machine.close()
        self.machine = self.idle_process = None

    def close(self) -> None:
        try:
            self.disconnect()
        finally:
            self.transport.close()

    def start_worker(self, inject: str | None = None) -> Process:
        machine = self.connect()
        process = machine.start()
        setup = {"device": self.target.device, "name": self.kernel_log.name, "inject": inject, "trace": self._trace}
        process.setup = {"setup": {**setup, "version": self.facts.driver}}
        return process

    def may_run_ahead(self) -> bool:
        """Whether the target may begin a case before the host has heard the end of the last.

        A guest that dies takes its unsent news with it, and the case before could get the blame. So that is
        risked only where waiting costs much, and only until a first loss.
        """
        target = self.target
        if self.was_lost or target.collectors or target.follow or target.printf_log or self.transport.logs:
            return False
        return isinstance(target, config.Local) or self.connect().link.round_trip > _FAR_SECONDS

    def finish(self, process: Process) -> Judgement:
        """Has a worker release what it holds and exit."""
        machine = self.connect()
        process.finishing = True
        machine.request(process, {"op": "finish"})
        return judge.teardown(process, machine.watch(process, PROBE_SECONDS, until_exit=True))

    def tidy(self, process: Process) -> bool:
        """Has a worker free what a failed case left. False if it cannot serve another case after that."""
        machine = self.connect()
        machine.request(process, {"op": "tidy"})
        outcome = judge.worker(process, machine.watch(process, PROBE_SECONDS, until_exit=False), []).outcome
        self.needs_health_check |= outcome in ("hang", "crash")
        process.said = Said()
        return outcome == "pass"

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

    def survey(self, process: Process) -> bool:
        """Asks the probe's process which library serves each function. False if that was the end of it."""
        if self.facts.software:
            return True
        machine = self.connect()
        machine.request(process, {"op": "survey", "version": self.facts.driver})
        judgement = judge.worker(process, machine.watch(process, PROBE_SECONDS, until_exit=False), [])
        self._learn(machine, process)
        self.facts.unsurveyed = judgement.summary
        return judgement.outcome == "pass"

    def _learn(self, machine: Machine, process: Process) -> None:
        about, unreadable = machine.about, machine.about["log_unreadable"]
        told = msgspec.convert(process.said.facts, Facts)
        self.facts = msgspec.structs.replace(
            self.facts,
            **{name: getattr(told, name) for name in process.said.facts},
            python=about["python"],
            kernel=about["kernel"],
            kernel_log=f"not checked ({unreadable})" if unreadable else "checked",
            nvrtc=str(nvrtc()),
            code="ptx" if self.facts.software else self.target.code,
        )
        self.kernel_log.gpu = kernel_log.address(self.facts)

    def lacks(self, feature: str) -> str | None:
        facts = self.facts
        offer = Offer(
            facts.attributes,
            facts.driver,
            nvrtc().version,
            facts.devices,
            facts.software,
            self.target.shared,
            facts.packages,
            bool(self.target.expect.memory),
        )
        return lacking(feature, offer) or (nvcc.MISSING if feature == "nvcc" and not nvcc.find() else None)
