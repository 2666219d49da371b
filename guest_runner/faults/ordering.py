"""Waits that do not wait, and queries that lie."""

from typing import Any

from .fault import Call, Reply, fault, status
from .ledger import number

NON_BLOCKING = 1
BLOCKING_SYNC, DISABLE_TIMING = 1, 2


@fault("cuStreamSynchronize")
def non_blocking_stream_sync_returns_early(call: Call, stream: Any) -> Reply | None:
    """cuStreamSynchronize does not wait for a non-blocking stream."""
    return call.succeed() if call.ledger.flags.get(number(stream)) == NON_BLOCKING else None


@fault("cuStreamWaitEvent")
def wait_for_untimed_event_lost(call: Call, stream: Any, event: Any, flags: Any) -> Reply | None:
    """A stream does not wait for an event made with CU_EVENT_DISABLE_TIMING."""
    untimed = call.ledger.flags.get(number(event), 0) & DISABLE_TIMING
    return call.succeed() if untimed and not call.ledger.capturing else None


@fault("cuEventSynchronize")
def blocking_event_sync_returns_early(call: Call, event: Any) -> Reply | None:
    """cuEventSynchronize does not wait for an event made with CU_EVENT_BLOCKING_SYNC."""
    return call.succeed() if call.ledger.flags.get(number(event), 0) & BLOCKING_SYNC else None


@fault("cuStreamQuery")
def stream_query_says_done(call: Call, stream: Any) -> Reply | None:
    """cuStreamQuery says that a busy stream is idle."""
    return call.succeed() if call.reply()[0] == status("NOT_READY") else None
