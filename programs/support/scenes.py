"""What must surround a call for its effect to show. A scene takes a Trial, and gives what it found."""

import ctypes
from functools import partial
from typing import Any

from cuda.bindings import driver

from gpuvet import Wrong
from gpuvet.programs.support import kinds
from gpuvet.programs.support.arguments import SIZE, Rows
from gpuvet.programs.support.structs import filled

Found = dict[str, Any]


def _work(t: Any, work: Any = None) -> Found:
    changed = t.world.changed_by(work or partial(t.do, t.function), into_array="toA" in t.function)
    if not changed:
        raise Wrong(f"no memory changed after {t.text}")
    return {"what changed": sorted(changed), **changed}


def _shape(t: Any, graph: Any) -> Found:
    cu = t.world.cu
    counts = cu.cuGraphGetNodes(graph, 0), cu.cuGraphGetRootNodes(graph, 0), cu.cuGraphGetEdges(graph, 0)
    return {"the count of nodes, roots and edges": [count[-1] for count in counts]}


def _own(t: Any, right: dict[str, Any]) -> Found:
    """For outputs whose right value is another in each trial."""
    return {name: "right" for name, value in right.items() if t.seen.get(name) == int(value).to_bytes(8, "little")}


def _edit(t: Any) -> Found:
    t.world.forget_graph()
    t.do(t.function)
    return _shape(t, t.world.graph[0])


def _edit_and_run(t: Any) -> Found:
    return _edit(t) | _work(t, partial(t.do, "cuGraphLaunch"))


def _update(t: Any) -> Found:
    t.world.forget_graph()
    t.world.made("cuGraphInstantiateWithFlags")
    t.do("cuGraphKernelNodeSetParams")
    t.do(t.function)
    return _work(t, partial(t.do, "cuGraphLaunch"))


def _instantiate(t: Any) -> Found:
    return _work(t, partial(t.do, "cuGraphLaunch", hGraph=t.do(t.function)["phGraphExec"]))


def _capture(t: Any) -> Found:
    """Three fills, of which the last may be made to follow the first."""
    w, into = t.world, t.function == "cuStreamBeginCaptureToGraph"
    w.forget_graph()
    fill = partial(w.cu.cuMemsetD8Async, w.target, 1, SIZE, w.stream)
    t.do(t.function if into else "cuStreamBeginCapture")
    try:
        fill()
        state = w.call("cuStreamGetCaptureInfo")
        if t.function in ("cuStreamGetCaptureInfo", "cuStreamIsCapturing"):
            t.do(t.function)
        fill()
        if t.function == "cuStreamUpdateCaptureDependencies":
            t.do(t.function, dependencies=state["dependencies_out"])
        fill()
        graph = t.do("cuStreamEndCapture")["phGraph"]
    except Exception:
        w.door.code.cuStreamEndCapture(w.stream)
        raise
    if not into:
        w.gpu.defer(w.cu.cuGraphDestroy, graph)
    own = {"id_out": state["id_out"], "graph_out": graph, "phGraph": state["graph_out"]}
    own |= {f"dependencies_out[{at}]": node for at, node in enumerate(state["dependencies_out"] or ())}
    return _shape(t, graph) | _own(t, own)


def _stream_attribute(t: Any) -> Found:
    w, other = t.world, t.world.call("cuStreamCreate")["phStream"]
    w.call("cuStreamSetAttribute", hStream=other)
    w.call("cuStreamSetAttribute", param=filled("CUstreamAttrValue", syncPolicy=driver.CUsynchronizationPolicy(2)))
    t.do(t.function, srcStream=other)
    value = w.call("cuStreamGetAttribute")["value"]
    return {"the stream's policy": ctypes.string_at(value.getPtr(), 4)}


def _placed(t: Any) -> Found:
    """The preferred or the last location of managed memory, which was the host."""
    w, advised = t.world, t.function == "cuMemAdvise"
    host = filled("CUmemLocation", type=driver.CUmemLocationType(2))
    w.call("cuMemAdvise" if advised else "cuMemPrefetchAsync", location=host, device=-1, dstDevice=-1)
    t.do(t.function)
    w.cu.cuStreamSynchronize(w.stream)
    return {"the location": w.call("cuMemRangeGetAttribute", attribute=2 if advised else 4)["data"]}


def _register(t: Any) -> Found:
    address = kinds.Block(t.world.gpu, "pageable", SIZE).ptr
    t.do("cuMemHostRegister", p=address)
    t.world.gpu.defer(t.world.cu.cuMemHostUnregister, address)
    return t.do("cuMemHostGetFlags", p=address)


def _link(t: Any) -> Found:
    state = t.do("cuLinkCreate")["stateOut"]
    t.do("cuLinkAddFile" if t.function == "cuLinkAddFile" else "cuLinkAddData", state=state)
    module = t.do("cuModuleLoadData", image=t.do("cuLinkComplete", state=state)["cubinOut"])["module"]
    return {"the kernel's presence": t.world.door.code.cuModuleGetFunction(module, b"idle")}


def _stack(t: Any) -> Found:
    """The first versions are older than primary contexts, and do not act on one."""
    w, old = t.world, t.abi.since < 4000
    context = t.do("cuCtxCreate")["pctx"] if old else w.gpu.context
    t.do("cuCtxPopCurrent")
    current = [int(w.cu.cuCtxGetCurrent()) == int(context)]
    t.do("cuCtxPushCurrent", ctx=context)
    current.append(int(w.cu.cuCtxGetCurrent()) == int(context))
    if old:
        t.do("cuCtxDestroy", ctx=context)
    return {"whether it is current after a pop and a push": current} | _own(t, {"pctx": context})


def _context(t: Any) -> Found:
    current = t.world.cu.cuCtxGetCurrent
    context = t.do("cuCtxCreate")["pctx"]
    found = {"whether it is current": int(current()) == int(context), **t.do("cuCtxGetFlags")}
    t.do("cuCtxDestroy", ctx=context)
    return found | {"the context afterwards": int(current())}


def _primary(t: Any) -> Found:
    w = t.world
    w.call("cuDevicePrimaryCtxSetFlags", flags=0)
    if t.function != "cuDevicePrimaryCtxSetFlags":
        t.do("cuDevicePrimaryCtxRetain")
    t.do(t.function)
    state = t.do("cuDevicePrimaryCtxGetState")
    if t.function == "cuDevicePrimaryCtxReset":
        w.door.code.cuDevicePrimaryCtxRelease(w.gpu.device)
    return state


def _retain(t: Any) -> Found:
    t.do(t.function)
    return t.do("cuDevicePrimaryCtxRelease")


def _idle(t: Any) -> Found:
    t.do("cuStreamSynchronize")
    return t.do(t.function)


def _imported(t: Any) -> Found:
    address = t.do("cuIpcOpenMemHandle")["pdptr"]
    found = {"the other process's memory": kinds.peek(t.world.gpu, address, SIZE).tobytes()}
    t.do("cuIpcCloseMemHandle", dptr=address)
    return found


SCENES = Rows(
    {
        "cuMemcpy* cuMemset* cuLaunch* cuGraphLaunch cuStreamWriteValue* cuStreamBatchMemOp": _work,
        "cuGraphAddKernelNode cuGraphKernelNodeSetParams": _edit_and_run,
        "cuGraphAdd* cuGraphRemove*": _edit,
        "cuGraphExecUpdate cuGraphExecKernelNodeSetParams": _update,
        "cuGraphInstantiate*": _instantiate,
        "cuStream*Captur*": _capture,
        "cuStreamSetAttribute cuStreamCopyAttributes": _stream_attribute,
        "cuMemAdvise cuMemPrefetch*": _placed,
        "cuStreamQuery": _idle,
        "cuMemHostRegister": _register,
        "cuLink*": _link,
        "cuCtxPushCurrent cuCtxPopCurrent": _stack,
        "cuCtxCreate cuCtxDestroy": _context,
        "cuDevicePrimaryCtxRelease cuDevicePrimaryCtxReset cuDevicePrimaryCtxSetFlags": _primary,
        "cuDevicePrimaryCtxRetain": _retain,
        "cuIpcOpenMemHandle": _imported,
    }
)
