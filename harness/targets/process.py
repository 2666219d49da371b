"""The host's view of one process on the target."""

import json
import math
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from gpuvet.guest_runner.api.status import status_name
from gpuvet.guest_runner.supervisor import ring, wire
from gpuvet.oracles.transcript import VALUES, marked
from gpuvet.result import Metric

_MAX_METRICS = 200


@dataclass
class Said:
    """What a process said during one case."""

    lines: list[str] = field(default_factory=list)
    metrics: dict[str, Metric] = field(default_factory=dict)
    output: wire.Clip = field(default_factory=wire.Clip)
    facts: dict[str, Any] = field(default_factory=dict)
    end: dict[str, Any] | None = None
    functions: list[str] = field(default_factory=list)
    step: int = 0
    bad_count: str = ""  # the first RESULT line, on either stream, that counted wrong values
    matched: dict[str, str] = field(default_factory=dict)  # once it has ended: the first line with each pattern
    longest_call: float = 0  # seconds, as near as beats can tell
    fired: bool = False
    flooded: bool = False


class Process:
    def __init__(self, number: int, worker: bool) -> None:
        self.number = number
        self.worker = worker
        self.pid = 0
        self.status: int | None = None
        self.finishing = not worker  # whether its exit is due
        self.said = Said()
        self.setup: dict[str, Any] = {}  # goes with a worker's first request
        self.trace: IO[str] | None = None  # where its calls are written, with --trace-calls
        self.awaiting = 0  # traced calls that wait for the host's go-ahead
        self.asked: list[tuple[str, dict[str, Any]]] = []  # questions that wait for the host's answer
        self.answers: dict[str, Callable[..., object]] = {}  # by topic
        self.requests = 0
        self.ahead: deque[str] = deque()  # the names of requests that were sent before their turn
        self.is_between_cases = False  # one has passed, and what it says now belongs to the first of those
        self._early: deque[tuple[wire.Message, bytes]] = deque()  # news that came then
        self._calls: list[ring.Slot] = []
        self._since = time.monotonic()

    def numbered(self, request: dict[str, object]) -> bytes:
        self.requests += 1
        return json.dumps(request | {"number": self.requests}).encode() + b"\n"

    def turn_to_next(self) -> None:
        self.is_between_cases = False
        while self._early and not self.is_between_cases:
            self.hear(*self._early.popleft())

    def give_up_the_rest(self) -> None:
        """Of what it says about the requests that were sent ahead, only its end will count."""
        self.ahead.clear()
        if self.is_between_cases and self._early:
            self.status = self._early[-1][0].get("status")
        self._early.clear()

    def hear(self, news: wire.Message, payload: bytes) -> None:
        if self.is_between_cases:
            if self.ahead:
                self._early.append((news, payload))
            else:
                self.status = news.get("status")
            return
        said = self.said
        self.pid, self.status = news["pid"], news.get("status")
        said.functions, said.step, said.bad_count = news["functions"], news["step"], said.bad_count or news["bad"]
        said.matched = news.get("matched", {})
        said.flooded |= news["flooded"]
        said.output.add(payload[: news["length"]], news["dropped"])
        before = self._flying()
        self._calls = [tuple(call) for call in news["calls"]]
        if self._flying()[:1] != before[:1]:
            said.longest_call = max(said.longest_call, time.monotonic() - self._since if before else 0)
            self._since = time.monotonic()
        for raw in payload[news["length"] :].decode(errors="replace").split("\n")[:-1]:
            if self.worker and raw.startswith((wire.TRACED, wire.AWAITED)):
                self.awaiting += raw.startswith(wire.AWAITED)
                if self.trace:
                    print(raw.partition(" ")[2], file=self.trace, flush=bool(self.awaiting))
            elif self.worker and raw.startswith(wire.EVENT):
                self._hear_event(json.loads(raw.removeprefix(wire.EVENT)))
            elif self.worker and raw.startswith(VALUES):
                said.lines.append(raw)
            elif (line := marked(raw) or "").startswith("RESULT"):
                said.lines.append(line)
            elif (metric := _metric(line)) and len(said.metrics) < _MAX_METRICS:
                said.metrics[line.split()[1]] = metric
            else:
                said.output.add(raw.encode() + b"\n")

    def _hear_event(self, event: dict[str, Any]) -> None:
        self.said.facts |= event.get("facts", {})
        self.said.fired |= "fired" in event
        self.asked += [event["ask"]] if "ask" in event else []
        if "end" in event:
            self.said.end = event["end"]
            if "passed" not in event:
                self.ahead.clear()
            self.is_between_cases = bool(self.ahead)

    def _flying(self) -> list[ring.Slot]:
        return [call for call in self._calls if call[1] == ring.IN_FLIGHT]

    def in_flight(self) -> str:
        """The oldest call that has not returned."""
        return next((text for _, _, text in self._flying()), "")

    def seconds_in_call(self) -> float:
        return time.monotonic() - self._since if self._flying() else 0

    def restart_call_clock(self) -> None:
        self._since = time.monotonic()

    def calls(self) -> list[str]:
        words = {ring.IN_FLIGHT: "IN FLIGHT", ring.RAISED: "no status", 0: "ok"}
        parts = ((status, *text.partition("\t")) for _, status, text in self._calls)
        return [
            f"{call} -> {words.get(status) or status_name(status)}{f': {outputs}' if outputs else ''}"
            for status, call, _, outputs in parts
        ]

    def how_it_ended(self) -> str:
        assert self.status is not None
        return how_it_ended(self.status)


def how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _metric(line: str) -> Metric | None:
    fields = dict(word.partition("=")[::2] for word in line.split()[2:])
    try:
        value, low, high = (float(fields.get(key, fields["value"])) for key in ("value", "low", "high"))
        metric = Metric(value, fields.get("unit", ""), low, high, int(fields.get("n", 1)) % (1 << 63))
    except (KeyError, ValueError):
        return None
    return metric if line.startswith("METRIC") and math.isfinite(value + low + high) else None
