"""What would run: as a table, or as the manual's page of programs."""

from collections.abc import Iterator, Sequence

from gpuvet.reports.groups import grouped
from gpuvet.suite.cases import Case


def table(cases: Sequence[Case]) -> Iterator[str]:
    programs = grouped(cases, lambda case: case.program.id)
    width = max(map(len, programs), default=0)
    for name, own in programs.items():
        yield f"{name:{width}} {len(own):4}  {own[0].program.about}".rstrip()
    yield f"{len(cases)} cases in {len(programs)} programs"


def markdown(cases: Sequence[Case]) -> Iterator[str]:
    yield "# Programs\n\nWritten by `gpuvet list --level full --markdown`, from the programs' own code."
    for name, own in grouped(cases, lambda case: case.program.id).items():
        yield f"\n## {name}\n\n{own[0].program.about}\n\n| check | cases | needs | what it checks |\n|---|---|---|---|"
        for check, same in grouped(own, lambda case: case.id.partition("[")[0]).items():
            counts = ", ".join(f"{len(at)} {level}" for level, at in grouped(same, lambda case: case.level).items())
            needs = ", ".join(dict.fromkeys(need for case in same for need in case.needs))
            about = same[0].about.replace("|", r"\|") or "As above."
            yield f"| `{check.partition('/')[2]}` | {counts} | {needs} | {about} |"
