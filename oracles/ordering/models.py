"""The kinds of stream, and models of the work that checks of ordering put on them."""

from collections.abc import Iterable

import numpy as np

from gpuvet.oracles.data import Array, Data

N = 64
STREAMS: dict[str, tuple[str, ...]] = {
    "ordinary": ("null", "legacy", "blocking", "non_blocking"),
    "special": ("per_thread", "ptsz", "urgent_blocking", "urgent_non_blocking"),
}
STREAMS["all"] = STREAMS["ordinary"] + STREAMS["special"]


def word(data: Data, label: str = "x") -> int:
    return data.key(label) & 0xFFFFFFFF


def trail(x: int, keys: Iterable[int]) -> Array:
    """One word after each of many steps. Plain integers are far quicker here than numpy."""
    values = []
    for key in keys:
        x = ((x ^ (x >> 15) ^ key) * 0x2C1B3C6D + 1) & 0xFFFFFFFF
        values.append(x)
    return np.array(values, np.uint32)


def host_step(words: Array, at: int = 0) -> Array:
    """What POSIX has nrand48 do to the 48 bits at a word. It serves as a host function that needs no Python."""
    result = words.copy()
    raw = result[at:].view(np.uint8)[:6]
    state = (int.from_bytes(raw.tobytes(), "little") * 0x5DEECE66D + 0xB) % 2**48
    raw[:] = list(state.to_bytes(6, "little"))
    return result
