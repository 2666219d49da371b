"""numpy's answers to what programs/workloads/pytorch.py asks of PyTorch."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuvet.oracles.data import Array, Data, Shape
from gpuvet.oracles.results import Expected
from gpuvet.oracles.within import Within

RATE, STEPS, REPLAYS = 0.1, 3, 4
SEGMENTS = (3, 25, 50)  # MiB


def whole(data: Data, label: str, shape: Shape) -> Array:
    """So small that sums of their products are exact in every type, and in any order."""
    return data.floats(label, shape, 2)


def real(data: Data, label: str, shape: Shape) -> Array:
    return data.floats(label, shape, 1024) / np.float32(1024)


def factors(data: Data) -> tuple[Array, Array]:
    return whole(data, "a", (3, 200, 64)), whole(data, "b", (3, 64, 136))


def cublas(data: Data, dtype: str) -> Iterator[Expected]:
    a, b = factors(data)
    yield Expected("product", a[0] @ b[0] + 0)
    yield Expected("batched", a @ b + 0)


def images(data: Data) -> tuple[Array, Array]:
    return real(data, "images", (4, 16, 20, 20)), real(data, "filters", (24, 16, 3, 3))


def cudnn(data: Data) -> Iterator[Expected]:
    x, filters = (array.astype(np.float64) for array in images(data))
    windows = sliding_window_view(x, (3, 3), (2, 3))
    y = np.einsum("nchwij,kcij->nkhw", windows, filters, optimize=True)
    yield Expected("convolution", Within(y, rtol=1e-4, atol=1e-3))
    yield Expected("gradient", Within(np.einsum("nchwij,nkhw->kcij", windows, y, optimize=True), rtol=1e-3, atol=0.05))


def cufft(data: Data, n: int) -> Iterator[Expected]:
    spectrum = np.fft.rfft(real(data, "signal", (5, n)).astype(np.float64))
    yield Expected("spectrum", Within(np.stack([spectrum.real, spectrum.imag], -1), atol=1e-3))


def system(data: Data) -> tuple[Array, Array]:
    """Symmetric, and far from singular."""
    a = real(data, "a", (96, 96)).astype(np.float64)
    return a + a.T + 50 * np.eye(96), real(data, "b", (96, 5)).astype(np.float64)


def cusolver(data: Data) -> Iterator[Expected]:
    a, b = system(data)
    yield Expected("solution", Within(np.linalg.solve(a, b), atol=1e-11))
    yield Expected("cholesky", Within(np.linalg.cholesky(a), atol=1e-11))
    yield Expected("eigenvalues", Within(np.linalg.eigvalsh(a), atol=1e-9))


def network(data: Data) -> tuple[Array, Array, Array, Array]:
    """Inputs, their classes, and two layers' weights."""
    weights = real(data, "first", (48, 64)) / 4, real(data, "second", (64, 10)) / 4
    return real(data, "x", (128, 48)), data.ints("classes", 128, 0, 10, np.int64), *weights


def training(data: Data) -> Iterator[Expected]:
    x, classes, *weights = network(data)
    first, second = (each.astype(np.float64) for each in weights)
    for step in range(STEPS):
        hidden = np.tanh(x @ first)
        odds = np.exp(hidden @ second)
        odds /= odds.sum(1, keepdims=True)
        yield Expected("loss", Within(-np.log(odds[np.arange(len(x)), classes]).mean(), rtol=1e-5), step=step)
        error = (odds - np.eye(10)[classes]) / len(x)
        first, second = first - RATE * x.T @ (error @ second.T * (1 - hidden**2)), second - RATE * hidden.T @ error
    yield Expected("first", Within(first, atol=1e-6))
    yield Expected("second", Within(second, atol=1e-6))


def graph(data: Data) -> Iterator[Expected]:
    state, weights = whole(data, "state", (64, 64)), whole(data, "weights", (64, 64))
    for replay in range(REPLAYS):
        state = (state @ weights + whole(data, f"input {replay}", (64, 64))) % 7 + 0
        yield Expected("state", state, replay=replay)


def expandable_segments(data: Data) -> Iterator[Expected]:
    for mib in SEGMENTS:
        yield Expected("tensor", data.bits(f"{mib}", mib << 18, np.int32) ^ np.int32(mib), mib=mib)


def triton(data: Data) -> Iterator[Expected]:
    odds = np.exp(4 * real(data, "rows", (300, 781)).astype(np.float64))
    yield Expected("softmax", Within(odds / odds.sum(1, keepdims=True), rtol=1e-5))
