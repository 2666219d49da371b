"""The factors that are crossed, which crossings are valid, and which of those each level runs."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuvet.oracles.data import Array, Data

HOST = ("pinned", "registered", "pageable")
DEVICE = ("device", "pitched", "pool", "graph", "virtual", "managed")
ANY, HOST_REACH, GPU_REACH, NONE = (*DEVICE, *HOST), (*HOST, "managed"), (*DEVICE, "pinned", "registered"), ("none",)
# "synchronous" is the call without Async in its name. "built" is a node, added to a graph by hand.
ROUTES = ("called", "synchronous", "captured", "built")
LEGACY, BLOCKING = ("null", "legacy"), ("blocking", "per_thread", "ptsz")
STREAMS = (*LEGACY, *BLOCKING, "non_blocking", "urgent_non_blocking")


class Operation(NamedTuple):
    shape: str
    sources: tuple[str, ...]
    destinations: tuple[str, ...]
    routes: tuple[str, ...] = ROUTES
    unit: int = 0  # bytes in an element of a fill


OPERATIONS = {
    "cuMemcpyHtoDAsync": Operation("line", HOST, DEVICE),
    "cuMemcpyDtoHAsync": Operation("line", DEVICE, HOST),
    "cuMemcpyDtoDAsync": Operation("line", DEVICE, DEVICE),
    "cuMemcpyPeerAsync": Operation("line", DEVICE, DEVICE, ("called", "synchronous")),
    "cuMemcpyAsync": Operation("line", ANY, ANY),
    "cuMemcpy2DAsync": Operation("plane", ANY, ANY),
    "cuMemcpy3DAsync": Operation("volume", ANY, ANY),
    "cuMemcpyBatchAsync": Operation("line", ANY, ANY, ("called",)),
    "cuMemcpy3DBatchAsync": Operation("volume", ANY, ANY, ("called",)),
    **{f"cuMemsetD{8 * unit}Async": Operation("line", NONE, GPU_REACH, unit=unit) for unit in (1, 2, 4)},
    **{f"cuMemsetD2D{8 * unit}Async": Operation("plane", NONE, GPU_REACH, unit=unit) for unit in (1, 2, 4)},
    "cuLaunchKernel": Operation("line", GPU_REACH, GPU_REACH, ("called", "captured", "built")),
    "cuLaunchHostFunc": Operation("state", NONE, HOST_REACH, ("called", "captured", "built")),
}

CALLED_BACK = ("host_function", "callback")  # which reads the result itself
# Each wait, and the streams whose work it is promised to come after.
WAITS = {
    **dict.fromkeys(["stream", "stream_query", "event", "event_query", "context", *CALLED_BACK], STREAMS),
    "return": STREAMS,  # of the call itself
    "synchronous_copy": (*LEGACY, *BLOCKING),  # of other memory
    "legacy_event": BLOCKING,
    "legacy_event_query": BLOCKING,
    # With these the host does not wait at first: it queues its reading on another stream.
    "other_stream": STREAMS,  # which waits for an event
    "legacy_stream": BLOCKING,
    "blocking_stream": LEGACY,
}


class Crossing(NamedTuple):
    operation: str
    source: str
    destination: str
    route: str
    stream: str
    wait: str

    def __str__(self) -> str:
        return " ".join(f"{factor}={value}" for factor, value in self._asdict().items())


FACTORS = dict(zip(Crossing._fields, ((*OPERATIONS,), (*ANY, *NONE), ANY, ROUTES, STREAMS, (*WAITS,)), strict=True))


def direction(source: str, destination: str) -> str:
    ends = ["host" if kind in HOST else "device" for kind in (source, destination)]
    return f"to_{ends[1]}" if source == "none" else "_to_".join(ends)


# A crossing is valid if all of these hold. Each names the factors that it is about.
RULES: list[Callable[..., bool]] = [
    lambda operation, source: source in OPERATIONS[operation].sources,
    lambda operation, destination: destination in OPERATIONS[operation].destinations,
    lambda operation, route: route in OPERATIONS[operation].routes,
    lambda operation, stream: "Batch" not in operation or stream not in (*LEGACY, "ptsz"),
    lambda route, stream: route != "synchronous" or stream in ("null", "ptsz"),
    lambda stream, wait: stream in WAITS[wait],
    lambda destination, wait: wait not in CALLED_BACK or destination in HOST_REACH,
    # Only a synchronous download is sure to have ended when its call returns.
    lambda route, wait: wait != "return" or route == "synchronous",
    lambda source, wait: wait != "return" or (source in DEVICE and source != "managed"),
    lambda destination, wait: wait != "return" or destination in HOST,
]


def _download(operation: str, source: str, destination: str) -> str | None:
    """The commonest download, which a remoting layer has the most reason to put off until a wait."""
    return operation if (operation, source, destination) == ("cuMemcpyDtoHAsync", "device", "pinned") else None


# Factors that follow from others. None leaves a crossing out of the combinations that begin with them.
DERIVED: dict[str, Callable[..., str | None]] = {
    "direction": direction,
    "download": _download,
    "work": lambda operation: next((word for word in ("Memcpy", "Memset") if word in operation), operation),
    "call": lambda operation, route: operation if route == "called" else None,
}

# The standard level has every valid combination of the factors in each row, and so every pair.
COMBINATIONS = [
    "download route stream wait",
    "stream wait direction",
    "call source destination",
    "destination route wait",
    "operation route direction",
    "work route destination",
    "work route source",
    "operation wait",
    "call stream",
    "source wait",
    "source stream",
    "source route",
    "destination stream",
    "route stream",
]

NEEDS = {
    "pool": {"pools"},
    "graph": {"pools", "graphs"},
    "virtual": {"virtual_memory"},
    "managed": {"concurrent_managed"},
    **{route: {"graphs"} for route in ("captured", "built")},
    **{value: {"libcuda"} for value in ("per_thread", "ptsz", "callback", "cuMemcpyPeerAsync")},
    "urgent_non_blocking": {"stream_priorities"},
    **{call: {"batch_copies"} for call in ("cuMemcpyBatchAsync", "cuMemcpy3DBatchAsync")},
}
_GRAPHS = {"graphs", "libcuda", "stream_priorities"}
# A case for each. A crossing goes to the first that has its features, so that a missing one skips little else.
GROUPS: dict[str, set[str]] = {
    "plain": set(),
    "pools": {"pools"},
    "managed": {"concurrent_managed"},
    "graphs": _GRAPHS,
    "graphs+pools": {*_GRAPHS, "pools"},
    "graphs+managed": {*_GRAPHS, "concurrent_managed"},
    "graphs+virtual": {*_GRAPHS, "virtual_memory"},
    "everything": set().union(*NEEDS.values()),
}


def choose(data: Data, uses: str, cover: str) -> list[Crossing]:
    """With cover="all", the whole group. Otherwise the seed picks enough for the combinations that are new in it."""
    rows, group = _valid()
    own = np.flatnonzero(group == (place := list(GROUPS).index(uses)))
    if cover != "all":
        shuffled, own = own[np.argsort(data.bits("order", own.size, np.uint64))], own[:0]
        for numbers, first_group in _combinations():
            pick = np.full(first_group.size, -1)
            pick[numbers[shuffled]] = shuffled
            pick[numbers[own]] = pick[first_group < place] = pick[0] = -1
            own = np.append(own, pick[pick >= 0])
    columns = [np.array(values, object)[index[own]] for values, index in zip(FACTORS.values(), rows, strict=True)]
    return list(map(Crossing, *columns))


def _table(function: Callable[..., object]) -> Array:
    """Its value for all values of the factors that it names. There is an axis for every factor."""
    names = list(inspect.signature(function).parameters)
    assert names == [factor for factor in FACTORS if factor in names]
    values = list(itertools.starmap(function, itertools.product(*(FACTORS[name] for name in names))))
    return np.array(values).reshape([len(FACTORS[factor]) if factor in names else 1 for factor in FACTORS])


@functools.cache
def _valid() -> tuple[tuple[Array, ...], Array]:
    """For each valid crossing: the index of its value in each factor, and its group."""
    rows = np.nonzero(functools.reduce(np.logical_and, map(_table, RULES)))
    fitting = np.full(rows[0].size, -1)  # a bit for each group that has the features
    for values, index in zip(FACTORS.values(), rows, strict=True):
        fits = [[NEEDS.get(value, set()) <= features for features in GROUPS.values()] for value in values]
        fitting &= (np.array(fits) @ (1 << np.arange(len(GROUPS))))[index]
    return rows, np.log2(fitting & -fitting).astype(np.int8)


@functools.cache
def _combinations() -> list[tuple[Array, Array]]:
    """For each row of COMBINATIONS: the number of each valid crossing's (0: none), and each one's first group."""
    (rows, group), found = _valid(), []
    columns = dict(_columns(rows))
    for names in COMBINATIONS:
        parts = [columns[name] for name in names.split()]
        numbers = functools.reduce(lambda high, low: high * (low.max() + 1) + low, parts) * (parts[0] > 0)
        had = np.zeros((len(GROUPS), numbers.max() + 1), bool)
        had[group, numbers] = True
        found.append((numbers, had.argmax(axis=0)))
    return found


def _columns(rows: tuple[Array, ...]) -> Iterator[tuple[str, Array]]:
    """Each factor's value in each crossing, numbered from 1."""
    yield from ((factor, index.astype(np.int32) + 1) for factor, index in zip(FACTORS, rows, strict=True))
    for factor, function in DERIVED.items():
        table = _table(function)
        values = list(dict.fromkeys([None, *table.flat]))
        numbered = np.array([values.index(value) for value in table.flat], np.int32).reshape(table.shape)
        yield factor, np.broadcast_to(numbered, [*map(len, FACTORS.values())])[rows]
