"""Which target of one run is set against which of another."""

from collections.abc import Sequence

from gpuvet.errors import UserError


def chosen(choices: Sequence[str], a: list[str], b: list[str]) -> list[tuple[str, str]]:
    """From --target's values: `NAME_A=NAME_B`, or one name for both."""
    pairs = []
    for choice in choices:
        first, mark, second = choice.partition("=")
        pair = first.strip(), (second if mark else first).strip()
        for side, name, known in zip("AB", pair, (a, b), strict=True):
            if name not in known:
                raise UserError(f"--target {choice}: run {side} has no target {name!r}; it has {', '.join(known)}")
        pairs.append(pair)
    return list(dict.fromkeys(pairs))


def natural(a: list[str], b: list[str]) -> list[tuple[str, str]]:
    """A lone target of A goes against each of B's. Several pair by name, or else by device number."""
    if len(a) == 1:
        return [(a[0], name) for name in b]
    if same := [(name, name) for name in a if name in b]:
        return same
    by_number = _devices(a), _devices(b)
    if numbered := [(name, by_number[1][number]) for number, name in by_number[0].items() if number in by_number[1]]:
        return numbered
    if len(b) == 1:
        return [(name, b[0]) for name in a]
    raise UserError(
        f"cannot tell which targets to compare: run A has {', '.join(a)} and run B has {', '.join(b)}. "
        f"Choose with --target {a[0]}={b[0]}, which may repeat"
    )


def _devices(names: list[str]) -> dict[str, str]:
    """By number, if the names are NAME:0, NAME:1 and so on of one machine."""
    parts = [name.rpartition(":") for name in names]
    if len({machine for machine, _, _ in parts}) > 1 or not all(mark for _, mark, _ in parts):
        return {}
    return {number: name for name, (_, _, number) in zip(names, parts, strict=True)}
