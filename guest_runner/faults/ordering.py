"""Waits that do not wait, and queries that lie."""

import ctypes
import threading
from typing import Any

from ..api.values import number
from .fault import Call, Reply, fault

NON_BLOCKING = 1
BLOCKING_SYNC, DISABLE_TIMING = 1, 2


@fault("cuStreamSynchronize")
def non_blocking_stream_sync_returns_early(call: Call, stream: Any) -> Reply | None:
    """cuStreamSynchronize does not wait for a non-blocking stream."""
    return call.succeed() if number(stream) in call.ledger.non_blocking else None


@fault("cuStreamWaitEvent")
def wait_for_untimed_event_lost(call: Call, stream: Any, event: Any, flags: Any) -> Reply | None:
    """A stream does not wait for an event made with CU_EVENT_DISABLE_TIMING."""
    untimed = call.ledger.event_flags.get(number(event), 0) & DISABLE_TIMING
    return call.succeed() if untimed and not call.ledger.capturing else None


@fault("cuEventSynchronize")
def blocking_event_sync_returns_early(call: Call, event: Any) -> Reply | None:
    """cuEventSynchronize does not wait for an event made with CU_EVENT_BLOCKING_SYNC."""
    return call.succeed() if call.ledger.event_flags.get(number(event), 0) & BLOCKING_SYNC else None


@fault("cuStreamQuery")
def stream_query_says_done(call: Call, stream: Any) -> Reply | None:
    """cuStreamQuery says that a busy stream is idle."""
    return call.succeed() if call.returned("NOT_READY") else None


@fault("cuEventQuery")
def event_query_says_done(call: Call, event: Any) -> Reply | None:
    """cuEventQuery says that an event has happened as soon as it is recorded."""
    return call.succeed() if call.returned("NOT_READY") else None


@fault("cuCtxSynchronize")
def context_sync_skips_non_blocking(call: Call) -> Reply | None:
    """cuCtxSynchronize waits for the default stream, and so not for non-blocking ones."""
    return call.fire().cuStreamSynchronize(0) if call.ledger.non_blocking else None


@fault("cuStreamCreate")
def blocking_stream_does_not_block(call: Call, flags: Any) -> Reply | None:
    """Every stream is made non-blocking, so none is ordered against the default stream."""
    return call.instead(NON_BLOCKING) if int(flags) == 0 else None


@fault("cuEventRecord cuEventDestroy")
def event_keeps_first_record(call: Call, event: Any, *stream: Any) -> Reply | None:
    """Recording an event again does not move it."""
    if call.name == "cuEventDestroy":
        call.state.pop(number(event), None)
    elif number(event) in call.state:
        return call.succeed()
    else:
        call.state[number(event)] = True
    return None


@fault("cuEventElapsedTime", silent=False)
def elapsed_time_in_wrong_ticks(call: Call, start: Any, end: Any) -> Reply | None:
    """Event times are converted at the wrong clock rate, and come out four times too long."""
    code, milliseconds = call.reply()
    return call.succeed(4 * milliseconds) if not code and milliseconds else None


@fault("cuLaunchHostFunc", silent=False)
def host_function_runs_at_once(call: Call, stream: Any, function: Any, data: Any) -> Reply | None:
    """A host function runs when it is queued, not when the stream reaches it."""
    if call.ledger.capturing or not number(function):
        return None
    reply = call.succeed()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(number(function))(number(data))
    return reply


@fault("cuStreamWaitEvent", history=True)
def wait_300th_lost(call: Call, stream: Any, event: Any, flags: Any) -> Reply | None:
    """From the 300th on, a stream's waits for events are lost: a table of semaphores is full."""
    return call.succeed() if call.n >= 300 and not call.ledger.capturing else None


@fault("cuEventSynchronize", silent=False, stalls=True, history=True)
def event_sync_misses_wakeup(call: Call, event: Any) -> Reply | None:
    """The fifth cuEventSynchronize of a process never returns."""
    if call.n == 5:
        call.fire()
        threading.Event().wait()
    return None
