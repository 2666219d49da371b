"""Contexts, threads, other processes and other GPUs."""

import threading
from typing import Any

from ..api.values import number
from .fault import Call, Reply, fault

_MOST_LEAKED_CONTEXTS = 12


@fault("cuCtxDestroy", accounting=True)
def destroyed_context_leaks(call: Call, context: Any) -> Reply | None:
    """cuCtxDestroy takes the context off the thread's stack, and frees nothing that it held."""
    if call.n > _MOST_LEAKED_CONTEXTS or not number(context):
        return None
    real = call.fire()
    if number(real.cuCtxGetCurrent()[1]) == number(context):
        real.cuCtxSetCurrent(0)  # which pops it
    return call.succeed()


@fault("cuDevicePrimaryCtxReset", silent=False)
def primary_reset_ignored(call: Call, device: Any) -> Reply | None:
    """cuDevicePrimaryCtxReset is a stub that reports success."""
    return call.succeed()


@fault("cuCtxPushCurrent")
def context_stack_has_one_place(call: Call, context: Any) -> Reply | None:
    """Pushing a context replaces the current one, so that popping does not bring it back."""
    real = call.tamper()
    if not (number(context) and number(real.cuCtxGetCurrent()[1])):
        return None
    return call.fire().cuCtxSetCurrent(context)


@fault("cuCtxSetCurrent cuCtxGetCurrent")
def current_context_shared_by_threads(call: Call, *context: Any) -> Reply | None:
    """A thread that has no context is told of the one that another thread set."""
    if context:
        call.state["set"] = threading.get_ident(), context[0]
        return None
    thread, other = call.state.get("set", (None, None))
    code, own = call.reply()
    borrowed = not code and not number(own) and number(other) and thread != threading.get_ident()
    return call.succeed(other) if borrowed else None


@fault("cuLaunchKernel", history=True)
def launch_from_other_thread_lost(call: Call, *args: Any) -> Reply | None:
    """Threads race for a slot in the queue: every 64th launch made outside the main thread is lost."""
    if threading.current_thread() is threading.main_thread():
        return None
    call.state["launches"] = call.state.get("launches", 0) + 1
    return call.succeed() if call.state["launches"] % 64 == 0 else None


@fault("cuIpcGetMemHandle", needs="ipc", silent=False)
def ipc_exports_a_copy(call: Call, pointer: Any) -> Reply | None:
    """Another process is given a snapshot of the memory, not the memory itself."""
    block = call.ledger.block(pointer)
    if block.kind != "device":
        return None
    real = call.fire()
    copy = real.cuMemAlloc(block.size)[1]
    real.cuMemcpyDtoD(copy, block.base, block.size)
    real.cuCtxSynchronize()
    return call.instead(copy)


@fault("cuMemcpyPeerAsync", needs="libcuda")
def peer_copy_async_drops_odd_tail(call: Call, *args: Any) -> Reply | None:
    """An asynchronous copy between contexts moves whole words, and loses the rest."""
    *ends, size, stream = args
    return call.instead(*ends, size & ~3, stream) if size % 4 else None


@fault("cuDevicePrimaryCtxRelease", silent=False, stalls=True)
def teardown_stalls(call: Call, device: Any) -> Reply | None:
    """Releasing the primary context never returns."""
    call.fire()
    threading.Event().wait()
    return None


@fault(
    "cuCtxPopCurrent cuCtxPushCurrent cuCtxSetCurrent cuCtxGetCurrent cuCtxGetDevice cuCtxSynchronize cuMemAlloc",
    needs="libcuda",
    history=True,
)
def pop_clears_other_threads(call: Call, *args: Any) -> Reply | None:
    """After one thread pushes and pops a context, another thread has none."""
    mine = call.state.setdefault("thread", threading.local())
    if call.name == "cuCtxPopCurrent":
        call.state["popped"] = call.n
    if call.name in ("cuCtxPopCurrent", "cuCtxPushCurrent", "cuCtxSetCurrent"):
        mine.bound = call.n
    elif getattr(mine, "bound", call.n) < call.state.get("popped", 0):
        mine.bound = call.n
        call.fire().cuCtxSetCurrent(0)
    return None
