"""One run of a command under the tracer."""

import io
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from gpuvet import progress
from gpuvet.errors import Broken, Lost
from gpuvet.files import write_text
from gpuvet.guest_runner.api import trace
from gpuvet.run import native
from gpuvet.run.session import Session
from gpuvet.trace.folder import Ending, Traces

OUTPUT = "output.txt"
_PROGRESS_SECONDS = 10


class Launch(NamedTuple):
    env: dict[str, str]
    call_limit: float  # seconds
    limit: float | None = None  # for the whole command
    cwd: str | None = None
    lockstep: bool = False


class _Files(io.StringIO):
    """Takes the collector's lines: each is a process's number, and a part of its trace."""

    def __init__(self, folder: Path, command: Sequence[str]) -> None:
        super().__init__()
        self._folder, self._command = folder, command
        self._due = time.monotonic() + _PROGRESS_SECONDS
        self.calls = 0

    def write(self, line: str) -> int:
        number, _, part = line.partition(" ")
        if number.isdecimal():
            path = self._folder / f"process-{number}.jsonl"
            header = "" if path.exists() else trace.header(command=self._command, process=int(number)) + "\n"
            write_text(path, header + part.replace("\t", "\n"), "a")
            self.calls += part.count('{"call"')
            if time.monotonic() > self._due:
                self._due = time.monotonic() + _PROGRESS_SECONDS
                progress.say(f"{self.calls:,} calls so far")
        return len(line)


def record(session: Session, traces: Traces, launch: Launch) -> Ending:
    """Adds a run to the folder. Whatever stops it, what was heard by then is there."""
    manifest, machine = traces.manifest, session.connect()
    folder = traces.run_folder(len(manifest.runs))
    preload = [native.shim(name, session) for name in ["tracer", *["faults"] * bool(manifest.inject)]]
    # Workers limit numpy's threads, and the command is to run as it would by itself.
    env = {"OPENBLAS_NUM_THREADS": session.target.env.get("OPENBLAS_NUM_THREADS"), "GPUVET_FAULT": manifest.inject}
    write_text(folder / OUTPUT, "")
    manifest.runs.append(Ending())
    traces.save()
    process = session.start_worker()
    process.trace = _Files(folder, manifest.command)
    request = {"op": "trace", "argv": manifest.command, "cwd": launch.cwd, "env": env | launch.env, "preload": preload}
    options = " ".join(["waits"] * manifest.waits + ["lockstep"] * launch.lockstep)
    try:
        machine.request(process, request | {"options": options, "call_limit": launch.call_limit, "limit": launch.limit})
        machine.wait(lambda: bool(process.said.end) or process.status is not None, float("inf"))
        end = process.said.end or {"outcome": "pass", "stopped": f"gpuvet's collector {process.how_it_ended()}"}
        if end["outcome"] != "pass":
            raise Broken("\n".join([end["summary"], *end["details"]]))
        manifest.runs[-1] = msgspec.convert(end, Ending)
        machine.kill(process)
    except Lost as error:
        with suppress(Lost):
            machine.catch_up()
        manifest.runs[-1] = Ending(stopped=f"the target was lost: {session.transport.cause_of_death() or error}")
    finally:
        write_text(folder / OUTPUT, process.said.output.text())
        traces.save()
    return manifest.runs[-1]
