"""Faults for native programs, which reach the driver through libcudart. Their code is in harness/shim/faults.c."""

from .fault import fault


@fault("cuMemcpyDtoH cuMemcpyDtoHAsync", silent=False, needs="nvcc", native=True)
def runtime_download_short() -> None:
    """A download loses its last byte."""


@fault("cuMemcpyHtoD cuMemcpyHtoDAsync", needs="nvcc", native=True)
def runtime_upload_short() -> None:
    """An upload of over 64 KiB loses its last byte."""


@fault("cuMemcpyDtoD cuMemcpyDtoDAsync", needs="nvcc", native=True)
def runtime_device_copy_short() -> None:
    """A copy within the device loses its last byte."""


@fault("cuLaunchKernel", needs="nvcc", native=True)
def runtime_grid_loses_last_block() -> None:
    """A flat grid with no dynamic shared memory loses its last block."""


@fault("cuGraphLaunch", needs="nvcc", native=True)
def runtime_graph_launch_lost() -> None:
    """Launching a graph does nothing."""


@fault("cuStreamSynchronize", needs="nvcc", native=True)
def runtime_stream_sync_returns_early() -> None:
    """Synchronising a stream other than the default one does not wait."""


@fault("cuDevicePrimaryCtxReset", silent=False, needs="nvcc", native=True)
def runtime_reset_ignored() -> None:
    """cudaDeviceReset leaves the context, with its memory and its globals, as it was."""
