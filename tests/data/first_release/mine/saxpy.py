"""A user's program, written for the first release."""

from gpuvet import Buffer, Data, Expected, Gpu, Skip, program


def saxpy(data: Data, n):
    yield Expected("saxpy", 2 * data.floats("x", n) + data.floats("y", n), n=n)


@program(oracle=saxpy, cases={"n": [1, 1023, 4097]}, level="smoke", timeout=60)
def run(gpu: Gpu, data, n):
    x: Buffer = gpu.upload(data.floats("x", n))
    y, stream = gpu.upload(data.floats("y", n)), gpu.stream()
    gpu.sync()
    gpu.kernels.saxpy.cover(n, stream=stream)(x, y, n)
    gpu.cu.cuStreamSynchronize(stream)
    gpu.metric("warp", [gpu.attribute("WARP_SIZE")], "threads")
    yield gpu.download(y)


def refusal(data):
    yield Expected("refused", "CUDA_ERROR_INVALID_VALUE")


@program(oracle=refusal, needs=["managed"], after=["init", "context"], fresh=True)
def empty_allocation(gpu, data):
    yield gpu.code.cuMemAlloc(0)


@program(oracle=refusal)
def not_today(gpu, data):
    raise Skip("not today")
    yield
