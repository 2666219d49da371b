"""One `gpuvet trace`, from its options to its exit status."""

import math
import os
import shlex
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from gpuvet import config
from gpuvet.errors import Broken, Lost, UserError
from gpuvet.run import native
from gpuvet.run.session import Session
from gpuvet.targets.deadlines import CALL_SECONDS, Deadlines
from gpuvet.trace import compare, folder, lanes, record, reference, report
from gpuvet.trace.folder import Manifest, Traces

_RUNS = 3  # of a reference
_CALL_SECONDS = 600  # with no reference to go by
_SLOWER = 10  # than in the reference, at which a call counts as hung
_SHOWN = 15  # lines of a failed command's output

Say = Callable[[str], None]


class Options(NamedTuple):
    out: Path
    against: Path | None
    runs: int | None
    no_waits: bool
    lockstep: bool
    inject: str | None
    timeout: float | None
    scale: float


def run(name: str, file: config.Config, command: list[str], options: Options, say: Say) -> int:
    target, out = file.target(name), Path(os.path.expanduser(options.out))  # noqa: PTH111  (it raises for no such user)
    against = folder.read(Path(os.path.expanduser(options.against))) if options.against else None  # noqa: PTH111
    if unreadable := next((word for word in command if word.encode(errors="replace").decode() != word), None):
        raise UserError(f"the command's word {unreadable!r} is not UTF-8")
    _check(name, target, out, options, against)
    waits = against.manifest.waits if against else not options.no_waits
    traces = Traces(out, Manifest(folder.FORMAT, name, command, waits, options.inject))
    longest = max(each.longest_call for each in against.manifest.runs) if against else 0
    call_limit = (max(CALL_SECONDS, _SLOWER * longest) if against else _CALL_SECONDS) * options.scale
    env = {name: value for name, value in native.environment(target, 0).items() if not name.startswith("GPUVET")}
    launch = record.Launch(env, call_limit, options.timeout, lockstep=options.lockstep)
    with ExitStack() as stack:
        known = reference.load(against, stack) if against else None
        if against and against.manifest.command != command:
            say(f"note: the reference ran {shlex.join(against.manifest.command)}")
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with closing(Session(name, target, Deadlines(options.scale), scratch, False)) as session:
            try:
                for _ in range(options.runs or (1 if against else _RUNS)):
                    if not _record(session, traces, launch, say) and not against:
                        return _without_reference(traces, stack, say)
            except (Broken, Lost) as error:
                say(f"nothing was compared: {error}")
                return report.INCONCLUSIVE
        return _against(traces, known, stack, say) if known else _as_reference(traces, stack, say)


def _check(name: str, target: config.Target, out: Path, options: Options, against: Traces | None) -> None:
    if target.device == "software":
        raise UserError(f"{name} is the software device, which has no libcuda for a command to load")
    if target.device == "all":
        raise UserError(f'trace takes one device, and {name} has device = "all": name one, as in --target {name}:0')
    if options.inject and not native.is_native(options.inject):
        raise UserError(f"--inject={options.inject} is none of the runtime-* faults of `gpuvet selftest --list`")
    if math.isnan(options.scale + (options.timeout or 0)):
        raise UserError("--timeout and --timeout-scale must be numbers")
    if (out / folder.NAME).exists() or (out / "run-1").exists():
        raise UserError(f"{out} already holds a trace: name another folder with --out")
    if against and options.runs:
        raise UserError("--runs is for a reference; with --against the command runs once")
    if against and options.no_waits and against.manifest.waits:
        raise UserError(f"{against.path} was recorded with waits: record another reference with --no-waits")
    if against and len(against.manifest.runs) < 2:
        raise UserError(f"{against.path} holds one run, which cannot show what varies: record it with --runs 2 or more")
    if against and (cut := next((each for each in against.manifest.runs if each.status != 0), None)):
        raise UserError(f"{against.path} is no reference: in one of its runs, {cut}")


def _record(session: Session, traces: Traces, launch: record.Launch, say: Say) -> bool:
    """Whether the command succeeded."""
    ending = record.record(session, traces, launch)
    number = len(traces.manifest.runs)
    say(f"run {number} on {session.name}: {ending}" + (f", after {ending.seconds:.2f} s" if ending.seconds else ""))
    if ending.left:
        say(f"  {ending.left} of its processes outlived it, and were killed: have the command wait for them")
    if ending.status != 0:
        output = (traces.run_folder(number - 1) / record.OUTPUT).read_text().strip().splitlines()
        say("\n".join(f"  | {line[:300]}" for line in output[-_SHOWN:] or ["(it printed nothing)"]))
    if ending.status is None and not launch.lockstep:
        say("  its last few calls may not have reached the host; with --lockstep, each does before it is made")
    return ending.status == 0


def _read(traces: Traces, stack: ExitStack) -> lanes.Spool:
    return lanes.read(traces.files(len(traces.manifest.runs) - 1), stack.enter_context(tempfile.TemporaryFile()))


def _without_reference(traces: Traces, stack: ExitStack, say: Say) -> int:
    spool = _read(traces, stack)
    for each in compare.unreturned(spool, traces.manifest.runs[-1]):
        say(f"in flight at the end: {report.where(each.place, spool.index)}")
    say(f"FAIL: the command failed. Its trace is in {traces.path}")
    return report.DIFFER


def _as_reference(traces: Traces, stack: ExitStack, say: Say) -> int:
    _, spool, steadiness = reference.load(traces, stack)
    if not (calls := sum(spool.index.calls.values())):
        say("INCONCLUSIVE: the command made no call to the driver that could be seen")
        return report.INCONCLUSIVE
    if (runs := len(traces.manifest.runs)) > 1:
        say("\n".join(report.of_reference(steadiness, runs)))
    say(f"{calls:,} calls a run are in {traces.path}{_label(traces)}")
    return report.AGREE


def _against(traces: Traces, known: reference.Reference, stack: ExitStack, say: Say) -> int:
    spool = _read(traces, stack)
    found = compare.compare(spool, traces.manifest.runs[0], known)
    status, lines = report.of_comparison(found, spool.index, known.steadiness)
    say("\n".join(lines) + _label(traces))
    return status


def _label(traces: Traces) -> str:
    return f" (FAULT INJECTED: {traces.manifest.inject})" if traces.manifest.inject else ""
