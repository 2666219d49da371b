"""The first case on any target: what driver and device it has. Also the health check."""

import ctypes
import importlib.util
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from cuda import bindings
from cuda.bindings import driver

from gpuvet.guest_runner import vendor
from gpuvet.guest_runner.api import served
from gpuvet.guest_runner.device import Device
from gpuvet.guest_runner.errors import NotSetUp, Wrong
from gpuvet.guest_runner.features import PYTORCH

_MPS_PIPES = "/tmp/nvidia-mps"
_ESSENTIAL = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR")


def probe(device: Device, tell: Callable[..., None], attributes: list[str]) -> None:
    """Tells each fact as soon as it is known, so that a crash in the next call does not lose it."""
    tell(
        numpy=np.__version__, bindings=bindings.__version__, cpu=platform.machine(), packages=[PYTORCH] * _has_pytorch()
    )
    _check_preloads()
    if device.which != "software":
        try:
            library = device.door.library
        except OSError as error:
            raise NotSetUp(
                f"no CUDA driver: {error}. Install one, or name its folder in the target's env.LD_LIBRARY_PATH. "
                "To try gpuvet without a GPU, use --target software"
            ) from None
        tell(libcuda=served.path_of(library), preload=os.environ.get("LD_PRELOAD", ""))
    tell(driver=device.cu.cuDriverGetVersion())
    handle = device.handle
    tell(release=vendor.release() if device.which != "software" else "")  # a layer may load the driver only in cuInit
    name = device.cu.cuDeviceGetName(256, handle).partition(b"\0")[0].decode(errors="replace").strip()
    tell(gpu=name, devices=device.cu.cuDeviceGetCount(), memory=device.cu.cuDeviceTotalMem(handle))

    values = {name: device.attribute(name) for name in _ESSENTIAL}
    if not 1 <= values[_ESSENTIAL[0]] < 100:
        raise Wrong(f"cuDeviceGetAttribute gives the compute capability as {'.'.join(map(str, values.values()))}")
    for name in attributes:
        # A driver may not know a newer attribute; what it does not answer, it does not advertise.
        if attribute := getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None):
            status, outputs = device.door.attempt("cuDeviceGetAttribute", attribute, handle)
            if status == "CUDA_SUCCESS":
                values[name] = outputs[0]
    if "MPS_ENABLED" not in values and device.which != "software":  # drivers before CUDA 12.3 cannot say
        values["MPS_ENABLED"] = int(Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", _MPS_PIPES), "control").exists())
    tell(attributes=values)


def check_health(device: Device) -> None:
    device.enter()
    device.cu.cuCtxSynchronize()


def _has_pytorch() -> bool:
    """Importing it would take seconds."""
    found = importlib.util.find_spec("torch")
    version = Path(found.origin).with_name("version.py") if found and found.origin else None
    return bool(version and version.exists() and re.search(r"(?m)^cuda\b.*= *['\"]", version.read_text()))


def _check_preloads() -> None:
    """The loader only warns of one that it cannot load, and the run would then validate the driver beneath it."""
    for name in os.environ.get("LD_PRELOAD", "").replace(":", " ").split():
        try:
            ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
        except OSError:
            raise NotSetUp(f"{name}, which LD_PRELOAD names, did not load") from None
