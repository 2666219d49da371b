"""What a program may name in `needs=`, and what the device and the compiler must offer for each."""

from collections.abc import Mapping
from typing import NamedTuple


class Feature(NamedTuple):
    attribute: str = ""  # a CU_DEVICE_ATTRIBUTE_ that must not be zero
    capability: int = 0  # 90 is sm_90
    driver: int = 0  # as cuDriverGetVersion gives it
    nvrtc: tuple[int, int] = (0, 0)
    devices: int = 1
    jit: bool = False  # the driver must be as new as NVRTC, whose PTX it is given
    hardware: bool = False  # CUDA has no attribute for it, and the software device lacks it


FEATURES = {
    "managed": Feature("MANAGED_MEMORY"),
    "concurrent_managed": Feature("CONCURRENT_MANAGED_ACCESS"),
    "unified_addressing": Feature("UNIFIED_ADDRESSING"),
    "mapped_host": Feature("CAN_MAP_HOST_MEMORY"),
    "host_register": Feature("HOST_REGISTER_SUPPORTED"),
    "pools": Feature("MEMORY_POOLS_SUPPORTED"),
    "virtual_memory": Feature("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"),
    "shareable_fd": Feature("HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED"),
    "stream_priorities": Feature("STREAM_PRIORITIES_SUPPORTED"),
    "stream_values": Feature("CAN_USE_64_BIT_STREAM_MEM_OPS"),
    "stream_wait_nor": Feature("CAN_USE_STREAM_WAIT_VALUE_NOR"),
    "cooperative": Feature("COOPERATIVE_LAUNCH"),
    "clusters": Feature("CLUSTER_LAUNCH", capability=90),
    "large_params": Feature(capability=70, driver=12010, nvrtc=(12, 1), hardware=True),
    "large_shared": Feature("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", capability=75),  # 64 KiB a block, by opting in
    "textures": Feature("MAXIMUM_TEXTURE2D_WIDTH"),
    "batch_copies": Feature(driver=12080, hardware=True),
    "pool_limits": Feature("MEMORY_POOLS_SUPPORTED", driver=12020),
    "graphs": Feature(hardware=True),
    "ipc": Feature("IPC_EVENT_SUPPORTED"),
    "libcuda": Feature(hardware=True),
    "ptx_and_cubin": Feature(jit=True, hardware=True),
    "libraries": Feature(driver=12050, hardware=True),  # cuLibrary, cuKernel, and the calls that list a module
    "fp16": Feature(capability=53, hardware=True),
    "warp_match": Feature(capability=70),
    "tensor_cores": Feature(capability=75, hardware=True),
    "cp_async": Feature(capability=80),
    "bulk_tensor": Feature("TENSOR_MAP_ACCESS_SUPPORTED", capability=90, nvrtc=(12, 1)),
    "two_gpus": Feature(devices=2),
    "nvcc": Feature(hardware=True),  # the host checks for the compiler itself
}


def lacking(
    name: str, attributes: Mapping[str, int], driver: int, nvrtc: tuple[int, int], devices: int, software: bool
) -> str | None:
    """Why the feature cannot be tested here, or None if it can."""
    feature = FEATURES[name]
    capability = attributes["COMPUTE_CAPABILITY_MAJOR"] * 10 + attributes["COMPUTE_CAPABILITY_MINOR"]
    if feature.hardware and software:
        return "the software device lacks it"
    if capability < feature.capability:
        return f"it needs sm_{feature.capability}, and the device is sm_{capability}"
    if feature.attribute and not attributes.get(feature.attribute):
        return f"the device does not advertise CU_DEVICE_ATTRIBUTE_{feature.attribute}"
    if driver < feature.driver:
        return f"it needs a driver for CUDA {feature.driver // 1000}.{feature.driver % 1000 // 10}"
    if nvrtc < feature.nvrtc:
        return "it needs NVRTC {}.{}".format(*feature.nvrtc)
    if feature.jit and driver < nvrtc[0] * 1000 + nvrtc[1] * 10:
        return "the driver is too old for the PTX of NVRTC {}.{}".format(*nvrtc)
    if devices < feature.devices:
        return f"it needs {feature.devices} GPUs, and the target has {devices}"
    return None
