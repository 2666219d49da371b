"""Host memory by address: pages at places of our choosing, which Python's mmap cannot give, and views of them."""

import ctypes
import mmap
import os

from gpuvet import Gpu, Skip
from gpuvet.guest_runner.buffers import host_array
from gpuvet.guest_runner.linux import keep_freed_memory
from gpuvet.guest_runner.supervisor.ring import memory_file

__all__ = [
    "drop",
    "forbid_writes",
    "host_array",
    "keep_freed_memory",
    "memory_file",
    "new",
    "renew",
    "reserve",
    "share",
]

_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


def _map(address: int, nbytes: int, protection: int, flags: int, fd: int) -> int:
    address = _libc.mmap(address, nbytes, protection, flags, fd, 0)
    if address == -1:
        raise Skip(f"the target cannot map {nbytes} bytes of host memory: {os.strerror(ctypes.get_errno())}")
    return address


def reserve(gpu: Gpu, nbytes: int) -> int:
    """Addresses with nothing behind them, until the case ends."""
    address = _map(0, nbytes, 0, _PRIVATE, -1)
    gpu.defer(drop, address, nbytes)
    return address


def new(nbytes: int) -> int:
    """Pages that stay until drop(), whatever becomes of the case."""
    return _map(0, nbytes, _READ_WRITE, _PRIVATE | mmap.MAP_POPULATE, -1)


def drop(address: int, nbytes: int) -> None:
    _libc.munmap(address, nbytes)


def renew(address: int, nbytes: int) -> None:
    """Puts new pages in place of whatever is there."""
    _map(address, nbytes, _READ_WRITE, _PRIVATE | _MAP_FIXED | mmap.MAP_POPULATE, -1)


def forbid_writes(address: int, nbytes: int) -> None:
    if _libc.mprotect(address, nbytes, mmap.PROT_READ):
        raise Skip(f"the target cannot protect host memory: {os.strerror(ctypes.get_errno())}")


def share(address: int, nbytes: int, fd: int, populate: bool) -> int:
    """Puts the start of a file there."""
    return _map(address, nbytes, _READ_WRITE, mmap.MAP_SHARED | _MAP_FIXED | (mmap.MAP_POPULATE if populate else 0), fd)
