"""For software_libcuda's SOFTWARE_PATCH: a driver whose compiler drops negations, as NVIDIA's does in one place.

NEG is the instruction that it puts in their place. With CUBINS it takes cubins, by running their PTX; those that
NVRTC optimised have the same fault. THEN is a second fault, which shows after the case's last check. It cannot parse
PTX that holds the text in REFUSES.
"""

import ctypes
import os

from gpuvet.guest_runner import kernels
from gpuvet.guest_runner.device import Device
from gpuvet.guest_runner.software.api import modules
from gpuvet.guest_runner.software.status import Refused

_parse, _SOUND = modules.parse, "// not optimised\n"
_NEG = os.environ.get("NEG", "mov.s32")


def parse(text):
    if os.environ.get("REFUSES", "\0") in text:
        raise Refused("INVALID_PTX")
    return _parse(text if text.startswith(_SOUND) else text.replace("neg.s32", _NEG))


modules.parse = parse
modules.lacks = lambda what: Refused("INVALID_IMAGE")


def _as_ptx(image):
    unoptimised = b"-O 0" in (image._folder / "cubin").read_bytes()
    return _SOUND.encode() + image.ptx if unoptimised else image.ptx


if os.environ.get("CUBINS"):
    kernels.Image.cubin = property(_as_ptx)
if os.environ.get("THEN") == "crash":
    Device.close = lambda device: device.context and ctypes.string_at(8)
