"""Stands in the door while a case runs, and writes its calls and the host's doings as the steps of a script."""

import enum
import json
import re
import threading
from collections.abc import Callable
from typing import Any

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.describe import Args
from gpuvet.guest_runner.api.entry import Entry
from gpuvet.guest_runner.api.status import status_name
from gpuvet.guest_runner.api.values import number
from gpuvet.guest_runner.device import Device
from gpuvet.guest_runner.errors import Skip, Wrong
from gpuvet.guest_runner.kernels import Image
from gpuvet.guest_runner.record import checks, moves
from gpuvet.guest_runner.record.arguments import Opaque, Variables
from gpuvet.guest_runner.record.audit import Audit
from gpuvet.guest_runner.record.host import Host
from gpuvet.guest_runner.record.outputs import Outputs
from gpuvet.guest_runner.record.watcher import Watcher
from gpuvet.oracles.mismatch import Mismatch
from gpuvet.oracles.results import Expected, Verdict

_MOST_STEPS = 40_000
_MOST_AUDITS = 12_000
_NOT_READY = 600
# The first that matches gives a call's kind. Any other changes the state of the things that it is given.
_KINDS = {
    "wait": "Synchronize|Query$|WaitEvent$",
    "launch": "^cuLaunch.*Kernel",
    "query": "^(?!cuGraphConditional).*(Get(?!Global|Managed)|Occupancy|Is[A-Z]|Elapsed|TotalMem|CanAccess)",
}
_THREAD_STREAM = 2  # CU_STREAM_PER_THREAD


class Recorder:
    def __init__(
        self,
        device: Device,
        image: Image,
        write: Callable[[str, bool], None],
        waits: int,
        script: bool,
        stop: list[int],
        fatal: bool,
    ) -> None:
        """`stop` is the number of a check and an offset in its bytes: the case ends there.

        With no `script` it only waits. If a call may be `fatal` to the machine, the host hears of each beforehand.
        """
        self._fatal = fatal
        self._write, self._script, self._stop = write, script, stop
        self._variables = Variables(device.door.driver.readers)
        self._host = Host(self._variables, self._step)
        self._outputs = Outputs(self._variables, self._host, image, device.which)
        self._watcher = Watcher(device.door, waits, self._tell)
        self._thread = threading.get_ident()
        self._busy = False  # with calls of its own, or for good
        self._steps = self._checks = self._audits = 0
        self._polled: tuple[str, int] = "", 0  # the last call, if it was not ready, and its step
        self._calls: list[checks.Called] = []  # since the last check

    def call(self, entry: Entry, args: Args, text: str) -> Args:
        if threading.get_ident() != self._thread:
            self._watcher.close("the case calls from several threads")
            return entry.function(*args)
        if self._busy:
            return entry.function(*args)
        if text == self._polled[0]:
            if int((reply := entry.function(*args))[0]) != _NOT_READY:
                self._tell(returned=self._polled[1], status=status_name(int(reply[0])))
                self._polled = "", 0
            return reply
        self._busy = True
        try:
            reply, found = self._call(entry, args, text)
        finally:
            self._busy = False
        if found:
            self._busy = True
            raise Wrong(found)
        return reply

    def check(self, expected: Expected, value: Any, mismatch: Mismatch | None) -> None:
        """After each value that the case yields."""
        if self._busy:
            return
        self._checks += 1
        if isinstance(value, Verdict) and expected.value == value.sound:  # a case may plant an error, and expect it
            expected, value = Expected(expected.name, value.right), value.found
            mismatch = expected.observe(value)[1]
        stops = self._stop[:1] == [self._checks]
        if mismatch or stops:
            damage = mismatch and mismatch.damage
            offset = damage.first * damage.itemsize if damage else self._stop[1] if stops else 0
            try:
                if self._script:
                    self._host.note_writes()
                    self._step(**checks.step(expected, value, offset, self._host, self._calls, self._outputs.broken))
            except Opaque as why:
                self._step(function="check", kind="work", flaw=str(why))
            self._tell(checked=self._checks, offset=offset, right=not mismatch, text=getattr(value, "call", ""))
            self._busy = True
            if not mismatch:
                raise Skip("the check that failed has passed")
        self._host.checked()
        self._outputs.broken.clear()
        self._calls = self._calls[-8:]

    def witness(self, error: Wrong) -> None:
        """For a case that judged for itself, and can show it."""
        if self._busy:
            return
        if error.narrower:
            self._tell(narrower=error.narrower)
        shown = error.witness() if error.witness else None
        if self._outputs.broken and not shown:
            shown = Expected("promise", True), self._outputs.broken[-1]
        if shown:
            self.check(shown[0], shown[1], shown[0].observe(shown[1])[1])

    def _tell(self, **event: Any) -> None:
        self._write(
            json.dumps({key: value for key, value in event.items() if value not in ("", [], {})}),
            self._fatal and "step" in event,
        )

    def _step(self, **step: Any) -> int:
        self._steps += 1
        if self._steps == _MOST_STEPS:
            self._script = False
            self._tell(gate=f"the case takes more than {_MOST_STEPS:,} steps")
        if self._script:
            self._tell(step=self._steps, **step)
        return self._steps

    def _call(self, entry: Entry, args: Args, text: str) -> tuple[Args, str]:
        """The reply, and what the call did wrong."""
        name, watcher, host = entry.name, self._watcher, self._host
        abi = entry.describer.abi
        names = [parameter.name for parameter in abi.inputs] if abi else []
        given = dict.fromkeys(names, 0) | dict(zip(names, args, strict=False))  # the bindings default some to 0
        stream = given.get("hStream") or given.get("stream") or getattr(given.get("config"), "hStream", 0)
        stream = stream if number(stream) or "_pt" not in entry.describer.title else _THREAD_STREAM
        watcher.before(name, args)
        if not self._script:
            reply = entry.function(*args)
            watcher.after(name, text, stream, int(reply[0]))
            return reply, ""

        host.note_writes()
        move = moves.move(name, given) if abi else None
        with host.pageable(move, name, given, watcher.capturing) as pages:
            step = self._step(text=text, **self._describe(entry, abi, given, move, stream))
            self._audits += bool(move)
            audited = move and watcher.idle and watcher.waiting and self._audits <= _MOST_AUDITS
            audit = Audit(move, self._variables, watcher.read) if move and audited else None
        host.release(name, args)

        reply = entry.function(*args)
        status, made = int(reply[0]), dict[str, Any]()
        self._polled = (text, step) if status == _NOT_READY and "Query" in name else ("", 0)
        if abi and not status:
            reply, made = self._outputs.name(entry, abi, given, reply, pages)
        queued = watcher.after(name, text, stream, status)
        self._tell(returned=step, status=status_name(status), **made, **queued)
        outputs = zip(abi.outputs, reply[1:], strict=False) if abi and not status else ()
        enums = [
            (made["made"][output.name], value)
            for output, value in outputs
            if isinstance(value, enum.Enum) and output.name in made["made"]
        ]
        self._calls.append(checks.Called(step, text, status, enums))
        host.settle(
            watcher.idle, [known for known in pages if move and move.target and known.start == move.target.base]
        )
        if queued.get("waited") and watcher.error:
            self._tell(blamed=step, text=text, why=f"a wait after it returns {watcher.error}")
        elif queued.get("waited") and audit and (miss := audit.miss()):
            self._tell(blamed=step, text=text, **miss)
            return reply, miss["why"]
        return reply, ""

    def _describe(
        self, entry: Entry, abi: table.Abi | None, given: dict[str, Any], move: moves.Move | None, stream: Any
    ) -> dict[str, Any]:
        name, variables = entry.name, self._variables
        kind = "work" if move else next((kind for kind, names in _KINDS.items() if re.search(names, name)), "state")
        step: dict[str, Any] = {"function": name, "kind": kind, "captured": self._watcher.capturing}
        try:
            if not abi:
                raise Opaque("the table lacks this version of it")
            step["symbol"] = abi.symbol if entry.route == "bindings" else entry.describer.title
            step["via"] = self._outputs.pointer(entry)
            for key, box in (("writes", move.target), ("reads", move.source)) if move else ():
                if box and (known := variables.holder(box.base)):
                    step[key] = [known.name]
            step["stream"] = variables.handles.get(("CUstream", number(stream)), number(stream))
            step["args"] = {p.name: variables.argument(p, given[p.name], given) for p in abi.inputs}
            step["args"] |= self._outputs.changes(entry, given)
            step["hidden"] = self._outputs.hidden
        except Opaque as why:
            step["flaw"] = str(why)
        except (TypeError, ValueError, AttributeError, KeyError):
            step["flaw"] = "it is given an argument of an unusual kind"
        return step
