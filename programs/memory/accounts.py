"""Whether free memory falls and comes back, told apart from what other processes on the GPU do meanwhile."""

from collections.abc import Callable

from gpuvet import Gpu, Skip
from gpuvet.programs.support.relations import must

_ROUNDS = 200
_ALIKE = 12  # rounds in a row with the same wrong reading are the driver's doing, not a neighbour's


def misaccounted(gpu: Gpu, nbytes: int, take: Callable[[], Callable[[], object]]) -> str:
    """Gives "none", or what cuMemGetInfo does instead. `take` allocates `nbytes`, and gives what frees them."""
    readings = []
    for _ in range(_ROUNDS):
        before = gpu.cu.cuMemGetInfo()[0]
        give_back = take()
        fell = before - gpu.cu.cuMemGetInfo()[0]
        give_back()
        lost = before - gpu.cu.cuMemGetInfo()[0]
        # A driver may round a request up, or serve a little of it from memory that it already holds.
        if must(nbytes * 7 // 8 <= fell, fell < 2 * nbytes, lost == 0):
            return "none"
        readings.append((fell, lost))
        if readings[-_ALIKE:] == [(fell, lost)] * _ALIKE:
            return f"allocating {nbytes} bytes lowers free memory by {fell}, and after freeing them it is {lost} lower"
        if sum(lost >= nbytes for _, lost in readings) > 3 * _ALIKE:
            break  # if those were leaks, more rounds would starve the GPU's other users
    raise Skip("not checked: free memory changes too much, through other processes, to tell this one's share")
