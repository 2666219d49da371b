from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

BLOCKING_SYNC = 4


def created(data: Data) -> Iterator[Expected]:
    yield Expected("scheduling", BLOCKING_SYNC)


def kept(data: Data, of: str, by: str = "") -> Iterator[Expected]:
    """The answers are handles and the device's own figures, so they are held to each other, on the target."""
    yield Expected("broken_promises", "none")
