"""What a World gives to each parameter of the driver's functions, and how it releases what they make."""

import functools
import re
from typing import Any

from cuda.bindings import driver

from gpuvet.programs.support import descriptors, images, kinds, nodes
from gpuvet.programs.support.boxes import Side, copy_2d, copy_3d
from gpuvet.programs.support.lanes import libc_function
from gpuvet.programs.support.structs import filled

SIZE = 4096  # bytes in each piece of memory
_HEADER = b".version 7.0\n.target sm_52\n.address_size 64\n"
PTX = _HEADER + b".visible .entry idle() { ret; }\n\0"
MANAGED_PTX = _HEADER + b".visible .global .attribute(.managed) .align 4 .b8 counter[20];\n\0"
_SPARSE, _DEFERRED, _SURFACE = 0x40, 0x80, 0x02
_FLOAT_VIEW = driver.CUresourceViewFormat.CU_RES_VIEW_FORMAT_FLOAT_1X32
_NODES = ("BatchMemOp", "ChildGraph", "EventRecord", "EventWait", "Host", "MemAlloc", "MemFree", "Memcpy", "Memset")
_DESTROYED = ("Event", "Graph", "GreenCtx", "Link", "MipmappedArray", "SurfObject", "TexObject")


class Rows:
    """Each key is a list of names, in which * stands for any letters. The first that fits counts."""

    def __init__(self, rows: dict[str, Any]) -> None:
        patterns = ["|".join(key.replace(".", r"\.").replace("*", r"\w*").split()) for key in rows]
        self._fits = re.compile("|".join(f"({pattern})" for pattern in patterns)).fullmatch
        self._values = list(rows.values())
        self.get = functools.cache(self._get)

    def _get(self, *names: str) -> Any:
        return next((self._values[(found.lastindex or 0) - 1] for found in map(self._fits, names) if found), None)


def _array(flags: int, side: int = 256) -> Any:
    return filled(
        "CUDA_ARRAY3D_DESCRIPTOR", Width=side, Height=side, Format=descriptors.FLOAT, NumChannels=1, Flags=flags
    )


def _sides(w: Any, context: Any = None) -> tuple[Side, Side, int, int]:
    side = functools.partial(Side, "device", rows=8, context=context)
    return side(w.target.ptr, 64), side(w.source.ptr, 96), 40, 3


def _write(w: Any) -> Any:
    operation = driver.CUstreamBatchMemOpType.CU_STREAM_MEM_OP_WRITE_VALUE_32
    return [
        filled("CUstreamBatchMemOpParams", operation=operation, writeValue__address=w.target.ptr, writeValue__value=3)
    ]


def _box(w: Any) -> Any:
    pointer, order = driver.CUmemcpy3DOperandType(1), driver.CUmemcpySrcAccessOrder(1)
    box = filled("CUDA_MEMCPY3D_BATCH_OP", srcAccessOrder=order, src__type=pointer, dst__type=pointer)
    filled(box.extent, width=40, height=3, depth=1)
    return [filled(box, src__op__ptr__ptr=w.source.ptr, dst__op__ptr__ptr=w.target.ptr)]


def _config(w: Any) -> Any:
    sizes = {f"{part}Dim{axis}": 1 for part in ("grid", "block") for axis in "XYZ"} | {"gridDimX": 2, "blockDimX": 32}
    return filled("CUlaunchConfig", hStream=w.stream, **sizes)


def _cluster_config(w: Any) -> Any:
    size = filled("CUlaunchAttribute", id=driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    filled(size.value.clusterDim, x=2, y=1, z=1)
    return filled(_config(w), attrs=[size], numAttrs=1)


# Looked up as FUNCTION.NAME, FUNCTION.TYPE, NAME, then TYPE. A number that is not here is zero.
# A value is itself, or a function of the World, or the name of the driver's function whose first output it is.
ARGUMENTS = Rows(
    {
        # Devices, contexts, streams and events
        "CUdevice": lambda w: int(w.gpu.device),
        "CUcontext": lambda w: w.gpu.context,
        "cuDeviceGetByPCIBusId.pciBusId": "cuDeviceGetPCIBusId",
        "cuCtxCreate.flags cuDevicePrimaryCtxSetFlags.flags": 4,
        "len": 100,
        "operations": [0, 1],
        "cuDeviceGetHostAtomicCapabilities.count": 2,
        "CUarray_format": 0x20,
        "cuGetProcAddress.symbol": b"cuMemAlloc",
        "cuGetProcAddress.driverVersion": 11000,
        "cuStreamDestroy.hStream": lambda w: w.cu.cuStreamCreate(0),
        "cuEventDestroy.hEvent": lambda w: w.cu.cuEventCreate(0),
        "CUstream": lambda w: w.stream,
        "cuIpcGetEventHandle.event": lambda w: w.made("cuEventCreate", Flags=6),
        "hStart": lambda w: w.events[0],
        "hEnd": lambda w: w.events[1],
        "CUevent": "cuEventCreate",
        "cuStream*Attribute.attr": 3,  # the policy for waiting
        "CUstreamAttrValue": lambda w: filled("CUstreamAttrValue", syncPolicy=driver.CUsynchronizationPolicy(3)),
        "cuStreamBeginCapture*.mode": 2,  # relaxed
        "cuStreamUpdateCaptureDependencies.flags": 1,  # replace them
        "cuStreamWaitValue*.addr": lambda w: w.host["passed"],
        "cuStreamWriteValue*.addr": lambda w: w.target,
        "cuStream*Value*.value": 3,
        "paramArray": _write,
        "CUhostFn": lambda w: libc_function("nrand48"),
        "cuUserObjectCreate.destroy CUstreamCallback CUasyncCallback CUlogsCallback": lambda w: libc_function("getpid"),
        "userData": lambda w: w.host["target"],
        "CUgreenCtx": "cuGreenCtxCreate",
        "cuGreenCtxCreate.flags cuGreenCtxStreamCreate.flags cuUserObjectCreate.flags": 1,
        "CUdevResourceDesc": "cuDevResourceGenerateDesc",
        "CUdevResource": "cuDeviceGetDevResource",
        "nbGroups minCount": 1,
        # Memory
        "dst dstDevice globalAddress cuIpcGet*.dptr cuMemGetAddressRange.dptr cuPointer*.ptr": lambda w: w.target,
        "src srcDevice": lambda w: w.source,
        "dstHost cuMemHostGet*.p": lambda w: w.host["target"],
        "srcHost": lambda w: w.host["source"],
        "cuMemcpy*BatchAsync.attrs": lambda w: [
            filled("CUmemcpyAttributes", srcAccessOrder=driver.CUmemcpySrcAccessOrder(1))
        ],
        "dsts": lambda w: [w.target.ptr],
        "srcs": lambda w: [w.source.ptr],
        "opList": _box,
        "CUDA_MEMCPY2D": lambda w: copy_2d(*_sides(w)),
        "CUDA_MEMCPY3D": lambda w: copy_3d(*_sides(w), 2),
        "CUDA_MEMCPY3D_PEER": lambda w: copy_3d(*_sides(w, w.gpu.context), 2),
        "ByteCount N Width WidthInBytes Height uc us ui": 12,
        "dstPitch": 64,
        "dataSize ElementSizeBytes": 4,
        "bytesize cuMemAdvise.count cuMemPrefetchAsync.count cuMemRange*.count": SIZE,
        "sizes": [SIZE],
        "attrIdxs prefetchLocIdxs": [0],
        "cuMemFreeAsync.dptr": lambda w: w.cu.cuMemAllocAsync(SIZE, w.stream),
        "cuMemPrefetchAsync.dstDevice": lambda w: int(w.gpu.device),
        "devPtr cuStreamAttachMemAsync.dptr": "cuMemAllocManaged",
        "dptrs": lambda w: [w.made("cuMemAllocManaged")],
        "cuMemAllocManaged.flags cuStreamAttachMemAsync.flags cuIpcOpenMemHandle.Flags": 1,
        "advice": 3,  # prefer a location
        "attributes": [1, 2, 3, 4],
        "dataSizes": [4] * 4,
        "numAttributes": 4,
        "CUmemLocation": lambda w: kinds.locate(w.gpu, driver.CUmemLocation()),
        "cuMemHostRegister.Flags": 2,
        "cuMemPoolExport*.pool": lambda w: w.shared_pool,
        "CUmemoryPool": "cuDeviceGetDefaultMemPool",
        "CUmemPoolProps": lambda w: kinds.pool_properties(w.gpu),
        "cuMemPoolExportPointer.ptr": lambda w: w.made("cuMemAllocFromPoolAsync", pool=w.shared_pool),
        "CUmemAllocationProp": lambda w: kinds.physical_properties(w.gpu),
        "cuMemCreate.size cuMemAddress*.size cuMemGetHandleForAddressRange.size": "cuMemGetAllocationGranularity",
        "cuMemExportToShareableHandle.handle": lambda w: w.made(
            "cuMemCreate", prop=filled(kinds.physical_properties(w.gpu), requestedHandleTypes=kinds.FD)
        ),
        "osHandle": "cuMemExportToShareableHandle",
        "cuMemPoolImportFromShareableHandle.handle": "cuMemPoolExportToShareableHandle",
        "CUmemGenericAllocationHandle": "cuMemCreate",
        "cuMemGetAccess.ptr cuMemRetainAllocationHandle.addr cuMemGetHandleForAddressRange.dptr": lambda w: w.mapped,
        # Arrays and textures
        "CUDA_ARRAY_DESCRIPTOR": lambda w: filled(
            "CUDA_ARRAY_DESCRIPTOR", Width=SIZE // 4, Format=descriptors.FLOAT, NumChannels=1
        ),
        "CUDA_ARRAY3D_DESCRIPTOR": lambda w: _array(_SURFACE, 16),
        "srcArray": lambda w: w.source_array,
        "cuArrayGetSparseProperties.array": lambda w: w.made("cuArray3DCreate", pAllocateArray=_array(_SPARSE)),
        "cuArrayGetMemoryRequirements.array": lambda w: w.made("cuArray3DCreate", pAllocateArray=_array(_DEFERRED)),
        "*SparseProperties.mipmap": lambda w: w.made("cuMipmappedArrayCreate", pMipmappedArrayDesc=_array(_SPARSE)),
        "*MemoryRequirements.mipmap": lambda w: w.made("cuMipmappedArrayCreate", pMipmappedArrayDesc=_array(_DEFERRED)),
        "mapInfoList": lambda w: [
            filled(
                "CUarrayMapInfo",
                resource__array=w.made("cuArray3DCreate", pAllocateArray=_array(_DEFERRED)),
                memOperationType=driver.CUmemOperationType.CU_MEM_OPERATION_TYPE_UNMAP,
                deviceBitMask=1 << int(w.gpu.device),
            )
        ],
        "CUarray": "cuArrayCreate",
        "CUmipmappedArray": "cuMipmappedArrayCreate",
        "CUDA_RESOURCE_DESC": lambda w: filled("CUDA_RESOURCE_DESC", res__array__hArray=w.made("cuArray3DCreate")),
        "CUDA_TEXTURE_DESC": lambda w: driver.CUDA_TEXTURE_DESC(),
        "CUDA_RESOURCE_VIEW_DESC": lambda w: filled("CUDA_RESOURCE_VIEW_DESC", format=_FLOAT_VIEW, width=16, height=16),
        "CUtexObject": "cuTexObjectCreate",
        "CUsurfObject": "cuSurfObjectCreate",
        "tensorRank": 3,
        "globalDim boxDim": [16] * 3,
        "globalStrides": [16, 256],
        "elementStrides": [1] * 3,
        "pixelBox*Corner": [0],
        "channelsPerPixel pixelsPerColumn": 16,
        # Code
        "CUmodule": lambda w: w.gpu.kernels.handle,
        "CUfunction": lambda w: w.gpu.kernels.step.handle,
        "CUlibrary": "cuLibraryLoadData",
        "CUkernel": "cuLibraryGetKernel",
        "image code": lambda w: w.gpu.image.code,
        "fname fileName": lambda w: images.file(w.gpu, w.gpu.image.code),
        "cuLinkAdd*.type": 1,  # PTX
        "cuLinkAddData.data": PTX,
        "cuLinkAddData.size": len(PTX),
        "cuLinkAddFile.path": lambda w: images.file(w.gpu, PTX[:-1]),
        "cuLibraryGetManaged.library": lambda w: w.managed_library,
        "*GetGlobal.name *GetManaged.name": b"counter",
        "name": b"step",
        "kernelParams": lambda w: w.kernel_arguments.address,
        "gridDim* blockDimY blockDimZ numBlocks": 1,
        "blockDimX blockSize": 32,
        "cuOccupancyMaxActiveClusters.config": _cluster_config,
        "CUlaunchConfig": _config,
        "numFunctions": "cuModuleGetFunctionCount",
        "numKernels": "cuLibraryGetKernelCount",
        # Graphs
        "childGraph": "cuGraphCreate",
        "hClonedGraph": "cuGraphClone",
        "CUgraph": lambda w: w.graph[0],
        "CUgraphExec": "cuGraphInstantiateWithFlags",
        "cuGraphAddMemFreeNode.dependencies": lambda w: [w.allocation_node[0]],
        "cuGraphAddMemFreeNode.dptr": lambda w: w.allocation_node[1],
        "cuGraphAdd*Node.numDependencies cuStream*.numDependencies": 1,
        "cuGraphAddDependencies.numDependencies cuGraphRemoveDependencies.numDependencies": 1,
        "cuGraphAddDependencies.from": lambda w: w.graph[1:2],
        "dependencies from": lambda w: w.graph[2:3],
        "to": lambda w: w.graph[3:],
        "numNodes numRootNodes numEdges numDependencies numDependentNodes": 5,  # more than there are
        **{f"cuGraph{kind}NodeGet*.hNode": f"cuGraphAdd{kind}Node" for kind in _NODES},
        "CUgraphNode": lambda w: w.graph[2],
        "cuGraphKernelNodeGetAttribute.attr": 2,  # cooperative
        "CUDA_KERNEL_NODE_PARAMS*": lambda w: w.kernel_node(2),
        "CUDA_MEMSET_NODE_PARAMS": lambda w: nodes.fill_node(w.target.ptr, 7, 12),
        "CUDA_HOST_NODE_PARAMS": lambda w: nodes.host_node(w.host["target"].ctypes.data),
        "CUDA_BATCH_MEM_OP_NODE_PARAMS": lambda w: filled(
            "CUDA_BATCH_MEM_OP_NODE_PARAMS", ctx=w.gpu.context, count=1, paramArray=_write(w)
        ),
        "CUDA_MEM_ALLOC_NODE_PARAMS": lambda w: filled(
            "CUDA_MEM_ALLOC_NODE_PARAMS", poolProps=kinds.pool_properties(w.gpu), bytesize=SIZE
        ),
        "CUgraphNodeParams": lambda w: filled(
            "CUgraphNodeParams", type=driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_EMPTY
        ),
        "instantiateParams": lambda w: filled(
            "CUDA_GRAPH_INSTANTIATE_PARAMS", flags=2, hUploadStream=w.stream
        ),  # upload
        # Where the first member of an enum, or one of a thing, will do
        "attrib attribute attr get cuCoredumpGet*.size CUdevResourceType CUmemAllocationType *HandleType": 1,
        "count numAttrs numPrefetchLocs cuMemcpy3DBatchAsync.numParams nbResources initialRefcount": 1,
        "numChannels numMipmapLevels": 1,
        # Left out
        "*Options *Values options extra edgeData dependencyData logBuffer paramsArray ctxCreateParams": 0,
        "CUoccupancyB2DSize cuUserObjectCreate.ptr cuMemAddressReserve.addr": 0,
    }
)

# The function that releases what one makes.
RELEASES = Rows(
    {
        "cuArray*Create": "cuArrayDestroy",
        "cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemAlloc*Async": "cuMemFree",
        "cuMemAllocHost cuMemHostAlloc": "cuMemFreeHost",
        "cuMemAddressReserve": "cuMemAddressFree",
        "cuMemCreate cuMemImportFromShareableHandle cuMemRetainAllocationHandle": "cuMemRelease",
        "cuMemPoolCreate cuMemPoolImportFromShareableHandle": "cuMemPoolDestroy",
        "cu*ExportToShareableHandle cuMemGetHandleForAddressRange": "close",
        "cuModuleLoad*": "cuModuleUnload",
        "cuLibraryLoad*": "cuLibraryUnload",
        "cu*StreamCreate*": "cuStreamDestroy",
        "cuGraphClone": "cuGraphDestroy",
        "cuGraphInstantiate*": "cuGraphExecDestroy",
        "cuUserObjectCreate": "cuUserObjectRelease",
        "cuDeviceRegisterAsyncNotification": "cuDeviceUnregisterAsyncNotification",
        "cuLogsRegisterCallback": "cuLogsUnregisterCallback",
        **{f"cu{kind}Create": f"cu{kind}Destroy" for kind in _DESTROYED},
    }
)

# The attribute without which a function may be refused. FUNCTION.SINCE is one version of it.
NEEDS = Rows(
    {
        "cuMemExportToShareableHandle cuMemImportFromShareableHandle": "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED",
        "cuMemPoolExport* cuMemPoolImport*": "MEMPOOL_SUPPORTED_HANDLE_TYPES",
        "cu*MemPool* cuMemAlloc*Async cuMemFreeAsync": "MEMORY_POOLS_SUPPORTED",
        "cuGraph*MemAllocNode* cuGraph*MemFreeNode* cu*GraphMemAttribute": "MEMORY_POOLS_SUPPORTED",
        "cuMemAdvise cuMem*Prefetch* cuMemDiscard* cuMemRange*": "CONCURRENT_MANAGED_ACCESS",
        "cu*Managed cuStreamAttachMemAsync": "MANAGED_MEMORY",
        "cuMemCreate cuMemAddress* cuMemGetAccess cuMem*Allocation*": "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED",
        "cuMemGetHandleForAddressRange": "DMA_BUF_SUPPORTED",
        "cuTexObject* cuSurfObject*": "MAXIMUM_TEXTURE2D_WIDTH",
        "cuMemHostRegister": "HOST_REGISTER_SUPPORTED",
        "cu*SparseProperties": "SPARSE_CUDA_ARRAY_SUPPORTED",
        "cu*MemoryRequirements cuMemMapArrayAsync": "DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED",
        "cuTensorMap*": "TENSOR_MAP_ACCESS_SUPPORTED",
        "cuOccupancy*Cluster*": "CLUSTER_LAUNCH",
        "cuLaunchCooperativeKernel": "COOPERATIVE_LAUNCH",
        "cuStream*Value*.8000 cuStream*Value*.9000 cuStreamBatchMemOp.8000": "CAN_USE_STREAM_MEM_OPS_V1",
        "cuStream*Value* cu*BatchMemOp*": "CAN_USE_64_BIT_STREAM_MEM_OPS",
        "cuIpc*": "IPC_EVENT_SUPPORTED",
    }
)
