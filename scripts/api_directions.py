"""What a parameter's type does not tell: the exceptions to direction(), and the lengths of arrays.

A key is a parameter's name, for every function that has such a pointer, or FUNCTION.PARAMETER.
"""

_DIRECTIONS = {
    # Inputs that the header does not mark const.
    "in": """
        kernelParams extra options jitOptions libraryOptions libraryOptionValues attributes dataSizes location
        dsts srcs sizes attrs attrIdxs opList dptrs prefetchLocs prefetchLocIdxs paramArray paramsArray resources
        shareData ctxCreateParams args launchParamsList mapInfoList
        vdpGetProcAddress cuEGLStreamConsumerAcquireFrame.conn cuEGLStreamConsumerDisconnect.conn
        cuEGLStreamConsumerReleaseFrame.conn cuEGLStreamProducerDisconnect.conn cuEGLStreamProducerPresentFrame.conn
        cuEGLStreamProducerReturnFrame.conn pStream
        cuStreamUpdateCaptureDependencies.dependencies cuGraphNodeSetParams.nodeParams
        cuGraphExecNodeSetParams.nodeParams cuTexRefSetBorderColor.pBorderColor
    """,
    "inout": """
        dstHost optionValues jitOptionsValues numNodes numRootNodes numEdges numDependencies numDependentNodes
        nbGroups instantiateParams logBuffer nvSciSyncAttrList
        cuGraphAddNode.nodeParams cuGraphAddMemAllocNode.nodeParams cuThreadExchangeStreamCaptureMode.mode
        cuTensorMapReplaceAddress.tensorMap cuLogsDumpToMemory.buffer cuLogsDumpToMemory.size
        cuLogsDumpToMemory.iterator cuLogsDumpToFile.iterator
        cuEGLStreamConsumerAcquireFrame.pCudaResource cuEGLStreamProducerReturnFrame.eglframe
        cuCoredumpGetAttribute.size cuCoredumpGetAttributeGlobal.size
        cuCoredumpSetAttribute.size cuCoredumpSetAttributeGlobal.size
    """,
    # Outputs behind a void pointer, or with a name that is an input's elsewhere.
    "out": """
        cuPointerGetAttribute.data cuMemRangeGetAttribute.data cuMemPoolGetAttribute.value
        cuDeviceGetGraphMemAttribute.value cuCoredumpGetAttribute.value cuCoredumpGetAttributeGlobal.value
        cuMemGetHandleForAddressRange.handle cuMemExportToShareableHandle.shareableHandle
        cuMemPoolExportToShareableHandle.handle_out
    """,
}
DIRECTIONS = {key: direction for direction, keys in _DIRECTIONS.items() for key in keys.split()}

# A number, or the parameter that holds it. An input array needs none: it is as long as the caller's list.
LENGTHS = {
    "cuDeviceGetName.name": "len",
    "cuDeviceGetPCIBusId.pciBusId": "len",
    "cuDeviceGetLuid.luid": "8",
    "capabilities": "count",
    "cuModuleEnumerateFunctions.functions": "numFunctions",
    "cuLibraryEnumerateKernels.kernels": "numKernels",
    "cuMemRangeGetAttribute.data": "dataSize",
    "cuMemRangeGetAttributes.data": "numAttributes",
    "cuPointerGetAttributes.data": "numAttributes",
    "cuStreamGetCaptureInfo.dependencies_out": "numDependencies_out",
    "cuStreamGetCaptureInfo.edgeData_out": "numDependencies_out",
    "cuGraphGetNodes.nodes": "numNodes",
    "cuGraphGetRootNodes.rootNodes": "numRootNodes",
    "cuGraphGetEdges.from": "numEdges",
    "cuGraphGetEdges.to": "numEdges",
    "cuGraphGetEdges.edgeData": "numEdges",
    "cuGraphNodeGetDependencies.dependencies": "numDependencies",
    "cuGraphNodeGetDependencies.edgeData": "numDependencies",
    "cuGraphNodeGetDependentNodes.dependentNodes": "numDependentNodes",
    "cuGraphNodeGetDependentNodes.edgeData": "numDependentNodes",
    "cuDevSmResourceSplitByCount.result": "nbGroups",
    "cuTexRefGetBorderColor.pBorderColor": "4",
    "cuGLGetDevices.pCudaDevices": "cudaDeviceCount",
    "cuCoredumpGetAttribute.value": "size",
    "cuCoredumpGetAttributeGlobal.value": "size",
    # One number, passed by its address.
    "cuMemPoolSetAttribute.value": "1",
    "cuPointerSetAttribute.value": "1",
    "cuDeviceSetGraphMemAttribute.value": "1",
}


def direction(function: str, name: str, base: str, stars: int, const: bool) -> str:
    """A value, a void pointer and a pointer to const go in. Any other pointer is an output."""
    if not stars or (const and stars == 1):
        return "in"
    inferred = "in" if base == "void" and stars == 1 else "out"
    return DIRECTIONS.get(f"{function}.{name}") or DIRECTIONS.get(name) or inferred


def length(function: str, name: str) -> str:
    return LENGTHS.get(f"{function}.{name}") or LENGTHS.get(name, "")
