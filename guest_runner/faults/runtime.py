"""Faults for native programs, which reach the driver through libcudart. Their code is in libcuda.c."""

from .fault import fault


@fault("cuMemcpyDtoH cuMemcpyDtoHAsync", silent=False, needs="nvcc", native=True)
def runtime_download_short() -> None:
    """A download loses its last byte."""


@fault("cuStreamSynchronize", needs="nvcc", native=True)
def runtime_stream_sync_returns_early() -> None:
    """Synchronising a stream other than the default one does not wait."""


@fault("cuDevicePrimaryCtxReset", silent=False, needs="nvcc", native=True)
def runtime_reset_ignored() -> None:
    """cudaDeviceReset leaves the context, with its memory and its globals, as it was."""
