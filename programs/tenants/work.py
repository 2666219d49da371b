"""Work that keeps the whole device busy for some milliseconds, and whose result is known."""

import time

import numpy as np

from gpuvet import Data, Gpu
from gpuvet.oracles.data import Array
from gpuvet.oracles.tenants.work import N, keys

_DETOUR = 1 << 17  # steps there, and as many back
_FACTOR = 0x2C9277B5


class Work:
    """One job, to be done again and again. It allocates nothing once it is made."""

    def __init__(self, gpu: Gpu, data: Data, tenant: str) -> None:
        self.jobs = 0
        self._gpu, self._keys = gpu, keys(data, tenant)
        self._in, self._out = gpu.upload(data.bits(tenant, N)), gpu.alloc(N)
        self.queue()
        self._first = gpu.download(self._out)
        self._odd: Array | None = None

    @property
    def results(self) -> Array:
        """What every job gave, or else what the first that differed did."""
        return self._first if self._odd is None else self._odd

    def queue(self) -> None:
        gpu, source = self._gpu, self._in
        gpu.cu.cuMemsetD32(self._out, 0, N)
        for key in self._keys:
            detour = 1 if gpu.software else _DETOUR
            gpu.kernels.toil.cover(N)(self._out, source, key, detour, _FACTOR, pow(_FACTOR, -1, 1 << 32))
            source = self._out

    def collect(self) -> None:
        self._gpu.sync()
        found = self._gpu.download(self._out)
        if self._odd is None and not np.array_equal(found, self._first):
            self._odd = found
        self.jobs += 1

    def do(self, jobs: int) -> float:
        """Gives the seconds that they took."""
        start = time.perf_counter()
        for _ in range(jobs):
            self.queue()
            self.collect()
        return time.perf_counter() - start
