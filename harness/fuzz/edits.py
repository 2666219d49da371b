"""Ways to make a sequence smaller. An edit may leave it invalid; mend() then makes a correct program of it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gpuvet.oracles.fuzz.model import Unwritten, validate
from gpuvet.oracles.fuzz.order import Invalid
from gpuvet.oracles.fuzz.rules import Rules
from gpuvet.oracles.fuzz.steps import CALLS, HOST_REACH, WORK, Step, count_calls, loop, span, unrolled

Steps = list[Step]
_NUMBERS = ("depth", "rows", "gap", "dst_at", "src_at", "size", "dst_pitch", "src_pitch", "axis", "thread")
_PLAIN = ("malloc", "cuMemAlloc", "write", "cuMemsetD8", "cuMemsetD8Async", "cuMemcpyDtoH", "cuMemcpyHtoD", "paint")
_MOST_RUNS = 4
_CROWD = 100


def cost(steps: Sequence[Step]) -> tuple[int, ...]:
    """What shrinking lowers, the weightiest first."""
    doing = [step for step in steps if step.call != "check"]
    unusual = sum(step.call not in _PLAIN for step in doing) + sum(step.stream != 0 for step in doing)
    amounts = sum(getattr(step, name) for step in doing for name in _NUMBERS)
    return count_calls(doing), len(doing), unusual, loop(doing)[2], amounts


def mend(steps: Sequence[Step]) -> Steps:
    """Drops each step that the rules refuse, and fits the checks to what has been written."""
    rules, unwritten, kept = Rules(), Unwritten(), Steps()
    checked: set[int] = set()
    for step in steps:
        if step.call == "check":
            kept += [] if step.src in checked else _checks(step, rules, unwritten)
            checked.add(step.src)
        elif _takes(rules, step):
            unwritten.apply(step)
            kept.append(step)
            checked.clear()
    if rules.capture:
        begin = max(index for index, step in enumerate(kept) if step.call == "cuStreamBeginCapture")
        return mend([*kept[:begin], *kept[begin + 1 :], *(step for step in steps[-1:] if step.call == "check")])
    start, stop, rounds = loop(kept)
    if rounds > 1:
        if start == stop:
            return []
        try:
            validate(unrolled(kept, 3))
        except Invalid:
            return []
    return kept


def _takes(rules: Rules, step: Step) -> bool:
    try:
        rules.apply(step)
    except Invalid:
        return False
    return True


def _checks(step: Step, rules: Rules, unwritten: Unwritten) -> Steps:
    """Of the whole buffer if no work on it is pending, so that the damage stays in sight when an edit moves it."""
    size = rules.buffers[step.src].size if step.src in rules.buffers else 0
    for check in (step._replace(src_at=0, size=size), step._replace(size=min(step.size, size - step.src_at))):
        if _takes(rules, check):
            edges = np.flatnonzero(np.diff(unwritten.src(check) == 0, prepend=False, append=False))
            runs = (edges[: 2 * _MOST_RUNS] + check.src_at).reshape(-1, 2).tolist()
            return [check._replace(src_at=start, size=end - start) for start, end in runs]
    return []


def as_call(name: str, step: Step) -> Step:
    """Another call, with those of the step's fields that it has."""
    call = CALLS[name]
    made = Step(name, **{field: getattr(step, field) for field in call.fields})
    if call.kind in ("fill", "write", "launch"):
        made = made._replace(value=step.value % 256 or 1)
    return made._replace(size=step.size * step.rows) if call.kind == "allocate" else made


def makes(step: Step) -> bool:
    return CALLS[step.call].kind in ("allocate", "create")


def without_unused(steps: Steps) -> Steps:
    used = {(name, getattr(step, name)) for step in steps if not makes(step) for name in ("stream", "event")}
    used |= {("dst", number) for step in steps if not makes(step) for number in (step.dst, step.src)}
    used |= {("stream", step.stream) for step in steps if step.dst}
    return [s for s in steps if not makes(s) or (own := CALLS[s.call].fields[0], getattr(s, own)) in used]


def without_bystanders(steps: Steps) -> Iterator[Steps]:
    """With no work but the last few steps behind the damage."""
    behind = writers(steps)
    for count in (2, 4, 16):
        kept = behind[:count]
        yield [step for index, step in enumerate(steps) if index in kept or CALLS[step.call].kind not in WORK]


def without_calls(steps: Steps) -> Iterator[Steps]:
    for name in dict.fromkeys(step.call for step in steps if not makes(step)):
        yield [step for step in steps if step.call != name]


def without_crowds(steps: Steps) -> Iterator[Steps]:
    """With none, or with only, the buffers of which one call made hundreds."""
    for name, count in Counter(step.call for step in steps if makes(step)).items():
        if count >= _CROWD:
            yield [step for step in steps if step.call == name]
            yield [step for step in steps if step.call != name]


def without_pairs(steps: Steps) -> Iterator[Steps]:
    """Any two, since a pair such as the two ends of a capture may go only together."""
    for second in range(len(steps) if len(steps) < 20 else 0):
        for first in range(second):
            yield steps[:first] + steps[first + 1 : second] + steps[second + 1 :]


def merged(steps: Steps) -> Iterator[Steps]:
    """One stream, event or buffer takes over from another."""
    for fields in (("stream",), ("event",), ("dst", "src")):
        numbers = sorted({getattr(step, field) for step in steps for field in fields})
        for old in filter(None, numbers):
            for new in (number for number in numbers if number != old and (number or fields == ("stream",))):
                yield [step._replace(**{f: new for f in fields if getattr(step, f) == old}) for step in steps]


def simpler(steps: Steps) -> Iterator[Steps]:
    """A plainer call in a step's place."""
    for index, step in enumerate(steps):
        kind = CALLS[step.call].kind
        others = [step._replace(stream=0)] if step.stream else []
        if kind == "allocate":
            others += [as_call(name, step) for name in ("malloc", "cuMemAlloc", "cuMemAllocHost")]
        elif kind in (*WORK, "write"):
            others += [as_call(name, step) for name in _PLAIN[2:]]
        elif kind in ("wait", "follow"):  # which can free an event and its record to go
            others += [Step("cuCtxSynchronize")]
        for other in others:
            yield [*steps[:index], other, *steps[index + 1 :]]
            if kind == "copy" and other.call == "cuMemcpyDtoH":  # which waits by itself
                yield [*steps[:index], other, *(s for s in steps[index + 1 :] if CALLS[s.call].kind != "wait")]


def look(steps: Steps, buffer: int, stream: int) -> Steps:
    """The steps that would let the host check a buffer, after the work on a stream."""
    made = [step for step in steps if step.dst == buffer and CALLS[step.call].kind == "allocate"]
    if not made:
        return []
    size = made[-1].size * made[-1].rows
    wait = [Step("cuStreamSynchronize", stream=stream)]
    if CALLS[made[-1].call].memory in HOST_REACH:
        return [*wait, Step("check", src=buffer, size=size)]
    landing = 1 + max(step.dst for step in steps)
    copy = Step("cuMemcpyDtoH", landing, src=buffer, size=size)
    return [Step("malloc", landing, size=size), *wait * bool(stream), copy, Step("check", src=landing, size=size)]


def sooner(steps: Steps) -> Iterator[Steps]:
    """Looks at the damage where it is done, not where it was carried to."""
    for index, step in enumerate(steps):
        if CALLS[step.call].kind in (*WORK, "replay"):
            before = steps[: index + 1]
            for buffer in [step.dst] if step.dst else {other.dst for other in before}:
                yield before + look(before, buffer, step.stream)


def smaller(steps: Steps) -> Iterator[Steps]:
    """Lower sizes and offsets: in all steps at once, since one carries what another wrote, and then in each."""
    edges = [(1 << bits) + more for bits in (2, 3, 5, 6, 8, 12, 16, 20, 21, 22, 23) for more in (0, 1)]
    largest = max(step.size for step in steps)
    sizes = [*(size for size in (1, 2, 3, *edges) if size < largest), largest]
    for based in ([step._replace(dst_at=0, src_at=0) for step in steps], steps):
        for size in sizes:
            yield [step._replace(size=min(size, step.size)) for step in based]
    for buffer in {step.dst for step in steps} - {0}:
        starts = [step.dst_at for step in steps if step.dst == buffer] + [s.src_at for s in steps if s.src == buffer]
        for start in sorted(set(starts) - {0}, reverse=True):
            yield [_moved(step, buffer, start) for step in steps]


def _moved(step: Step, buffer: int, by: int) -> Step:
    dst_at = max(0, step.dst_at - by) if step.dst == buffer else step.dst_at
    return step._replace(dst_at=dst_at, src_at=max(0, step.src_at - by) if step.src == buffer else step.src_at)


def numbers(steps: Steps) -> Iterator[tuple[int, str]]:
    """Each size or offset that could be lower, the last step's first: a reader must shrink before its writer."""
    for index, step in reversed(list(enumerate(steps))):
        if step.call != "check":
            yield from ((index, name) for name in _NUMBERS if name in CALLS[step.call].fields)


def stalled(steps: Steps) -> Iterator[Steps]:
    """With one step held back, for a failure that needed it to be slow. Two stalls could cancel out."""
    latest = [index for index, step in enumerate(steps) if CALLS[step.call].kind in (*WORK, "replay")][:-9:-1]
    for index in dict.fromkeys([*writers(steps)[:6], *latest]):
        yield mend([*steps[:index], Step("stall", stream=steps[index].stream), *steps[index:]])


def writers(steps: Steps) -> list[int]:
    """The places of the steps that wrote the bytes which the last one saw, the latest first."""
    last = steps[-1]
    wanted, places = [(last.src, last.src_at, last.src_at + last.size)], []
    for index in reversed(range(max(0, len(steps) - 2000), len(steps))):
        step = steps[index]
        end = step.dst_at + span(step, step.dst_pitch)
        writes = CALLS[step.call].kind in (*WORK, "write")
        if writes and any(step.dst == buffer and step.dst_at < high and low < end for buffer, low, high in wanted):
            places.append(index)
            wanted.append((step.src, step.src_at, step.src_at + span(step, step.src_pitch)))
    return places
