"""Where one run first parts from a reference, and how much of it could be held to that."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuvet.shim.roles import role
from gpuvet.trace import answers
from gpuvet.trace.align import Pairs, aligned, paired
from gpuvet.trace.folder import Ending
from gpuvet.trace.lanes import MOST_ANSWERS, Item, Lane, Spool
from gpuvet.trace.reference import Reference, Steadiness

_WRITERS = ("LAUNCH", "REPLAY", "MOVE")


class Place(NamedTuple):
    process: int
    call: int
    key: str
    inputs: bytes


class Finding(NamedTuple):
    place: Place
    words: str
    in_memory: bool = False


@dataclass
class Comparison:
    differences: dict[int, Finding] = field(default_factory=dict)  # the first of each process
    doubts: dict[int, Finding] = field(default_factory=dict)  # likewise: why the application itself may differ after
    missing: list[Place] = field(default_factory=list)  # the first write of each thread that only the reference has
    limits: list[Finding] = field(default_factory=list)
    ending: str = ""  # if it is none of the reference's
    compared_calls: int = 0
    compared_results: float = 0
    extra_calls: int = 0  # that the reference lacks
    extra_results: int = 0


def compare(run: Spool, ending: Ending, reference: Reference) -> Comparison:
    pairs = paired(run.index.lanes, reference.spool.index.lanes)
    found = Comparison(missing=sorted(_first_writes([lane for ours, lane in pairs if lane and not ours], reference)))
    earliest = {place.process: place for place in reversed(found.missing)}
    for ours, theirs in pairs:
        if ours:
            both = aligned(run.items(ours), reference.spool.items(theirs) if theirs else iter(()))
            _compare_lane(found, ours, both, reference.steadiness, earliest.get(theirs.process) if theirs else None)
    _compare_queries(found, run, reference)
    endings = reference.traces.manifest.runs
    if str(ending) not in map(str, endings):
        found.ending = f"{ending}, and in the reference {endings[0]}"
    usual = {item[1] for _, item in reference.spool.index.in_flight}
    for each in unreturned(run, ending):
        if found.ending or each.place.key not in usual:
            _keep(found.differences, each)
    for process, (number, key, inputs, _, _) in run.index.in_flight:
        # A thread that is left in a call at the exit may be one that is stuck.
        if process in run.index.exited and key not in usual and role(key) not in ("QUERY", "POLL"):
            _keep(
                found.doubts, Finding(Place(process, number, key, inputs), "it had not returned when its process ended")
            )
    return found


def unreturned(run: Spool, ending: Ending) -> Iterator[Finding]:
    """For each process that did not exit: of its calls in flight, the oldest if it hung, and else the newest."""
    for process in run.index.calls.keys() - run.index.exited:
        if flying := sorted(item for its, item in run.index.in_flight if its == process):
            hung = "did not return" in ending.stopped
            number, key, inputs, _, _ = flying[0 if hung else -1]
            words = f"it never returned: {ending}" if ending.status != 0 else "its process died in it"
            yield Finding(Place(process, number, key, inputs), words)


def _keep(firsts: dict[int, Finding], finding: Finding) -> None:
    firsts[finding.place.process] = min(firsts.get(finding.place.process, finding), finding)


def _first_writes(lanes: list[Lane], reference: Reference) -> Iterator[Place]:
    for lane in lanes:
        writes = (item for item in reference.spool.items(lane) if _matters(item, reference.steadiness.loose))
        if first := next(writes, None):
            yield Place(lane.process, *first[:3])


def _compare_lane(found: Comparison, lane: Lane, both: Pairs, steadiness: Steadiness, missing: Place | None) -> None:
    """From the `missing` write on, memory may rightly differ from the reference's."""
    lacking, astray, skipped = "", set[str](), False
    last = lane.head[0][:3]
    for item, other in both:
        if missing and other and missing.call < other[0]:
            lacking, missing = lacking or f"{missing.key} on another thread", None
        if not item:
            assert other
            lacking = lacking or (other[1] if _matters(other, steadiness.loose) else "")
            continue
        (number, key, inputs, answer, _), last = item, item[:3]
        given, verdict = answers.parse(answer), answers.Verdict()
        if not other:
            verdict = answers.Verdict(0, doubt="the reference has no such call" * _matters(item, steadiness.loose))
            found.extra_calls += key not in steadiness.loose and not lane.arrivals
            found.extra_results += given.results * (key not in steadiness.loose and not lane.arrivals)
        elif answer != other[3] or other[4]:
            references = [answers.parse(each) for each in (other[3], *other[4])]
            placed = role(key) == "MOVE" and inputs == other[2] and _all_agreed(inputs, lane.thread, astray)
            verdict, touched = answers.judge(given, references, astray, placed), answers.strays(given, references)
            astray.difference_update(touched)
            astray.update(name for name, unlike in touched.items() if unlike)
        elif astray:
            astray.difference_update(given.memory or ())
        if verdict.differs and verdict.in_memory and key in steadiness.fickle:
            verdict = answers.Verdict(0, doubt="it differs, but this kernel also differs between the reference's runs")
        if other and not (verdict.differs or given.later or given.unchecked):
            found.compared_results += verdict.compared * given.results
        found.compared_calls += bool(other) and not lane.arrivals
        if verdict.differs or verdict.doubt or lacking:
            place = Place(lane.process, number, key, inputs)
            if doubt := f"the reference calls {lacking} before it" if lacking else verdict.doubt:
                _keep(found.doubts, Finding(place, doubt))
            if verdict.differs:
                before = ", and agreed before" * (verdict.differs.endswith("after it") and not skipped)
                return _keep(found.differences, Finding(place, verdict.differs + before, verdict.in_memory))
            lacking = ""
        skipped |= bool(given.results) and verdict.compared < 1
    if lacking and not lane.arrivals:
        _keep(found.doubts, Finding(Place(lane.process, *last), f"the reference goes on to call {lacking}"))
    return None


def _all_agreed(inputs: bytes, thread: int, astray: set[str]) -> bool:
    """Whether the device memory that a copy or a fill names is known to have been the same as in the reference."""
    names = re.findall(r'"([\w@]+)\+', inputs.decode().replace(f"@{thread}+", "@own+"))
    return b'Device":"elsewhere"' not in inputs and astray.isdisjoint(names)


def _matters(item: Item, loose: set[str]) -> bool:
    return item[1] not in loose and "#" not in item[1] and role(item[1].partition("<")[0]) in _WRITERS


def _compare_queries(found: Comparison, run: Spool, reference: Reference) -> None:
    """A query is held to all the answers that the reference got to the same question, on any thread."""
    for query, given in run.index.queries.items():
        if not (known := reference.spool.index.queries.get(query)):
            continue
        for answer in given.keys() - known.keys():
            ours, theirs = answers.parse(answer), [answers.parse(each) for each in known]
            place, same = Place(*given[answer], *query), [each for each in theirs if each.status == ours.status]
            if all(each.status == answers.AT_EXIT for each in theirs):
                continue
            if same and (query in reference.steadiness.varied_queries or len(known) >= MOST_ANSWERS):
                continue
            words = (
                answers.output_difference(ours, same or theirs) or f"it gives {json.dumps(ours.out)}, as it never did"
            )
            if answers.LIMITS.search(query[0]) and (same or role(query[0]) == "LOOKUP"):
                found.limits.append(Finding(place, words))
            else:
                _keep(found.differences, Finding(place, words))
    found.limits.sort(key=lambda each: (role(each.place.key) == "LOOKUP", each.place))
