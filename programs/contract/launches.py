"""What a launch carries: parameters of every size and alignment, by either kind of handle, and each attribute."""

import re
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpuvet import Buffer, Data, Gpu, Kernel, Skip, program
from gpuvet.oracles.contract import launches as oracle
from gpuvet.oracles.contract.launches import BLOCKS, THREADS
from gpuvet.programs.support import entries, images, nodes
from gpuvet.programs.support.kinds import peek
from gpuvet.programs.support.lanes import NO_TIMING, Lane, delay
from gpuvet.programs.support.structs import filled

_ONE = (1, 1, 1)
_PARAMETER_INFO = {"function": "cuFuncGetParamInfo", "kernel": "cuKernelGetParamInfo"}
# Each launch attribute, with what it needs. A graph's node keeps those of the first table.
_KEPT = {
    "access_policy_window": [],
    "cooperative": ["cooperative"],
    "cluster_dimension": ["clusters"],
    "cluster_scheduling_policy_preference": ["clusters"],
    "priority": ["stream_priorities"],
    "mem_sync_domain_map": ["clusters"],  # the domains came with the same GPUs
    "mem_sync_domain": ["clusters"],
    "preferred_shared_memory_carveout": ["launch_carveout"],
}
_ATTRIBUTES = _KEPT | {
    "programmatic_stream_serialization": ["clusters"],
    "programmatic_event": ["clusters"],
    "launch_completion_event": ["libraries"],
}


def _kernel(gpu: Gpu, name: str, handle: str) -> Kernel:
    """A layer that forwards launches must work out the parameters for itself, from each image and for each handle."""
    known, symbol = gpu.kernels.by_name[name], name.encode()
    if handle == "function":
        return known
    if handle == "kernel":
        found = gpu.cu.cuLibraryGetKernel(images.library(gpu, gpu.image.code), symbol)
    elif handle == "ptx":
        code = re.sub(rb"(?s)\.visible \.entry many\(.*?\n}\n", b"", gpu.image.ptx)  # which is slow to compile
        found = gpu.cu.cuModuleGetFunction(images.module(gpu, code), symbol)
    else:  # it trades names with a kernel that is loaded already and has other parameters
        code = re.sub(b"many|bare", lambda old: b"many" if old[0] == b"bare" else b"bare", gpu.image.code)
        found = gpu.cu.cuModuleGetFunction(images.module(gpu, code), b"bare")
    return replace(known, handle=driver.CUfunction(int(found)))


@program(
    oracle=oracle.parameters,
    cases={"kernel": oracle.LAYOUTS, "handle": _PARAMETER_INFO},
    needs=lambda case: ["cooperative", "libraries" if case["handle"] == "kernel" else "libcuda"],
)
@program(
    oracle=oracle.parameters,
    cases={"kernel": ["mixed", "aligned"], "handle": ["ptx"]},
    needs=["cooperative", "ptx_and_cubin"],
)
@program(oracle=oracle.parameters, cases={"kernel": ["many"], "handle": ["namesake"]}, needs=["cooperative", "libcuda"])
def parameters(gpu: Gpu, data: Data, kernel: str, handle: str) -> Iterator[Any]:
    """Every byte of every parameter arrives, through each call that launches, also for a library's CUkernel."""
    lane, echo = Lane(gpu, "null"), _kernel(gpu, kernel, handle)
    for entry in oracle.entries(kernel):
        first, *rest = arguments = oracle.arguments(data, kernel, entry)
        out = gpu.alloc(sum(map(len, arguments)), np.uint8)
        entries.launch(lane, entry, echo, _ONE, _ONE, first, out, *rest)
        yield gpu.download(out)


@program(
    oracle=oracle.layout,
    cases={"kernel": ["mixed", "many"], "handle": _PARAMETER_INFO},
    needs=["libraries"],
    covers=lambda case: [_PARAMETER_INFO[case["handle"]]],
)
def layout(gpu: Gpu, data: Data, kernel: str, handle: str) -> Iterator[Any]:
    """The driver knows where each parameter lies, and how many there are."""
    found, ask = _kernel(gpu, kernel, handle), _PARAMETER_INFO[handle]
    asked = driver.CUkernel(int(found.handle)) if handle == "kernel" else found.handle
    yield np.array([getattr(gpu.cu, ask)(asked, index) for index in range(len(found.params))], np.uint64)
    yield getattr(gpu.code, ask)(asked, len(found.params))


@program(oracle=oracle.no_parameters, needs=["cooperative"])
def no_parameters(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A kernel with no parameters is launched with neither kernelParams nor extra."""
    lane, module = Lane(gpu, "null"), images.module(gpu, gpu.image.code)
    bare = replace(gpu.kernels.bare, handle=gpu.cu.cuModuleGetFunction(module, b"bare"))
    for entry in oracle.ENTRIES[:3]:
        entries.launch(lane, entry, bare, _ONE, _ONE)
    yield peek(gpu, gpu.cu.cuModuleGetGlobal(module, b"launches")[0], 1, np.uint32)


def _fields(gpu: Gpu, attribute: str, x: Buffer, event: Any) -> dict[str, Any]:
    """Of the attribute's value. None is its default, where the device has a choice."""
    match attribute:
        case "access_policy_window":
            if gpu.attribute("MAX_ACCESS_POLICY_WINDOW_SIZE") < x.nbytes:
                raise Skip("the device does not advertise CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE")
            window = {"base_ptr": x.ptr, "num_bytes": x.nbytes, "hitRatio": 0.5}
            window["hitProp"] = window["missProp"] = driver.CUaccessProperty.CU_ACCESS_PROPERTY_STREAMING
            return {f"accessPolicyWindow.{name}": value for name, value in window.items()}
        case "cluster_dimension":
            return {"clusterDim.x": 2, "clusterDim.y": 1, "clusterDim.z": 1}
        case "cluster_scheduling_policy_preference":
            spread = driver.CUclusterSchedulingPolicy.CU_CLUSTER_SCHEDULING_POLICY_SPREAD
            return {"clusterSchedulingPolicyPreference": spread}
        case "priority":
            return {"priority": gpu.cu.cuCtxGetStreamPriorityRange()[1]}
        case "mem_sync_domain_map":
            last = max(0, gpu.attribute("MEM_SYNC_DOMAIN_COUNT") - 1)
            return {"memSyncDomainMap.default_": last, "memSyncDomainMap.remote": last // 2}
        case "mem_sync_domain":
            return {"memSyncDomain": driver.CUlaunchMemSyncDomain.CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE}
        case "preferred_shared_memory_carveout":
            return {"sharedMemCarveout": 75}
        case "programmatic_stream_serialization":
            return {"programmaticStreamSerializationAllowed": 1}
        case "programmatic_event":
            return {"programmaticEvent.event": event, "programmaticEvent.triggerAtBlockStart": 1}
        case "launch_completion_event":
            return {"launchCompletionEvent.event": event}
    return {attribute: 1}


def _identifier(attribute: str) -> Any:
    return getattr(driver.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{attribute.upper()}")


def _launch(lane: Lane, x: Buffer, attribute: str, fields: dict[str, Any]) -> None:
    """Steps `x`, with the attribute between two entries that are to be ignored."""
    listed = [driver.CUlaunchAttribute() for _ in range(3)]
    listed[1].id = _identifier(attribute)
    filled(listed[1].value, **fields)
    call = (lane.gpu.kernels.dependent, (BLOCKS, 1, 1), (THREADS, 1, 1), x, np.uint32(2), np.uint64(0))
    entries.launch(lane, "ex", *call, attributes=listed)


@program(
    oracle=oracle.attribute, cases={"attribute": _ATTRIBUTES}, needs=lambda c: ["libcuda", *_ATTRIBUTES[c["attribute"]]]
)
def attribute(gpu: Gpu, data: Data, attribute: str) -> Iterator[Any]:
    """A launch with the attribute runs after the work before it, and so does a stream that waits for its event."""
    lane, other, event, half = Lane(gpu), Lane(gpu), gpu.event(NO_TIMING), BLOCKS * THREADS
    x = gpu.upload(data.bits("x", 2 * half))
    fields = _fields(gpu, attribute, x, event)
    gpu.sync()
    gpu.kernels.dependent.grid(2 * BLOCKS, THREADS, stream=lane.stream)(x, 1, delay(gpu, 50))
    _launch(lane, x[:half], attribute, fields)
    if not attribute.endswith("event"):
        lane.record(event)
    gpu.cu.cuStreamWaitEvent(other.stream, event, 0)
    other.step(x[half:], 2)
    gpu.sync()
    yield gpu.download(x)


@program(oracle=oracle.captured, cases={"attribute": _KEPT}, needs=lambda c: ["graphs", *_KEPT[c["attribute"]]])
def captured(gpu: Gpu, data: Data, attribute: str) -> Iterator[Any]:
    """Most attributes are hints, and only the node of a captured launch shows that they reached the driver."""
    lane, x = Lane(gpu), gpu.alloc(BLOCKS * THREADS)
    fields, _ = _fields(gpu, attribute, x, None), gpu.kernels  # loaded before the capture
    gpu.cu.cuStreamBeginCapture(lane.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    _launch(lane, x, attribute, fields)
    graph = nodes.owned(gpu, gpu.cu.cuStreamEndCapture(lane.stream))
    value = gpu.cu.cuGraphKernelNodeGetAttribute(gpu.cu.cuGraphGetNodes(graph, 1)[0][0], _identifier(attribute))
    kept = {name: attrgetter(name)(value) for name in fields}
    yield " ".join(f"{name}={kept[name]}" for name in fields if kept[name] != fields[name]) or "none"
