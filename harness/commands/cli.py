"""The subcommands of `gpuvet`. Each imports what it needs, so that --help is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuvet import progress
from gpuvet.errors import UserError

if TYPE_CHECKING:
    from gpuvet.suite.cases import Case
    from gpuvet.suite.catalog import Catalog

app = typer.Typer(
    help="Does CUDA work correctly on this target, and if not, which call broke?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_ticker = progress.Ticker()
_TARGET = "local, software, ssh://[user@]host[:port]"

Paths = Annotated[
    list[str] | None,
    typer.Argument(metavar="PATH or ID", help="Files, folders, areas, programs or cases. Default: all."),
]
Target = Annotated[
    list[str] | None, typer.Option("--target", metavar="NAME", help=f"{_TARGET}, or a target in gpuvet.toml.")
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target", metavar="NAME", help=f"{_TARGET}, a target in gpuvet.toml, or 'vm*'; may repeat. Default: local."
    ),
]
Runs = Annotated[list[Path], typer.Argument(metavar="RUN", help="Run folders: one run, its shards, or several runs.")]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Default: gpuvet.toml in the working folder.")
]
Level = Annotated[str, typer.Option(metavar="LEVEL", help="smoke, standard or full.")]
Seed = Annotated[int | None, typer.Option(metavar="N", min=0, max=1 << 62, help="Default: fresh, and printed.")]
HtmlFile = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write one self-contained page.")]
Scale = Annotated[
    float, typer.Option("--timeout-scale", metavar="X", min=0.001, max=10_000, help="Multiply every time limit.")
]


def say(line: str) -> None:
    from gpuvet.result import printable

    with _ticker.printing():
        print(printable(line), flush=True)


@app.callback()
def _show_progress(context: typer.Context) -> None:
    if context.invoked_subcommand != "fuzz":  # it has lines of its own, and forks, which no thread may precede
        context.with_resource(_ticker.running(str(context.invoked_subcommand)))


def _select(catalog: "Catalog", paths: list[str] | None, level: str) -> "list[Case]":
    from gpuvet.run import settings
    from gpuvet.suite.selection import select

    selection = select(catalog, paths or [], settings.level(level))
    for note in selection.notes:
        progress.say(note)
    return selection.cases


def _one(targets: list[str] | None, command: str, config_file: Path | None) -> str:
    """typer would keep the last of several, and the others would seem to have passed."""
    from gpuvet import config
    from gpuvet.run import fleet

    if not targets or not targets[0]:
        raise UserError(f"{command} needs --target NAME; `--target software` needs no GPU")
    if len(targets := fleet.names(config.load(config_file), targets)) > 1:
        raise UserError(f"{command} takes one --target, not {len(targets)}: run it for each")
    return targets[0]


@app.command("run")
def run_help() -> None:
    """Run the suite on a target. Takes pytest's arguments too."""
    raise AssertionError("main() hands `run` to pytest")


@app.command()
def emit(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    paths: Paths = None,
    seed: Seed = None,
    level: Level = "standard",
    config_file: ConfigFile = None,
) -> None:
    """Write each program's expected RESULT lines. Needs no GPU."""
    from gpuvet import config
    from gpuvet.run import settings
    from gpuvet.suite import expectations
    from gpuvet.suite.catalog import Catalog

    seed = settings.fresh_seed() if seed is None else seed
    catalog = Catalog(config.load(config_file))
    cases = _select(catalog, paths, level)
    if not cases:
        raise UserError(f"no case is at the {level} level")
    for line in expectations.emit(cases, seed, folder, catalog):
        say(line)
    say(f"seed {seed}")


@app.command()
def check(
    log: Annotated[Path, typer.Argument(metavar="LOG")],
    expected: Annotated[
        list[Path], typer.Option(metavar="PATH", help="An expectation file, or a folder of them; may repeat.")
    ],
) -> None:
    """Judge a saved log, such as a serial console's."""
    from gpuvet.commands.check import run

    raise typer.Exit(run(log, expected, say))


@app.command()
def report(
    runs: Runs,
    junit_file: Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML.")] = None,
    html_file: HtmlFile = None,
    baseline_file: Annotated[
        Path | None, typer.Option("--write-baseline", metavar="FILE", help="Write the failures as known.")
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write the report for a script.")
    ] = None,
    failures: Annotated[bool, typer.Option("--failures", help="Show every failure with its evidence.")] = False,
) -> None:
    """Report on runs, finished or not. Exits as the run would have."""
    from gpuvet import baseline, journal
    from gpuvet.files import replace_text, write_text
    from gpuvet.reports import as_json, html, junit, opening, text
    from gpuvet.reports.summary import Summary

    summary = Summary([journal.read(path) for path in runs])
    if junit_file:
        write_text(junit_file, junit.render(summary))
    if html_file:
        write_text(html_file, html.render(summary))
    if json_file:
        write_text(json_file, as_json.render(summary))
    if baseline_file:
        earlier = baseline.read(baseline_file) if baseline_file.is_file() else {}
        replace_text(baseline_file, baseline.text(summary.results, earlier, summary.targets))
    for line in (*summary.described(), *opening.lines(summary, whole=failures)):
        say(line)
    for result in summary.results:
        if result.red and not result.failed:
            say(f"{summary.name(result)} {text.headline(result)}")
    say("\n".join([*summary.lines(), *summary.scope(), *summary.labels, summary.verdict()]))
    raise typer.Exit(summary.status())


@app.command(short_help="Say which functions work, and what to implement next.")
def support(
    runs: Runs,
    traced: Annotated[
        Path | None, typer.Option("--for", metavar="TRACE", help="Only what is used in that folder of `gpuvet trace`.")
    ] = None,
) -> None:
    """Say which of the driver's functions work, and what to implement next."""
    from gpuvet import journal
    from gpuvet.commands.support import for_application, lines
    from gpuvet.reports.summary import Summary

    summary = Summary([journal.read(path) for path in runs])
    say("\n".join(for_application(summary, traced) if traced else lines(summary)))


@app.command()
def compare(
    run_a: Annotated[Path, typer.Argument(metavar="RUN_A", help="The run to measure against, such as bare metal's.")],
    run_b: Annotated[Path, typer.Argument(metavar="RUN_B")],
    targets: Annotated[
        list[str] | None, typer.Option("--target", metavar="NAME_A=NAME_B", help="A pair to compare; may repeat.")
    ] = None,
    max_slowdown: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="Fail if a metric of B is slower by more, or is missing.")
    ] = None,
    html_file: HtmlFile = None,
) -> None:
    """Say what differs between two runs. Only --max-slowdown makes it fail."""
    from gpuvet import journal
    from gpuvet.files import write_text
    from gpuvet.reports import html
    from gpuvet.reports.compare import Comparison

    comparison = Comparison(journal.read(run_a), journal.read(run_b), targets or [], max_slowdown)
    if html_file:
        write_text(html_file, html.render_comparison(comparison))
    say("\n".join(comparison.lines()))
    raise typer.Exit(comparison.status())


@app.command("list")
def list_programs(
    paths: Paths = None,
    level: Level = "standard",
    cases: Annotated[bool, typer.Option("--cases", help="One case id a line.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Each program with all that it checks.")] = False,
    config_file: ConfigFile = None,
) -> None:
    """Say what would run."""
    from gpuvet import config
    from gpuvet.commands import listing
    from gpuvet.suite.catalog import Catalog

    chosen = _select(Catalog(config.load(config_file)), paths, level)
    lines = (case.id for case in chosen) if cases else listing.markdown(chosen) if markdown else listing.table(chosen)
    say("\n".join(lines))


@app.command(short_help="Show that the suite catches planted faults.")
def selftest(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="FAULT or FUNCTION", help="Each may hold *. Default: all.")
    ] = None,
    targets: Target = None,
    only_list: Annotated[bool, typer.Option("--list", help="One fault a line, its name first.")] = False,
    seed: Seed = None,
    jobs: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="How many processes may use the device at once.")
    ] = 1,
    config_file: ConfigFile = None,
) -> None:
    """Show that the suite catches injected faults, and raises no alarm without one."""
    from contextlib import closing
    from tempfile import TemporaryDirectory

    from gpuvet import config
    from gpuvet.run import settings
    from gpuvet.selftest.hunt import Selftest, choose, listing
    from gpuvet.suite import catalog

    choice = choose(names or [])
    if only_list:
        return say("\n".join(listing(choice, bool(names))))
    target = _one(targets, "selftest", config_file)
    file, seed = config.load(config_file), settings.fresh_seed() if seed is None else seed
    where, cases = file.target(target), catalog.Catalog(file).select([str(catalog.BUILT_IN)], "standard")
    with TemporaryDirectory() as folder, closing(Selftest(target, where, seed, jobs, Path(folder), say)) as test:
        proven = test.prove(cases, choice, every_program=not names)
    raise typer.Exit(0 if proven else 1)


@app.command(short_help="Run random calls or kernels, and shrink a failure.")
def fuzz(
    targets: Target = None,
    seconds: Annotated[float, typer.Option(metavar="N", min=0, help="How long to look for a failure.")] = 60,
    seed: Seed = None,
    inject: Annotated[str | None, typer.Option(metavar="FAULT", help="Put a known fault in the driver.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: a new one in gpuvet-runs.")] = None,
    replay: Annotated[Path | None, typer.Option(metavar="FILE", help="Run a saved case, and write it as C.")] = None,
    kernels: Annotated[bool, typer.Option("--kernels", help="Test the compiler with generated PTX.")] = False,
    length: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="With --kernels: only short, medium or long ones.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=64, help="With --kernels: compile so many at once.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="For kernels: known defects of NVIDIA's compiler are red too.")
    ] = False,
    failures: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Stop at this many failures. Default: 1, or 20 kinds with --kernels."),
    ] = None,
    shrink_seconds: Annotated[float, typer.Option(metavar="N", min=0, help="How long to shrink each failure.")] = 120,
    keep_open: Annotated[bool, typer.Option("--keep-open", help="Keep an idle process on the driver.")] = False,
    config_file: ConfigFile = None,
    scale: Scale = 1,
) -> None:
    """Run random sequences of calls, or random kernels, against a model, and shrink a failure to a few lines."""
    from gpuvet.commands.fuzz import Kernels, run
    from gpuvet.fuzz.campaign import Limits
    from gpuvet.run.settings import Settings

    settings = Settings(inject=inject, timeout_scale=scale, keep_open=keep_open, strict=strict, config=config_file)
    target = _one(targets, "fuzz", config_file)
    if not kernels and (length or jobs):
        raise UserError("--length and --jobs go with --kernels")
    limits = Limits(seconds, failures or (20 if kernels else 1), shrink_seconds)
    raise typer.Exit(run(target, settings, seed, out, replay, limits, say, Kernels(length, jobs) if kernels else None))


@app.command(short_help="Narrow each cause to a call, and write it as C.")
def diagnose(
    run_folder: Annotated[Path, typer.Argument(metavar="RUN")],
    causes: Annotated[
        list[int] | None, typer.Option("--cause", metavar="N", min=1, help="Only this one; may repeat.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(metavar="N", min=0, help="For each cause, after which nothing new is begun.")
    ] = 60,
    config_file: ConfigFile = None,
) -> None:
    """Go back to the target: narrow each cause to a call, and write RUN/cause-N.c if that fails by itself."""
    from gpuvet.commands.diagnose import run

    raise typer.Exit(run(run_folder, causes or [], seconds, config_file, say))


@app.command(
    short_help="Find the call at which an application goes wrong.", context_settings={"allow_interspersed_args": False}
)
def trace(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="As it is run on the target.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the trace goes.")],
    targets: Target = None,
    against: Annotated[Path | None, typer.Option(metavar="DIR", help="A trace to hold this one to.")] = None,
    runs: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=20, help="How often a reference is recorded. Default: 3.")
    ] = None,
    no_waits: Annotated[bool, typer.Option("--no-waits", help="Add no waits, and compare only downloads.")] = False,
    lockstep: Annotated[bool, typer.Option("--lockstep", help="Tell the host of each call before making it.")] = False,
    inject: Annotated[str | None, typer.Option(metavar="FAULT", help="Put a runtime-* fault beneath it.")] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="N", min=0.001, help="Seconds for one run. Default: no limit.")
    ] = None,
    config_file: ConfigFile = None,
    scale: Scale = 1,
) -> None:
    """Record any command's driver calls, and find the first at which it differs from a reference."""
    from gpuvet import config
    from gpuvet.commands.trace import Options, run

    options = Options(out, against, runs, no_waits, lockstep, inject, timeout, scale)
    raise typer.Exit(run(_one(targets, "trace", config_file), config.load(config_file), command, options, say))


@app.command()
def doctor(targets: Targets = None, config_file: ConfigFile = None, scale: Scale = 1) -> None:
    """Say what is missing on the host and on each target."""
    from gpuvet import config
    from gpuvet.commands.doctor import examine
    from gpuvet.run import fleet

    healthy, file = True, config.load(config_file)
    for state, line in examine(file, fleet.names(file, targets or ["local"]), scale):
        healthy &= state != "FAIL"
        say(f"{state:5}{line}".replace("\n", "\n     "))
    raise typer.Exit(0 if healthy else 1)
