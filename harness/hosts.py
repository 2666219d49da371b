"""Many hosts' names in a few characters, as in vm[001-012,014]: reading them, and writing them so."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

MAX_HOSTS = 5000
_RANGE = re.compile(r"\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\]", re.ASCII)
_MAX_NAME = 200  # a folder's name has 255 bytes, and a run adds to it


def expand(text: str) -> list[str]:
    """Raises ValueError. Numbers are as wide as the first of their range."""
    if text.count("[") > 8:
        raise ValueError(f"{text[:50]!r} has more than 8 ranges")
    names = list(islice(_each(text), MAX_HOSTS + 1))
    if len(names) > MAX_HOSTS:
        raise ValueError(f"{text[:50]!r} stands for more than the limit of {MAX_HOSTS} hosts")
    return names


def _each(text: str) -> Iterator[str]:
    if not (found := _RANGE.search(text)):
        yield text
        return
    for part in found[1].split(","):
        first, _, last = part.partition("-")
        if int(first) > int(last or first):
            raise ValueError(f"the range {part} runs backwards")
        for number in range(int(first), int(last or first) + 1):
            for rest in _each(text[found.end() :]):
                yield f"{text[: found.start()]}{number:0{len(first)}}{rest}"


def check(name: str) -> None:
    """Raises ValueError. A name goes into commands, the run's folder and case ids as it is."""
    if "[" in name:
        raise ValueError(f"{name[:50]!r} has no range such as [001-200] or [1-4,7]")
    if not re.fullmatch(r"\w[\w.+-]*", name, re.ASCII):
        raise ValueError(f"the name {name[:50]!r} may hold only letters, digits and _.+- and start with none of .+-")
    if len(name) > _MAX_NAME:
        raise ValueError(f"the name {name[:50]!r}... is longer than the limit of {_MAX_NAME} characters")
    if name.lower() in ("local", "software") or name.lower().endswith((".log", ".jsonl")):
        raise ValueError(f"the name {name!r} is kept for gpuvet's own targets and files")


def fold(names: Iterable[str]) -> list[str]:
    """What `expand` turns back into these names, each folded at its last number."""
    numbers: dict[tuple[str, str], list[str]] = {}
    for name in names:
        found = re.fullmatch(r"([\w.+-]*?)(\d{1,9})([A-Za-z_.+-]*(?::\d+)?)", name, re.ASCII)
        before, digits, after = found.groups() if found else (name, "", "")
        numbers.setdefault((before, after), []).append(digits)
    folded = []
    for (before, after), all_digits in numbers.items():
        if "" in all_digits:
            folded.append(before)
        if digits_in_order := sorted(filter(None, all_digits), key=lambda digits: (len(digits), digits)):
            ranges = ",".join(_ranges(digits_in_order))
            folded.append(f"{before}[{ranges}]{after}" if len(digits_in_order) > 1 else before + ranges + after)
    return folded


def _ranges(numbers: list[str]) -> list[str]:
    runs: list[list[str]] = []
    for digits in numbers:
        if runs and digits == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
            runs[-1].append(digits)
        else:
            runs.append([digits])
    return [f"{run[0]}-{run[-1]}" if run[1:] else run[0] for run in runs]
