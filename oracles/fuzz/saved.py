"""The text of a saved sequence: a header, then one step a line."""

import re
from collections.abc import Iterable, Sequence

from gpuvet.oracles.fuzz.model import validate
from gpuvet.oracles.fuzz.order import Invalid
from gpuvet.oracles.fuzz.steps import CALLS, MAX_CHECKS, MAX_STEPS, Step, count_calls, loop, unrolled

FORMAT = 1
_NAMES = {name.lower(): name for name in CALLS}


class Malformed(Exception):
    pass


def line(step: Step) -> str:
    shown = [name for name in CALLS[step.call].fields if getattr(step, name) != Step._field_defaults[name]]
    return " ".join([step.call, *(f"{name}={getattr(step, name)}" for name in shown)])


def text(steps: Sequence[Step], comments: Iterable[str] = ()) -> str:
    remarks = [f"# {part}" for comment in comments for part in comment.splitlines()]
    return "\n".join([f"gpuvet-fuzz {FORMAT}", *remarks, *map(line, steps), ""])


def parse(content: str) -> list[Step]:
    """Refuses a sequence that is not a correct program, since it could fail on a sound driver."""
    every = ((number, raw.partition("#")[0].lower().split()) for number, raw in enumerate(content.split("\n"), 1))
    lines = ((number, words) for number, words in every if words)
    header = re.fullmatch(r"gpuvet-fuzz ([0-9]{1,9})", " ".join(next(lines, (0, []))[1]))
    if not header:
        raise Malformed(f"it is not a saved fuzz case, which begins with `gpuvet-fuzz {FORMAT}`")
    if int(header[1]) != FORMAT:
        raise Malformed(f"it has format {header[1]}, from another gpuvet; this one reads {FORMAT}")
    too_long = Malformed(f"it has more steps than the limit of {MAX_STEPS:,}")
    numbers, steps = list[int](), list[Step]()
    for number, words in lines:
        if len(steps) == MAX_STEPS:
            raise too_long
        numbers.append(number)
        steps.append(_step(number, words))
    start, stop, rounds = loop(steps)
    if start == stop and rounds > 1:
        raise Malformed(f"line {numbers[start - 1]} repeats nothing")
    if len(steps) + (rounds - 1) * (stop - start) > MAX_STEPS:
        raise too_long
    numbers[start:stop] *= max(1, rounds)
    if sum(step.call == "check" for step in unrolled(steps)) > MAX_CHECKS:
        raise Malformed(f"it has more checks than the limit of {MAX_CHECKS:,}")
    if not count_calls(steps):
        raise Malformed("it makes no driver call, so it could never fail")
    try:
        validate(unrolled(steps))
    except Invalid as error:
        why, index = error.args
        raise Malformed(f"line {numbers[index]} is not part of a correct program: {why}") from None
    return steps


def _step(number: int, words: list[str]) -> Step:
    if not (call := _NAMES.get(words[0])):
        raise Malformed(f"line {number}: there is no step called {words[0][:50]}")
    fields, values = CALLS[call].fields, dict[str, int]()
    for word in words[1:]:
        name, _, value = word.partition("=")
        if name not in fields or name in values or not re.fullmatch(r"[0-9]{1,10}", value):
            takes = f"takes a whole number, once, for {', '.join(fields)}" if fields else "takes nothing"
            raise Malformed(f"line {number}: {word[:50]} does not fit {call}, which {takes}")
        values[name] = int(value)
    return Step(call, **values)
