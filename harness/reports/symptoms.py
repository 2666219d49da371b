"""A cause in words: its title, and what its cases share that the passing ones lack."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from gpuvet.guest_runner.api.status import in_words
from gpuvet.reports import clues, text
from gpuvet.result import PROBE, Result

_LINE = 120
_MOST_FACTORS = 2
_DATA, _VALUE, _FAULT = "data", "value", "device fault"
_ENDS = {"hang": "{} never returns", "crash": "The process dies in {}", "lost": "The target dies in {}"}
_ENDS_NOWHERE = {"hang": "A case never ends", "crash": "The process dies", "lost": "The target dies"}
_HELD = {
    "device's poison": "nothing wrote it",
    "host's poison": "it never reached the host",
    "are zero": "it is zero",
    "guard bytes changed": "bytes outside the buffer changed",
}


class Title(NamedTuple):
    words: str
    kind: str  # of the failures that it describes


def kind(result: Result) -> str:
    function, status = clues.blamed(result)
    if result.outcome == "wrong" and not function:
        return _DATA if clues.spoiled(result) else _VALUE
    if result.outcome == "error" and clues.STICKY.search(status):
        return _FAULT
    return f"{result.outcome} {status}"


def pattern(result: Result) -> str:
    """Its summary, without what differs from one case to the next."""
    line = result.summary[: 2 * _LINE].partition("\n")[0]
    line = text.anonymous(line, result.key.target) if result.key.case == PROBE else line
    return re.sub(r"\b(0x[0-9a-f]+|\d+)\b", "N", line)[:_LINE]


def title(group: Sequence[Result], suspects: Sequence[str]) -> Title:
    """Of the commonest kind of failure."""
    commonest = _commonest(map(kind, group))
    return Title(_words([result for result in group if kind(result) == commonest], suspects), commonest)


def _words(group: Sequence[Result], suspects: Sequence[str]) -> str:
    first, suspect = group[0], suspects[0] if suspects else ""
    status = in_words(clues.blamed(first).status)
    functions = [name for name, _ in Counter(clues.blamed(result).function for result in group).most_common() if name]
    after = f" after {suspect}" if suspect and suspect not in functions else ""
    if kind(first) == _FAULT:
        return f"The device faults with {status}{f' after {suspect}' if suspect else ''}"
    if kind(first) in (_DATA, _VALUE):
        return _wrong(group, suspect)
    if not functions:
        return f"{_ENDS_NOWHERE.get(first.outcome) or first.summary[:_LINE]}{after}"
    if first.outcome in _ENDS:
        return _ENDS[first.outcome].format(suspect if suspect in functions else functions[0]) + after
    many = len(functions) > 1
    who = f"{len(functions)} functions" if len(functions) > 2 else " and ".join(functions)
    if after and suspect == clues.LOOKUP:
        who, after = f"{who} from {suspect}", ""
    if status == "missing":
        return f"{who} {'are' if many else 'is'} missing"
    if first.outcome == "error" and status == "CUDA_SUCCESS":
        return f"{who} succeed{'s' * (not many)} with an output that makes no sense{after}"
    due = {_due(result) for result in group} if first.outcome == "wrong" else {""}
    instead = (
        f" in place of {min(due)}" if len(due) == 1 and min(due) else " wrongly" if first.outcome == "wrong" else ""
    )
    return f"{who} return{'s' * (not many)} {status}{instead}{after}"


def _due(result: Result) -> str:
    found = re.search(r"^expected: RESULT .* value=(CUDA_\S+)", "\n".join(result.details), re.MULTILINE)
    return unquote(found[1]).replace("|", " or ")[:_LINE] if found else ""


def _wrong(group: Sequence[Result], suspect: str) -> str:
    if not suspect:
        return f"Wrong results in {clues.check(group[0])}"
    if suspect == clues.LOADER and not any(suspect in result.covers for result in group):
        return f"Code loaded by {suspect} gives wrong results"
    if kind(group[0]) == _VALUE:
        return f"Wrong results from {suspect}"
    if clues.WAITS.search(suspect):
        return f"Work is unfinished or out of order after {suspect}"
    shape = [words for words, count in _shapes(group) if 3 * count >= 2 * len(group)]
    return f"Wrong data after {suspect}{': ' if shape else ''}{', and '.join(shape)}"


def _shapes(group: Sequence[Result]) -> Iterator[tuple[str, int]]:
    """The commonest place of the damage, and the commonest thing found there, each with its count."""
    held = (next((_HELD[sign] for sign in _HELD if sign in " ".join([r.summary, *r.details])), "") for r in group)
    for found in (map(_place, group), held):
        yield from Counter(filter(None, found)).most_common(1)


def _place(result: Result) -> str:
    if not (damage := result.damage) or damage.elements < 2:
        return ""
    count = sum(damage.bins)
    if count == damage.elements:
        return "the whole buffer is wrong"
    if 2 * count <= damage.last - damage.first:
        return "scattered elements are wrong"
    ends = {damage.first == 0: "start", damage.last == damage.elements - 1: "end"}
    return f"the {ends.get(True, 'middle')} of the buffer is wrong" if len(ends) == 2 or True not in ends else ""


def evidence(group: Sequence[Result], suspects: Sequence[str], passed: Sequence[Result]) -> list[str]:
    """`group` and `passed` hold each case once."""
    lines = [*_calls(group, suspects[0], passed)] if suspects else []
    lines += _factors(group, passed)[:_MOST_FACTORS]
    if len(group) > 1:
        if shapes := [f"in {count}, {words}" for words, count in _shapes(group) if count > 1]:
            lines.append("; ".join(shapes))
        failed = Counter(_short(clues.blamed(result)) for result in group if clues.blamed(result).function)
        if len(failed) > 1 or 0 < failed.total() < len(group):
            lines.append(f"calls that failed: {text.some([f'{call} ({n})' for call, n in failed.most_common()])}")
    return lines


def _short(blame: clues.Blame) -> str:
    return f"{blame.function} {in_words(blame.status).partition(',')[0]}".strip()


def _calls(group: Sequence[Result], suspect: str, passed: Sequence[Result]) -> Iterator[str]:
    callers = sum(suspect in clues.called(result) for result in group)
    if not any(result.functions for result in passed) or 2 * callers < len(group):
        return
    others = sum(suspect in clues.called(result) for result in passed)
    who = "it calls" if len(group) == 1 else f"all {callers} call" if callers == len(group) else f"{callers} call"
    line = f"{who} {suspect}, as do {others} of the {len(passed)} that pass"
    failing, passing = (sum(suspect in result.covers for result in results) for results in (group, passed))
    yield line + (f"; of its own checks, {failing} of {failing + passing} fail" if failing + passing else "")


def _factors(group: Sequence[Result], passed: Sequence[Result]) -> list[str]:
    """Parameters that part the failing cases of a check from its passing ones. Those that part most come first."""
    sides: dict[str, tuple[list[dict[str, str]], list[dict[str, str]]]] = {}
    for result in group:
        sides.setdefault(clues.check(result), ([], []))[0].append(clues.factors(result))
    for result in passed:
        if clues.check(result) in sides:
            sides[clues.check(result)][1].append(clues.factors(result))
    found = []
    for check, (bad, good) in sides.items():
        partings = []
        for name in bad[0] if good else ():
            failing, passing = (list(dict.fromkeys(each.get(name, "") for each in side)) for side in (bad, good))
            if "" not in failing and any(passing) and not set(failing) & set(passing):
                partings.append((len(failing) + len(passing), _parting(name, failing, list(filter(None, passing)))))
        if partings:
            found.append((-min(len(bad), len(good)), -len(bad), f"{check} {min(partings)[1]}"))
    return [line for *_, line in sorted(found)]


def _parting(name: str, failing: list[str], passing: list[str]) -> str:
    if all(re.fullmatch(r"\d{1,30}", value) for value in failing + passing):
        least, most = min(map(int, failing)), max(map(int, passing))
        if least > most:
            return f"fails from {name}={least}, and passes up to {most}"
    return f"fails with {name}={text.some(failing)}, and passes with {text.some(passing)}"


def _commonest(words: Iterable[str]) -> str:
    return Counter(words).most_common(1)[0][0]
