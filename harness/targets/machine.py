"""A connected target: putting files on it, and starting, watching and ending its processes."""

import itertools
import json
import math
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import platformdirs

from gpuvet import config, progress
from gpuvet.errors import Broken, Lost
from gpuvet.guest_runner.supervisor.wire import GONE
from gpuvet.targets import interpreter, provision
from gpuvet.targets.deadlines import Deadlines
from gpuvet.targets.link import Link, NoPython
from gpuvet.targets.process import Process
from gpuvet.targets.transport import Transport
from gpuvet.targets.trees import Tree, runner_tree

_CHUNK = 1 << 18
_POLL = 0.1
_KNOCK_SECONDS = 2  # for the old connection to answer after a hold, before a new one is tried


def _connect(target: config.Target, transport: Transport, deadlines: Deadlines) -> Link:
    workdir = target.workdir or platformdirs.user_cache_dir("gpuvet")
    try:
        return Link(transport, target.python or sys.executable, workdir, deadlines.setup, deadlines.silence)
    except NoPython as error:
        if not target.interpreter:
            hint = "If the target has no Python 3.10+, name a relocatable one on the host in its `interpreter`."
            raise NoPython(f"{error}\n{hint}") from None
    python = interpreter.ship(target.interpreter, transport, workdir, deadlines.setup)
    return Link(transport, python, workdir, deadlines.setup, deadlines.silence)


class Machine:
    def __init__(
        self,
        target: config.Target,
        transport: Transport,
        deadlines: Deadlines,
        on_kernel_line: Callable[[str, bool], None],
    ) -> None:
        self.target = target
        self.deadlines = deadlines
        self._on_kernel_line = on_kernel_line
        self._processes: dict[int, Process] = {}
        self._numbers = itertools.count(1)
        self._shipped: set[str] = set()
        self._serving = self._held = False
        self._transport = transport
        self._clock_behind = 0.0  # the target's, against the host's, when it was put on hold
        self.link = self._first_link = _connect(target, transport, deadlines)
        try:
            self.about = self.link.ask("hello", deadlines.setup, kernel_log=target.kernel_log)
            paths = [self.ship(runner_tree())]
            if libraries := provision.libraries(self.link, target, deadlines):
                paths.append(self.ship(libraries, bulk="Python libraries"))
            self._serve(paths)
        except BaseException as error:
            self.close()
            if isinstance(error, Lost) and not error.call:
                raise Broken(f"the runner did not start on the target: {error}\n{self.link.complaints()}") from None
            raise

    def ship(self, tree: Tree, bulk: str = "") -> str:
        """The tree's folder on the target, uploading it unless it is there. `bulk` names a large one to the user."""
        if not self.is_known_to_have(tree) and not self.look_for([tree]):
            tree.check()
            sizes = {}
            count = progress.meter(bulk, sum(path.stat().st_size for path in tree.files.values()))
            for name, path in tree.files.items():
                executable = os.access(path, os.X_OK)
                with path.open("rb") as file:
                    while (chunk := file.read(_CHUNK)) or name not in sizes:
                        # Packing pays on a large tree: an emulated guest decrypts far slower than it unpacks.
                        data = zlib.compress(chunk, 3) if bulk else chunk
                        self.link.send("append", data, name=name, executable=executable, packed=bool(bulk))
                        sizes[name] = file.tell()
                        if bulk:
                            count(len(chunk))
            try:
                self.link.ask("commit", self.deadlines.setup, key=tree.key, sizes=sizes)
            except Broken as error:
                raise Broken(f"cannot store files in {self.about['trees']} (the target's workdir) {error}") from None
        self._shipped.add(tree.key)
        return f"{self.about['trees']}/{tree.key}"

    def is_known_to_have(self, tree: Tree) -> bool:
        return tree.key in self._shipped

    def look_for(self, trees: Iterable[Tree]) -> bool:
        """Learns which of them are there. True if all are."""
        keys = {tree.key for tree in trees} - self._shipped
        self._shipped.update(self.link.ask("having", self.deadlines.setup, keys=list(keys)))
        return keys <= self._shipped

    def start(
        self,
        argv: list[str] | None = None,
        env: dict[str, str] | None = None,
        cwd: str | None = None,
        plain: bool = False,
        patterns: Sequence[str] = (),
    ) -> Process:
        """A worker, or the given command. A plain one does not get the target's `env`. Its output is searched."""
        process = Process(next(self._numbers), worker=argv is None)
        self._processes[process.number] = process
        self.link.send("spawn", child=process.number, argv=argv, env=env or {}, cwd=cwd, plain=plain, patterns=patterns)
        return process

    def request(self, process: Process, request: dict[str, object]) -> None:
        request, process.setup, process.said.end = request | process.setup, {}, None
        self.link.send("write", process.numbered(request), child=process.number)

    def request_ahead(self, process: Process, name: str, request: dict[str, object]) -> None:
        """The supervisor holds it until the request before has passed, and for ever if that does not."""
        after, line = process.requests, process.numbered(request)
        process.ahead.append(name)
        with suppress(Lost):  # what the target said before it was lost must be heard first
            self.link.send("write_after", line, child=process.number, after=after)

    def import_ahead(self, modules: list[str]) -> None:
        """Has the fork server import them when it is idle, so that each new worker need not."""
        with suppress(Lost):  # which the next case will find
            self.link.send("import", modules=modules)

    def reply(self, process: Process, answer: object) -> None:
        """To what it has asked."""
        self.link.send("write", json.dumps(answer).encode() + b"\n", child=process.number)

    def watch(
        self, process: Process, timeout: float, until_exit: bool, sooner: Callable[[str], float] | None = None
    ) -> str | None:
        """Waits for the answer to a request, or for the exit. Returns None, or why the process counts as hung.

        `sooner` gives a call's own limit.
        """
        start = time.monotonic()
        process.turn_to_next()
        while True:
            # Before judging: news may have waited while the host was busy or suspended.
            self.catch_up(until=lambda: process.is_between_cases)
            if process.status is not None or process.said.flooded or (process.said.end and not until_exit):
                return None
            start += self._answer(process)
            limit = sooner(process.in_flight()) if sooner else math.inf
            if why := self.deadlines.overdue(timeout, time.monotonic() - start, process.seconds_in_call(), limit):
                return why
            self._hear(_POLL)

    def kill(self, process: Process) -> bool:
        """False if it is still there: stuck in the kernel, most likely."""
        process.give_up_the_rest()
        if process.status is None:
            self.link.send("kill", child=process.number)
        return self.wait(lambda: process.status is not None, self.deadlines.kill)

    def wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            self._hear(_POLL)
        return done()

    def catch_up(self, until: Callable[[], bool] = bool) -> None:
        """Takes in the news that is already here."""
        for _ in range(self.link.waiting()):
            if until():
                break
            self._hear(0)

    def hold(self, seconds: float) -> None:
        """Until resume(), the target may freeze, move or be rewound. Left for longer, it ends its processes."""
        self.link.hold(seconds)
        if not self.wait(lambda: self._held, self.deadlines.silence):
            raise self.link.give_up(f"the target was silent for {self.deadlines.silence:g} s")
        self._clock_behind = self._read_clock()

    def resume(self, seconds: float) -> float:
        """Finds the same processes again, or raises Lost. Gives the seconds that the target's clock has missed."""
        deadline = time.monotonic() + seconds
        while problem := self._find_again(deadline):
            gone = GONE in problem and self.link.why_lost
            if gone or self._transport.cause_of_death() or time.monotonic() > deadline:
                raise self.link.give_up(GONE if gone else f"the target was not back in {seconds:g} s: {problem}")
            time.sleep(5 * _POLL)
        missed = self._read_clock() - self._clock_behind
        self._held = False
        self.link.resume()
        return max(0, missed)

    def close(self) -> None:
        self.link.close()
        if self.link is not self._first_link:
            self._first_link.drop()

    def _read_clock(self) -> float:
        try:
            there = self.link.ask("time", self.deadlines.silence)
        except Broken as error:
            raise self.link.give_up(str(error)) from None
        return time.monotonic() - there

    def _find_again(self, deadline: float) -> str:
        """By the old connection, or else by a new one. Gives what is wrong, if neither works."""
        with suppress(Broken, Lost):
            self.link.ask("time", _KNOCK_SECONDS)
            return ""
        try:
            link = self.link.redial(max(self.deadlines.silence, deadline - time.monotonic()))
        except Broken as error:
            return str(error)
        if self.link is not self._first_link:  # whose process may be the supervisor itself
            self.link.drop()
        self.link = link
        return ""

    def _answer(self, process: Process) -> float:
        """Gives the seconds that it took, which are not the process's."""
        start = time.monotonic()
        while process.asked:
            topic, details = process.asked.pop(0)
            self.reply(process, process.answers[topic](**details))
            process.restart_call_clock()
        return time.monotonic() - start

    def _serve(self, paths: list[str]) -> None:
        self.link.send("serve", paths=paths, env=self.target.env)
        if not self.wait(lambda: self._serving, self.deadlines.setup):
            raise Broken(f"the target did not import numpy and cuda-bindings in {self.deadlines.setup:g} s")

    def _hear(self, seconds: float) -> None:
        if not (packet := self.link.receive(seconds)):
            return
        message, payload = packet
        if message["op"] == "serving":
            self._serving = True
        elif message["op"] == "held":
            self._held = True
        elif message["op"] == "kernel":
            for line, foreign in message["lines"]:
                self._on_kernel_line(line, foreign)
        elif process := self._processes.get(message["child"]):
            process.hear(message, payload)
            if "status" in message:
                del self._processes[process.number]
            while process.awaiting:
                process.awaiting -= 1
                self.link.send("write", b"\n", child=process.number)
