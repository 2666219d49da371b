"""The program that a soak runs between rounds. It is no part of the suite."""

from collections.abc import Iterator

from gpuvet import CallFailed, Data, Expected, Gpu, Skip, program


def oracle(data: Data) -> Iterator[Expected]:
    yield Expected("answered", True)


@program(oracle=oracle, after=["init", "context"], fresh=True)
def run(gpu: Gpu, data: Data) -> Iterator[bool]:
    """A new process holds nothing but its context, so what is missing was kept by the driver, or by a neighbour."""
    try:
        free = gpu.cu.cuMemGetInfo()[0]
    except CallFailed as error:
        if error.status in ("missing", "CUDA_ERROR_NOT_SUPPORTED"):
            raise Skip(str(error)) from None
        raise
    gpu.metric("free", free / 2**20, "MiB")
    yield True
