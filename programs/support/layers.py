"""Whether the layer under test keeps its callers from another libcuda."""

from gpuvet import Gpu
from gpuvet.guest_runner.api import served

_NAMED = 5


def leaks(gpu: Gpu) -> str:
    """Gives "none", or the functions that a route finds past the layer."""
    found = []
    gpu.door.driver.ring.use("cuGetProcAddress")
    for each in served.survey(gpu.door):
        if each["leak"]:
            names, routes = each["functions"], " and ".join(each["routes"])
            some = ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
            found.append(f"through {routes}, calls leak past the layer to {each['library']}: {some}")
    return "; ".join(found) or "none"
