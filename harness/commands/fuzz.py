"""One `gpuvet fuzz`, from its options to its exit status."""

import math
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from gpuvet import config, journal
from gpuvet.errors import Broken, UserError
from gpuvet.fuzz.campaign import Campaign, Limits
from gpuvet.fuzz.kernel_campaign import PLAN, KernelCampaign
from gpuvet.fuzz.makers import Makers
from gpuvet.guest_runner.faults import named
from gpuvet.guest_runner.linux import keep_freed_memory
from gpuvet.oracles.compiler.generate import STYLES
from gpuvet.reports import text
from gpuvet.reports.summary import Summary
from gpuvet.run.runner import Runner
from gpuvet.run.settings import Settings, choice, fresh_seed
from gpuvet.suite import kernels, sequences
from gpuvet.suite.catalog import program_id


class Kernels(NamedTuple):
    """The options that go with --kernels."""

    length: str | None
    jobs: int | None


def run(
    name: str,
    settings: Settings,
    seed: int | None,
    out: Path | None,
    replay: Path | None,
    limits: Limits,
    say: Callable[[str], None],
    generated: Kernels | None = None,
) -> int:
    target = config.load(settings.config).target(name)
    if target.device == "all":
        raise UserError(f'fuzz takes one device, and {name} has device = "all": name one, as in --target {name}:0')
    if settings.inject and not named(settings.inject):
        raise UserError(f"--inject={settings.inject} is not a fault; `gpuvet selftest --list` names them")
    if any(map(math.isnan, (limits.seconds, limits.shrink_seconds, settings.timeout_scale))):
        raise UserError("--seconds, --shrink-seconds and --timeout-scale must be numbers")
    if out and (out.expanduser() / journal.NAME).exists():
        raise UserError(f"{out} already holds a run: name another folder with --out")
    kernel = kernels.read(replay) if replay and (generated or replay.suffix.lower() == kernels.SUFFIX) else None
    steps = sequences.read(replay) if replay and not kernel else []
    lengths = [choice("length", generated.length, STYLES)] if generated and generated.length else PLAN
    seed = fresh_seed() if seed is None else seed
    folder = out.expanduser() if out else journal.new_folder()
    given = {"target": [name], "fuzz": True, "inject": settings.inject, "keep_open": settings.keep_open}
    given |= {"strict": settings.strict, "kernels": bool(generated or kernel)}
    options = {option: value for option, value in given.items() if value}
    keep_freed_memory()
    makers = None if replay else Makers(generated.jobs if generated else 2)
    writer = journal.Writer(journal.new_run(folder, seed, options), resume=False)
    interrupted = True
    try:
        with closing(Runner(name, target, settings, journal.target_folder(folder, name))) as runner:
            probed = runner.probe()
            probed.verdict = "new" if probed.failed else "ok"
            writer.write(journal.Probed(runner.facts, probed))
            say("\n".join([*text.describe(name, runner.facts), f"seed: {seed}"]))
            if probed.failed:
                say(text.evidence(probed))
            elif replay and kernel:
                KernelCampaign(runner, writer, say).replay_kernel(replay, kernel, program_id(replay.resolve()))
            elif makers and generated:
                KernelCampaign(runner, writer, say).hunt(lengths, makers, limits)
            elif makers:
                Campaign(runner, writer, say).search(makers, limits)
            elif replay:
                Campaign(runner, writer, say).replay(replay, steps, program_id(replay.resolve()))
        interrupted = False
    except BrokenExecutor:
        raise Broken("a process that makes the fuzzer's cases was killed: is the host short of memory?") from None
    finally:
        if makers:
            makers.close()
        writer.write(journal.Ended(interrupted))
        writer.close()
        summary = Summary([writer.run])
        say(
            "\n".join([*summary.lines(), *summary.scope(), f"run folder: {folder}", *summary.labels, summary.verdict()])
        )
    return summary.status()
