"""For a fault in the Nth call: one call in a loop, in place of all that the process did."""

from collections import Counter
from collections.abc import Iterator

from gpuvet.fuzz.edits import Steps, as_call, look, makes, mend, writers
from gpuvet.oracles.fuzz.model import validate
from gpuvet.oracles.fuzz.steps import CALLS, MAX_CHECKS, MAX_STEPS, WORK, Step, driver_call, span

_WAIT, _END = Step("cuCtxSynchronize"), Step("end")
_SPARE_ROUNDS = 8
_ROW = 60  # steps


def last_row(steps: Steps) -> Step | None:
    """A step of the burst with which the sequence ends, if it ends with one and a look at its effect."""
    name, count = Counter(step.call for step in steps[-_ROW:]).most_common(1)[0]
    in_row = count >= _ROW - 10 and CALLS[name].kind in (*WORK, "replay")
    return next(step for step in reversed(steps) if step.call == name) if in_row else None


def loops(steps: Steps) -> Iterator[Steps]:
    """One for each call, as often as the sequence made it; first those most likely to be at fault."""
    suspects = [last_row(steps) or steps[-1], *(steps[index] for index in writers(steps)), *reversed(steps)]
    for name in filter(None, dict.fromkeys(driver_call(step.call) for step in suspects)):
        places = [index for index, step in enumerate(steps) if driver_call(step.call) == name]
        place = min(places, key=lambda index: (steps[index].call == "stall", steps[index].size * steps[index].rows))
        step, repeat = steps[place], Step("repeat", value=len(places) + _SPARE_ROUNDS)
        made = _made_for(step, steps[:place])
        if name == "cuLaunchKernel":
            yield _launches(repeat, 1)
            yield _launches(repeat._replace(value=repeat.value // 2), 2)  # two keys show launches that change places
            if threaded := sum(other.thread for other in steps):
                yield _launches(repeat._replace(value=threaded + _SPARE_ROUNDS), 1, thread=1)
        elif name == "cuGraphLaunch":
            yield _replays(repeat)
        elif CALLS[step.call].kind in WORK:
            if repeat.value <= MAX_CHECKS // 4:
                yield mend(_checked_each_time(made, repeat, step))
        elif body := mend([*made, Step("cuEventRecord", event=step.event), step]):
            body += validate(body).closing()[CALLS[step.call].kind != "allocate" :]
            if repeat.value * len(body) < MAX_STEPS:
                yield mend([repeat, *body, _END])


def _made_for(step: Step, before: Steps) -> Steps:
    """The steps that made the streams, events and buffers that this one uses."""
    wanted = {("stream", step.stream), ("event", step.event), ("dst", step.dst), ("dst", step.src)}
    latest = {(own := CALLS[s.call].fields[0], getattr(s, own)): s for s in [*before, step] if makes(s)}
    made = [maker for key, maker in latest.items() if key in wanted and maker is not step]
    return [maker._replace(stream=0) if maker.dst else maker for maker in made]


def _launches(repeat: Step, keys: int, thread: int = 0) -> Steps:
    """One check is enough, since every `stir` builds on the one before."""
    setup = [Step("cuMemAlloc", 1, size=4), Step("cuMemsetD8", 1, size=4, value=1)]
    return [
        *setup,
        repeat,
        *(Step("stir", 1, size=4, value=key, block=4, thread=thread) for key in range(keys)),
        _END,
        *look(setup, 1, 0),
    ]


def _replays(repeat: Step) -> Steps:
    setup = [Step("cuMemAlloc", 1, size=4), Step("cuMemsetD8", 1, size=4, value=1), Step("cuStreamCreate", stream=1)]
    capture = [
        Step("cuStreamBeginCapture", stream=1),
        Step("stir", 1, size=4, block=4, stream=1),
        Step("cuStreamEndCapture", stream=1, graph=1),
        Step("cuGraphInstantiate", graph=1),
    ]
    return [*setup, *capture, repeat, Step("cuGraphLaunch", graph=1), _END, *look(setup, 1, 0)]


def _checked_each_time(made: Steps, repeat: Step, step: Step) -> Steps:
    def fill(buffer: int, at: int, pitch: int, value: int) -> Steps:
        first = Step("cuMemsetD8", buffer, at, size=span(step, pitch), value=value)
        return [first, as_call("write", first)]  # mend() keeps whichever suits the memory

    ending = look(made, step.dst, step.stream)
    setup = [*made, *filter(makes, ending), _WAIT, *fill(step.src, step.src_at, step.src_pitch, 1)]
    body = [*fill(step.dst, step.dst_at, step.dst_pitch, 254), _WAIT, step, *(s for s in ending if not makes(s))]
    return [*setup, repeat, *body, _END]
