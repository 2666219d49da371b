"""What each function means to the tracer."""

import functools
from fnmatch import fnmatchcase

# By patterns of names. The first that fits counts. From ALLOCATE to MOVE, they concern memory.
_PATTERNS = {
    "LOOKUP": "cuGetProcAddress",
    "POLL": "cuStreamQuery cuEventQuery",
    "WAIT": "cuStreamSynchronize cuEventSynchronize cuCtxSynchronize",
    "RECORD": "cuEventRecord*",
    "ALLOCATE": "cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemAlloc*Async",
    "PIN": "cuMemAllocHost cuMemHostAlloc",
    "REGISTER": "cuMemHostRegister",
    "CREATE": "cuMemCreate",
    "MAP": "cuMemMap",
    "GRANT": "cuMemSetAccess",
    "SHARE": "cuMemExportToShareableHandle cuIpcGetMemHandle cuMemPoolExportPointer",
    "RELEASE": "cuMemFree* cuMemHostUnregister cuMemUnmap",
    "RESET": "cuCtxDestroy cuDevicePrimaryCtxReset cuDevicePrimaryCtxRelease",
    "BEGIN": "cuStreamBeginCapture*",
    "END": "cuStreamEndCapture",
    # What follows these on their stream may depend on a later call.
    "GATE": "cuStreamWaitValue* cuStreamBatchMemOp cuWaitExternalSemaphoresAsync cuLaunchHostFunc cuStreamAddCallback",
    "LAUNCH": "cuLaunchKernel* cuLaunchCooperativeKernel",
    "REPLAY": "cuGraphLaunch cuMemcpy*Batch* cuLaunch* cuStreamWriteValue*",  # they may write any allocation
    "MOVE": "cuMemcpy* cuMemset*",
    # These change nothing on the device, so how often they are called does not matter.
    "QUERY": """*Get* cuOccupancy* cuDeviceTotalMem cuDeviceCanAccessPeer cuDeviceComputeCapability cuFuncIsLoaded
        cuStreamIsCapturing cuCtx*Current cuThreadExchangeStreamCaptureMode cuEventElapsedTime cuInit""",
}
ROLES = list(dict.fromkeys(["OTHER", "QUERY", *_PATTERNS]))


@functools.cache
def role(function: str) -> str:
    fits = (name for name, row in _PATTERNS.items() if any(fnmatchcase(function, one) for one in row.split()))
    return next(fits, "OTHER")
