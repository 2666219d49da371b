"""A run's calls, parted by thread and kept in a scratch file, so that memory does not grow with the run."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import msgspec

from gpuvet.errors import UserError
from gpuvet.guest_runner.api import trace
from gpuvet.shim.roles import role
from gpuvet.trace import answers

# A call's number; its function, and a launch's kernel; its inputs; the rest of the line of its return, if it returned;
# and what other runs gave in place of that.
Item = tuple[int, str, bytes, bytes, tuple[bytes, ...]]
Queries = dict[
    tuple[str, bytes], dict[bytes, tuple[int, int]]
]  # each answer, with the process and call that first had it

_HELD = 20_000  # items in memory
_HEAD = 300  # items by which a lane is recognised
_MOST_KEYS = 50_000
MOST_ANSWERS = 2000  # to one question
_BATCH = msgspec.msgpack.Decoder(list[Item])
_MAX_LINE = 2 << 20


class Lane(msgspec.Struct):
    """One thread's calls that are no queries, or else the downloads that it waited for."""

    process: int
    thread: int
    arrivals: bool = False
    batches: list[tuple[int, int]] = []  # offsets and sizes
    head: list[Item] = []


class Index(msgspec.Struct):
    lanes: list[Lane] = []
    queries: Queries = {}
    calls: dict[int, int] = {}  # by process
    exited: set[int] = set()  # processes that ended as they should
    in_flight: list[tuple[int, Item]] = []  # with their processes
    functions: set[str] = set()


class Spool:
    def __init__(self, file: IO[bytes], index: Index | None = None) -> None:
        self.index, self._file = index or Index(), file

    def extend(self, lane: Lane, items: list[Item]) -> None:
        lane.head += items[: max(0, _HEAD - len(lane.head))]
        data = msgspec.msgpack.encode(items)
        lane.batches.append((self._file.seek(0, 2), len(data)))
        self._file.write(data)

    def items(self, lane: Lane) -> Iterator[Item]:
        for offset, size in lane.batches:
            self._file.seek(offset)
            yield from _BATCH.decode(self._file.read(size))


@dataclass(eq=False)
class _Call:
    thread: int
    key: str
    inputs: bytes
    query: bool


def read(files: dict[int, Path], scratch: IO[bytes]) -> Spool:
    spool = Spool(scratch)
    for process, path in files.items():
        try:
            with path.open("rb") as file:
                _Reader(spool, process).read(path, file)
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from None
    return spool


def _lines(file: IO[bytes]) -> Iterator[list[bytes]]:
    """Without an unfinished last one: its process was killed as it wrote."""
    partial = b""
    while chunk := file.read(1 << 20):
        whole, _, partial = (partial + chunk).rpartition(b"\n")
        if len(partial) > _MAX_LINE:
            raise ValueError
        yield whole.splitlines()


class _Reader:
    def __init__(self, spool: Spool, process: int) -> None:
        self._spool, self._index, self._process = spool, spool.index, process
        self._lanes: dict[tuple[int, bool], Lane] = {}
        self._held: dict[tuple[int, bool], list[Item]] = {}
        self._calls: dict[bytes, _Call] = {}  # by all of the line but the number. Most lines recur
        self._seen: set[tuple[_Call, bytes]] = set()

    def read(self, path: Path, file: IO[bytes]) -> None:
        flying, count, at, line = dict[bytes, _Call](), 0, 1, b""
        try:
            if (found := json.loads(file.readline(_MAX_LINE))["gpuvet_trace"]) > trace.FORMAT:
                raise UserError(f"{path}: format {found} needs a newer gpuvet; this one reads {trace.FORMAT}")
            for at, line in enumerate(itertools.chain.from_iterable(_lines(file)), 2):
                head, _, rest = line.partition(b",")
                if (start := head[:8]) == b'{"call":':
                    flying[head[8:]] = self._calls.get(rest) or self._call(rest)
                    count += 1
                elif start == b'{"return':
                    if not (call := flying.pop(head[10:])).query:
                        if call.thread > 1:  # its number is chance
                            rest = rest.replace(b'@%d":' % call.thread, b'@own":')
                        self._held.setdefault((call.thread, False), []).append(
                            (int(head[10:]), call.key, call.inputs, rest, ())
                        )
                    elif (call, rest) not in self._seen:
                        self._answer(call, int(head[10:]), rest)
                elif head:
                    self._other(json.loads(line))
                if not at % _HELD:
                    self._flush()
            self._index.in_flight += [(self._process, (int(n), c.key, c.inputs, b"", ())) for n, c in flying.items()]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{path}, line {at}, is damaged: {line[:80]!r}") from None
        self._index.calls[self._process] = count
        self._flush()

    def _call(self, rest: bytes) -> _Call:
        fields = msgspec.json.decode(b"{" + rest)
        function, inputs = fields["function"], rest[rest.index(b'"in":') + 5 : -1]
        query = role(function) in ("QUERY", "POLL", "LOOKUP")
        kernel = f"<{fields['in'].get('f')}>" if role(function) == "LAUNCH" else ""
        self._index.functions.add(fields["symbol"])
        if len(self._calls) > _HELD:
            self._calls.clear()
        key = function + re.sub(r"^<function\d+>$", "<>", kernel)
        made = self._calls[rest] = _Call(fields["thread"], key, answers.unnamed(inputs) if query else inputs, query)
        return made

    def _answer(self, call: _Call, number: int, rest: bytes) -> None:
        if len(self._seen) > _HELD:
            self._seen.clear()
        self._seen.add((call, rest))
        queries, key = self._index.queries, (call.key, call.inputs)
        if (key in queries or len(queries) < _MOST_KEYS) and len(known := queries.setdefault(key, {})) < MOST_ANSWERS:
            known.setdefault(answers.of_query(call.key, call.inputs, rest), (self._process, number))

    def _other(self, event: dict[str, Any]) -> None:
        if "arrival" in event:
            answer = msgspec.json.encode({"status": answers.SUCCESS, "data": event["data"]})[1:]
            item = (event["arrival"], f"{event['function']}#{event['nth']}", event["by"].encode(), answer, ())
            self._held.setdefault((event["thread"], True), []).append(item)
        elif event["exit"]:
            self._index.exited.add(self._process)

    def _flush(self) -> None:
        for place, items in self._held.items():
            if place not in self._lanes:
                self._lanes[place] = Lane(self._process, *place)
                self._index.lanes.append(self._lanes[place])
            self._spool.extend(self._lanes[place], items)
        self._held.clear()
