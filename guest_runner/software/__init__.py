"""A CUDA device that runs PTX in numpy. It validates no driver; see docs/software-device.md."""

from .api.memory import MemoryCalls
from .api.modules import ModuleCalls


class SoftwareDriver(MemoryCalls, ModuleCalls):
    """Has methods shaped like the functions of `cuda.bindings.driver`."""
