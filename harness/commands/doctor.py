"""What is there and what is missing, on the host and on a target."""

import platform
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.guest_runner.features import FEATURES
from gpuvet.reports import text
from gpuvet.result import Result
from gpuvet.run.devices import Counts, resolve_targets
from gpuvet.run.runner import LADDER, Runner
from gpuvet.run.settings import Settings
from gpuvet.suite.catalog import Catalog
from gpuvet.toolchain import nvcc
from gpuvet.toolchain.nvrtc import nvrtc

Line = tuple[str, str]  # "ok", "note" or "FAIL", and what about


def examine(file: config.Config, names: list[str], scale: float) -> Iterator[Line]:
    settings = Settings(timeout_scale=scale)
    counts: Counts = {}
    targets, catalog = resolve_targets(file, names, settings, counts), Catalog(file)
    yield "ok", f"host: Python {platform.python_version()}, config {file.path if file.path.exists() else 'none'}"
    try:
        yield "ok", f"host: NVRTC {nvrtc()} at {nvrtc().library}"
        yield ("ok", f"host: nvcc {nvcc.version()}") if nvcc.find() else ("note", f"host: {nvcc.MISSING}")
    except Broken as error:
        yield "FAIL", f"host: {error}"
    for entry in (case.executable for case in catalog.executables):
        for path in filter(None, [entry.path, entry.expected, *entry.files]):
            if not path.exists():
                yield "FAIL", f"host: {path} does not exist"
    for part, target in targets.items():
        with tempfile.TemporaryDirectory() as folder, closing(Runner(part, target, settings, Path(folder))) as runner:
            if isinstance(failed := counts.get(part), Result):
                runner.take_probe(failed)
            yield from ((state, f"{part}: {line}") for state, line in _target(runner, catalog))


def _target(runner: Runner, catalog: Catalog) -> Iterator[Line]:
    probe = runner.probe()
    for name, value in text.properties(runner.facts).items():
        yield "note" if value.startswith("not checked") else "ok", f"{name}: {value}"
    if probe.failed:
        yield "FAIL", text.evidence(probe)
        return
    if runner.facts.software:
        yield "note", text.SOFTWARE
    cases = catalog.select([], "standard")
    rungs = [case for case in cases if case.id.startswith(LADDER)]
    given_up = False
    for rung, following in zip(rungs, [*rungs[1:], None], strict=True):
        result = runner.run(rung, 0, following)
        given_up |= result.outcome == "blocked" and not runner.rungs.among(rung.after)
        if result.failed:
            yield "FAIL", f"{rung.id}: {text.evidence(result)}"
        else:
            yield ("ok", rung.id) if result.outcome == "pass" else ("note", f"{rung.id}: {text.headline(result)}")
    for feature in FEATURES:
        if (why := runner.session.lacks(feature)) and (count := sum(feature in case.needs for case in cases)):
            yield "note", f"{count} {'case needs' if count == 1 else 'cases need'} {feature}, and would skip: {why}"
    offered = [case for case in cases if not any(map(runner.session.lacks, case.needs))]
    blocked = len(offered) if given_up else sum(bool(runner.rungs.among(case.after)) for case in offered)
    if blocked:
        by = "the loss of the target" if given_up else "a failed rung, if they use what it tests"
        yield "FAIL", f"{blocked} cases may be blocked by {by}"
    starting = f"{len(offered) - blocked} of the standard level's {len(cases)} cases would start"
    yield ("note", f"{starting}, at least") if blocked else ("ok", starting)
