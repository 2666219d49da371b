"""The driver's compiler: each form of PTX instruction, and generated programs of them, against models of the manual."""

import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from gpuvet import CallFailed, Data, Gpu, Skip, program
from gpuvet.oracles.compiler import checks as oracle
from gpuvet.oracles.compiler import kernel
from gpuvet.oracles.compiler.checks import Check
from gpuvet.oracles.compiler.generate import STYLES
from gpuvet.oracles.compiler.inputs import LANES
from gpuvet.oracles.compiler.table import FORMS
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.data import Array
from gpuvet.programs.compiler import jit

_TOGETHER = 64  # forms in a kernel


def _needs(params: Mapping[str, Any]) -> list[str]:
    form = oracle.chosen(**params)[0]
    return ["jit", f"sm_{form.sm}", *(["ptx_8_1"] if form.version == "8.1" else [])]


def _source(checks: list[Check]) -> str:
    return kernel.source([check.routine for check in checks], LANES)


def _results(gpu: Gpu, data: Data, checks: list[Check]) -> list[Array | CallFailed | Skip]:
    """What each form gave, or why it could not be run. A module that is refused is tried again in halves."""
    inputs, outputs = [row for check in checks for row in check.operands], sum(len(c.form.outs) for c in checks)
    image = jit.image(data, _source(checks))
    try:
        with ThreadPoolExecutor(1) as beside:  # the models take nearly as long as the driver's compiler
            beside.submit(lambda: [check.model for check in checks])
            rows = iter(jit.launch(gpu, image, inputs, outputs, LANES))
    except (CallFailed, Skip) as error:
        gpu.sync()  # after a device fault nothing more can be learnt here
        if len(checks) == 1:
            return [error]
        halves = checks[: len(checks) // 2], checks[len(checks) // 2 :]
        return [one for half in halves for one in _results(gpu, data, half)]
    return [check.settled([next(rows) for _ in check.form.outs]) for check in checks]


def _complaint(check: Check, found: Array | CallFailed | Skip) -> str:
    if isinstance(found, CallFailed):
        return f"{check.form.name}: {found.call.partition('(')[0]} gave {found.status}"
    if isinstance(found, Skip) or not (wrong := check.wrong(found)):
        return ""
    (count, thread), show = wrong, str if check.form.error else hex
    given = ", ".join(hex(row[thread]) for row in check.operands)
    got, want = (", ".join(map(show, side[:, thread].tolist())) for side in (found, check.model[0]))
    return f"{check.form.name} of {given} gave {got}, not {want} (thread {thread}; {count} of {found.size} are wrong)"


@program(oracle=oracle.forms, cases=oracle.GROUPS, needs=_needs)
def forms(gpu: Gpu, data: Data, **which: Any) -> Iterator[Any]:
    """Each form of a family gives what the manual says, on edge values, crossed, and on random ones."""
    checks = [oracle.check(data.seed, form) for form in oracle.chosen(**which)]
    parts = [checks[at : at + _TOGETHER] for at in range(0, len(checks), _TOGETHER)]
    results = [found for part in parts for found in _results(gpu, data, part)]
    if complaints := list(filter(None, map(_complaint, checks, results))):
        summary = f"{len(complaints)} of {len(checks)} forms failed: {complaints[0]}"
        refusals = [found for found in results if isinstance(found, CallFailed)]
        if len(refusals) < len(complaints):
            ran = [
                (check, found) for check, found in zip(checks, results, strict=True) if isinstance(found, np.ndarray)
            ]
            exact = [check.routine for check, found in ran if not check.form.error and check.wrong(found)]
            raise jit.wrong(
                summary, complaints[1:], partial(jit.witness, gpu, data, exact[0], LANES) if exact else None
            )
        error = CallFailed(summary, refusals[0].call, refusals[0].status)
        error.details = tuple(complaints[1:])
        raise error
    for found in results:
        if isinstance(found, Skip):
            raise found
        yield found


@program(oracle=oracle.forms, cases={"form": FORMS}, needs=_needs, level="full")
def alone(gpu: Gpu, data: Data, form: str) -> Iterator[Any]:
    """Each form in a case of its own, so that one which crashes the compiler or faults the device hides no other."""
    return forms(gpu, data, form=form)


@program(oracle=oracle.generated, cases={"length": STYLES}, needs=["jit", "sm_70"])
def generated(gpu: Gpu, data: Data, length: str) -> Iterator[Any]:
    """Fixed random programs over the same forms, with predicates, branches and loops, give what the models give."""
    for number, routines in enumerate(oracle.fixed(data.seed, length)):
        whole = oracle.fixed_kernel(data.seed, length, number)
        found, start = jit.run(gpu, jit.image(data, whole.ptx), whole), 0
        for routine in routines if (found != whole.expected()).any() else ():
            own, start = found[start : start + len(routine.outputs)], start + len(routine.outputs)
            for difference in jit.differences(kernel.build([routine], BLOCK), own):
                listing = list(kernel.listing(routine.body, itertools.count(1)))
                raise jit.wrong(difference, listing, partial(jit.witness, gpu, data, routine, BLOCK))
        yield found
