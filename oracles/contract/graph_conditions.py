"""Body number n of a conditional node steps the data by 10 + n."""

from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.ordering.models import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

BODIES = {"if": 1, "if_else": 2, "switch": 4, "while": 1}
VALUES = (2, 0, 1, 3, 4, 0, 64)  # one for each launch
DEFAULT = 3


def _bodies_run(node: str, value: int) -> list[int]:
    if node == "switch":
        return [value] if value < BODIES[node] else []
    return [0] * value if node == "while" else [0] if value else [1] * (node == "if_else")


def run(data: Data, node: str, value_from: str, body: str) -> Iterator[Expected]:
    x = data.bits("x", N)
    for launch, value in enumerate(VALUES if value_from == "kernel" else [DEFAULT] * 2):
        x = step(x, 1, *(10 + index for index in _bodies_run(node, value)), 2)
        yield Expected("bodies_run", x, launch=launch, condition=value)
