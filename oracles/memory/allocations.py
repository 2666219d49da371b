from collections.abc import Iterator

from gpuvet.oracles.copies.plans import noise
from gpuvet.oracles.data import Data
from gpuvet.oracles.pattern import sampled
from gpuvet.oracles.results import Expected

OUT_OF_MEMORY, INVALID_VALUE = "CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_INVALID_VALUE"
SIZES = (1, 255, 256, 257, 4095, 4097, 65_537, (1 << 20) + 1, (1 << 21) - 1, 1 << 21, (1 << 21) + 1)
EDGE = 512  # bytes at each end of an allocation that are written and read
SAMPLED = 1 << 20  # the least that the scrub takes
QUERIED = 3 << 16
PLACES = (0, 70_001, QUERIED - 1)


def totals(data: Data) -> Iterator[Expected]:
    yield Expected("contradiction", "none")


def accounting(data: Data, **_: object) -> Iterator[Expected]:
    yield Expected("misaccounted", "none")


def leaks(data: Data, **_: object) -> Iterator[Expected]:
    yield Expected("leak", "none")


def sizes(data: Data, kind: str) -> Iterator[Expected]:
    yield Expected("misplaced", "none")
    for size in SIZES:
        yield Expected("ends", noise(data, min(size, 2 * EDGE), str(size)), size=size)


def far_end(data: Data, kind: str, mib: int) -> Iterator[Expected]:
    yield Expected("end", noise(data, EDGE))


def crowd(data: Data, count: int) -> Iterator[Expected]:
    yield Expected("misplaced", "none", count=count)
    yield Expected("misremembered", "none", count=count)


def too_much(data: Data, call: str) -> Iterator[Expected]:
    yield Expected("more_than_the_device", OUT_OF_MEMORY)
    for log2 in (48, 63):
        yield Expected("absurd", {OUT_OF_MEMORY, INVALID_VALUE}, log2=log2)
    yield Expected("kept", noise(data, 4096))
    yield Expected("after", sampled(data, data.key("after"), SAMPLED))


def exhaustion(data: Data) -> Iterator[Expected]:
    yield Expected("refusal", OUT_OF_MEMORY)
    yield Expected("contents", "intact")
    yield Expected("after", sampled(data, data.key("after"), SAMPLED))


def attributes(data: Data, kind: str) -> Iterator[Expected]:
    on_host = kind in ("pinned", "registered")
    for offset in PLACES:
        yield Expected("MEMORY_TYPE", "HOST" if on_host else "DEVICE", offset=offset)
        yield Expected("IS_MANAGED", kind == "managed", offset=offset)
        yield Expected("DEVICE_ORDINAL", "this_device", offset=offset)
        yield Expected("RANGE", "holds_the_allocation", offset=offset)
        yield Expected("HOST_POINTER", offset if on_host or kind == "managed" else INVALID_VALUE, offset=offset)
        yield Expected("DEVICE_POINTER", offset, offset=offset)
        yield Expected("cuPointerGetAttributes", "agrees", offset=offset)
    yield Expected("distinct_BUFFER_IDs", 2)
    if kind != "pool":
        yield Expected("once_freed", INVALID_VALUE)


def ownership(data: Data) -> Iterator[Expected]:
    yield Expected("CONTEXT", "this_context")
    for value in (True, False):
        yield Expected("SYNC_MEMOPS", value)
    yield Expected("pageable", INVALID_VALUE)
    yield Expected("pageable_in_cuPointerGetAttributes", 0)


def scrub(data: Data) -> Iterator[Expected]:
    for turn in range(2):
        yield Expected("scrubbed", "intact", turn=turn)
    yield Expected("wrong_in_samples", "none")
    yield Expected("windows", sampled(data, scrub_key(data, 1, 0), SAMPLED))
    yield Expected("planted_error", "found")


def scrub_key(data: Data, turn: int, chunk: int) -> int:
    return data.key(f"turn {turn} chunk {chunk}")


def alloc_free(data: Data) -> Iterator[Expected]:
    yield Expected("after", sampled(data, data.key("after"), SAMPLED))
