"""For software_libcuda's SOFTWARE_PATCH: a provider that shares one device, with a quota, between processes.

They meet in the folder PROVIDER. FLAW names the promise that it breaks. The routes that the software device lacks
only count memory here: nothing can be stored in it.
"""

import fcntl
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

from gpuvet.guest_runner.gpu import Gpu
from gpuvet.guest_runner.software import SoftwareDriver
from gpuvet.guest_runner.software.api import device
from gpuvet.guest_runner.software.memory import CAPACITY
from gpuvet.guest_runner.software.status import Refused, require
from gpuvet.programs.tenants import isolation

QUOTA, LARGE = 256 << 20, 1 << 16
FLAW = os.environ.get("FLAW", "")
FOLDER = Path(os.environ.get("PROVIDER", ""))
_held: dict[int, int] = {}  # sizes, by address or handle
_seen: set[str] = set()  # processes that have been here with this one


def _publish(name, content=b""):
    (draft := FOLDER / f"draft-{threading.get_native_id()}").write_bytes(content)
    draft.rename(FOLDER / f"{os.getpid()}.{name}")


def _others(name):
    """The files of that name, from the other processes that are alive."""
    files = [file for file in FOLDER.glob(f"*.{name}") if file.stem != str(os.getpid())]
    return [file for file in files if Path("/proc", file.stem, "exe").exists()]


def _used():
    others = [] if FLAW == "quota-for-each-process" else _others("held")
    return sum(_held.values()) + sum(int(file.read_bytes()) for file in others)


def _charge(route, size, make):
    if f"uncounted-{route}" in FLAW.split():
        return make()
    stingy = f"stingy-{route}" == FLAW or (FLAW == "stingy-when-shared" and _others("held"))
    with (FOLDER / "lock").open("w") as lock:
        if FLAW != "counts-late":
            fcntl.flock(lock, fcntl.LOCK_EX)
        if _used() + size > (QUOTA // 16 if stingy else QUOTA):
            _publish("refused")
            raise Refused("OUT_OF_MEMORY")
        time.sleep(0.5 if FLAW == "counts-late" else 0)
        _held[int(made := make())] = size
        _publish("held", b"%d" % sum(_held.values()))
    return made


def _credit(made):
    if FLAW != "frees-not-credited":
        _held.pop(int(made), None)
        _publish("held", b"%d" % sum(_held.values()))


@device.driver_calls
class Calls:
    def cuInit(self, flags: int) -> None:
        self._initialised = True
        _publish("held", b"0")

    def cuDeviceTotalMem(self, device: Any) -> int:
        return CAPACITY if FLAW == "total-of-the-card" else QUOTA

    def cuMemGetInfo(self) -> tuple[int, int]:
        free = CAPACITY if FLAW == "free-of-the-card" else max(0, QUOTA - _used())
        return free, CAPACITY if FLAW == "info-of-the-card" else QUOTA

    def cuMemAlloc(self, size: int) -> Any:
        address = _charge("device", size, lambda: self._allocate("device", size))
        for file in FOLDER.glob("*.left") if FLAW.startswith("unscrubbed") and size > 16 * LARGE else ():
            self._memory.regions[address].data[4096 : 4096 + 64] = memoryview(file.read_bytes())
        return address

    def cuMemFree(self, pointer: Any) -> None:
        if FLAW == "unscrubbed-after-kill":
            (FOLDER / f"{os.getpid()}.left").unlink(missing_ok=True)
        self._free(("device",), pointer)
        _credit(pointer)

    def cuMemAllocPitch(self, width: int, height: int, element: int) -> tuple[Any, int]:
        return _charge("pitched", width * height, lambda: self._allocate("device", width * height)), width

    def cuMemAllocAsync(self, size: int, stream: Any) -> Any:
        return _charge("pool", size, lambda: self._keep("pooled"))

    def cuMemAllocFromPoolAsync(self, size: int, pool: Any, stream: Any) -> Any:
        return _charge("own_pool", size, lambda: self._keep("pooled"))

    def cuMemCreate(self, size: int, properties: Any, flags: int) -> Any:
        return _charge("virtual", size, lambda: self._keep("physical"))

    def cuArray3DCreate(self, shape: Any) -> Any:
        require(shape.Width <= 131072 and shape.Height <= 65536)
        return _charge("array", shape.Width * shape.Height * shape.NumChannels * 4, lambda: self._keep("array"))

    def cuMemGetAllocationGranularity(self, properties: Any, option: Any) -> int:
        return 2 << 20

    def cuGraphAddMemAllocNode(self, graph: Any, after: Any, count: int, params: Any) -> Any:
        params.dptr = self._allocate("device", 4)
        self._objects[int(graph)] = int(params.dptr), params.bytesize
        return self._keep("node")

    def cuGraphInstantiate(self, graph: Any, flags: int) -> Any:
        return self._keep(self._objects[int(graph)])

    def cuGraphLaunch(self, executable: Any, stream: Any) -> None:
        address, size = self._objects[int(executable)]
        if FLAW == "one-refusal-is-for-good" and (FOLDER / f"{os.getpid()}.refused").exists():
            raise Refused("OUT_OF_MEMORY")
        _charge("graph", size, lambda: address)

    def _make(self, *_: Any) -> Any:
        return self._keep("thing")

    def _drop(self, made: Any, *_: Any) -> None:
        require(self._objects.pop(int(made), None))
        _credit(made)

    def _accept(self, *_: Any) -> None:
        pass

    cuMemPoolCreate = cuMemAddressReserve = cuGraphCreate = cuGraphAddMemsetNode = _make
    cuMemFreeAsync = cuMemPoolDestroy = cuMemAddressFree = cuMemRelease = cuArrayDestroy = _drop
    cuGraphDestroy = cuGraphExecDestroy = _drop
    cuMemMap = cuMemUnmap = cuMemSetAccess = cuDeviceGraphMemTrim = _accept


def _large(driver):
    return [region for region in driver._memory.regions.values() if region.size >= LARGE]


def _neighbour_has(done):
    _seen.update(alive := {file.stem for file in _others("held")})
    return _seen - alive if done == "ended" else any(FOLDER.glob(f"*.{done}"))


def _launch(self, *args, launch=SoftwareDriver.cuLaunchKernel):
    harm, _, when = FLAW.partition("-once-")
    if harm == "crashes":
        signal.raise_signal(signal.SIGSEGV)
    while harm == "waits-its-turn" and any(time.time() - file.stat().st_mtime < 2 for file in _others("launched")):
        if threading.active_count() > 1 or _others("threaded"):
            time.sleep(0.01)
        else:
            break
    _publish("launched")
    if threading.active_count() > 1:
        _publish("threaded")
        if harm == "drops-launches-of-a-thread":
            args = (args[0], 1, *args[2:])
    if when and _neighbour_has(when):
        if harm == "fails":
            self._sticky = "LAUNCH_FAILED"
        elif harm == "loses-blocks":
            args = (args[0], 1, *args[2:])
        elif harm == "loses-memory":
            _large(self)[-1].data[8192:8208] = 0
    if harm == "unbacked" and (regions := _large(self)):
        regions[0].data[:16] = 0
    return launch(self, *args)


def _synchronise(self, synchronise=SoftwareDriver.cuCtxSynchronize):
    reply = synchronise(self)
    if self._sticky:
        _publish("faulted")
    if FLAW.startswith("unscrubbed") and (regions := _large(self)):
        _publish("left", regions[-1].data[160:224].tobytes())
    return reply


CALLS = {name: call for name, call in vars(Calls).items() if name.startswith("cu")}
CALLS |= {"cuLaunchKernel": _launch, "cuCtxSynchronize": _synchronise}

if "PROVIDER" in os.environ:
    for name, call in CALLS.items():
        setattr(SoftwareDriver, name, call)
    device.ATTRIBUTES.update(VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED=1, MAXIMUM_TEXTURE2D_WIDTH=131072)
    Gpu.software = True  # so that programs keep their kernels small
    if os.environ.get("IMPATIENT"):
        isolation._PATIENCE = 3
