from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected


def cast(data: Data, entries: int, ballots: int) -> Array:
    """The lower of two draws, so that some entries are popular and some get no vote."""
    return data.ints("ballots", (2, ballots), 0, entries, np.uint32).min(axis=0)


def culled(data: Data, entries: int, ballots: int, least: int) -> Iterator[Expected]:
    votes = np.bincount(cast(data, entries, ballots), minlength=entries).astype(np.uint32)
    drop = votes < least
    drop[np.argmax(votes)] = False
    for kernel, n in (("vote", ballots), ("find_largest", entries), ("mark", entries), ("compact", entries)):
        yield Expected("visits", np.ones(n, np.uint8), kernel=kernel)
    yield Expected("votes", votes)
    yield Expected("drop", drop.astype(np.uint8))
    yield Expected("count", int(np.count_nonzero(~drop)))
    yield Expected("kept", np.flatnonzero(~drop).astype(np.uint32))
