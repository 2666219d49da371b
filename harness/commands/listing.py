"""What would run: as a table, or as the manual's page of programs."""

from collections.abc import Callable, Iterator, Sequence

from gpuvet.suite.cases import Case


def _grouped(cases: Sequence[Case], by: Callable[[Case], str]) -> dict[str, list[Case]]:
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(by(case), []).append(case)
    return groups


def table(cases: Sequence[Case]) -> Iterator[str]:
    programs = _grouped(cases, lambda case: case.program.id)
    width = max(map(len, programs), default=0)
    for name, own in programs.items():
        yield f"{name:{width}} {len(own):4}  {own[0].program.about}".rstrip()
    yield f"{len(cases)} cases in {len(programs)} programs"


def markdown(cases: Sequence[Case]) -> Iterator[str]:
    yield "# Programs\n\nWritten by `gpuvet list --level full --markdown`, from the programs' own code."
    for name, own in _grouped(cases, lambda case: case.program.id).items():
        yield f"\n## {name}\n\n{own[0].program.about}\n\n| check | cases | needs | what it checks |\n|---|---|---|---|"
        for check, same in _grouped(own, lambda case: case.id.partition("[")[0]).items():
            counts = ", ".join(f"{len(at)} {level}" for level, at in _grouped(same, lambda case: case.level).items())
            needs = ", ".join(dict.fromkeys(need for case in same for need in case.needs))
            about = same[0].about.replace("|", r"\|") or "As above."
            yield f"| `{check.partition('/')[2]}` | {counts} | {needs} | {about} |"
