"""Holds numpy and the bindings ready, never touches the driver, and starts every process on the target."""

import fcntl
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from gpuvet.guest_runner import worker
from gpuvet.guest_runner.linux import adopt_orphans, die_with_parent
from gpuvet.guest_runner.supervisor.family import descendants, kill_descendants
from gpuvet.guest_runner.supervisor.wire import CANNOT_START


def main(fd: int) -> None:
    supervisor = socket.socket(fileno=fd)
    wakeup, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    children: dict[int, int] = {}  # pid: the supervisor's number for it
    to_import: list[str] = []

    def tell(**news: int) -> None:
        supervisor.send(json.dumps(news).encode())

    gc.freeze()  # or each worker's first collection would walk, and so copy, all that is imported here
    adopt_orphans()  # or one that starts a session of its own would outlive the run
    try:
        tell()
        while True:
            ready = select.select([supervisor, wakeup], [], [], 0 if to_import else None)[0]
            if not ready:
                with suppress(Exception):  # the worker that needs it will fail in the same way, and say so
                    importlib.import_module(to_import.pop(0))
                gc.freeze()
            if wakeup in ready:
                wakeup.recv(4096)
                while children and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                    _kill(ended.si_pid)  # whatever it started, while its pid cannot yet be reused
                    status = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
                    if ended.si_pid in children:
                        tell(child=children.pop(ended.si_pid), status=status)
            if supervisor in ready:
                packet, fds, _, _ = socket.recv_fds(supervisor, 1 << 18, 4)
                if not packet:
                    break
                request = json.loads(packet)
                if "import" in request:
                    to_import += request["import"]
                    continue
                if "kill" in request:
                    for pid in (pid for pid, number in children.items() if number == request["kill"]):
                        for member in (pid, *descendants(pid)):
                            _kill(member)
                    continue
                if (pid := os.fork()) == 0:
                    signal.set_wakeup_fd(-1)
                    for end in (supervisor, wakeup, waker):
                        end.close()
                    _become(request, fds)
                children[pid] = request["child"]
                for inherited in fds:
                    os.close(inherited)
                tell(child=request["child"], pid=pid)
    except ConnectionError:
        pass
    finally:
        for pid in children:
            _kill(pid)
        kill_descendants()
    os._exit(0)  # a normal exit unloads numpy, which is slow, and the run waits for it


def _kill(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # it may not have made its group yet
        with suppress(OSError):
            kill(pid, signal.SIGKILL)


def _become(request: dict[str, Any], fds: list[int]) -> NoReturn:
    try:
        os.setsid()
        die_with_parent()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        moved = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for fd in fds]
        for fd in fds:
            os.close(fd)
        for place, fd in enumerate(moved):
            os.dup2(fd, place)
            os.close(fd)
        if request["plain"]:
            os.environ.clear()
        os.environ.update(request["env"])
        if not request["argv"]:
            worker.main()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            os.chdir(request["cwd"] or ".")
            os.execvp(request["argv"][0], request["argv"])
        except OSError as error:
            print(f"{CANNOT_START}{request['argv'][0]}: {error.strerror}", file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(127)
