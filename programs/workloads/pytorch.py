"""The target's own PyTorch, through NVIDIA's libraries, gives what numpy does."""

import functools
import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from gpuvet import CallFailed, Data, Gpu, Skip, Wrong, poisoned, program
from gpuvet.oracles.data import Array
from gpuvet.oracles.workloads import pytorch as oracle

Run = Callable[..., Iterator[Any]]


def _workload(needs: tuple[str, ...] = (), allocator: str = "", **options: Any) -> Callable[[Run], Run]:
    """The function is given PyTorch in place of the Gpu, and its oracle has its name."""

    def mark(function: Run) -> Run:
        @functools.wraps(function)
        def run(gpu: Gpu, data: Data, **params: Any) -> Iterator[Any]:
            os.environ.update({"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {})
            import torch

            try:
                torch.cuda.set_device(int(gpu.device))
                torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
                yield from function(torch, data, **params)
            except RuntimeError as error:  # as which it reports the failures of CUDA and its libraries
                failure = CallFailed(f"PyTorch raised {type(error).__name__}: {error}".partition("\n")[0], "", "")
                raise failure from error

        model = getattr(oracle, function.__name__)
        return program(oracle=model, level="full", needs=["pytorch", *needs], **options)(run)

    return mark


def _up(torch: Any, *arrays: Array) -> list[Any]:
    return [torch.from_numpy(array.copy()).cuda() for array in arrays]


def _down(tensor: Any) -> Array:
    """Into poisoned memory: a lost byte would not show where the right value is 0, as at the end of a spectrum."""
    host = tensor.new_empty(tensor.shape, device="cpu")
    host.numpy()[...] = poisoned(host.shape, host.numpy().dtype)
    return host.copy_(tensor.detach()).numpy()


@_workload(cases={"dtype": ["float16", "bfloat16", "float32", "float64"]})
def cublas(torch: Any, data: Data, dtype: str) -> Iterator[Any]:
    """A matrix product, and a batch of them."""
    if dtype == "bfloat16" and torch.cuda.get_device_capability() < (8, 0):
        raise Skip("bfloat16 needs sm_80")
    a, b = (each.to(getattr(torch, dtype)) for each in _up(torch, *oracle.factors(data)))
    yield _down((a[0] @ b[0]).float()) + 0  # the sum drops the sign of a zero
    yield _down((a @ b).float()) + 0


@_workload()
def cudnn(torch: Any, data: Data) -> Iterator[Any]:
    """A convolution, and its filters' gradient."""
    if not torch.backends.cudnn.is_available():
        raise Skip("this PyTorch was built without cuDNN")
    x, filters = _up(torch, *oracle.images(data))
    y = torch.nn.functional.conv2d(x, filters.requires_grad_())
    yield _down(y)
    y.backward(y.detach())
    yield _down(filters.grad)


@_workload(cases={"n": [1024, 1009]})
def cufft(torch: Any, data: Data, n: int) -> Iterator[Any]:
    """Transforms whose length is a power of two, or a prime."""
    (signal,) = _up(torch, oracle.real(data, "signal", (5, n)))
    yield _down(torch.view_as_real(torch.fft.rfft(signal)))


@_workload()
def cusolver(torch: Any, data: Data) -> Iterator[Any]:
    """A linear system, a Cholesky factor and eigenvalues."""
    torch.backends.cuda.preferred_linalg_library("cusolver")
    a, b = _up(torch, *oracle.system(data))
    yield _down(torch.linalg.solve(a, b).contiguous())
    yield _down(torch.linalg.cholesky(a).contiguous())
    yield _down(torch.linalg.eigvalsh(a))


@_workload()
def training(torch: Any, data: Data) -> Iterator[Any]:
    """Steps of gradient descent on two layers."""
    x, classes, *weights = _up(torch, *oracle.network(data))
    first, second = (each.requires_grad_() for each in weights)
    optimiser = torch.optim.SGD(weights, oracle.RATE)
    for _ in range(oracle.STEPS):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(torch.tanh(x @ first) @ second, classes)
        loss.backward()
        optimiser.step()
        yield _down(loss)
    yield from map(_down, weights)


@_workload(("graphs",))
def graph(torch: Any, data: Data) -> Iterator[Any]:
    """A captured product is replayed on new inputs, each time from its last result."""
    state, weights = _up(torch, *(oracle.whole(data, name, (64, 64)) for name in ("state", "weights")))
    given, captured = state @ weights, torch.cuda.CUDAGraph()  # cuBLAS must have started before the capture
    with torch.cuda.graph(captured):
        state.copy_((state @ weights + given) % 7)
    for replay in range(oracle.REPLAYS):
        given.copy_(*_up(torch, oracle.whole(data, f"input {replay}", (64, 64))))
        captured.replay()
        yield _down(state) + 0


@_workload(("virtual_memory",), "expandable_segments:True", fresh=True)
def expandable_segments(torch: Any, data: Data) -> Iterator[Any]:
    """Tensors keep their values while the allocator maps memory around them, and unmaps it."""
    kept = {}
    for mib in oracle.SEGMENTS:
        gap = torch.ones(45 << 18, device="cuda")
        (kept[mib],) = _up(torch, data.bits(f"{mib}", mib << 18, "int32"))
        del gap
        torch.cuda.empty_cache()
    if not any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()):
        raise Wrong("PyTorch was told to use expandable segments, and has none")
    yield from (_down(tensor ^ mib) for mib, tensor in kept.items())


@_workload(("sm_80",))
def triton(torch: Any, data: Data) -> Iterator[Any]:
    """A softmax that Triton compiles on the target."""
    if not importlib.util.find_spec("triton") or not (os.environ.get("CC") or any(map(shutil.which, ["gcc", "clang"]))):
        raise Skip("the target lacks Triton, or the C compiler that it needs")
    from gpuvet.programs.workloads.softmax import softmax

    (rows,) = _up(torch, 4 * oracle.real(data, "rows", (300, 781)))
    softmax(out := torch.full_like(rows, -1), rows)
    yield _down(out)
