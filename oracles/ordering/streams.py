from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.ordering.models import STREAMS, N, host_step, trail, word
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

FILL = 0x600DF111
WORK = ("kernel", "upload", "download", "copy", "fill", "host_function")
PAIRS = {  # streams that the legacy rule orders
    "legacy_first": ("null", "blocking"),
    "legacy_second": ("blocking", "legacy"),
    "legacy_between": ("blocking", "blocking"),
    "per_thread_first": ("ptsz", "null"),
    "per_thread_second": ("null", "ptsz"),
    "priority_first": ("urgent_blocking", "null"),
    "priority_second": ("null", "urgent_blocking"),
}
VALUE_ROUTES = [("non_blocking", False), ("non_blocking", True), ("null", False), ("ptsz", False)]  # stream, batched


def event_wait(data: Data, on: str) -> Iterator[Expected]:
    x = data.bits("x", N)
    for producer in STREAMS[on]:
        for consumer in STREAMS[on]:
            x = step(x, 1, 2)
            yield Expected("after_cuStreamWaitEvent", x, producer=producer, consumer=consumer)


def held_back(data: Data, by: str) -> Iterator[Expected]:
    x, host = step(data.bits("x", N), 1), data.bits("host", N)
    results = (step(x, 2), host, x, x, np.full(N, FILL, np.uint32), host_step(step(host, 1)))
    for work, result in zip(WORK, results, strict=True):
        yield Expected(work, result, by=by)


def relay(data: Data, streams: int, events: int, hops: int) -> Iterator[Expected]:
    yield Expected("relay", trail(word(data), (hop % streams for hop in range(hops)))[-1:], hops=hops)


def gather(data: Data, streams: int) -> Iterator[Expected]:
    yield Expected("gathered", step(data.bits("x", streams), 1, 2, 3), late="first")
    yield Expected("gathered", step(data.bits("x", streams), 1, 2, 3, 1, 2, 3), late="last")


def destroyed(data: Data) -> Iterator[Expected]:
    yield Expected("after_destruction", step(data.bits("x", N), 1, 2, 3))


def properties(data: Data) -> Iterator[Expected]:
    yield Expected("range_has_two_priorities", True)
    for flags in (0, 1):
        yield Expected("cuStreamGetFlags", flags, made_by="cuStreamCreate")
        for asked in ("least", "greatest", "below_least", "above_greatest"):
            yield Expected("cuStreamGetPriority_is_off_by", 0, flags=flags, asked=asked)
        yield Expected("cuStreamGetFlags", flags, made_by="cuStreamCreateWithPriority")
        yield Expected("cuStreamGetCtx_is_ours", True, flags=flags)


def calls_in_order(data: Data, how: str, calls: int) -> Iterator[Expected]:
    yield Expected(how, data.bits("values", calls, np.uint64))


def turns(data: Data, rounds: int) -> Iterator[Expected]:
    x = data.bits("x", 2)
    for _ in range(rounds):
        x = host_step(step(x, 1))
    yield Expected("turns", x, rounds=rounds)


def written(data: Data, bits: int, kind: str, batched: bool) -> Array:
    return data.bits(f"{kind} {batched}", 3, f"u{bits // 8}")


def write_value(data: Data, bits: int) -> Iterator[Expected]:
    x = data.bits("x", N)
    for kind, batched in VALUE_ROUTES:
        x, values = step(x, 1), written(data, bits, kind, batched)
        x.view(values.dtype)[1 : 2 * values.size : 2] = values
        x = step(x, 2)
        yield Expected(f"cuStreamWriteValue{bits}", x, stream=kind, batched=batched)


def gate(test: str, bits: int) -> tuple[int, int, int]:
    """A word that fails the test, the operand, and a word that passes. The top bits decide, so the width shows."""
    unit, ones = 1 << (bits - 8), (1 << bits) - 1
    return {
        "GEQ": (0xF1 * unit, 5 * unit, 7 * unit),  # the comparison is cyclic
        "EQ": (7 * unit, 5 * unit, 5 * unit),
        "AND": (0x70 * unit, 5 * unit, unit),
        "NOR": (ones - unit, 5 * unit, 2 * unit - 1),
    }[test]


def wait_value(data: Data, test: str, bits: int) -> Iterator[Expected]:
    x = data.bits("x", N)
    for kind, batched in VALUE_ROUTES:
        x = step(x, 1, 2)
        yield Expected(f"cuStreamWriteValue{bits}", gate(test, bits)[2], stream=kind, batched=batched)
        yield Expected(f"after_cuStreamWaitValue{bits}", x, stream=kind, batched=batched)
