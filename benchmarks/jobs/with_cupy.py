"""A seeded job: products, an FFT, a sort and a reduction."""

import cupy
import numpy as np

a = cupy.asarray(np.random.default_rng(1).standard_normal((512, 512), np.float32))
for _ in range(10):
    a = cupy.tanh(a @ a.T / 20) + cupy.abs(cupy.fft.fft(a)) / 100
    a = cupy.sort(a - a.mean(), axis=1).copy()
print(a.get().sum())
