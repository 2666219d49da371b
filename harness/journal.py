"""A run's record: one JSON line an event, written as it happens. Every report is made from it."""

import fcntl
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpuvet.errors import UserError
from gpuvet.result import DRIVER_FAULTS, PROBE, Facts, Key, Result
from gpuvet.soak import Soak

FORMAT = 2  # of a soak. Any other run is written as 1, which every release reads
NAME = "journal.jsonl"


class _Event(Struct, tag_field="event", tag=str.lower, omit_defaults=True):
    pass


class Begin(_Event):
    format: int
    version: str
    time: str
    seed: int
    options: dict[str, Any]  # by the command line's names, to resume with


class Scope(Struct, omit_defaults=True):
    """How a run came by its cases. It counts case ids, whatever the rounds and targets."""

    known: int  # the whole suite: built in, configured and named, at every level
    chosen: int  # by the arguments and the level
    above_level: int = 0
    other_shards: int = 0
    deselected: list[str] = []  # of its own shard
    filters: list[str] = []  # the options that deselect, as typed
    inputs: dict[str, str] = {}  # a hash of each program's files, and of the expectations


class Plan(_Event):
    cases: list[Key]
    suite: str = ""  # a hash of the cases before sharding, equal in the shards of one run
    scope: Scope | None = None
    notes: list[str] = []  # what every report must add to the scope
    again: list[Key] = []  # results that a resumed run withdraws
    programs: dict[str, str] = {}  # what each is about, in a line
    seconds: float = 0  # of a soak, on each target. Its `cases` are the first round


class Probed(_Event):
    facts: Facts
    result: Result


class Started(_Event):
    key: Key


class Finished(_Event):
    result: Result
    elapsed: float = 0  # in a soak, the seconds that its target has had


class Soaked(_Event):
    target: str
    early: str = ""  # why, if it ended before its time


class Ended(_Event):
    interrupted: bool = False


Event = Begin | Plan | Probed | Started | Finished | Soaked | Ended
decode = msgspec.json.Decoder(Event).decode


@dataclass
class Run:
    begin: Begin
    folder: Path
    plan: dict[Key, None] = field(default_factory=dict)
    suite: str = ""
    scope: Scope | None = None
    notes: list[str] = field(default_factory=list)
    programs: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Facts] = field(default_factory=dict)
    probes: dict[str, Result] = field(default_factory=dict)
    started: set[Key] = field(default_factory=set)
    finished: dict[Key, Result] = field(default_factory=dict)
    ended: bool = False
    soaks: dict[str, Soak] = field(default_factory=dict)  # by target. `finished` then holds only what they keep

    @property
    def is_soak(self) -> bool:
        return "duration" in self.begin.options

    def add(self, event: Event) -> None:
        self.ended = isinstance(event, Ended)
        if self.is_soak and isinstance(event, Started | Finished | Soaked):
            return self._fold(event)
        match event:
            case Plan():
                self.plan |= dict.fromkeys(event.cases)
                self.suite = self.suite or event.suite
                self.scope = event.scope or self.scope
                self.notes += [note for note in event.notes if note not in self.notes]
                self.programs |= event.programs
                for key in event.again:
                    self.finished.pop(key, None)
                    self.started.discard(key)
                if self.is_soak:
                    self._plan_soaks(event)
            case Probed():
                target = event.result.key.target
                self.facts[target] = event.facts
                # A resumed run probes again, which must not undo a failure of the driver's.
                if target not in self.probes or self.probes[target].outcome not in DRIVER_FAULTS:
                    self.probes[target] = event.result
            case Started():
                self.started.add(event.key)
            case Finished():
                self.finished[event.result.key] = event.result

    def _soak(self, target: str) -> Soak:
        return self.soaks.get(target) or self.soaks.setdefault(target, Soak(target))

    def _plan_soaks(self, plan: Plan) -> None:
        for key in () if self.soaks else plan.cases:
            soak = self._soak(key.target)
            soak.cases.append(key.case)
            soak.seconds = plan.seconds
        for soak in self.soaks.values():
            soak.resume(plan.again)
        self.finished = {result.key: result for soak in self.soaks.values() for result in soak.kept()}

    def _fold(self, event: Started | Finished | Soaked) -> None:
        match event:
            case Started():
                soak = self._soak(event.key.target)
                soak.running, soak.ending = event.key, None
            case Finished():
                if kept := self._soak(event.result.key.target).add(event.result, event.elapsed):
                    self.finished.pop(kept.key, None)  # the latest comes last, since a rung counts as it was last seen
                    self.finished[kept.key] = kept
            case Soaked():
                self._soak(event.target).ending = event.early

    def results(self) -> list[Result]:
        """Probes that failed, then every planned case: one that has no result is `unfinished`."""
        results = [probe for probe in self.probes.values() if probe.failed]
        if self.soaks:
            return results + [result for soak in self.soaks.values() for result in soak.results(self.begin.seed)]
        stopped_while_probing = not (self.plan or self.suite or results)
        keys = [Key(name, PROBE) for name in self.begin.options["target"]] if stopped_while_probing else self.plan
        for key in keys:
            why = "the run stopped during this case" if key in self.started else "the run stopped before this case"
            results.append(self.finished.get(key) or Result(key, "unfinished", self.begin.seed, why, verdict="new"))
        return results


def new_folder() -> Path:
    """A new run's folder, under one that git ignores."""
    runs = Path("gpuvet-runs")
    try:
        runs.mkdir(exist_ok=True)
        (runs / ".gitignore").write_text("*\n")
        folder = runs / Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=runs)).name
        folder.chmod(0o755)
    except OSError as error:
        raise UserError(f"cannot write to {runs.absolute()}: {error.strerror}. Name a folder with --out") from None
    return folder


def target_folder(run: Path, target: str) -> Path:
    """Where a run keeps what belongs to one target."""
    return run / re.sub(r"[^\w.+-]+", "_", target)


def new_run(folder: Path, seed: int, options: dict[str, Any]) -> Run:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Run(Begin(FORMAT if "duration" in options else 1, metadata.version("gpuvet"), now, seed, options), folder)


def read(path: Path, only: str | None = None) -> Run:
    """From a run's folder or its journal. With `only`, just the probes, and the results whose ids start so."""
    file = path / NAME if path.is_dir() else path
    run = None
    try:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                try:
                    if run is None:
                        run = Run(_first(line.removeprefix(b"\xef\xbb\xbf"), path), file.parent)
                    elif _wanted(event := decode(line), only):
                        run.add(event)
                except (msgspec.MsgspecError, UnicodeDecodeError) as error:
                    if line.endswith(b"\n"):  # else the last line is torn, and nothing else is lost
                        raise UserError(f"{file}: line {number} is damaged: {error}") from None
    except OSError as error:
        raise UserError(f"{path} is not a gpuvet run: cannot read {file}: {error.strerror}") from None
    if run is None:
        raise UserError(f"{path} is not a gpuvet run: {file} is empty")
    return run


def _wanted(event: Event, only: str | None) -> bool:
    if only is None or isinstance(event, Probed):
        return True
    return isinstance(event, Finished) and event.result.key.case.startswith(only)


class _Version(Struct):
    format: int


def _first(line: bytes, path: Path) -> Begin:
    if (found := msgspec.json.decode(line, type=_Version).format) > FORMAT:
        raise UserError(f"{path} has journal format {found}, from a newer gpuvet; this one reads up to {FORMAT}")
    return msgspec.json.decode(line, type=Begin)


class Writer:
    """Appends to a run's journal, and keeps `run` in step with it."""

    def __init__(self, run: Run, resume: bool) -> None:
        self.run = run
        self._path = path = run.folder / NAME
        self._failure: UserError | None = None
        try:
            run.folder.mkdir(parents=True, exist_ok=True)
            if not resume and path.exists():
                raise UserError(f"{run.folder} already holds a run: name another with --out, or use --resume")
            self._file = path.open("r+b" if resume else "xb")
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"{run.folder} is in use by a run that is still going") from None
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from None
        if resume:
            with self._writing():
                self._mend_last_line()
        else:
            self.write(run.begin)

    def write(self, event: Event) -> None:
        with self._writing():
            self._file.write(msgspec.json.encode(event) + b"\n")
            self._file.flush()
            self._path.stat()  # writing to a deleted file succeeds
        self.run.add(event)

    def close(self) -> None:
        with self._writing():
            os.fsync(self._file.fileno())
            self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """After one failure nothing more is written, so that only the last line can be torn."""
        if self._failure:
            raise self._failure
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self._file.close()
            why = "it was deleted or moved during the run" if isinstance(error, FileNotFoundError) else error.strerror
            self._failure = UserError(f"cannot write {self._path}: {why}")
            raise self._failure from None

    def _mend_last_line(self) -> None:
        """Ends a last line that is whole, and drops one that is torn."""
        last = b"\n"
        for last in self._file:  # noqa: B007
            pass
        if not last.endswith(b"\n"):
            try:
                decode(last)
                self._file.write(b"\n")
            except (msgspec.MsgspecError, UnicodeDecodeError):
                self._file.seek(-len(last), os.SEEK_END)
                self._file.truncate()
