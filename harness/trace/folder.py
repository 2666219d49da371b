"""A folder of traces: one command, run once or several times on one target. See docs/formats.md."""

import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from gpuvet.errors import UserError
from gpuvet.files import Versioned, read_json, replace_text
from gpuvet.targets.process import how_it_ended

NAME = "trace.json"
FORMAT = 1


class Ending(msgspec.Struct):
    status: int | None = None  # as Python's subprocess gives it. None if it was not seen to end
    stopped: str = ""  # why gpuvet ended it, or lost it
    seconds: float = 0
    longest_call: float = 0
    left: int = 0  # processes that outlived it, and were killed

    def __str__(self) -> str:
        return self.stopped or ("it was interrupted" if self.status is None else f"it {how_it_ended(self.status)}")


class Manifest(Versioned):
    target: str
    command: list[str]
    waits: bool
    inject: str | None = None
    runs: list[Ending] = msgspec.field(default_factory=list)


class Traces(NamedTuple):
    path: Path
    manifest: Manifest

    def run_folder(self, run: int) -> Path:
        return self.path / f"run-{run + 1}"

    def files(self, run: int) -> dict[int, Path]:
        """By the process's number."""
        found = (re.fullmatch(r"process-(\d+)\.jsonl", path.name) for path in self.run_folder(run).glob("*"))
        return dict(sorted((int(name[1]), self.run_folder(run) / name[0]) for name in found if name))

    def save(self) -> None:
        replace_text(self.path / NAME, msgspec.json.format(msgspec.json.encode(self.manifest)).decode() + "\n")


def read(path: Path) -> Traces:
    if not (path / NAME).is_file():
        raise UserError(f"{path} holds no trace: it has no {NAME}")
    traces = Traces(path, read_json(path / NAME, Manifest, FORMAT, 4 << 20))
    for run in range(max(1, len(traces.manifest.runs))):
        if not traces.run_folder(run).is_dir() or not traces.manifest.runs:
            raise UserError(f"{traces.run_folder(run)} is missing")
    return traces
