from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected


def consistent(data: Data, **params: object) -> Iterator[Expected]:
    """The figures differ from device to device, so a case reports the first relation between them that fails."""
    yield Expected("relations", "hold")
