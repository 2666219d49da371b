"""The runs of a reference as one: the calls that all of them made, each with every answer that it got."""

import itertools
import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from gpuvet.files import fingerprint
from gpuvet.trace import answers, lanes
from gpuvet.trace.align import aligned, paired
from gpuvet.trace.folder import Traces
from gpuvet.trace.lanes import Index, Item, Lane, Spool

_CACHE = "merged.cache"
_TRAILER = struct.Struct("32sQ")  # the cache's key, and where its summary starts
_BATCH = 10_000


class Steadiness(msgspec.Struct):
    """How far the runs agree with each other."""

    calls: int = 0  # of the first run, queries aside
    steady_calls: int = 0
    results: int = 0
    steady_results: float = 0
    first_varied: str = ""
    loose: set[str] = set()  # functions that some runs call more often than others
    fickle: set[str] = set()  # kernels that gave different results from the same inputs
    varied_queries: set[tuple[str, bytes]] = set()


class Reference(NamedTuple):
    traces: Traces
    spool: Spool
    steadiness: Steadiness


def load(traces: Traces, stack: ExitStack) -> Reference:
    """Merging takes as long as reading every run, so the result is kept in the folder, if that can be written."""
    files = [path for run in range(len(traces.manifest.runs)) for path in traces.files(run).values()]
    code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    key = fingerprint(*code, *((path.stat().st_size, path.stat().st_mtime_ns) for path in files)).encode()
    with suppress(OSError, msgspec.MsgspecError):
        file: IO[bytes] = stack.enter_context((traces.path / _CACHE).open("rb"))
        end = file.seek(-_TRAILER.size, os.SEEK_END)
        found, start = _TRAILER.unpack(file.read())
        if found == key:
            file.seek(start)
            index, steadiness = msgspec.msgpack.decode(file.read(end - start), type=tuple[Index, Steadiness])
            return Reference(traces, Spool(file, index), steadiness)
    place = traces.path if os.access(traces.path, os.W_OK) else None
    file = stack.enter_context(tempfile.NamedTemporaryFile(dir=place, prefix="."))  # noqa: SIM115
    spool, steadiness = _merge(traces, file)
    start = file.seek(0, os.SEEK_END)
    file.write(msgspec.msgpack.encode((spool.index, steadiness)) + _TRAILER.pack(key, start))
    file.flush()
    with suppress(OSError):
        (traces.path / _CACHE).unlink(missing_ok=True)
        os.link(file.name, traces.path / _CACHE)
    return Reference(traces, spool, steadiness)


def _merge(traces: Traces, file: IO[bytes]) -> tuple[Spool, Steadiness]:
    with tempfile.TemporaryFile() as scratch:
        first, *others = (lanes.read(traces.files(run), scratch) for run in range(len(traces.manifest.runs)))
        merged, steadiness = Spool(file, msgspec.structs.replace(first.index, lanes=[])), Steadiness()
        partners = [{id(a): b for a, b in paired(first.index.lanes, other.index.lanes)} for other in others]
        for lane in first.index.lanes:
            items = _counted(first.items(lane), lane, steadiness)
            for other, partner in zip(others, partners, strict=True):
                twin = partner[id(lane)]
                items = _with(items, other.items(twin) if twin else iter(()), steadiness)
            items = _weighed(items, steadiness)
            merged.index.lanes.append(own := Lane(lane.process, lane.thread, lane.arrivals))
            while batch := list(itertools.islice(items, _BATCH)):
                merged.extend(own, batch)
        for other in others:
            merged.index.functions |= other.index.functions
            merged.index.in_flight += other.index.in_flight
            for query, given in other.index.queries.items():
                known = merged.index.queries.setdefault(query, {})
                steadiness.varied_queries |= {query} if known and known.keys() != given.keys() else set()
                known.update(given | known)
    return merged, steadiness


def _counted(items: Iterator[Item], lane: Lane, steadiness: Steadiness) -> Iterator[Item]:
    for item in items:
        if not lane.arrivals:
            steadiness.calls += 1
            steadiness.results += answers.parse(item[3]).results
        yield item


def _with(items: Iterator[Item], others: Iterator[Item], steadiness: Steadiness) -> Iterator[Item]:
    for ours, theirs in aligned(items, others):
        if ours and theirs:
            yield ours if theirs[3] == ours[3] or theirs[3] in ours[4] else (*ours[:4], (*ours[4], theirs[3]))
        elif alone := ours or theirs:
            steadiness.loose.add(alone[1])


def _weighed(items: Iterator[Item], steadiness: Steadiness) -> Iterator[Item]:
    dirty: set[str] = set()
    for item in items:
        number, key, _, answer, others = item
        steadiness.steady_calls += "#" not in key
        first, compared = answers.parse(answer), 1.0
        if others:
            every = [first, *map(answers.parse, others)]
            compared, touched = answers.judge(first, every).compared, answers.strays(first, every)
            if compared < 1 and first.results and not first.later:
                steadiness.first_varied = steadiness.first_varied or f"call {number:,}, {key}"
                steadiness.fickle |= {key} if "<" in key and dirty.isdisjoint(touched) else set()
            dirty.difference_update(touched)
            dirty.update(name for name, varied in touched.items() if varied)
        elif dirty:
            dirty.difference_update(first.memory or ())
        steadiness.steady_results += compared * first.results * (not first.later and not first.unchecked)
        yield item
