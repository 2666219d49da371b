"""Which of the driver's functions each check in routes.py takes, and what cuda.h or NVIDIA's driver says of them."""

from gpuvet.programs.support import trials
from gpuvet.programs.support.arguments import Rows

FAMILIES = Rows(trials.FAMILIES)

# These end the primary context or need another process, and the next cost a context for each trial.
OWN_PROCESS = [
    "cuDevicePrimaryCtxRelease",
    "cuDevicePrimaryCtxReset",
    "cuDevicePrimaryCtxSetFlags",
    "cuIpcOpenMemHandle",
]
OWN_CONTEXT = ["cuCtxCreate", "cuCtxDestroy", "cuCtxPushCurrent", "cuCtxPopCurrent"]
VERSIONED = trials.functions(lambda abi: len(trials.versions(abi.function)) > 1)
PER_THREAD = trials.functions(lambda abi: abi.per_thread)
SINGLE = [name for name in trials.functions(lambda abi: abi.outputs or abi.per_thread) if name not in VERSIONED]
QUICK = [name for name in VERSIONED if name not in OWN_PROCESS + OWN_CONTEXT]
# NVIDIA's driver can crash once a link has passed between threads.
ANY_THREAD = [name for name in SINGLE + QUICK if not name.startswith("cuLink") and name != "cuCtxGetCurrent"]

# Outputs that may be null, alone and together. Those joined by + go only together, and | parts what cannot.
OPTIONAL = {
    "cuCtxGetStreamPriorityRange": "leastPriority greatestPriority",
    "cuModuleGetGlobal": "dptr | bytes",
    "cuLibraryGetGlobal": "dptr | bytes",
    "cuLibraryGetManaged": "dptr | bytes",
    "cuFuncGetParamInfo": "paramSize",
    "cuKernelGetParamInfo": "paramSize",
    "cuMemGetAddressRange": "pbase psize",
    "cuStreamGetCaptureInfo": "id_out graph_out dependencies_out+edgeData_out edgeData_out numDependencies_out",
    "cuGraphGetNodes": "nodes",
    "cuGraphGetRootNodes": "rootNodes",
    "cuGraphGetEdges": "from+to+edgeData | edgeData",
    "cuGraphNodeGetDependencies": "dependencies+edgeData | edgeData",
    "cuGraphNodeGetDependentNodes": "dependentNodes+edgeData | edgeData",
    "cuGetProcAddress": "symbolFound",
    "cuCoredumpGetAttribute": "value",
    "cuCoredumpGetAttributeGlobal": "value",
    "cuDevSmResourceSplitByCount": "remaining",
}
# cuda.h does not call these optional. NVIDIA's driver takes them so, and applications leave them out.
TOLERATED = {
    "cuMemGetInfo": "free total",
    "cuCtxPopCurrent": "pctx",
    "cuGraphInstantiate": "phErrorNode",
    "cuGraphExecUpdate": "hErrorNode_out updateResult_out resultInfo",
    "cuStreamGetCtx": "pGreenCtx",
    "cuLinkComplete": "sizeOut",
    "cuMemcpyBatchAsync": "failIdx",
    "cuMemcpy3DBatchAsync": "failIdx",
}
# The oldest functions, whose treatment of a null output has long been settled.
REQUIRED = [
    name
    for name in trials.functions(lambda abi: abi.outputs and abi.since <= 4020)
    if name not in (*OPTIONAL, *TOLERATED, *OWN_CONTEXT, *OWN_PROCESS)
]


def _named(patterns: str) -> list[str]:
    return list(filter(Rows({patterns: True}).get, ANY_THREAD))


# Functions in none of these are not called without a context: NVIDIA's cuGraphAddKernelNode, for one, then crashes.
NEED_A_CONTEXT = _named("""
    cuArray*Create cuMipmappedArrayCreate cuCtxGetCacheConfig cuCtxGetFlags cuCtxGetLimit cuCtxGetStreamPriorityRange
    cuEventCreate cuStreamCreate* cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemAllocHost cuMemHostAlloc
    cuMemGetInfo cuMemcpyHtoD cuMemcpyDtoH cuMemsetD8 cuModuleLoad* cuKernelGetFunction cuLibraryGetModule
    cuLibraryGetGlobal
""")
NEED_NONE = _named("""
    cuDev* cuDriverGetVersion cuGet* cuCtxGetApiVersion cuCtxGetId cuGreenCtx* cuLibraryLoad* cuLibrary*Kernel*
    cuKernelGetAttribute cuKernelGetName cuKernelGetLibrary cuGraphCreate cuModuleGetLoadingMode
""")
_BY_HANDLE = _named("""
    cuEvent* cuStream* cuLaunch* cuGraphLaunch cuPointerGetAttribute cuMemCreate cuMemAddressReserve cuMem*Allocation*
    cuMemPool* cuMemAlloc*Async cuMemFreeAsync cuMemcpy*toDAsync cuMemcpyDtoHAsync
""")
NEED_NONE_ON_NVIDIA = [name for name in _BY_HANDLE if name not in NEED_A_CONTEXT]
