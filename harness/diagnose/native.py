"""Runs a failed native program again under the tracer, so that its failure names a call."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuvet.diagnose.trial import Untried
from gpuvet.errors import Broken, Lost
from gpuvet.guest_runner.api.status import status_name
from gpuvet.result import Result
from gpuvet.run import native
from gpuvet.run.runner import Runner
from gpuvet.suite.cases import NativeCase
from gpuvet.targets.deadlines import CALL_SECONDS
from gpuvet.trace import answers, compare, folder, lanes, record, report
from gpuvet.trace.compare import Place

_SHOWN = 3  # calls that returned an error
_USUAL = ("cuCtxGetDevice", "cuGetProcAddress")  # the runtime expects these to fail at times


def examine(runner: Runner, case: NativeCase, failure: Result) -> list[str]:
    """What was learnt, in sentences. It adds waits only if the calls do not explain the failure without them."""
    if obstacle := runner.recover([]):
        raise Untried(obstacle)
    try:
        for waits in (False, True):
            ending, found = _trace(runner, case, failure, waits)
            if found or runner.session.needs_health_check:
                break
    except (Broken, Lost) as error:
        raise Untried(f"it could not be traced: {error}") from None
    hint = "no call fails or hangs: `gpuvet trace --against` can hold it to a run on a sound driver"
    return [f"under the tracer{', with a wait after each call,' * waits} {ending}", *(found or [hint])]


def _trace(runner: Runner, case: NativeCase, failure: Result, waits: bool) -> tuple[folder.Ending, list[str]]:
    argv, env, cwd, _ = runner.ready(case, failure.seed)
    scale, inject = runner.settings.timeout_scale, runner.settings.inject
    limit = case.executable.timeout * scale
    env.pop("GPUVET_RING")  # only the supervisor's own children have one
    launch = record.Launch(env, min(CALL_SECONDS * scale, limit / 2), limit, cwd, lockstep=failure.outcome == "lost")
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as scratch:
        manifest = folder.Manifest(
            folder.FORMAT, runner.name, argv, waits, inject if native.is_native(inject) else None
        )
        ending = record.record(runner.session, traces := folder.Traces(Path(name), manifest), launch)
        runner.session.needs_health_check |= bool(ending.stopped) or (ending.status or 0) < 0
        spool = lanes.read(traces.files(0), scratch)
        lines = [f"{words} {report.where(place, spool.index)}" for place, words in sorted(_errors(spool))[:_SHOWN]]
        flying = compare.unreturned(spool, ending)
        return ending, [*lines, *(f"it never returns from {report.where(each.place, spool.index)}" for each in flying)]


def _errors(spool: lanes.Spool) -> Iterator[tuple[Place, str]]:
    """The first call of each function that gives each error."""
    seen = set()
    for lane in spool.index.lanes:
        for number, key, inputs, answer, _ in spool.items(lane):
            given = answers.parse(answer)
            words = f"waiting gives {status_name(given.waited)} after" if given.waited else f"{given.status} comes from"
            if (given.waited or given.status not in (answers.SUCCESS, answers.AT_EXIT)) and (key, words) not in seen:
                seen.add((key, words))
                yield Place(lane.process, number, key, inputs), words
    for query, given_answers in spool.index.queries.items():
        for answer, (process, number) in given_answers.items():
            if (status := answers.parse(answer).status) not in (answers.SUCCESS, answers.AT_EXIT) and query[
                0
            ] not in _USUAL:
                yield Place(process, number, *query), f"{status} comes from"
