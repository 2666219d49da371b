"""Expectation files: writing them with no GPU, reading them, and judging a saved log by them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuvet.errors import Broken, UserError
from gpuvet.files import MAX_TEXT, read_text, write_text
from gpuvet.oracles import known_defects, transcript, within
from gpuvet.oracles.transcript import Frame, Malformed
from gpuvet.suite import first_release, manifest
from gpuvet.suite.cases import Case, NativeCase, PythonCase
from gpuvet.suite.catalog import Catalog
from gpuvet.toolchain import nvcc

SUFFIX = ".expected"
_MAX_LINE = 1 << 16


def read_file(path: Path) -> list[Frame]:
    try:
        frames = transcript.read_expected(read_text(path).split("\n"))
    except Malformed as error:
        raise UserError(f"{path}: {error}") from None
    for line, values in (record for frame in frames for record in within.references(frame.lines)):
        try:
            within.read(line, values)
        except ValueError as error:
            raise UserError(f"{path}: {line[:200]}: {error}") from None
    return frames


@dataclass
class Expectations:
    frames: dict[str, Frame]  # by case id; a file with no frames stands under its own stem
    path: Path
    recorded: set[str] | None = None  # the ids in its manifest, if it has one

    @classmethod
    def read(cls, path: Path) -> "Expectations":
        files = sorted(path.rglob(f"*{SUFFIX}")) if path.is_dir() else [path]
        if not files:
            raise UserError(f"{path} holds no {SUFFIX} file; `gpuvet emit {path}` writes them")
        frames: dict[str, Frame] = {}
        for file in files:
            for frame in read_file(file):
                if frames.setdefault(frame.id or file.stem, frame) != frame:
                    raise UserError(f"{file}: {frame.id or file.stem} is expected differently in another file")
        # A file is FOLDER/AREA/PROGRAM.expected, and `path` may be above or below FOLDER.
        manifests = map(manifest.read, {file.absolute().parent.parent for file in files})
        found = [ids for ids in manifests if ids is not None]
        return cls(frames, path, set().union(*found) if found else None)

    def seed(self) -> int | None:
        seeds = sorted({frame.seed for frame in self.frames.values() if frame.seed is not None})
        if len(seeds) > 1:
            raise UserError(f"{self.path} mixes the seeds {seeds[0]} and {seeds[1]}; emit it again, to a new folder")
        return seeds[0] if seeds else None

    def lines(self, case: Case) -> list[str] | None:
        frame = self.frames.get(case.id)
        if not frame and case.id == case.program.id:
            frame = self.frames.get(case.id.partition("/")[2])
        return frame.lines if frame else None

    def absent(self, cases: Iterable[Case], catalog: Catalog) -> tuple[list[Case], list[Case]]:
        """Of the cases with no lines here: those that are newer than these files, and those that should have some."""
        # A prebuilt executable brings its own lines, or needs none.
        absent = [case for case in cases if not self.lines(case) and (isinstance(case, PythonCase) or case.from_source)]
        existed = _existed(self.recorded, self.frames, catalog) if absent else set()
        return [case for case in absent if case.id not in existed], [case for case in absent if case.id in existed]


def _existed(recorded: set[str] | None, held: Iterable[str], catalog: Catalog) -> set[str]:
    """The ids of the cases that existed when a folder was emitted. In doubt, a case counts as one of them."""
    if recorded is not None:
        return recorded
    added_since = catalog.built_in_ids() - first_release.IDS
    if added_since.isdisjoint(held):  # the first release emitted it, and kept no record of users' programs
        return catalog.known_ids() - added_since
    return catalog.known_ids()  # a later one did, and the manifest is lost


def native_lines(case: NativeCase, seed: int, built: Path | None = None) -> list[str] | None:
    """None for an executable that is judged by its exit status alone."""
    entry = case.executable
    if not case.from_source:
        return [line for frame in read_file(entry.expected) for line in frame.lines] if entry.expected else None
    printed = nvcc.emit(built or nvcc.build(case.program.path, None), case.program.path, seed, entry.timeout)
    try:
        results = [line for line in map(transcript.marked, printed) if line and line.startswith("RESULT")]
        return transcript.read_expected(results)[0].lines
    except Malformed as error:
        raise Broken(f"what {case.program.path.name} --emit prints cannot be an expectation: {error}") from None


def emit(cases: Sequence[Case], seed: int, folder: Path, catalog: Catalog) -> Iterator[str]:
    """Writes the manifest and one file a program, and yields a line about each program."""
    # Read as logs, which may be damaged: emitting again is how a file is mended.
    held = [frame.id for file in folder.glob(f"*/*{SUFFIX}") for frame in read_log(file) if frame.id]
    # Adding to a folder does not make the rest of it any newer.
    existed = _existed(manifest.read(folder), held, catalog) if held else catalog.known_ids()
    manifest.write(folder, {*existed, *held, *(case.id for case in cases)})
    by_program: dict[str, list[Case]] = {}
    for case in cases:
        by_program.setdefault(case.program.id, []).append(case)
    for program, own in by_program.items():
        if "nvcc" in own[0].needs and not nvcc.find():
            yield f"skipped {program}: {nvcc.MISSING}"
            continue
        frames = []
        for case in own:
            try:
                lines = case.expected(seed) if isinstance(case, PythonCase) else native_lines(case, seed)
            except Broken as error:
                raise UserError(f"{case.id}: {error}") from None
            except SystemExit:
                raise UserError(f"{case.id}: the oracle raised SystemExit") from None
            frames += [Frame(case.id, seed, lines, "pass")] if lines else []
        if frames:
            if len(text := transcript.file_text(frames)) > MAX_TEXT:
                raise UserError(f"{program}: its file would pass the limit of {MAX_TEXT >> 20} MiB; split the program")
            write_text(folder / f"{program}{SUFFIX}", text)
        yield f"wrote {folder / program}{SUFFIX}" if frames else f"skipped {program}: it is judged by its exit status"


def read_log(path: Path) -> list[Frame]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return transcript.read_log(iter(lambda: file.readline(_MAX_LINE), ""))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except Malformed as error:
        raise UserError(f"{path}: {error}") from None


def check(log: list[Frame], expected: Expectations) -> Iterator[tuple[str, str, list[str]]]:
    """(id, "pass", "skip", "known defect" or "fail", why) for each expected case, each time that the log has it."""
    wanted = expected.frames
    if not any(frame.id for frame in log) or not any(frame.id for frame in wanted.values()):
        # With no frames on one side there is one case, made of all the lines.
        lines = [line for frame in wanted.values() for line in frame.lines]
        status = next((frame.status for frame in log if frame.id and frame.status != "pass"), "pass")
        whole = Frame("", None, [line for frame in log for line in frame.lines], status)
        yield next(iter(wanted)) if len(wanted) == 1 else "log", *_check_one(Frame("", None, lines), whole)
        return
    found: dict[str, list[Frame]] = {}
    for frame in log:
        found.setdefault(frame.id, []).append(frame)
    for name, frame in wanted.items():
        if name not in found:
            yield name, "fail", ["the log does not have this case"]
        for logged in found.get(name, []):
            yield name, *_check_one(frame, logged)
    for loose in found.get("", []):
        yield "log", "fail", [f"a RESULT line stands outside any case: {loose.lines[0]}"]


def _check_one(expected: Frame, logged: Frame) -> tuple[str, list[str]]:
    if expected.seed != logged.seed:
        return "fail", [f"the log has seed {logged.seed}, and the expectation is for seed {expected.seed}"]
    skipped = logged.status == "skip"
    lines, received, mismatch = within.judge(expected.lines, logged.lines)
    lines, defects = lines[: len(received)] if skipped else lines, list[known_defects.Defect]()
    if logged.status == transcript.DEFECT:  # the run saw whose driver it was, which a log cannot show
        received, defects = known_defects.set_aside(logged.id, lines, received)
    if difference := transcript.first_difference(lines, received):
        return "fail", [difference[0], *difference[1], *([mismatch.summary, *mismatch.details] if mismatch else [])]
    if defects:
        return "known defect", [f"{defect.name}: {defect.about}" for defect in defects]
    if logged.status not in ("pass", "skip"):
        return "fail", [f"the case ended as {logged.status}" if logged.status else "the case has no END line"]
    return logged.status, []
