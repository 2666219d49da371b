from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 5003
TURNS = 3
MANAGED = 1 << 16  # words; a multiple of every host's page
CPU, NOWHERE = "host", "nowhere"


def mapped(data: Data, call: str, flags: int) -> Iterator[Expected]:
    for turn in range(TURNS):
        yield Expected("read_and_written_in_place", step(data.bits(f"x{turn}", N), turn), turn=turn)
    yield Expected("inner_device_pointer", 4 * N)


def flags_kept(data: Data) -> Iterator[Expected]:
    for flags in range(8):
        yield Expected("write_combined", bool(flags & 4), flags=flags)


def unaligned(data: Data) -> Iterator[Expected]:
    x = data.bits("x", 3 * N)
    yield Expected("uploaded", x[N : 2 * N])
    yield Expected("host_after_download", np.concatenate([x[:N], step(x[N : 2 * N], 0), x[2 * N :]]))


def generation(data: Data, turn: int, size: int) -> Array:
    """Each turn's words differ from the last one's in every place."""
    return np.tile(data.bits("x", 1024), size // 4096) + np.arange(turn, size // 4 + turn, dtype=np.uint32)


def stale(data: Data, how: str, size: int) -> Iterator[Expected]:
    for turn in range(TURNS):
        yield Expected("stale_upload", "none", turn=turn)
        yield Expected("stale_download", "none", turn=turn)
        yield Expected("first_page", generation(data, turn, 4096), turn=turn)


def one_byte(data: Data, kind: str, size: int) -> Iterator[Expected]:
    yield Expected("stale_upload", "none")
    yield Expected("skipped_upload", "none")
    yield Expected("stale_download", "none")


def advice(data: Data, advice: str, place: str) -> Iterator[Expected]:
    unset: object = 0 if advice == "READ_MOSTLY" else NOWHERE
    yield Expected("advised_half", 1 if advice == "READ_MOSTLY" else place)
    yield Expected("other_half", unset)
    yield Expected("whole", unset)
    yield from turns(data)
    yield Expected("withdrawn", unset)


def turns(data: Data) -> Iterator[Expected]:
    x = data.bits("x", MANAGED)
    for turn in range(2):
        x = step(x, turn)
        yield Expected("host_sees", x, turn=turn)
        x = x + np.uint32(1)


def prefetch(data: Data) -> Iterator[Expected]:
    yield Expected("last_prefetch", NOWHERE, part="whole")
    yield Expected("last_prefetch", "device", part="first_half")
    yield Expected("last_prefetch", NOWHERE, part="second_half")
    yield Expected("host_sees", step(data.bits("x", MANAGED), 0, 1))
    yield Expected("last_prefetch", CPU, part="whole")


def attached(data: Data) -> Iterator[Expected]:
    return turns(data)
