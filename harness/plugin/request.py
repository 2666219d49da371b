"""What the user asked for, checked, and completed from the run that is being resumed."""

import os
import re
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest

from gpuvet import baseline, config, durations, journal
from gpuvet.errors import UserError
from gpuvet.guest_runner.features import FEATURES
from gpuvet.plugin import inputs, resume
from gpuvet.plugin.options import given_options
from gpuvet.run import fleet
from gpuvet.run.devices import Counts
from gpuvet.run.runner import LADDER
from gpuvet.run.settings import Settings, choice, fresh_seed, level, parse_size
from gpuvet.suite.cases import Case
from gpuvet.suite.catalog import Catalog
from gpuvet.suite.expectations import Expectations
from gpuvet.suite.selection import select

MAX_SEED = (1 << 63) - 1_000_000
LAST_SEED = "gpuvet/seed"
_COUNTS = pytest.StashKey[Counts]()  # -n auto asks for the targets before the run does
_WORKER_BYTES = 150 << 20
_PATHS = ("config", "expected", "baseline")
_NOT_KEPT = ("out", "resume", "emit", "seed", "bisect")


class Request:
    def __init__(self, pytest_config: pytest.Config) -> None:
        given = given_options(pytest_config)
        given["paths"] = [_absolute(arg) for arg in pytest_config.option.file_or_dir]
        given = {name: value for name, value in given.items() if value not in (None, [])}
        given |= {name: str(Path(given[name]).expanduser().absolute()) for name in _PATHS if name in given}
        # An xdist worker takes the seed, the folder and the device counts from the controller, so that all agree.
        decided = getattr(pytest_config, "workerinput", {}).get("gpuvet", {})
        self.is_worker = bool(decided)
        self.emit = Path(given["emit"]) if "emit" in given else None
        only = LADDER if self.is_worker else None  # it needs no other result, and there may be many workers
        self.earlier = journal.read(Path(given["resume"]), only) if "resume" in given else None
        named = given.get("config") or (self.earlier and self.earlier.begin.options.get("config"))
        file = Path(named) if named else None
        self.config = config.load(file)
        if "target" in given:
            given["target"] = fleet.names(self.config, given["target"])
        options = resume.options(given, self.earlier) if self.earlier else given

        self.settings = _settings(options, file)
        self.duration = durations.parse(options["duration"]) if "duration" in options else 0
        if self.duration and self.emit:
            raise UserError("--emit runs nothing, so it takes no --duration")
        self.most_rounds = _integer(options, "repeat", 1, 100_000)
        self.repeat = 1 if self.duration else self.most_rounds or 1  # rounds that are planned beforehand
        self.shard = _shard(options.get("shard"))
        self.bisect = bool(options.get("bisect"))
        self.baseline = baseline.read(Path(options["baseline"])) if "baseline" in options else {}
        self.seed: int = decided["seed"] if decided else self._seed(options, pytest_config)
        self.catalog = Catalog(self.config)
        self.selection = select(self.catalog, options.get("paths", []), self.settings.level)
        self.cases = self.selection.cases
        if self.earlier and not self.is_worker:
            resume.refuse_changes(self.earlier, self.inputs, self.baseline)
        self.counts = pytest_config.stash.setdefault(
            _COUNTS, msgspec.json.decode(decided.get("counts", "{}"), type=Counts)
        )
        workers = getattr(pytest_config.option, "numprocesses", None) or 1
        self.at_once = at_once = workers if isinstance(workers, int) else most_workers()
        self.targets = fleet.resolve(self.config, options.get("target", []), self.settings, self.counts, at_once)
        self.folder: Path | None = self.earlier.folder if self.earlier else None
        if folder := decided.get("folder") or options.get("out"):
            self.folder = Path(folder).expanduser()
        self.options = {name: value for name, value in options.items() if name not in _NOT_KEPT}
        if self.config.path.exists():
            self.options["config"] = str(self.config.path)

    @cached_property
    def inputs(self) -> dict[str, str]:
        return inputs.hashes(self.cases, self.settings.expected)

    def seed_of(self, round: int) -> int:
        return self.seed if self.settings.expected else self.seed + round - 1

    def in_shard(self, case: Case) -> bool:
        """By a hash of the id, so that a new case moves no other."""
        index, total = self.shard
        return zlib.crc32(case.id.encode()) % total == index - 1

    def _seed(self, options: dict[str, Any], pytest_config: pytest.Config) -> int:
        seed = _integer(options, "seed", 0, MAX_SEED)
        kept = {
            "the run that is resumed": self.earlier and self.earlier.begin.seed,
            "the expectations": self.settings.expected and self.settings.expected.seed(),
        }
        for source, value in kept.items():
            if isinstance(value, int) and seed not in (None, value):
                raise UserError(f"--seed={seed} contradicts the seed {value} of {source}")
            seed = value if isinstance(value, int) else seed
        cache = getattr(pytest_config, "cache", None)
        if seed is None and cache and (pytest_config.option.lf or pytest_config.option.failedfirst):
            seed = cache.get(LAST_SEED, None)
        return fresh_seed() if seed is None else seed


def most_workers() -> int:
    """For `-n auto`: as many as fit in half of the host's memory."""
    return max(1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 // _WORKER_BYTES)


def _absolute(arg: str) -> str:
    path, mark, rest = arg.partition("::")
    return str(Path(path).absolute()) + mark + rest if os.path.lexists(path) else arg


def _settings(options: dict[str, Any], file: Path | None) -> Settings:
    try:
        scale = float(options.get("timeout_scale", 1))
    except ValueError:
        scale = 0
    if not 0 < scale <= 10_000:
        raise UserError(f"--timeout-scale={options['timeout_scale']} must be a number above 0, at most 10000")
    if fault := options.get("inject"):
        from gpuvet.guest_runner.faults import named

        if not named(fault):
            raise UserError(f"--inject={fault} is not a fault; `gpuvet selftest --list` names them")
    features = [word for names in options.get("require", []) for word in names.split(",")]
    return Settings(
        level=level(options.get("level", "standard")),
        isolate=choice("isolate", options.get("isolate", "auto"), ("auto", "case", "program", "run")),
        timeout_scale=scale,
        memory=parse_size(options["memory"]) if "memory" in options else None,
        canary=bool(options.get("canary")),
        inject=fault,
        trace_calls=bool(options.get("trace_calls")),
        keep_open=bool(options.get("keep_open")),
        strict=bool(options.get("strict")),
        no_block=bool(options.get("no_block")),
        require=tuple(choice("require", name, FEATURES) for name in features),
        expected=Expectations.read(Path(options["expected"])) if "expected" in options else None,
        config=file,
    )


def _integer(options: dict[str, Any], name: str, least: int, most: int) -> int | None:
    if name not in options:
        return None
    if not re.fullmatch(r"[0-9]{1,19}", options[name]) or not least <= int(options[name]) <= most:
        raise UserError(f"--{name}={options[name]} must be a whole number from {least} to {most}")
    return int(options[name])


def _shard(text: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text or "1/1")
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UserError(f"--shard={text} must be I/N, with I from 1 to N")
    return int(found[1]), int(found[2])
