"""Every question about the device is answered, and the calls that give the same fact agree."""

import ctypes
import re
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, Skip, program
from gpuvet.oracles.contract import devices as oracle
from gpuvet.oracles.lifecycle.queries import consistent
from gpuvet.programs.support.relations import ascending, same

_LAST_ATTRIBUTE = {0: 119, 12000: 127, 12040: 131, 12080: 140, 13000: 147}  # that a driver of each version must know
_MOST = (1 << 31) - 1
# The first pattern that fits an attribute's name gives its range.
_RANGES = {
    "MEMPOOL_SUPPORTED_HANDLE_TYPES|.*_OPTIONS|.*_MASK": (0, 255),
    ".*_SUPPORTED|CAN_.*|.*_ENABLED|CONCURRENT_.*|COOPERATIVE_.*|UNIFIED_.*|.*_ACCESS.*_(TABLES|HOST)": (0, 1),
    "GPU_OVERLAP|KERNEL_EXEC_TIMEOUT|INTEGRATED|TCC_DRIVER|MULTI_GPU_BOARD|CLUSTER_LAUNCH|NUMA_CONFIG": (0, 1),
    "PAGEABLE_MEMORY_ACCESS|MANAGED_MEMORY": (0, 1),
    "COMPUTE_MODE": (0, 3),
    "COMPUTE_CAPABILITY_M....|PCI_BUS_ID|PCI_DEVICE_ID|ASYNC_ENGINE_COUNT|GPU_DIRECT_RDMA_WRITES_ORDERING": (0, 255),
    ".*NUMA_ID": (-1, 1 << 16),
    "GPU_PCI_.*": (-_MOST - 1, _MOST),
    ".*CLOCK_RATE": (10_000, 100_000_000),  # kilohertz
    ".*_ALIGNMENT|.*_RATIO|GLOBAL_MEMORY_BUS_WIDTH|MEM_SYNC_DOMAIN_COUNT": (1, 1 << 16),
    "MAX_PITCH|L2_CACHE_SIZE": (1 << 16, _MOST),
    ".*": (0, _MOST),
}
# The first of each is at most the second: a feature implies another, or a part fits in the whole.
_AT_MOST = [
    ("GPU_OVERLAP", "ASYNC_ENGINE_COUNT"),
    ("MAX_PERSISTING_L2_CACHE_SIZE", "L2_CACHE_SIZE"),
    ("PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES", "PAGEABLE_MEMORY_ACCESS"),
    ("READ_ONLY_HOST_REGISTER_SUPPORTED", "HOST_REGISTER_SUPPORTED"),
    ("GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED", "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"),
]
_PROPERTIES = {
    "maxThreadsPerBlock": "MAX_THREADS_PER_BLOCK",
    "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
    "totalConstantMemory": "TOTAL_CONSTANT_MEMORY",
    "SIMDWidth": "WARP_SIZE",
    "memPitch": "MAX_PITCH",
    "regsPerBlock": "MAX_REGISTERS_PER_BLOCK",
    "textureAlign": "TEXTURE_ALIGNMENT",
}
_ATOMIC_OPERATIONS = 13

_notified = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: None)


@program(oracle=oracle.attributes, needs=["libcuda"])
def attributes(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each attribute that the driver's version has is written, lies in its range, and fits the others."""
    door, version = gpu.via("dlsym"), gpu.cu.cuDriverGetVersion()  # this route shows an output that is not written
    last = max(number for since, number in _LAST_ATTRIBUTE.items() if since <= version)
    known = {
        name.removeprefix("CU_DEVICE_ATTRIBUTE_"): attribute
        for name, attribute in driver.CUdevice_attribute.__members__.items()
        if int(attribute) <= last and name != "CU_DEVICE_ATTRIBUTE_MAX"
    }
    values = {name: door.cu.cuDeviceGetAttribute(attribute, gpu.device) for name, attribute in known.items()}
    for name, value in reversed(values.items()):
        least, most = next(bounds for pattern, bounds in _RANGES.items() if re.fullmatch(pattern, name))
        ascending(least, (name, value), most)
        same(f"{name}, asked again,", gpu.attribute(name), "its first answer", value)
    for part, whole in _AT_MOST:
        ascending((part, values[part]), (whole, values[whole]))
    block = values["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] + values["RESERVED_SHARED_MEMORY_PER_BLOCK"]
    ascending(("a block's most shared memory with the reserve", block), values["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"])
    for number in (0, 100_000):
        yield door.code.cuDeviceGetAttribute(number, gpu.device)


@program(oracle=consistent, needs=["libcuda"])
def older_queries(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The calls that came before the attributes give the same figures."""
    cu = gpu.via("dlsym").cu
    capability = tuple(gpu.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    same("cuDeviceComputeCapability", cu.cuDeviceComputeCapability(gpu.device), "by the attributes it", capability)
    properties = cu.cuDeviceGetProperties(gpu.device)
    for member, name in _PROPERTIES.items():
        same(member, getattr(properties, member), name, gpu.attribute(name))
    for member, name in {"maxThreadsDim": "MAX_BLOCK_DIM", "maxGridSize": "MAX_GRID_DIM"}.items():
        same(member, list(getattr(properties, member)), name, [gpu.attribute(f"{name}_{axis}") for axis in "XYZ"])
    yield "hold"


@program(oracle=consistent, needs=["no_mps"], covers=["cuDeviceTotalMem"])
def total_memory(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The device and its context give the same total, as they do on NVIDIA's driver: frameworks mix the two."""
    same("cuDeviceTotalMem", gpu.cu.cuDeviceTotalMem(gpu.device), "cuMemGetInfo's total", gpu.cu.cuMemGetInfo()[1])
    yield "hold"


@program(oracle=oracle.ordinals, needs=["libcuda"], covers=["cuDeviceGet", "cuDeviceGetCount"])
def ordinals(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each ordinal below the count is a device with a UUID of its own, and no call takes the next."""
    count = gpu.cu.cuDeviceGetCount()
    uuids = {bytes(gpu.cu.cuDeviceGetUuid(gpu.cu.cuDeviceGet(ordinal)).bytes) for ordinal in range(count)}
    same("the number of different UUIDs", len(uuids), "cuDeviceGetCount", count)
    yield gpu.code.cuDeviceGet(count)
    inputs = {
        "cuDeviceGetAttribute": (driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_WARP_SIZE, count),
        "cuDeviceGetName": (256, count),
        "cuDeviceGetPCIBusId": (32, count),
        "cuDevicePrimaryCtxSetFlags": (count, 0),
    }
    for call in oracle.TAKE_A_DEVICE:
        yield getattr(gpu.code, call)(*inputs.get(call, [count]))


@program(oracle=consistent, needs=["libcuda"], covers=["cuDeviceGetName"])
def short_name(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A buffer of any length gets as much of the name as leaves room for a terminator, and is not overrun."""
    ask = gpu.via("dlsym").cu.cuDeviceGetName
    whole = ask(256, gpu.device).partition(b"\0")[0]
    ascending(1, ("the length of the name", len(whole)), 255)
    for length in (2, len(whole), len(whole) + 1):
        same(f"the name in {length} bytes", ask(length, gpu.device), "cut to fit it", whole[: length - 1] + b"\0")
    yield "hold"


@program(oracle=oracle.by_address, covers=["cuDeviceGetByPCIBusId"])
def by_address(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Each documented form of the PCI address leads to the device."""
    whole = gpu.cu.cuDeviceGetPCIBusId(32, gpu.device).partition(b"\0")[0]
    domain, _, rest = whole.partition(b":")
    # An address with no domain means domain 0, and one with no function means function 0.
    short = whole.removesuffix(b".0"), whole if domain.strip(b"0") else rest
    for form in (whole, whole.lower(), *short):
        yield int(gpu.cu.cuDeviceGetByPCIBusId(form)) - int(gpu.device)
    yield gpu.code.cuDeviceGetByPCIBusId(b"fffe:fe:1f.0")


@program(oracle=oracle.own_peer_as_on_nvidia, covers=["cuDeviceCanAccessPeer"])
def own_peer_as_on_nvidia(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A device is not its own peer. NVIDIA's driver says so unpromised, and loops over pairs of devices rely on it."""
    yield gpu.cu.cuDeviceCanAccessPeer(gpu.device, gpu.device)
    yield gpu.code.cuDeviceCanAccessPeer(gpu.device, gpu.cu.cuDeviceGetCount())


@program(oracle=oracle.host_atomics, covers=["cuDeviceGetHostAtomicCapabilities"])
def host_atomics(gpu: Gpu, data: Data) -> Iterator[Any]:
    """The link to the host has native atomics just if the attributes say so, asked singly or in a list."""
    door, operations = gpu.via("dlsym"), list(range(_ATOMIC_OPERATIONS))
    masks = door.cu.cuDeviceGetHostAtomicCapabilities(operations, len(operations), gpu.device)
    singly = [door.cu.cuDeviceGetHostAtomicCapabilities([operation], 1, gpu.device)[0] for operation in operations]
    same("the list of capabilities", masks, "one by one it", singly)
    ascending(("the largest mask", max(masks)), 127)
    if hasattr(driver.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED"):
        some = any(gpu.attribute(f"{part}HOST_NATIVE_ATOMIC_SUPPORTED") for part in ("", "ONLY_PARTIAL_"))
        same("whether any operation is native", any(masks), "by the attributes it", some)
    yield door.code.cuDeviceGetHostAtomicCapabilities(operations, 0, gpu.device)
    yield door.code.cuDeviceGetHostAtomicCapabilities([0, 1000], 2, gpu.device)


@program(
    oracle=oracle.notifications, covers=["cuDeviceRegisterAsyncNotification", "cuDeviceUnregisterAsyncNotification"]
)
def notifications(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Two registrations for notices get a handle each, and both can be withdrawn."""
    door, address, handles = gpu.via("dlsym"), ctypes.cast(_notified, ctypes.c_void_p).value, set()
    for number in (1, 2):
        status, (handle,) = door.attempt("cuDeviceRegisterAsyncNotification", gpu.device, address, number)
        if status == "CUDA_ERROR_NOT_SUPPORTED":
            raise Skip("the device does not support asynchronous notifications")
        same("the status of registering", status, "the documented one", "CUDA_SUCCESS")
        gpu.defer(door.cu.cuDeviceUnregisterAsyncNotification, gpu.device, handle)
        handles.add(int(handle))
    yield len(handles - {0})


@program(oracle=oracle.flush, needs=["libcuda"], covers=["cuFlushGPUDirectRDMAWrites"])
def flush(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A flush of remote writes is accepted for each scope."""
    if not gpu.attribute("GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS") & 1:
        raise Skip("the device does not advertise CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST")
    for scope in driver.CUflushGPUDirectRDMAWritesScope:
        yield gpu.code.cuFlushGPUDirectRDMAWrites(driver.CUflushGPUDirectRDMAWritesTarget(0), scope)
