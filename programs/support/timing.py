"""Rates of work that the device times itself."""

from collections.abc import Callable, Sequence

from gpuvet import Gpu


def rates(gpu: Gpu, jobs: Sequence[tuple[int, Callable[[], object]]]) -> list[float]:
    """GB/s of each job but the first, which warms up. A job is its bytes and what queues it on the default stream.

    They are queued back to back, so that the device never waits for Python.
    """
    events = [gpu.event() for _ in jobs]
    for (_, job), event in zip(jobs, events, strict=True):
        job()
        gpu.cu.cuEventRecord(event, 0)
    gpu.sync()
    spans = zip(jobs[1:], events, events[1:], strict=False)
    return [nbytes / 1e6 / max(1e-6, gpu.cu.cuEventElapsedTime(start, end)) for (nbytes, _), start, end in spans]
