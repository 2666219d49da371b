"""Whether wrong data may come from the cubin that the host built, and not from the target. It stays a failure."""

from collections import Counter
from dataclasses import replace

from gpuvet.result import Result
from gpuvet.run.runner import LADDER, Runner
from gpuvet.suite.cases import Case, PythonCase

_SLOWDOWN = 10  # an unoptimised kernel must not run into the case's time limit
_ENOUGH = 2  # cases of one check that the optimiser does not explain. Each try costs a process


def examine(runner: Runner, case: Case, result: Result, cleared: Counter[tuple[str, str]]) -> None:
    """Names the toolchain if the same PTX passes unoptimised, and the failure comes and goes with the optimiser.

    `cleared` counts, by target and check, the cases that were wrong unoptimised too.
    """
    if not isinstance(case, PythonCase) or not _could_be(runner, case, result):
        return
    if cleared[check := (result.key.target, case.id.partition("[")[0])] >= _ENOUGH:
        result.details.append(
            f"not tried unoptimised, since {_ENOUGH} other cases of {check[1]} were wrong that way too"
        )
        return
    if result.seconds * _SLOWDOWN > case.spec.timeout * runner.settings.timeout_scale:
        result.details.append("it took too long to try again unoptimised, so the host's compiler is not ruled out")
        return
    for optimised in (False, True, False):
        again = _run_again(runner, case, result, optimised)
        result.notes += again.notes
        if again.outcome not in ("pass", "wrong"):
            result.notes.append(f"run again to test the host's compiler, it ended as {again.outcome}: {again.summary}")
        cleared[check] += not optimised and again.outcome == "wrong"
        same = (again.outcome, again.lines, again.failed_check) == ("wrong", result.lines, result.failed_check)
        if not (same if optimised else again.outcome == "pass"):
            return
    result.toolchain = f"NVRTC {runner.facts.nvrtc}"
    result.details += [
        "the same PTX passes on this target when built with --ptxas-options=-O0, and fails alike when optimised:",
        "suspect the host's compiler, or a kernel with undefined behaviour, before the driver",
    ]


def _could_be(runner: Runner, case: PythonCase, result: Result) -> bool:
    """Only wrong data, after a kernel from our cubin has run, on a target that is fit to run it again."""
    launched = any(name.startswith(("cuLaunch", "cuGraphLaunch")) for name in result.functions)
    ours = runner.session.facts.code == "cubin" and case.program.kernels and not runner.settings.inject
    fit = not (runner.session.needs_health_check or case.spec.faults or case.id.startswith(LADDER))
    return bool(
        result.outcome == "wrong"
        and not (result.failed_call or result.defects or result.history)
        and launched
        and ours
        and fit
    )


def _run_again(runner: Runner, case: PythonCase, result: Result, optimised: bool) -> Result:
    """In a process of its own. As a case that outlives a wrong value, it leaves the user's collectors alone."""
    settings = runner.settings
    runner.settings = replace(settings, optimised=optimised, trace_calls=False)
    try:
        return runner.run(replace(case, outlives_wrong=True), result.seed, None, result.key.round)
    finally:
        runner.settings = settings
        runner.start_afresh()
