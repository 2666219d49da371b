"""The supervisor's loop: does what the host asks, relays its children's output, and sends a heartbeat."""

import ctypes
import json
import os
import platform
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import aside, postmortem, wire
from .child import Child
from .family import descendants, kill_descendants
from .kernel_log import KernelLog
from .line import Connection, Line
from .store import Store

# Some cuda-bindings import `cuda` as Python starts, which would hide the copy that the host has sent, so it is dropped.
# Bytecode is written for our own modules, which lie in a cache. Workers make little garbage, so it is collected rarely.
_SERVE = (
    "import gc, sys; gc.set_threshold(50_000); sys.path[:1] = {paths!r}; sys.modules.pop('cuda', None); "
    "import numpy.random, cuda.bindings.driver; sys.dont_write_bytecode = False; "
    "from gpuvet.guest_runner.{module} import main; main({args})"
)
_PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, workdir: str, patience: float) -> None:
        self._line = Line()
        self._send = self._line.send
        self._state = threading.RLock()
        self._store = Store(workdir)
        self._patience = patience
        self._silent_beats = 0
        self._children: dict[int, Child] = {}
        self._sessions: set[int] = set()
        self._log: KernelLog | None = None
        self._server, self._server_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._worker_argv: list[str] | None = None
        self._preload: dict[str, str] = {}
        self._fork_server: subprocess.Popen[bytes] | None = None
        self._inherited = descendants(os.getpid())  # from a wrapper that exec'd us: not ours to kill

    def run(self) -> None:
        self._line.current.write(b"\n" + wire.GREETING)
        self._start(self._beat)
        self._start(self._serve_host, self._line.current)
        self._exit_on_error(self._relay)

    def _start(self, job: Callable[..., None], *args: object) -> None:
        threading.Thread(target=self._exit_on_error, args=(job, *args), daemon=True).start()

    def _exit_on_error(self, job: Callable[..., None], *args: object) -> None:
        try:
            job(*args)
        except BaseException as error:
            self._exit(error)

    def _exit(self, why: BaseException) -> None:
        try:
            if not isinstance(why, (EOFError, BrokenPipeError)):
                print(f"gpuvet's supervisor: {why!r}", file=sys.stderr, flush=True)
        finally:
            self._store.abandon()
            self._server.shutdown(socket.SHUT_RDWR)  # on which the fork server kills its children
            if self._fork_server:
                with suppress(subprocess.TimeoutExpired):
                    self._fork_server.wait(2)
                self._fork_server.kill()
            kill_descendants(spared=self._inherited)  # what a dead or stuck fork server has left
            os._exit(0)

    def _serve_host(self, connection: Connection) -> None:
        try:
            while True:
                self._obey(connection, *wire.read(connection.reader))
        except (EOFError, OSError, ValueError):
            if self._line.needs(connection):
                raise
        connection.close()

    def _obey(self, connection: Connection, message: wire.Message, payload: bytes) -> None:
        self._silent_beats = 0
        op, ticket = message.pop("op"), message.pop("ticket", None)
        if message.pop("size"):
            message["payload"] = payload
        if op == "time":
            self._line.tell_time(connection, ticket)
        elif op == "resume":
            self._line.resume(connection)
        elif ticket is None:
            getattr(self, "do_" + op)(**message)
        else:  # in a thread: /proc and a dying disk can block, and pings must still be heard
            job = ticket, getattr(self, "do_" + op), message
            threading.Thread(target=self._answer, args=job, daemon=True).start()

    def _answer(self, ticket: int, handler: Callable[..., Any], arguments: wire.Message) -> None:
        try:
            self._send({"op": "reply", "ticket": ticket, "value": handler(**arguments)})
        except Exception as error:  # unanswered, the host would wait out its deadline
            self._send({"op": "reply", "ticket": ticket, "error": str(error)})

    def _beat(self) -> None:
        while True:
            self._send({"op": "beat"})
            time.sleep(wire.BEAT_SECONDS)

    def _relay(self) -> None:
        next_report = 0.0
        while True:
            with self._state:
                pipes: list[Any] = [fd for child in self._children.values() for fd in child.open]
            ready = select.select([self._server, *pipes, *filter(None, [self._log])], [], [], wire.BEAT_SECONDS)[0]
            due = time.monotonic() > next_report
            if due:
                next_report = time.monotonic() + wire.BEAT_SECONDS
                # Counted in beats, not by the clock, so that a paused VM does not give up on waking.
                self._silent_beats += not self._line.on_hold
                if self._silent_beats * wire.BEAT_SECONDS > self._patience:
                    raise TimeoutError(wire.HOST_SILENT)
            with self._state:
                for child in self._children.values():
                    if child.drain() or due:
                        self._relay_log()  # first, so that a case's kernel lines arrive before its end
                        child.report()
                        self._release(child)  # only now, so that no report mixes two cases
                self._relay_log()
                if self._server in ready:
                    self._hear_fork_server()

    def _relay_log(self) -> None:
        while self._log and (lines := self._log.read(self._sessions)):
            self._send({"op": "kernel", "lines": lines})

    def _hear_fork_server(self) -> None:
        packet = self._server.recv(4096)
        if not packet:
            raise ChildProcessError("the fork server has died")
        news = json.loads(packet)
        if "pid" in news:
            self._children[news["child"]].pid = news["pid"]
            self._sessions.add(news["pid"])
        elif "status" in news:
            self._children.pop(news["child"]).finish(news["status"])
        else:
            self._send({"op": "serving"})

    def do_ping(self) -> None:
        pass

    def do_hold(self, name: str, seconds: float) -> None:
        self._line.hold()
        self._start(self._line.take_calls, name, seconds, lambda caller: self._start(self._serve_host, caller))

    def do_hello(self, kernel_log: bool) -> wire.Message:
        log = "turned off for this target"
        if kernel_log:
            try:
                self._log, log = KernelLog(), ""
            except OSError as error:
                log = f"/dev/kmsg: {error.strerror}"
        return {
            "python": platform.python_version(),
            "kernel": platform.release(),
            "trees": str(self._store.root),
            "log_unreadable": log,
        }

    def do_evaluate(self, code: str, env: dict[str, str], preload: bool, limit: float) -> str:
        return aside.evaluate(code, {**os.environ, **env, **({} if preload else {"LD_PRELOAD": ""})}, limit)

    def do_having(self, keys: list[str]) -> list[str]:
        return list(filter(self._store.has, keys))

    def do_append(self, name: str, executable: bool, packed: bool, payload: bytes = b"") -> None:
        if packed:
            import zlib  # a small Python may lack it, and needs it only to be sent libraries

            payload = zlib.decompress(payload)
        self._store.append(name, payload, executable)

    def do_commit(self, key: str, sizes: dict[str, int]) -> None:
        self._store.commit(key, sizes)

    def do_serve(self, paths: list[str], env: dict[str, str]) -> None:
        """Execs the fork server, because the loader reads LD_LIBRARY_PATH only at exec."""
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # if the fork server dies, its orphans come here
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, **env}
        fd = self._server_end.fileno()
        if environment.get("LD_PRELOAD"):
            # A preloaded library may start threads or open the device as it loads, and neither survives a fork.
            self._worker_argv = [sys.executable, "-c", _SERVE.format(paths=paths, module="worker", args="")]
        preload = environment.pop("LD_PRELOAD", "")
        self._preload = {"LD_PRELOAD": preload} if preload else {}
        self._fork_server = subprocess.Popen(
            [sys.executable, "-c", _SERVE.format(paths=paths, module="fork_server", args=fd)],
            env=environment,
            pass_fds=[fd],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._server_end.close()

    def do_spawn(
        self, child: int, argv: list[str] | None, env: dict[str, str], cwd: str | None, plain: bool, patterns: list[str]
    ) -> None:
        """No argv means a worker. A plain process gets this one's environment, not the target's."""
        request: wire.Message = {"child": child, "argv": argv or self._worker_argv, "cwd": cwd, "plain": plain}
        request["env"] = {**(os.environ if plain else self._preload), **env}
        with self._state:
            started = self._children[child] = Child(child, self._send, patterns)
        socket.send_fds(self._server, [json.dumps(request).encode()], started.far_ends)
        for fd in started.far_ends:
            os.close(fd)
        if argv:
            started.close_input()

    def do_import(self, modules: list[str]) -> None:
        if not self._worker_argv:  # else workers inherit nothing
            self._server.send(json.dumps({"import": modules}).encode())

    def do_write(self, child: int, payload: bytes) -> None:
        if found := self._children.get(child):
            threading.Thread(target=found.write, args=(payload,), daemon=True).start()

    def do_write_after(self, child: int, after: int, payload: bytes) -> None:
        with self._state:
            if found := self._children.get(child):
                found.held[after] = payload
                self._release(found)

    def _release(self, child: Child) -> None:
        if request := child.held.pop(child.passed, None):
            self.do_write(child.number, request)

    def do_inspect(self, child: int, python: bool) -> str:
        found = self._children.get(child)
        if not found or not found.pid:
            return ""
        state = postmortem.describe(found.pid)
        if python:
            os.kill(found.pid, signal.SIGUSR1)  # the worker prints its Python stacks
            time.sleep(wire.BEAT_SECONDS)
        return state

    def do_kill(self, child: int) -> None:
        self._server.send(json.dumps({"kill": child}).encode())
