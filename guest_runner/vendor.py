"""Whether NVIDIA's own driver and compiler are at work, behind whatever layers. Names and paths cannot tell."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from cuda.bindings import driver

from gpuvet.guest_runner.errors import CallFailed, Wrong
from gpuvet.guest_runner.gpu import Gpu
from gpuvet.guest_runner.kernels import Module

_PTX = b".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry nothing() { ret; }\n\0"
_EM_CUDA = 190


def is_nvidia(gpu: Gpu) -> bool:
    """It runs NVIDIA's machine code, or makes some. One sign is enough, since a layer may not pass the other on."""
    for sign in () if gpu.software else (_runs_machine_code, _makes_machine_code):
        with suppress(CallFailed, Wrong):
            if sign(gpu):
                return True
    return False


def _runs_machine_code(gpu: Gpu) -> bool:
    module, counts = Module(gpu.door, gpu.image, gpu.image.cubin), gpu.upload(np.zeros(3, np.uint32))
    gpu.defer(gpu.cu.cuModuleUnload, module.handle)
    module.gpuvet_canary.grid(1, 1)(counts[2:], 1, counts)
    return bool(gpu.download(counts).tolist() == [1, 1, 0])


def _makes_machine_code(gpu: Gpu) -> bool:
    link = gpu.cu.cuLinkCreate(0, [], [])
    gpu.defer(gpu.cu.cuLinkDestroy, link)
    gpu.cu.cuLinkAddData(link, driver.CUjitInputType.CU_JIT_INPUT_PTX, _PTX, len(_PTX), b"nothing", 0, [], [])
    address, size = gpu.cu.cuLinkComplete(link)
    header = ctypes.string_at(int(address), 20) if int(address) and size >= 20 else b""
    return header[:4] == b"\x7fELF" and int.from_bytes(header[18:], "little") == _EM_CUDA


def release() -> str:
    """Such as 580.178.04, from the name of a library in this process. A layer that remotes its calls has none."""
    with suppress(OSError):
        if found := re.search(
            rb"/libcuda\.so\.(\d{3,}(?:\.\d+)+)$", Path("/proc/self/maps").read_bytes(), re.MULTILINE
        ):
            return found[1].decode()
    return ""
