"""The process that calls the driver. It takes requests on standard input and answers on standard output."""

import dataclasses
import faulthandler
import functools
import json
import os
import re
import select
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from cuda.bindings import driver

from gpuvet.guest_runner import linux, probe, program, vendor
from gpuvet.guest_runner.api import served
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.entry import Driver
from gpuvet.guest_runner.api.status import Accusation, Status
from gpuvet.guest_runner.api.trace import Trace
from gpuvet.guest_runner.device import Device
from gpuvet.guest_runner.errors import Blocked, CallFailed, NotSetUp, PrintedElsewhere, Skip, Wrong
from gpuvet.guest_runner.gpu import Gpu
from gpuvet.guest_runner.kernels import Image
from gpuvet.guest_runner.supervisor.ring import Ring
from gpuvet.guest_runner.supervisor.wire import AWAITED, EVENT, TRACED
from gpuvet.oracles import known_defects
from gpuvet.oracles.data import Data

_OUTCOMES = {Skip: "skip", Wrong: "wrong", CallFailed: "error", NotSetUp: "broken"}
_RING_FD = 3
_NOTHING = object()
# A case that has called only these can stop anywhere: it has left no capture open and no stream waiting for the host.
_HARMLESS = re.compile(
    r"cu(Init|Driver|GetProc|DeviceGet|DevicePrimaryCtxRetain|Ctx(Get|SetCurrent|Synchronize)|Module(Load|Get)|Event"
    r"|Mem(Alloc|HostAlloc|Free|GetInfo|cpy|set)|Stream(Create|Destroy|Synchronize|Query|WaitEvent)|LaunchKernel"
    r"|Func(Get|Is)|Occupancy|PointerGet|Link|Array|Tex|Surf)"
)

_image = functools.cache(Image)
_load = functools.cache(program.load)


class Worker:
    def __init__(self) -> None:
        # Moved aside, so that nothing a driver or a program prints can pass for one of our lines.
        self._requests = os.fdopen(os.dup(0))
        self._answers = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace", buffering=1)
        self._talking = threading.RLock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._faulted = False
        self._host_busy = False  # with a question of ours, so it gives traced calls no go-ahead
        self._seam: Any = None  # with --inject
        self._unfinished: Callable[[], None] | None = None  # closes the last case, if it failed and can be closed
        self._symptom: tuple[dict[str, Any], Gpu] | None = None  # the case's first of a known defect, and a spare Gpu

    def serve(self) -> NoReturn:
        for line in self._requests:
            request = json.loads(line)
            if "setup" in request:
                self._set_up(**request.pop("setup"))
            op, number = request.pop("op"), request.pop("number")
            try:
                end = getattr(self, "_" + op)(**request) or {"outcome": "pass"}
            except Exception as error:
                end = _explain(error)
            self._driver.barred = {}
            if self._symptom:
                end = self._after_symptom(end)
            if end["outcome"] not in ("pass", "skip") and (why := getattr(self._driver.backend, "explanation", "")):
                end["details"].insert(0, why)
            linux.flush_output()
            if self._seam:
                end["reached"], self._seam.reached = sorted(self._seam.reached), set()
            if op == "case" and request["fault"]:
                self._seam.replant(None)
                with suppress(Exception):  # the host tries the process before it relies on it again
                    self._tidy()
            elif op == "case":
                refused = end.get("call", "") if end["outcome"] == "error" else ""
                end["plain"] = bool(self._unfinished) and self._harmless(but=refused)
            passed = end["outcome"] in ("pass", "skip") and not end.keys() & {"symptom", "unprinted"}
            self._tell(end=end, **({"passed": number} if passed else {}))
            if op == "finish":
                break
        self._driver.ring.begin("exit(0)")  # the driver's exit handlers can hang or crash too
        linux.exit_like_c(0)

    def _say(self, line: str) -> None:
        with self._talking:
            self._answers.write(line + "\n")

    def _tell(self, **event: Any) -> None:
        self._say(EVENT + json.dumps(event))

    def _ask(self, topic: str, meanwhile: Callable[[], object] | None = None, **details: Any) -> Any:
        """Calls `meanwhile` again and again until the host has answered."""
        with self._talking:
            self._tell(ask=[topic, details])
            if not meanwhile:
                return json.loads(self._requests.readline())
            self._host_busy = True
        try:
            while not select.select([self._requests], [], [], 0)[0]:
                meanwhile()
        finally:  # after an error too, or the answer would be taken for the next request
            answer = self._requests.readline()
            self._host_busy = False
        return json.loads(answer)

    def _write_trace(self, line: str, wait: bool) -> None:
        with self._talking:
            wait = wait and not self._host_busy
            self._say((AWAITED if wait else TRACED) + line)
            if wait:
                self._requests.readline()

    def _set_up(self, device: int | str, name: str, inject: str | None, trace: bool, version: int) -> None:
        linux.set_process_name(name)
        backend: Any = driver
        if device == "software":
            from gpuvet.guest_runner.software import SoftwareDriver

            backend = SoftwareDriver()
        self._driver = Driver(backend, Ring(_RING_FD), version, Trace(self._write_trace) if trace else None)
        if inject:
            from gpuvet.guest_runner.faults import inject as plant

            self._seam = plant(inject, backend, fired=lambda: self._tell(fired=True))
            self._driver.inject = self._seam.wrap
        self._device = Device(Door(self._driver), device)

    def _probe(self, attributes: list[str]) -> None:
        probe.probe(self._device, lambda **facts: self._tell(facts=facts), attributes)

    def _survey(self, version: int) -> None:
        self._driver.version = version
        self._tell(facts={"served": served.survey(self._device.door)})
        self._tell(facts={"export_tables": served.export_tables(self._device.door)})

    def _trace(self, **options: Any) -> dict[str, Any]:
        from gpuvet.guest_runner import collector

        return {"outcome": "pass", **collector.run(self._write_trace, **options)}

    def _health(self) -> None:
        probe.check_health(self._device)

    def _finish(self) -> None:
        if not self._faulted:
            self._device.close()

    def _case(
        self,
        case: str,
        seed: int,
        source: tuple[str, list[str]],
        function: tuple[str, int],
        params: program.Params,
        image: tuple[str, str],
        parameter_names: dict[str, list[str]],
        memory: int | None,
        greedy: bool,
        canary: bool,
        fault: str | None = None,
        barred: dict[str, str] | None = None,
        record: dict[str, Any] | None = None,
    ) -> dict[str, Any] | None:
        """None if the case passed."""
        self._driver.restart()
        self._unfinished = None
        self._driver.barred = barred or {}
        module = _load(source[0], tuple(source[1]))[0]
        run = getattr(module, function[0])
        spec: program.Spec = run.gpuvet_specs[function[1]]
        self._faulted = spec.faults
        if "jit" in spec.needs:  # the driver reads this as it starts
            os.environ["CUDA_CACHE_DISABLE"] = "1"
        data = Data(seed, case, Path(str(module.__file__)).parent, spec.files)
        gpu = Gpu(self._device, _image(*image), self._say, self._ask, memory, greedy)
        gpu.image.parameter_names = parameter_names
        if self._seam:
            self._seam.begin_case(gpu.image)
        if fault:
            from gpuvet.guest_runner.faults import named

            self._seam.replant(named(fault))
        if record:
            from gpuvet.guest_runner.record.recorder import Recorder

            recorder = Recorder(self._device, gpu.image, self._write_trace, **record)
            self._driver.record = recorder.call
        if spec.context:
            self._device.enter()
            if canary and "launch" in spec.after:
                gpu._start_canary()
        try:
            values = iter(run(gpu, data, **params))
            self._unfinished = functools.partial(_abandon, gpu, values, spec.context)
            # The oracle goes first, so that no time passes between a program's read and our look at it.
            for expected in spec.oracle(data, **params):
                if (value := next(values, _NOTHING)) is _NOTHING:
                    break
                line, mismatch = expected.observe(value)
                self._say(line)
                if record:
                    recorder.check(expected, value, None if known_defects.showing(case, line) else mismatch)
                if mismatch and known_defects.showing(case, line):  # going on, so that it hides no later check
                    spare = Gpu(self._device, gpu.image, self._say, self._ask, None, False)
                    self._symptom = self._symptom or (dataclasses.asdict(mismatch), spare)
                elif mismatch:
                    blamed = {"call": value.call, "status": value} if isinstance(value, Status) else {}
                    if isinstance(value, Accusation):
                        blamed = {"accused": value.call, "summary": f"the data is wrong after {value}"}
                    return {"outcome": "wrong", **dataclasses.asdict(mismatch), **blamed}
            if next(values, _NOTHING) is not _NOTHING:
                self._say("RESULT unexpected bad=1")
        except Wrong as error:
            if record:
                recorder.witness(error)
            raise
        except (Skip, PrintedElsewhere):
            gpu._close(spec.context)
            raise
        except Blocked as error:
            if not self._harmless():
                raise
            gpu._close(spec.context)
            return _explain(error) | {"tidy": True}  # so the process can serve the next case
        if not spec.faults:
            gpu._close(spec.context)
        return None

    def _after_symptom(self, end: dict[str, Any]) -> dict[str, Any]:
        """Adds what the host needs to excuse it. Only now is it asked whose driver this is, so no other case pays."""
        assert self._symptom
        (mismatch, gpu), self._symptom = self._symptom, None
        if end["outcome"] in ("pass", "skip"):
            try:
                self._device.enter()
                end |= {"symptom": mismatch, "nvidia": vendor.is_nvidia(gpu)}
                gpu._close(synchronise=True)
            except Exception as error:
                return _explain(error)
        return end

    def _harmless(self, but: str = "") -> bool:
        """`but` is a call that failed."""
        return all(_HARMLESS.match(name) or but.startswith(f"{name}(") for name in self._driver.ring.used)

    def _tidy(self) -> None:
        """Frees what a failed case has left."""
        close, self._unfinished = self._unfinished, None
        if close:
            close()


def _abandon(gpu: Gpu, values: Iterator[Any], has_context: bool) -> None:
    if has_context:
        gpu.sync()  # queued work may still use the program's arrays
    if isinstance(values, Generator):
        values.close()
    gpu._close(has_context)


def _explain(error: Exception) -> dict[str, Any]:
    # What goes wrong as a blocked case unwinds is no finding, and a barred call on the way out must not hide one.
    first = error.__context__
    if isinstance(first, Blocked) or (isinstance(error, Blocked) and isinstance(first, (Wrong, CallFailed))):
        return _explain(first)
    if isinstance(error, Blocked):
        return {"outcome": "blocked", "summary": error.args[1], "details": []}
    if isinstance(error, PrintedElsewhere):
        outcome = "skip" if error.may_be_remote else "wrong"
        return {"outcome": outcome, "summary": str(error), "details": [], "unprinted": error.lines}
    ours = str(Path(__file__).parent)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    if outcome := _OUTCOMES.get(type(error), ""):
        places = [f"at {Path(frame.filename).name}:{frame.lineno}: {frame.line}" for frame in frames[-2:]]
        blamed = {"call": error.call, "status": error.status} if isinstance(error, CallFailed) else {}
        details = places if (own := getattr(error, "details", None)) is None else list(own)
        return {"outcome": outcome, "summary": str(error), "details": details, **blamed}
    trace = "".join(traceback.format_list(frames or traceback.extract_tb(error.__traceback__)))
    summary = f"the program raised {type(error).__name__}: {error}"
    return {"outcome": "broken", "summary": summary[:2000], "details": trace.splitlines()[-40:]}


def main() -> NoReturn:
    worker = Worker()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    worker._say("")  # ends any line that a preloaded library began
    worker.serve()
