"""What a program may name in `needs=`, and what the target and the compiler must offer for each."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpuvet.guest_runner.api import table

PYTORCH = "PyTorch for CUDA"


class Feature(NamedTuple):
    attribute: str = ""  # a CU_DEVICE_ATTRIBUTE_ that must not be zero
    unless: tuple[str, str] = ("", "")  # one that must be zero, and what it means otherwise
    capability: int = 0  # 90 is sm_90
    driver: int = 0  # as cuDriverGetVersion gives it
    nvrtc: tuple[int, int] = (0, 0)
    devices: int = 1
    jit: bool = False  # the driver must be as new as NVRTC, whose PTX it is given
    hardware: bool = False  # CUDA has no attribute for it, and the software device lacks it
    alone: bool = False  # it would harm others who use the GPU
    package: str = ""  # that the target's Python must have
    quota: bool = False  # the target must state its memory


class Offer(NamedTuple):
    """What a target and the host's compiler have."""

    attributes: Mapping[str, int]
    driver: int
    nvrtc: tuple[int, int]
    devices: int
    software: bool
    shared: bool
    packages: Collection[str] = ()
    quota: bool = False  # the target states its memory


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
    "sync_domains": Feature(capability=90, driver=12000),
    "persisting_l2": Feature("MAX_PERSISTING_L2_CACHE_SIZE", ("MPS_ENABLED", "under MPS the server divides L2")),
    "no_mps": Feature(unless=("MPS_ENABLED", "MPS may give a client less than the device has")),
    "context_flags": Feature(driver=table.since("cuCtxSetFlags"), hardware=True),
    "green_contexts": Feature(driver=table.since("cuGreenCtxStreamCreate"), hardware=True),
    "coredump_flags": Feature(driver=12050, hardware=True),
    "stream_values": Feature("CAN_USE_64_BIT_STREAM_MEM_OPS"),
    "stream_wait_nor": Feature("CAN_USE_STREAM_WAIT_VALUE_NOR"),
    "cooperative": Feature("COOPERATIVE_LAUNCH"),
    "clusters": Feature("CLUSTER_LAUNCH", capability=90),
    "large_params": Feature(capability=70, driver=12010, nvrtc=(12, 1), hardware=True),
    "large_shared": Feature("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", capability=75),  # 64 KiB a block, by opting in
    "textures": Feature("MAXIMUM_TEXTURE2D_WIDTH"),
    "batch_copies": Feature(driver=table.since("cuMemcpyBatchAsync"), hardware=True),
    "pool_limits": Feature("MEMORY_POOLS_SUPPORTED", driver=12020),
    "shared_pools": Feature("MEMPOOL_SUPPORTED_HANDLE_TYPES"),
    "host_pools": Feature("HOST_NUMA_MEMORY_POOLS_SUPPORTED"),
    "host_virtual_memory": Feature("HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"),
    "compression": Feature("GENERIC_COMPRESSION_SUPPORTED"),
    "dma_buf": Feature("DMA_BUF_SUPPORTED"),
    "read_only_register": Feature("READ_ONLY_HOST_REGISTER_SUPPORTED"),
    "video_arrays": Feature("MAXIMUM_TEXTURE2D_WIDTH", driver=12040),
    "sparse_arrays": Feature("SPARSE_CUDA_ARRAY_SUPPORTED"),
    "deferred_arrays": Feature("DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED"),
    "graphs": Feature(hardware=True),
    "edge_data": Feature(driver=12030, hardware=True),  # and the versions of the graph calls that take it
    "programmatic_edges": Feature(capability=90, driver=12030, hardware=True),
    "conditional_nodes": Feature(driver=12040, hardware=True),
    "else_and_switch_nodes": Feature(driver=12080, hardware=True),
    "moved_child_graphs": Feature("MEMORY_POOLS_SUPPORTED", driver=12090, hardware=True),
    "ipc": Feature("IPC_EVENT_SUPPORTED", ("INTEGRATED", "an integrated GPU shares events, but not memory")),
    "libcuda": Feature(hardware=True),
    "ptx_and_cubin": Feature(jit=True, hardware=True),
    "libraries": Feature(driver=table.since("cuKernelGetLibrary"), hardware=True),  # cuLibrary and cuKernel, whole
    "launch_carveout": Feature(driver=12060, hardware=True),
    "zstd_images": Feature(driver=12040, hardware=True),
    "fp16": Feature(capability=53, hardware=True),
    "warp_match": Feature(capability=70),
    "tensor_cores": Feature(capability=75, hardware=True),
    "cp_async": Feature(capability=80),
    "bulk_tensor": Feature("TENSOR_MAP_ACCESS_SUPPORTED", capability=90, nvrtc=(12, 1)),
    "jit": Feature(),  # the case is about the driver's compiler, so the worker turns its cache off
    **{f"sm_{n}": Feature(capability=n) for n in (70, 75, 80, 86, 89, 90)},  # for PTX with that .target
    "ptx_8_1": Feature(driver=12010),
    "two_gpus": Feature(devices=2),
    "second_context": Feature(unless=("COMPUTE_MODE", "the GPU's compute mode allows one context at a time")),
    "device_faults": Feature(unless=("MPS_ENABLED", "under MPS a device fault ends every client's work"), alone=True),
    "all_memory": Feature(alone=True),
    "quota": Feature(quota=True),
    "pytorch": Feature(hardware=True, package=PYTORCH),
    "nvcc": Feature(hardware=True),  # the host checks for the compiler itself
}
ATTRIBUTES = sorted({name for feature in FEATURES.values() for name in (feature.attribute, feature.unless[0])} - {""})


def lacking(name: str, offer: Offer) -> str | None:
    """Why the feature cannot be tested here, or None if it can."""
    feature, attributes = FEATURES[name], offer.attributes
    capability = attributes["COMPUTE_CAPABILITY_MAJOR"] * 10 + attributes["COMPUTE_CAPABILITY_MINOR"]
    if feature.hardware and offer.software:
        return "the software device lacks it"
    if feature.alone and offer.shared:
        return "the target says shared = true, and this would harm the GPU's other users"
    if feature.quota and not offer.quota:
        return "the target states no expect.memory"
    if feature.package and feature.package not in offer.packages:
        return f"the target's Python has no {feature.package}"
    if capability < feature.capability:
        return f"it needs sm_{feature.capability}, and the device is sm_{capability}"
    if feature.attribute and not attributes.get(feature.attribute):
        return f"the device does not advertise CU_DEVICE_ATTRIBUTE_{feature.attribute}"
    if attributes.get(feature.unless[0]):
        return feature.unless[1]
    if offer.driver < feature.driver:
        return f"it needs a driver for CUDA {table.cuda(feature.driver)}"
    if offer.nvrtc < feature.nvrtc:
        return "it needs NVRTC {}.{}".format(*feature.nvrtc)
    if feature.jit and offer.driver < offer.nvrtc[0] * 1000 + offer.nvrtc[1] * 10:
        return "the driver is too old for the PTX of NVRTC {}.{}".format(*offer.nvrtc)
    if offer.devices < feature.devices:
        return f"it needs {feature.devices} GPUs, and the target has {offer.devices}"
    return None
