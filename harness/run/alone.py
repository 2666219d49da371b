"""Whether a case that failed after others in its process also fails without them. It stays a failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec

from gpuvet.files import write_text
from gpuvet.result import DRIVER_FAULTS, Result
from gpuvet.run.runner import LADDER, Runner
from gpuvet.run.settings import choosing
from gpuvet.run.sharing import REFUSALS
from gpuvet.suite.cases import Case

_INLINE = 6  # arguments. More go in a file


class Alone:
    def __init__(self) -> None:
        self._known: dict[tuple[str, ...], str] = {}  # for each kind of failure, a case that showed it alone

    def examine(
        self, runner: Runner, case: Case, result: Result, following: Case | None, keep: Callable[[Result], None]
    ) -> None:
        """Makes its reproduce line right. If it passes, its new process goes on to `following`.

        `keep` is given the failure beforehand. If that were lost with the host, a resumed run could pass the case.
        """
        if result.outcome not in DRIVER_FAULTS or result.defects or case.id.startswith(LADDER):
            return
        history, kind = runner.history[:-1], _kind(result)
        before = f"the {len(history):,} cases" if history[1:] else "the case"
        if not history:
            self._known.setdefault(kind, case.id)
        elif kind in self._known:
            result.details.append(f"not run again alone, since {self._known[kind]} fails alone in this way")
        elif result.outcome == "lost" or "kernel log" in result.logs or runner.session.machine is None:
            result.details.append(f"not run again alone, to spare the target: it may need {before} before it")
            _reproduce_after(runner, [*history, case], result)
        else:
            why = f"stopped before it had run again alone: it may need {before} before it"
            stopped = msgspec.structs.replace(result, details=[*result.details, why])
            _reproduce_after(runner, [*history, case], stopped)
            keep(stopped)
            try:
                again = _run_alone(runner, case, result, following)
            except KeyboardInterrupt:
                result.details, result.history, result.reproduce = stopped.details, stopped.history, stopped.reproduce
                raise
            if _kind(again) == kind:
                self._known[kind] = case.id
                result.details.append("it also fails alone, in a new process")
                return
            if again.outcome in ("blocked", "broken"):
                result.details.append(f"it could not be run again alone ({again.summary[:200]})")
            else:
                how = "passes" if again.outcome == "pass" else f"ends as {again.outcome} ({again.summary[:200]})"
                result.details.append(f"alone it {how}: it needs {before} before it, or fails only some of the time")
            _reproduce_after(runner, [*history, case], result)


def _kind(result: Result) -> tuple[str, ...]:
    """A refusal is told by its call, and anything else also by the check that met it."""
    status = result.failed_status if result.outcome == "error" else ""
    check = "" if status in REFUSALS else result.key.case.partition("[")[0]
    return result.key.target, result.outcome, result.failed_function, status, check


def _run_alone(runner: Runner, case: Case, result: Result, following: Case | None) -> Result:
    session = runner.session
    settings, target = runner.settings, session.target
    runner.start_afresh()
    runner.patient = False  # this run only explains a failure, so a hang need not be waited out again
    runner.settings, session.target = (
        replace(settings, trace_calls=False),
        msgspec.structs.replace(target, collectors=[]),
    )
    try:
        again = runner.run(case, result.seed, following, result.key.round)
    finally:
        runner.settings, session.target = settings, target
    result.notes += again.notes
    result.processes += again.processes
    return again


def _reproduce_after(runner: Runner, cases: Sequence[Case], result: Result) -> None:
    words = choosing(cases)
    if len(words) > _INLINE:
        _, name, round = result.key
        path = runner.folder / "histories" / f"{name}{f'#{round}' if round > 1 else ''}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, "".join(f"{word}\n" for word in words))
        words = [f"@{path}"]
    result.history = len(cases) - 1
    result.reproduce = runner.settings.reproduce(runner.name, result.seed, cases[-1], words)
