"""Host and device take turns on a few MiB of managed memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import managed as oracle


@program(oracle=oracle.run, cases={"n": [1, 1025, 1 << 20]}, level="smoke", needs=["managed"])
def run(gpu: Gpu, data: Data, n: int) -> Iterator[Any]:
    """Each side sees what the other wrote last."""
    x = gpu.managed(n)
    x.host()[:] = data.bits("x", n)
    for turn in range(oracle.TURNS):
        gpu.kernels.step.cover(n)(x, x, turn, n)
        gpu.sync()
        yield x.host()
        x.host()[turn :: oracle.HOST_STRIDE] += np.uint32(1)


@program(oracle=oracle.copies, cases={"n": [300_001]}, level="smoke", needs=["managed"])
def copies(gpu: Gpu, data: Data, n: int) -> Iterator[Any]:
    """Copies and fills see the host's writes, and the host sees theirs."""
    x = gpu.managed(n)
    x.host()[:] = data.bits("x", n)
    plain = gpu.alloc(n)
    gpu.cu.cuMemcpyDtoD(plain, x, x.nbytes)
    yield gpu.download(plain)
    gpu.kernels.step.cover(n)(plain, plain, 0, n)
    gpu.cu.cuMemcpyDtoD(x, plain, x.nbytes)
    gpu.sync()
    yield x.host()
    gpu.cu.cuMemsetD32(x, int(data.bits("fill", 1)[0]), n)
    gpu.sync()
    yield x.host()
