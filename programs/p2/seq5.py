"""Five dependent launches on the same buffers, with the state verified after each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.p2 import seq5 as oracle


@program(oracle=oracle.run, cases={"n": [1, 255, 1024, 4097, 1 << 20]}, level="smoke")
def run(gpu: Gpu, data: Data, n: int) -> Iterator[Any]:
    a, b, c = gpu.upload(data.floats("a", n)), gpu.upload(data.floats("b", n)), gpu.alloc(n, np.float32)
    add, scale, shift = (kernel.cover(n) for kernel in (gpu.kernels.add, gpu.kernels.scale, gpu.kernels.shift))
    for launch, args in ((add, (a, b)), (add, (c, a)), (add, (c, b)), (scale, (2.0,)), (shift, (1.0,))):
        launch(c, *args, n)
        gpu.sync()
        yield gpu.download(c)
    yield np.concatenate([gpu.download(a), gpu.download(b)])
