"""One `gpuvet diagnose`, from a run's folder to the files that it leaves there."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from gpuvet import config, journal
from gpuvet.diagnose.search import search
from gpuvet.errors import UserError
from gpuvet.files import replace_text
from gpuvet.reports import causes, text
from gpuvet.reports.summary import Summary
from gpuvet.run.runner import Runner
from gpuvet.run.settings import Settings, parse_size
from gpuvet.suite.catalog import Catalog


def run(folder: Path, only: Sequence[int], seconds: float, config_file: Path | None, say: Callable[[str], None]) -> int:
    earlier = journal.read(folder)
    options = earlier.begin.options
    if "fuzz" in options:
        raise UserError(f"{folder} is a fuzz run, which has shrunk its failures already: see its failure-N files")
    if math.isnan(seconds):
        raise UserError("--seconds must be a number")
    found = Summary([earlier]).causes
    if beyond := [number for number in only if number > len(found)]:
        raise UserError(f"there is no cause {beyond[0]}: {folder} has {len(found)}")
    if not found:
        say(f"{folder} has no failure to diagnose")
        return 0
    config_file = config_file or (Path(options["config"]) if "config" in options else None)
    file = config.load(config_file)
    settings = Settings(
        level=options.get("level", "standard"),
        timeout_scale=float(options.get("timeout_scale", 1)),
        memory=parse_size(str(options["memory"])) if "memory" in options else None,
        canary=bool(options.get("canary")),
        inject=options.get("inject"),
        no_block=True,
        keep_open=bool(options.get("keep_open")),
        strict=bool(options.get("strict")),
        config=config_file,
    )
    cases = {case.id: case for case in Catalog(file).select(options.get("paths", []), settings.level)}
    written, reached = 0, True
    with ExitStack() as stack:
        scratch, runners = Path(stack.enter_context(tempfile.TemporaryDirectory())), dict[str, Runner]()
        for number, cause in enumerate(found, 1):
            if only and number not in only:
                continue
            say(f"cause {number}: {cause.title}")
            name = cause.simplest.key.target
            if cause.kind != causes.DRIVER:
                say("  not diagnosed: the driver is not blamed for it")
                continue
            if name not in runners:
                runner = Runner(name, file.target(name), settings, journal.target_folder(scratch, name))
                runners[name] = stack.enter_context(closing(runner))
            if (probe := runners[name].probe()).failed:
                say(f"  not diagnosed: the probe of {name} ends as {text.headline(probe)}")
                reached = False
                continue
            about = [
                cause.title,
                f"found on {runners[name].facts.gpu} with seed {earlier.begin.seed}",
                *text.labels(earlier),
            ]
            failures = [result for result in cause.results if result.key.target == name]
            path = earlier.folder / f"cause-{number}.c"
            for finding in search(runners[name], cases, failures, time.monotonic() + seconds, about):
                say("\n    ".join([f"  {finding.case}", *finding.lines]))
                if finding.source:
                    replace_text(path, finding.source.text)
                    written += 1
                    say(f"    {path} makes {finding.source.calls:,} driver calls, and fails on {name}: {finding.said}")
                else:
                    say(f"    not written as C: {finding.why_not}")
    say("\n".join([*text.labels(earlier), f"{written} of {len(set(only)) or len(found)} causes written as C"]))
    return 0 if reached else 1
