"""A CUDA device that runs PTX in numpy. It validates no driver; see docs/software-device.md."""

from .api.copies import CopyCalls
from .api.memory import MemoryCalls
from .api.modules import ModuleCalls
from .api.streams import StreamCalls


class SoftwareDriver(MemoryCalls, CopyCalls, StreamCalls, ModuleCalls):
    """Has methods shaped like the functions of `cuda.bindings.driver`."""
