import itertools
from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.ordering.models import N
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

MODES = ("global", "thread_local", "relaxed")  # in the order of their numbers
PAIRS = list(itertools.product(MODES, MODES))  # the capture's, and the calling thread's
# A call made during a capture: its status, and the capture's state afterwards.
INTRUSIONS = {
    "query_legacy_capture": ("STREAM_CAPTURE_IMPLICIT", "ACTIVE"),
    "legacy_capture_info": ("STREAM_CAPTURE_IMPLICIT", "ACTIVE"),
    "query_stream": ("STREAM_CAPTURE_UNSUPPORTED", "INVALIDATED"),
    "synchronise_context": ("STREAM_CAPTURE_UNSUPPORTED", "INVALIDATED"),
    "query_captured_event": ("CAPTURED_EVENT", "INVALIDATED"),
    "synchronise_captured_event": ("CAPTURED_EVENT", "INVALIDATED"),
    "wait_for_uncaptured_event": ("STREAM_CAPTURE_ISOLATION", "INVALIDATED"),
    "wait_for_another_capture": ("STREAM_CAPTURE_MERGE", "INVALIDATED"),
    "end_on_a_fork": ("STREAM_CAPTURE_UNMATCHED", "INVALIDATED"),
}


def followed(data: Data, stream: str) -> Iterator[Expected]:
    yield Expected("before", "NONE")
    yield Expected("begun", "ACTIVE:g:")
    yield Expected("launched", "ACTIVE:g:a")
    yield Expected("forked", "ACTIVE:g:a")
    yield Expected("joined", "ACTIVE:g:b+c")
    yield Expected("replaced", "ACTIVE:g:d")
    yield Expected("added_to", "ACTIVE:g:b02+d")
    yield Expected("emptied", "ACTIVE:g:")
    yield Expected("ended", "NONE")
    yield Expected("graph_given", "g")
    yield Expected("edges", "ab+ac+be02+cd+de")
    yield Expected("ran", step(data.bits("x", N), 1, 3, 4, 5))
    yield Expected("ids_in_one_capture", 1)
    yield Expected("ids_in_two", 2)


def into_graph(data: Data) -> Iterator[Expected]:
    yield Expected("begun", "ACTIVE:g:a+b02")
    yield Expected("graph_given", "g")
    yield Expected("edges", "ac+bc02")
    yield Expected("ran", step(data.bits("x", N), 1, 3))
    yield Expected("ran_with_one_argument_changed", step(data.bits("x", N), 1, 3, 1, 4))


def modes(data: Data, begun_by: str, caller: str) -> Iterator[Expected]:
    for capture, thread in PAIRS:
        own = caller == "same_thread" and "relaxed" not in (capture, thread)
        forbidden, where = own or capture == thread == "global", {"capture": capture, "thread": thread}
        yield Expected("modes_given_back", f"global+{thread}", **where)
        yield Expected("cuMemAlloc", "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED" if forbidden else "CUDA_SUCCESS", **where)
        yield Expected("state", "INVALIDATED" if forbidden else "ACTIVE", **where)


def threads(data: Data) -> Iterator[Expected]:
    yield Expected("mode_of_a_new_thread", "global")
    yield Expected("own_mode_afterwards", "relaxed")
    for mode in MODES:
        status = "CUDA_SUCCESS" if mode == "relaxed" else "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD"
        yield Expected("ended_by_another_thread", status, mode=mode)


def intrusions(data: Data) -> Iterator[Expected]:
    for call, (status, state) in INTRUSIONS.items():
        yield Expected(call, f"CUDA_ERROR_{status}")
        yield Expected("state", state, after=call)
        yield Expected("gives_a_graph", state == "ACTIVE", after=call)


def misplaced(data: Data) -> Iterator[Expected]:
    illegal, invalid = (
        "CUDA_ERROR_ILLEGAL_STATE",
        "CUDA_ERROR_INVALID_VALUE",
    )  # cuda.h names only the first status
    yield Expected("update_without_a_capture", illegal)
    yield Expected("begin_on_the_legacy_stream", {"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", invalid})
    for call in ("end_without_a_capture", "external_record_without_a_capture", "begin_twice"):
        yield Expected(call, {illegal, invalid})
