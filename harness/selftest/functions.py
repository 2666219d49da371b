"""The functions of cuda.h that are not deprecated, and what can be proven of each."""

from gpuvet.guest_runner.api import table


def _by_function(groups: dict[str, str]) -> dict[str, str]:
    return {name: reason for reason, names in groups.items() for name in names.split()}


# No check covers these.
UNCHECKED = _by_function(
    {
        "needs graphics": """
            cuGraphicsMapResources cuGraphicsResourceGetMappedMipmappedArray cuGraphicsResourceGetMappedPointer
            cuGraphicsResourceSetMapFlags cuGraphicsSubResourceGetMappedArray cuGraphicsUnmapResources
            cuGraphicsUnregisterResource cuDeviceGetLuid
        """,
        "needs memory or a semaphore from a graphics API": """
            cuImportExternalMemory cuExternalMemoryGetMappedBuffer cuExternalMemoryGetMappedMipmappedArray
            cuDestroyExternalMemory cuImportExternalSemaphore cuSignalExternalSemaphoresAsync
            cuWaitExternalSemaphoresAsync cuDestroyExternalSemaphore cuDeviceGetNvSciSyncAttributes
            cuGraphAddExternalSemaphoresSignalNode cuGraphAddExternalSemaphoresWaitNode
            cuGraphExternalSemaphoresSignalNodeGetParams cuGraphExternalSemaphoresSignalNodeSetParams
            cuGraphExternalSemaphoresWaitNodeGetParams cuGraphExternalSemaphoresWaitNodeSetParams
            cuGraphExecExternalSemaphoresSignalNodeSetParams cuGraphExecExternalSemaphoresWaitNodeSetParams
        """,
        "needs a second GPU": """
            cuCtxEnablePeerAccess cuCtxDisablePeerAccess cuDeviceGetP2PAttribute cuDeviceGetP2PAtomicCapabilities
            cuMulticastCreate cuMulticastAddDevice cuMulticastBindAddr cuMulticastBindMem cuMulticastUnbind
            cuMulticastGetGranularity
        """,
        "needs a checkpoint": """
            cuCheckpointProcessCheckpoint cuCheckpointProcessGetRestoreThreadId cuCheckpointProcessGetState
            cuCheckpointProcessLock cuCheckpointProcessRestore cuCheckpointProcessUnlock
        """,
        "could fill a shared machine's disk with core dumps": "cuCoredumpSetAttribute cuCoredumpSetAttributeGlobal",
        "needs a GPU with a decompression engine": "cuMemBatchDecompressAsync",
        "needs sm_100 to use the map that it makes": "cuTensorMapEncodeIm2colWide",
    }
)

# A driver that does nothing for these cannot be caught, so their checks show only that they are accepted.
ACCEPTED = _by_function(
    {
        "is a hint": """
            cuFuncSetCacheConfig cuKernelSetCacheConfig cuCtxResetPersistingL2Cache cuGraphUpload
            cuMemDiscardBatchAsync cuFlushGPUDirectRDMAWrites cuStreamAttachMemAsync
        """,
        "frees a handle that a correct program never uses again": """
            cuStreamDestroy cuEventDestroy cuTexObjectDestroy cuSurfObjectDestroy cuLinkDestroy
        """,
        "awaits a notice that no program can provoke": "cuDeviceUnregisterAsyncNotification",
    }
)

# Wrong outputs that no check can tell from right ones.
UNKNOWABLE = _by_function(
    {
        "no other call gives it": "cuDeviceGetUuid:wrong-uuid cuDeviceGetName:wrong-name",
        "its wording is not promised": "cuGetErrorString:wrong-pStr",
        "no documented compiler option makes a unified function": "cuLibraryGetUnifiedFunction:wrong-fptr",
        "is opaque, and the GPU does not read the word that the fault changes": """
            cuTensorMapEncodeTiled:wrong-tensorMap cuTensorMapEncodeIm2col:wrong-tensorMap
        """,
    }
)

everything = table.everything
